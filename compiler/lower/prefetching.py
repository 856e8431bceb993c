"""Ask for the rows of later steps, where lanes go round a time loop.

Each step then touches a few cache lines of a row far from the last, which the processor does not foresee.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from einc.compiler.ir.expressions import Affine, Variable, index
from einc.compiler.ir.loops import Block, Buffer, For, Prefetch, Statement, rebuild
from einc.compiler.ir.traversal import free_indices, substitute
from einc.compiler.lower.access import accesses, literal_count, pattern
from einc.compiler.lower.context import Context

_STEPS_AHEAD = 8


def prefetch_rows(context: Context, block: Block, lane: str, local: Mapping[str, Buffer]) -> Block:
    def rule(statement: Statement) -> list[Statement]:
        if not isinstance(statement, For) or not statement.in_order or statement.tile:
            return [statement]
        return [
            replace(
                statement,
                body=(*dict.fromkeys(_later_rows(context, statement, lane, local)), *statement.body),
            )
        ]

    return rebuild(block, rule)


def _later_rows(context: Context, time: For, lane: str, local: Mapping[str, Buffer]) -> Iterator[Prefetch]:
    later = {
        Variable(time.index): index(time.index) + (-_STEPS_AHEAD if time.order == "reverse" else _STEPS_AHEAD)
    }
    for access in accesses(time.body):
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
            yield Prefetch(access.array, tuple(substitute(at, later) for at in cell), vectors)
