"""Put lanes on a time loop none of whose steps needs another, such as one that fills the edge of a table."""

from collections.abc import Mapping
from dataclasses import replace

from einc.compiler.ir.expressions import Check
from einc.compiler.ir.loops import Block, Buffer, For, If, Statement, Store, statements
from einc.compiler.ir.traversal import free_indices, walk
from einc.compiler.lower.access import accesses, is_unrolled, lanes_for, literal_count, pattern
from einc.compiler.lower.context import Context
from einc.compiler.lower.storage import Kept


def loosen(context: Context, block: Block, buffers: Mapping[str, Buffer], kept: Mapping[str, Kept]) -> Block:
    result: list[Statement] = []
    for statement in block:
        if (
            isinstance(statement, For)
            and _is_plain(statement)
            and _is_free(context, statement, buffers, kept)
        ):
            values = [store.value for store in statements(statement.body) if isinstance(store, Store)]
            statement = replace(statement, order="any", lanes=lanes_for(context.machine, *values))
        elif isinstance(statement, If) or (isinstance(statement, For) and statement.width == 1):
            statement = replace(statement, body=loosen(context, statement.body, buffers, kept))
        result.append(statement)
    return tuple(result)


def _is_plain(loop: For) -> bool:
    """Whether a time loop is long, and has only stores in it."""
    if not loop.in_order or loop.tile or loop.settled or loop.scan or is_unrolled(loop.start, loop.stop):
        return False
    return all(
        isinstance(s, Store | If) or (isinstance(s, For) and _is_one_literal_step(s))
        for s in statements(loop.body)
    )


def _is_one_literal_step(loop: For) -> bool:
    return loop.width == 1 and literal_count(loop.start, loop.stop) == 1 and not free_indices(loop.start)


def _is_free(context: Context, loop: For, buffers: Mapping[str, Buffer], kept: Mapping[str, Kept]) -> bool:
    """Whether each step has cells of its own, next to those of the step before, and reads no others."""
    found = list(accesses(loop.body))
    cells = {access.array: access.subscripts for access in found if access.read is None}
    for access in found:
        name = access.array
        unit_axis = buffers[name].unit_axis if name in buffers else context.last_axis(name)
        kind = pattern(access.subscripts, loop.index, unit_axis)
        if kind == "scattered" or (name in kept and loop.index in kept[name].rows):
            return False
        if name in cells and (access.subscripts != cells[name] or kind != "contiguous"):
            return False
    return bool(cells) and not any(isinstance(node, Check) for node in walk(*(a.store.value for a in found)))
