"""Give a family of its own to each sum whose terms say which cell they belong to.

    count[k] = sum[i](w[i]) where key[i] == k

Lowering then goes through the terms once, adding each to its cell, and not once for every cell. The gradient
of a read at a computed position has this form. Where that position is an earlier step of a recurrence, the
terms come one step at a time, and each is *pushed* to its cell as soon as it is known:

    dh[t] = dy[t] + sum[s in t + 1..T](dh[s]) where parent[s] == t
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Op, Reduce, Select, index
from einc.compiler.ir.intervals import Range, operands_of
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import free_indices, walk
from einc.compiler.transform.contractions import nested_sums, with_inner_sum
from einc.compiler.transform.editing import conjuncts
from einc.compiler.transform.extraction import Extractor, Scope


@dataclass(frozen=True)
class Scatter:
    """Within `ranges`, and where `guard` holds, `term` belongs to the cell whose indices equal `targets`."""

    ranges: tuple[Range, ...]
    guard: Expr
    targets: dict[str, Expr]
    term: Expr


@dataclass(frozen=True)
class Push:
    """The one target is `time`. The range `moving` grows by one position at each step, the `newest`."""

    scatter: Scatter
    time: str
    reverse: bool
    moving: Range
    newest: Affine


def as_scatter(node: Expr, indices: Collection[str]) -> Scatter | None:
    """`indices` are those that may be found from the terms."""
    scatter = _with_any_ranges(node, indices)
    ends = [end for span in scatter.ranges for end in (span.start, span.stop)] if scatter else []
    return scatter if scatter and all(free_indices(end).isdisjoint(scatter.targets) for end in ends) else None


def as_push(node: Expr, indices: Collection[str]) -> Push | None:
    for time in indices:
        scatter = _with_any_ranges(node, [time])
        if not scatter or time in free_indices(scatter.term):
            continue
        ends = [
            (span, end, reverse)
            for span in scatter.ranges
            for reverse, side in (
                (True, operands_of("max", span.start)),
                (False, operands_of("min", span.stop)),
            )
            for end in side
            if time in free_indices(end)
        ]
        match ends:
            case [(span, Affine() as end, reverse)] if not free_indices(end - index(time)):
                return Push(scatter, time, reverse, span, end if reverse else end - 1)
    return None


def _with_any_ranges(node: Expr, indices: Collection[str]) -> Scatter | None:
    sums = nested_sums(node)
    if not sums or len({inner.index for inner in sums} | set(indices)) < len(sums) + len(indices):
        return None
    conditions = [part for inner in sums for part in conjuncts(inner.where)]
    term = sums[-1].body
    while (split := _zero_unless(term)) is not None:
        conditions += conjuncts(split[0])
        term = split[1]
    summed = {inner.index for inner in sums}
    targets: dict[str, Expr] = {}
    guards: list[Expr] = []
    # A condition may guard those after it, so the search ends at the first that needs the cell.
    while conditions:
        solved = _solved(conditions[0], [name for name in indices if name not in targets], summed)
        if solved:
            targets[solved[0]] = solved[1]
        elif targets:
            break
        else:
            guards.append(conditions[0])
        del conditions[0]
    ranges = tuple(Range(inner.index, inner.start, inner.stop) for inner in sums)
    if not targets or any(
        not free_indices(part).isdisjoint(targets) for part in (*guards, *targets.values())
    ):
        return None
    term = build.select(build.all_of(conditions), term, build.const(0, term.dtype))
    return Scatter(ranges, build.all_of(guards), targets, term)


def _zero_unless(term: Expr) -> tuple[Expr, Expr] | None:
    match term:
        case Select(condition, then, otherwise) if build.literal(otherwise) == 0:
            return condition, then
        case Op("cast", (condition,)) if condition.dtype == "bool":
            return condition, build.const(1, term.dtype)
        case Op("cast", (inner,)) if split := _zero_unless(inner):
            return split[0], build.cast(split[1], term.dtype)
    return None


def _solved(condition: Expr, indices: Sequence[str], summed: set[str]) -> tuple[str, Expr] | None:
    """For `key[i] == k + 1`, the index `k` and `key[i] - 1`."""
    if not isinstance(condition, Op) or condition.name != "eq":
        return None
    for key, place in (condition.operands, condition.operands[::-1]):
        if isinstance(place, Op) and place.name == "cast" and place.dtype == "i32":
            key, place = build.cast(key, "i64"), place.operands[0]
        if (
            isinstance(place, Affine)
            and not isinstance(key, Affine)
            and not summed.isdisjoint(free_indices(key))
        ):
            for name in indices:
                if place.coefficient(name) == 1 and name not in free_indices(key):
                    return name, build.op("sub", key, place - index(name))
    return None


def separate_scatters(program: Program, within_recurrences: bool) -> Program:
    bodies = (equation.body for equation in program.equations)
    if not any(isinstance(n, Reduce) and _with_any_ranges(n, sorted(free_indices(n))) for n in walk(*bodies)):
        return program
    extractor = Extractor(program)

    def rule(node: Expr, scope: Scope) -> Expr | None:
        in_a_step = scope.equation.family in extractor.circles
        if not isinstance(node, Reduce) or (in_a_step and not within_recurrences):
            return None
        indices = [span.name for span in scope.ranges if span.name in free_indices(node)]
        scatter = as_scatter(node, indices)
        is_pushed = extractor.recurs(node, scope) and as_push(node, indices)
        site = extractor.site(node, scope) if scatter or is_pushed else None
        if not site or site.guard != TRUE:
            return None
        innermost = nested_sums(node)[-1]
        # One f32 total of a million terms would lose the later ones.
        term = build.cast(innermost.body, "f64" if is_float(node.dtype) else node.dtype)
        name = extractor.name(site, "scattered")
        total = extractor.define(
            name, site, [((), with_inner_sum(node, innermost, replace(innermost, body=term)))]
        )
        axes = frozenset(map(site.indices.index, scatter.targets if scatter else ()))
        extractor.families[name] = replace(extractor.families[name], scattered=axes)
        return build.cast(total, node.dtype)

    return extractor.rewritten(rule)
