"""The indices of a clause or a reduction: declaring them, unrolling them, and inferring their ranges."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeVar

from einc.compiler.frontend.checks import agree
from einc.compiler.frontend.indices import Index, Pack, age, by_name, highest
from einc.compiler.frontend.integers import as_extent, as_subscript, limits_of, whole_number
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.sizes import ZERO, doubt
from einc.compiler.frontend.system import Use
from einc.compiler.frontend.values import Axis, Extents, Scalar, number
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, integer
from einc.compiler.ir.traversal import free_indices, reads
from einc.grammar import tree
from einc.runtime.errors import EincError, Span

Result = TypeVar("Result")

# Over a longer range, the item of a list is picked at run time.
_MOST_UNROLLED = 256


@dataclass(frozen=True, eq=False)
class Pins:
    """The value of each unrolled index of a head, with the length of the list that gave it its range."""

    values: Mapping[str, tuple[int, int | None]] = field(default_factory=dict)


class _Unroll(Exception):
    def __init__(self, index: Index, values: range, length: int | None) -> None:
        self.index, self.values, self.length = index, values, length


def unrolled(scope: Scope, attempt: Callable[[Pins], Result], pins: Pins | None = None) -> list[Result]:
    """One attempt, or one for each value of the indices that turn out to pick from compile-time lists."""
    pins = pins or Pins()
    mark = scope.system.mark()
    try:
        return [attempt(pins)]
    except _Unroll as request:
        if request.index.owner is not pins:
            raise
        scope.system.rollback(mark)
        steps = [Pins({**pins.values, request.index.label: (n, request.length)}) for n in request.values]
    return [result for step in steps for result in unrolled(scope, attempt, step)]


def unroll_over(scope: Scope, expr: Expr, length: int | None) -> None:
    """Start again with an index of `expr` unrolled, if one has a literal range or takes this `length`."""
    for name in sorted(free_indices(expr)):
        index = scope.system.indices[name]
        # A range that data may cut short is not literal, whatever its plain limits are.
        if index.owner is None or index.exact:
            continue
        if not index.stops and length is not None:
            raise _Unroll(index, range(length), length)
        match [scope.sizes.resolve(bound) for bound in index.starts + index.stops]:
            case [Affine((), start), Affine((), stop)] if stop - start <= _MOST_UNROLLED:
                raise _Unroll(index, range(start, stop), None)


def declare(
    scope: Scope,
    slot: tree.Name | tree.Ranged | tree.Rest,
    pins: Pins | None,
    reduced: bool,
    earlier: Sequence[Index] = (),
) -> tuple[Scope, Index | Pack]:
    """The scope inside a new index. `earlier` are those before it in its clause."""
    system = scope.system
    if isinstance(slot, tree.Rest):
        pack = system.pack(slot.name, slot.span)
        if isinstance(known := scope.names.find(slot.name), Extents):
            system.fill(pack, known.lengths)
        return scope.inside(pack).with_names({slot.name: pack}), pack
    name = slot.index if isinstance(slot, tree.Ranged) else slot
    index = system.index(name.name, slot.span)
    index.reverse = isinstance(slot, tree.Ranged) and slot.reverse
    value = value_of(index)
    if pins and name.name in pins.values:
        position, length = pins.values[name.name]
        index.starts, index.stops, index.unrolled = [integer(position)], [integer(position + 1)], True
        value = Scalar(number(position).expr, weak=True, index=None if length is None else index.name)
    else:
        index.owner = pins
        if isinstance(slot, tree.Ranged):
            _bound(scope, index, slot, reduced, earlier)
    inner = scope.inside(index).with_names({name.name: value})
    if index.exact:
        start, stop = index.exact
        inner = inner.given(
            build.all_of([build.op("le", start, index.value), build.op("lt", index.value, stop)])
        )
    return inner, index


def value_of(index: Index) -> Scalar:
    return Scalar(index.value, weak=True, index=index.name)


def _bound(scope: Scope, index: Index, slot: tree.Ranged, reduced: bool, earlier: Sequence[Index]) -> None:
    def limits(node: tree.Expression, extreme: str) -> list[Expr]:
        expr = whole_number(scope, scope.evaluate(node), "a bound of a range", node.span)
        convert = as_subscript if reduced else as_extent
        return limits_of(expr, extreme, lambda part: convert(scope, part, node.span))

    starts = limits(slot.start, "max")
    stops = [build.op("add", stop, integer(1)) if slot.closed else stop for stop in limits(slot.stop, "min")]
    index.starts = [start for start in starts if isinstance(start, Affine)]
    index.stops = [stop for stop in stops if isinstance(stop, Affine)]
    if len(index.starts) + len(index.stops) == len(starts) + len(stops):
        return
    start, stop = extreme_of("max", starts), extreme_of("min", stops)
    # What the indices around a family decide, such as the length of another, is a length of its own.
    is_length = not (slot.reverse or reads(stop)) and free_indices(stop).isdisjoint(by_name(earlier))
    if not (reduced or (index.starts and (index.stops or is_length))):
        message = f"the range of `{index.label}` may use other indices only in sums and multiples"
        help = "give it a fixed limit too, as in `min(N, ...)`, or pick the cells with `where`"
        raise scope.error("unsupported", message, slot.span, help=help)
    index.exact = start, stop
    index.starts = index.starts or [-scope.sizes.of(build.op("neg", start), slot.span)]
    index.stops = index.stops or [scope.sizes.of(stop, slot.span)]


def extreme_of(name: str, limits: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: build.op(name, a, b), limits)


def infer(scope: Scope, indices: Sequence[Index], first_use: int, pins: Pins | None, reduced: bool) -> None:
    """Give indices the ranges that their uses imply.

    An extent that is yet unknown is waited for, until the passes over a recurrence stop making progress.
    """
    system = scope.system
    uses = system.uses[first_use:]
    if not system.patient:
        _infer_from(scope, indices, [use for use in uses if not doubt(use.axis.extent)], pins)
        uses = [use for use in uses if reduced or doubt(use.axis.extent) < system.depth]
    _infer_from(scope, indices, uses, pins)


def _infer_from(scope: Scope, indices: Sequence[Index], uses: list[Use], pins: Pins | None) -> None:
    for index in indices:
        bare = [use for use in uses if use.bare == index.name and _in_sight(scope, use, index)]
        length = pins.values.get(index.label, (0, None))[1] if pins else None
        if length is not None:
            _common_extent(scope, index, [Use(ZERO, None, Axis(integer(length)), "", "", index.span), *bare])
        elif bare and not index.stops:
            index.stops = [_common_extent(scope, index, bare)]
    for index in indices:
        if not index.stops:
            widths = [width for use in uses if (width := _widest(scope, index, use)) is not None]
            index.stops = [_narrowest(scope, index, widths)] if widths else []


def unresolved(scope: Scope, label: str, span: Span) -> EincError:
    message = f"cannot tell the range of `{label}`"
    explicit = "" if label.startswith("..") else f"give it one, as in `{label} in 0..N`, or "
    return scope.error(
        "unknown-range", message, span, help=explicit + "use it alone as a subscript of an array"
    )


def _in_sight(scope: Scope, use: Use, index: Index) -> bool:
    """Whether the extent means something where the index is declared."""
    if use.axis.own and not use.axis.extent.terms and use.axis.extent.constant <= 0:
        return False
    return all(age(name) < age(index.name) for name in scope.sizes.indices_behind(use.axis.extent))


def _common_extent(scope: Scope, index: Index, uses: list[Use]) -> Affine:
    first, *others = sorted(uses, key=lambda use: (doubt(use.axis.extent), use.axis.own))
    extent = scope.sizes.resolve(first.axis.extent)
    if first.axis.pointwise and extent == ZERO and not others and not scope.system.fixed:
        raise _always_empty(scope, index, f"`{first.label}` has no cells from 0 on along that axis")
    for use in others:
        message = f"`{index.label}` has {{0}} values in {_named(first)}, but {{1}} in {_named(use)}"
        help = f"if that is meant, give the range, as in `{index.label} in 0..N`"
        fault = scope.diagnostic("shape-mismatch", message, use.span, help=help)
        extent = agree(scope, extent, use.axis.extent, fault)
    return extent


def _named(use: Use) -> str:
    return f"`{use.label}`" if use.label else "an array" if use.array else "a list"


def _widest(scope: Scope, index: Index, use: Use) -> Affine | None:
    """The end of the widest range from 0 that keeps this subscript in bounds, whatever the others are."""
    sizes, factor = scope.sizes, use.subscript.coefficient(index.name)
    rest = use.subscript - index.value * factor
    in_recurrence = use.array in scope.system.unfinished
    looks_back = factor > 0 and not (lowest := sizes.resolve(rest)).terms and lowest.constant < 0
    # Base cases say nothing of how far a recurrence goes.
    if (
        not factor
        or use.bare
        or not _in_sight(scope, use, index)
        or (in_recurrence and use.axis.pointwise)
        or (use.axis.own and looks_back)
    ):
        return None
    if use.axis.own and use.axis.extent == ZERO:
        return None
    room = -rest - 1 if factor > 0 else rest
    others = _with_ranges(scope, room)
    if others is None or index.name in others:
        return None
    if looks_back and not (use.guarded or use.axis.overhanging or in_recurrence):
        raise _always_empty(scope, index, f"at 0 it would read {_named(use)} before its start")
    room = -sizes.minimum(highest(-room, others)) + (use.axis.extent if factor > 0 else 0)
    if abs(factor) == 1:
        return room + 1
    cells = sizes.maximum([ZERO, room + abs(factor)])
    return sizes.of(build.op("quot", cells, integer(abs(factor))), index.span)


def _with_ranges(scope: Scope, value: Affine) -> dict[str, Index] | None:
    """The indices in `value` and in their bounds, if all have ranges by now."""
    names = list(free_indices(value))
    found = []
    for name in names:
        index = scope.system.indices.get(name)
        if index is None or not index.stops:
            return None
        found.append(index)
        names += set().union(*map(free_indices, index.starts + index.stops)).difference(names)
    return by_name(found)


def _narrowest(scope: Scope, index: Index, widths: list[Affine]) -> Affine:
    stop = scope.sizes.minimum(widths)
    if not stop.terms and stop.constant <= 0 and not scope.system.fixed:
        raise _always_empty(scope, index, "no value of it keeps the subscripts in bounds")
    return stop


def _always_empty(scope: Scope, index: Index, why: str) -> EincError:
    message = f"the range of `{index.label}` is always empty: {why}"
    return scope.error(
        "unknown-range", message, index.span, help=f"give the range, as in `{index.label} in 1..N`"
    )
