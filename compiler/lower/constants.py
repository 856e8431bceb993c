"""Stop rewriting the cells of a ring that are the same at every step, such as the fixed edge of a grid.

Once the ring has gone round, each of its rows holds them. No other equation has those cells at those steps.
"""

from collections.abc import Mapping
from dataclasses import replace

from einc.compiler.ir.expressions import Affine, index
from einc.compiler.ir.loops import Advance, Block, For, If, Statement, rebuild
from einc.compiler.ir.traversal import free_indices, reads
from einc.compiler.lower.access import Access, accesses
from einc.compiler.lower.storage import Kept


def write_constants_once(block: Block, kept: Mapping[str, Kept]) -> Block:
    def rule(time: Statement) -> list[Statement]:
        if not isinstance(time, For) or time.order != "forward" or time.tile or time.settled:
            return [time]
        stores = [access for access in accesses(time.body) if access.read is None]
        changing = {access.array for access in stores}
        found = [(access, _first_round(time, access, changing, kept)) for access in stores]
        # The pieces of a split loop share their statements.
        refused = {access.store for access, guard in found if guard is None}
        guards = {_outermost_alone(a): guard for a, guard in found if guard and a.store not in refused}
        return [replace(time, body=_guarded(time.body, guards))] if guards else [time]

    return rebuild(block, rule)


def _first_round(time: For, access: Access, changing: set[str], kept: Mapping[str, Kept]) -> Affine | None:
    """The steps at which a store still has an effect."""
    storage = kept.get(access.array)
    shifts = any(isinstance(s, Advance) and s.array == access.array for s in time.body)
    if (
        not storage
        or list(storage.rows) != [time.index]
        or storage.way == "step"
        or shifts
        or not access.loops
    ):
        return None
    guards = [member for around in access.path if isinstance(around, If) for member in around.domain]
    limits = [end for loop in access.loops for end in (loop.start, loop.stop)]
    if any(time.index in free_indices(part) for part in (access.store.value, *limits, *guards)):
        return None
    rows = storage.rows[time.index]
    is_constant = changing.isdisjoint(read.array for read in reads(access.store.value))
    if is_constant and isinstance(rows, Affine) and isinstance(time.start, Affine):
        return time.start + rows - 1 - index(time.index)
    return None


def _outermost_alone(access: Access) -> Statement:
    """The largest statement that has only this store in it."""
    alone = (s for s in access.path if sum(other.read is None for other in accesses((s,))) == 1)
    return next(alone, access.store)


def _guarded(block: Block, guards: Mapping[Statement, Affine]) -> Block:
    result: list[Statement] = []
    for statement in block:
        if statement in guards:
            result.append(If((guards[statement],), (statement,)))
        elif isinstance(statement, For | If):
            result.append(replace(statement, body=_guarded(statement.body, guards)))
        else:
            result.append(statement)
    return tuple(result)
