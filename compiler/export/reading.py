"""A read over a grid: slices where the subscripts allow, and otherwise a gather.

The read happens at every point of the grid, even where a guard would have kept it from leaving its array.
So a subscript that is not proved to stay inside is clamped; what it then finds is never used.
"""

from collections import Counter
from typing import TYPE_CHECKING

from einc.compiler.export.grids import Axis, Field, Grid
from einc.compiler.export.tensors import Value
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Read, index, integer
from einc.compiler.ir.traversal import free_indices

if TYPE_CHECKING:
    from einc.compiler.export.vectors import Vectoriser


def read(vectors: "Vectoriser", node: Read, grid: Grid) -> Field:
    graph, proofs, array = vectors.graph, vectors.proofs, vectors.arrays[node.array]
    uses = Counter(name for at in node.subscripts for name in free_indices(at) if name in grid)
    value = array.value
    bounds: list[tuple[Value, ...]] = []
    # For each axis that is left: the index that runs along it, or the positions to gather.
    left: list[str | Field] = []
    for axis, (at, extent) in enumerate(zip(node.subscripts, array.extents, strict=True)):
        known = vectors.known(at, grid)
        too_low, too_high = (
            not proofs.at_most(integer(0), at, known),
            not proofs.at_most(at, extent - 1, known),
        )
        length: Expr = extent
        if (too_low or too_high) and not proofs.at_most(integer(1), extent, known):
            value, length = graph.nonempty(value, axis), build.op("max", extent, integer(1))
            too_high = not proofs.at_most(at, build.op("sub", length, integer(1)), known)
        along = None if too_low or too_high else _slice_along(at, grid, uses)
        if along and isinstance(at, Affine):
            bounds.append(_slice(vectors, at - index(along.name), along, length))
            left.append(along.name)
            continue
        positions = vectors.field(at, grid)
        inside = positions.value
        if too_high:
            inside = graph.elementwise("min", inside, vectors.scalar(build.op("sub", length, integer(1))))
        if too_low:
            inside = graph.elementwise("max", inside, 0)
        bounds.append(() if positions.axes else (inside,))
        left += [Field(inside, positions.axes)] if positions.axes else []
    return _gathered(vectors, graph.index(value, bounds), left, grid)


def _slice_along(at: Expr, grid: Grid, uses: Counter[str]) -> Axis | None:
    """A slice starts at the same place in every step, which lets its length be known beforehand."""
    match sorted(free_indices(at)):
        case [name] if (
            name in grid and uses[name] == 1 and isinstance(at, Affine) and at.coefficient(name) == 1
        ):
            return grid[name]
    return None


def _slice(vectors: "Vectoriser", offset: Affine, along: Axis, extent: Expr) -> tuple[Value, ...]:
    start, stop = (
        end if offset == integer(0) else build.op("add", end, offset) for end in (along.start, along.stop)
    )
    proofs = vectors.proofs
    if start == integer(0) and proofs.at_most(extent, stop):
        return ()
    return vectors.scalar(start), vectors.scalar(stop)


def _gathered(vectors: "Vectoriser", value: Value, left: list[str | Field], grid: Grid) -> Field:
    graph = vectors.graph
    gathers = {axis: each for axis, each in enumerate(left) if isinstance(each, Field)}
    names = tuple(each for each in left if isinstance(each, str))
    if not gathers:
        return Field(value, names)
    positions, axes = vectors.together(list(gathers.values()), grid)
    rank = len(names) + len(axes)
    if len(gathers) == 1:
        (axis,) = gathers
        return Field(
            graph.make("take", (value, *positions), value.dtype, rank, axis),
            (*names[:axis], *axes, *names[axis:]),
        )
    front = graph.transpose(value, [*gathers, *(axis for axis in range(len(left)) if axis not in gathers)])
    return Field(graph.make("gather", (front, *positions), value.dtype, rank), (*axes, *names))
