"""Ask for the rows of later steps, where a time loop works on a part of each row.

Each step then jumps to cache lines far from the last, which the processor does not foresee.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from einc.compiler.ir.expressions import Affine, Variable
from einc.compiler.ir.loops import Block, Buffer, For, If, Prefetch, Statement, tile_of
from einc.compiler.ir.traversal import free_indices, substitute
from einc.compiler.lower.access import accesses, literal_count, pattern
from einc.compiler.lower.context import Context

# Lanes round the time loop take a few lines of a row; a tile of lanes inside it takes up to a page.
_STEPS_AHEAD_OF_LANES = 8
_STEPS_AHEAD_OF_TILES = 1


def prefetch_rows(
    context: Context,
    block: Block,
    local: Mapping[str, Buffer],
    time: For | None = None,
    lane: str | None = None,
) -> Block:
    """`time` and `lane` are of the loops around the block."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, For | If):
            loop = statement if isinstance(statement, For) and statement.tile is None else None
            inner_time = loop if loop and loop.in_order else time
            inner_lane = loop.index if loop and loop.lanes > 1 else lane
            wanted: Iterable[Prefetch] = ()
            if loop and loop.in_order and lane:
                wanted = _later_rows(context, loop.body, loop, lane, local, _STEPS_AHEAD_OF_LANES)
                # Arrays need not start on a cache line, so the last vector may end on a further one.
                wanted = (replace(rows, vectors=rows.vectors + 1) for rows in wanted)
            elif loop and time and loop.lanes > 1 and tile_of(loop.index) in free_indices(loop.start):
                wanted = _later_rows(context, loop.body, time, loop.index, local, _STEPS_AHEAD_OF_TILES)
            body = prefetch_rows(context, statement.body, local, inner_time, inner_lane)
            statement = replace(statement, body=(*dict.fromkeys(wanted), *body))
        result.append(statement)
    return tuple(result)


def _later_rows(
    context: Context, body: Block, time: For, lane: str, local: Mapping[str, Buffer], steps: int
) -> Iterator[Prefetch]:
    later = {Variable(time.index): time.index_before(-steps)}
    for access in accesses(body):
        cell, vectors = access.subscripts, 1
        if access.array in local or not all(isinstance(at, Affine) for at in cell):
            continue
        match access.loops:
            case (For(name, start, stop, order="transposed"),) if fields := literal_count(start, stop):
                # Short records that follow each other: the lanes cover as many vectors as there are fields.
                cell, vectors = tuple(substitute(at, {Variable(name): start}) for at in cell), fields
                along_lanes = pattern(cell, lane, len(cell) - 2)
            case _:
                along_lanes = pattern(cell, lane, context.last_axis(access.array))
        used = frozenset().union(*map(free_indices, cell))
        if (
            along_lanes == "contiguous"
            and time.index in used
            and used.isdisjoint(s.name for s in access.ranges())
        ):
            yield Prefetch(access.array, tuple(substitute(at, later) for at in cell), vectors, steps == 1)
