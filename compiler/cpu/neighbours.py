"""Make a vector that lies between two others from those, instead of loading it.

A stencil reads `u[j - 1]`, `u[j]` and `u[j + 1]`. With vectors as long as a cache line, the first and last
straddle two lines, and cost more than a shuffle.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from einc.compiler.cpu.code import LANE
from einc.compiler.ir.expressions import Affine, Expr, Read
from einc.compiler.lower.access import UnitAxis, pattern


def between_others(
    nodes: Iterable[Expr], width: int, unit_axis: UnitAxis
) -> Iterator[tuple[Read, Read, Read, int]]:
    """Each such read, the two around it, and the lane of the first at which it starts."""
    rows: dict[Read, dict[int, Read]] = defaultdict(dict)
    for node in nodes:
        if (
            isinstance(node, Read)
            and pattern(node.subscripts, LANE.name, unit_axis(node.array)) == "contiguous"
        ):
            axis = unit_axis(node.array)
            assert axis is not None
            if isinstance(at := node.subscripts[axis], Affine):
                subscripts = (*node.subscripts[:axis], Affine(at.terms), *node.subscripts[axis + 1 :])
                rows[replace(node, subscripts=subscripts)][at.constant] = node
    for row in rows.values():
        for start, read in row.items():
            lane = start % width
            if lane and start - lane in row and start - lane + width in row:
                yield read, row[start - lane], row[start - lane + width], lane
