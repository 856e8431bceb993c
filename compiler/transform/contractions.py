"""Sums of outer products, such as `sum[t, b](dz[t, b, g] * x[t, b, i])`.

The total is larger than a step of any operand, so adding one step at a time is bound by memory. A block
of steps at a time is a matrix product.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Affine, Expr, Read, Reduce
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.traversal import free_indices, reads, walk

_FEW_CELLS = 8


def nested_sums(node: Expr) -> list[Reduce]:
    """Those of `sum[a, b, ...]`, outermost first."""
    sums = []
    while isinstance(node, Reduce) and node.reducer == "sum":
        sums.append(node)
        node = node.body
    return sums


def with_inner_sum(node: Reduce, old: Reduce, new: Reduce) -> Reduce:
    if node is old:
        return new
    assert isinstance(node.body, Reduce)
    return replace(node, body=with_inner_sum(node.body, old, new))


def operands(node: Reduce, name: str) -> list[Read]:
    """The reads in a sum that move with one of its indices."""
    return [read for read in reads(node.body, node.where) if name in free_indices(read)]


def products(*bodies: Expr) -> list[Reduce]:
    """The long reductions that suit a register tile: two of their operands each miss an axis of the other."""
    found = []
    for node in walk(*bodies):
        if isinstance(node, Reduce) and not _is_short(Range(node.index, node.start, node.stop)):
            cells = {free_indices(read) for read in operands(node, node.index)}
            if any(a - b and b - a for a in cells for b in cells):
                found.append(node)
    return found


def outer_products(program: Program) -> Iterator[Reduce]:
    for family in program.families.values():
        ranges = list(map(Range, family.indices, family.lower, family.upper))
        for node in walk(*(equation.body for equation in family.equations)):
            if isinstance(node, Reduce) and is_outer_product(node, ranges):
                yield node


def is_outer_product(node: Expr, ranges: Iterable[Range]) -> bool:
    """`ranges` are those around the node."""
    sums = nested_sums(node)
    long = {span.name for span in ranges if not _is_short(span)} & free_indices(node)
    cells = [free_indices(read) for read in reads(sums[-1].body)] if sums else []
    moving = [names for names in cells if sums[0].index in names]
    return (
        len(long) > 1
        and len(moving) > 1
        and not any(long <= names for names in moving)
        and len({inner.index for inner in sums}) == len(sums)
    )


def _is_short(span: Range) -> bool:
    start, stop = span.start, span.stop
    if not (isinstance(start, Affine) and isinstance(stop, Affine)):
        return False
    return start.terms == stop.terms and stop.constant - start.constant <= _FEW_CELLS
