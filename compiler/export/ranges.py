"""Gives each reduction a range that is the same for all cells, so that its terms make one array.

    sum[k in 0..t](x[k])           ->      sum[k in 0..T](x[k]) where k < t
    sum[k in t - W..t](x[k])       ->      sum[k in 0..W](x[t - W + k])

A range that only data can bound stays as it is, with its filter added.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import (
    TRUE,
    Affine,
    Check,
    Expr,
    Read,
    Reduce,
    Select,
    Variable,
    index,
    integer,
)
from einc.compiler.ir.intervals import Range, lower_bounds, of_sizes, upper_bounds
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import children, free_indices, fresh_name, substitute, with_children
from einc.compiler.transform.editing import box

Ranges = tuple[Range, ...]


def rewrite_in_ranges(root: Expr, ranges: Ranges, rule: Callable[[Expr, Expr, Ranges], Expr]) -> Expr:
    """Apply `rule` to each node, to that node with its children done, and to the ranges around it.

    Checks are left out, and no reduction's index hides another.
    """
    done: dict[tuple[Expr, Ranges], Expr] = {}

    def visit(node: Expr, around: Ranges) -> Expr:
        while len(around) > len(ranges) and around[-1].name not in free_indices(node):
            around = around[:-1]
        if (node, around) not in done:
            done[node, around] = rewritten(node, around)
        return done[node, around]

    def rewritten(node: Expr, around: Ranges) -> Expr:
        if isinstance(node, Check):
            return visit(node.value, around)
        if not isinstance(node, Reduce):
            return rule(node, with_children(node, [visit(child, around) for child in children(node)]), around)
        name = fresh_name(node.index, {each.name for each in around}.__contains__)
        node = moved(node, name, index(name)) if name != node.index else node
        inner = (*around, Range(name, node.start, node.stop))
        parts = map(visit, children(node), (around, around, inner, inner))
        return rule(node, with_children(node, list(parts)), around)

    return visit(root, ranges)


def moved(node: Reduce, name: str, position: Expr) -> Reduce:
    """The reduction over the index `name`, with `position` in place of its own."""
    body, where = (substitute(part, {Variable(node.index): position}) for part in (node.body, node.where))
    return replace(node, index=name, body=body, where=where)


def with_even_ranges(body: Expr, ranges: Ranges, program: Program) -> Expr:
    def rule(_: Expr, node: Expr, around: Ranges) -> Expr:
        if not isinstance(node, Reduce):
            return node
        is_even = not free_indices(node.start) and not free_indices(node.stop)
        if node.reducer in ("argmax", "argmin") and not (is_even and node.where == TRUE):
            return _first_best(node, lambda part: rule(part, part, around))
        return node if is_even else _evened(node, around, program)

    return rewrite_in_ranges(body, ranges, rule)


def _first_best(node: Reduce, evened: Callable[[Reduce], Expr]) -> Expr:
    """An `argmax` that skips terms: no stand-in for them could be sure to lose a tie."""
    best = evened(replace(node, reducer="max" if node.reducer == "argmax" else "min"))
    is_best = build.op("eq", node.body, best)
    if is_float(best.dtype):
        is_best = build.any_of([is_best, build.op("isnan", node.body)])
    first = replace(node, reducer="min", body=index(node.index), where=build.all_of([node.where, is_best]))
    any_term = evened(replace(node, reducer="any", body=node.where, where=TRUE))
    return build.select(any_term, evened(first), build.op("sub", node.start, integer(1)))


def _evened(node: Reduce, around: Ranges, program: Program) -> Reduce:
    here = index(node.index)
    length = build.op("sub", node.stop, node.start)
    if free_indices(node.start) and (lengths := of_sizes(upper_bounds(length))):
        shifted = moved(node, node.index, build.op("add", node.start, here))
        counts = TRUE if length == lengths[0] else build.op("lt", here, length)
        return replace(
            shifted, start=integer(0), stop=lengths[0], where=build.all_of([counts, shifted.where])
        )
    held = list(_ranges_of_reads(node, program))
    starts = [*of_sizes(lower_bounds(node.start, around)), *(start for start, _ in held), node.start]
    stops = [*of_sizes(upper_bounds(node.stop, around)), *(stop for _, stop in held), node.stop]
    start, stop = node.start, node.stop
    filters = []
    if free_indices(start):
        start = starts[0]
        filters.append(build.op("le", node.start, here))
    if free_indices(stop):
        stop = stops[0]
        filters.append(build.op("lt", here, node.stop))
    return replace(node, start=start, stop=stop, where=build.all_of([*filters, node.where]))


def _ranges_of_reads(node: Reduce, program: Program) -> Iterator[tuple[Affine, Affine]]:
    """Ranges that the index cannot leave, since each term reads an array there."""
    pending, seen = [node.body], set[Expr]()
    while pending:
        part = pending.pop()
        if part in seen or isinstance(part, Reduce):
            continue
        seen.add(part)
        pending += [part.condition] if isinstance(part, Select) else children(part)
        if isinstance(part, Read):
            for at, low, high in zip(part.subscripts, *box(program.arrays[part.array]), strict=True):
                if isinstance(at, Affine) and not free_indices(offset := at - index(node.index)):
                    yield low - offset, high - offset
