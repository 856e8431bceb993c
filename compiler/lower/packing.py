"""Lay out, once before a stage, the operands that its vector loops read again and again.

    z[b, g] = sum[k](R[g, k] * h[b, k])      with lanes over g

reads `R` down its columns. The packed copy holds, for each register tile's worth of `g`, all its `k` in a
row, so the innermost loop streams through it. Each step of a time loop starts at the end where the last one
stopped, which is still in the cache.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Read, index, integer
from einc.compiler.ir.intervals import Range, greatest, least, lower_bounds, of_sizes, upper_bounds
from einc.compiler.ir.loops import Block, Buffer, For, Statement, Store, rebuild, subscript, tile_of
from einc.compiler.ir.traversal import free_indices, replaced, sizes_in
from einc.compiler.lower.access import Access, accesses, is_unrolled, lanes_for, pattern
from einc.compiler.lower.bounds import earliest
from einc.compiler.lower.context import Context
from einc.compiler.lower.lanes import is_packable
from einc.compiler.lower.staging import copy_nest
from einc.compiler.lower.storage import in_whole_lines
from einc.compiler.transform.editing import box


@dataclass(frozen=True)
class _Layout:
    """Positions `start..stop` along `axis` become neighbours, in panels of `width` or, without one, all.

    `reached` has, for each axis, the starts and the stops of the positions that are copied.
    """

    array: str
    axis: int
    start: Affine
    stop: Expr
    lanes: int
    width: int | None
    reached: tuple[tuple[tuple[Affine, ...], tuple[Affine, ...]], ...]


def pack_operands(context: Context, block: Block, stage: str) -> tuple[Block, dict[str, Buffer]]:
    buffers: dict[str, Buffer] = {}
    names: dict[_Layout, str] = {}
    copies: list[Statement] = []
    renamed: dict[Store, dict[Expr, Expr]] = {}
    turns: dict[For, str] = {}
    for access in accesses(block):
        layout = _layout(context, access) if access.read else None
        if access.read and layout:
            if layout not in names:
                names[layout] = name = f"{access.array}#{stage}.packed{len(names)}"
                buffers[name], copy = _packed(context, name, layout)
                copies.append(copy)
            renamed.setdefault(access.store, {})[access.read] = replace(access.read, array=names[layout])
            for time, vector in pairwise(access.loops):
                if time.in_order and not time.tile and vector.lanes > 1 and access.reductions:
                    turns[vector] = time.index

    def rule(statement: Statement) -> list[Statement]:
        if isinstance(statement, For) and statement in turns:
            return [replace(statement, turns=turns[statement])]
        if not isinstance(statement, Store) or statement not in renamed:
            return [statement]
        reads = renamed[statement]
        return [replace(statement, value=replaced(statement.value, reads))]

    return (*copies, *rebuild(block, rule)), buffers


def _layout(context: Context, access: Access) -> _Layout | None:
    """For the lanes of the loop around a read or, where there is none, for those of its reduction."""
    assert access.read
    vector = next((loop for loop in access.loops if loop.lanes > 1), None)
    summed = [span.name for span in access.reductions if not is_unrolled(span.start, span.stop)]
    lane = vector.index if vector else summed[-1] if summed else None
    if not lane or not is_packable(context, access.read, lane, [o.index for o in access.loops if o.in_order]):
        return None
    varying = frozenset().union(*(free_indices(at) for at in access.subscripts if isinstance(at, Affine)))
    repeats = [loop for loop in access.loops if loop.tile is None and loop.index not in varying]
    strided = pattern(access.subscripts, lane, context.last_axis(access.array)) == "scattered"
    in_tiles = vector and not varying.isdisjoint(summed) and any(o.copies > 1 or o.in_order for o in repeats)
    if not (repeats and strided) and not in_tiles:
        return None
    axis = next(n for n, at in enumerate(access.subscripts) if lane in free_indices(at))
    reached = tuple(_reached(context, access))
    if vector:
        span = _rows(context, access, vector, axis)
        return span and _Layout(access.array, axis, *span, vector.lanes, vector.width, reached)
    lower, upper = box(context.program.arrays[access.array])
    lanes = lanes_for(context.machine, access.read)
    return _Layout(access.array, axis, lower[axis], upper[axis], lanes, None, reached) if lanes > 1 else None


def _reached(context: Context, access: Access) -> Iterator[tuple[tuple[Affine, ...], tuple[Affine, ...]]]:
    """An axis is copied whole, so that reads can share the copy, unless sizes not its own limit them."""
    # The copy comes before the tiles, and its cost is weighed before they have lengths.
    tiles = set(sizes_in(*(loop.tile for loop in access.loops if loop.tile)))
    for at, lower, upper in zip(access.subscripts, *box(context.program.arrays[access.array]), strict=True):
        starts = of_sizes(lower_bounds(at, access.ranges()))
        stops = [last + 1 for last in of_sizes(upper_bounds(at, access.ranges()))]
        own = set(sizes_in(lower, upper))
        limits = [end for end in starts + stops if not own.issuperset(sizes_in(end))]
        limits = [end for end in limits if tiles.isdisjoint(sizes_in(end))]
        yield (lower, *filter(limits.__contains__, starts)), (upper, *filter(limits.__contains__, stops))


def _room(starts: Sequence[Affine], stops: Sequence[Affine]) -> Expr:
    """Enough for the positions, in the fewest sizes, so that it is the same for every segment."""
    lengths = [stop - start for start in starts for stop in stops]
    return least(n for n in lengths if len(n.terms) <= max(min(len(other.terms) for other in lengths), 1))


def _rows(context: Context, access: Access, vector: For, axis: int) -> tuple[Affine, Expr] | None:
    """The positions that the lanes cover, when every vector starts a whole number of vectors into them."""
    offset = build.op("sub", access.subscripts[axis], index(vector.index))
    tiles = [loop for loop in access.loops if loop.index == tile_of(vector.index)]
    start = tiles[0].start if tiles else vector.start
    if not isinstance(offset, Affine) or not isinstance(start, Affine) or free_indices(start):
        return None
    if set(lower_bounds(vector.start)) - {index(tile_of(vector.index))} != {start}:
        return None
    if any((build.literal(loop.tile or integer(0)) or loop.granule) % vector.lanes for loop in tiles):
        return None
    lower, upper = box(context.program.arrays[access.array])
    if not context.facts.holds(start + offset - lower[axis]):
        return None
    stops = [stop + offset for stop in of_sizes(upper_bounds(vector.stop))]
    return start + offset, earliest(context.facts, [*stops, upper[axis]], ())


def _packed(context: Context, name: str, layout: _Layout) -> tuple[Buffer, For]:
    array, axis = context.program.arrays[layout.array], layout.axis
    rank = len(array.shape)
    others = [n for n in range(rank) if n != axis]
    loops = [
        Range(f"{name}.{n}", greatest(layout.reached[n][0]), least(layout.reached[n][1])) for n in others
    ]
    extents = [_room(*layout.reached[n]) for n in others]
    position = [
        build.op("sub", index(subscript(n).name), loop.start) for n, loop in zip(others, loops, strict=True)
    ]
    row, length = index(subscript(axis).name) - layout.start, build.op("sub", layout.stop, layout.start)
    if layout.width:
        width = integer(layout.width)
        panel = build.op("shr", row, integer(layout.width.bit_length() - 1))
        extents = [build.op("quot", build.op("add", length, width - 1), width), *extents, width]
        position = [panel, *position, build.op("bitand", row, width - 1)]
    else:
        # A reduction may start anywhere, so its last vector can reach a whole vector past the end.
        extents.append(in_whole_lines(build.op("add", length, integer(2 * layout.lanes)), array.dtype))
        position.append(row)
    buffer = Buffer(name, array.dtype, "heap", tuple(extents), tuple(position), axis, layout.lanes)
    cell = tuple(index(f"{name}.{n}") for n in range(rank))
    copy = copy_nest(Store(name, cell, Read(array.name, cell, array.dtype)), loops, (), axis != rank - 1)
    return buffer, For(f"{name}.{axis}", layout.start, layout.stop, copy, lanes=layout.lanes)
