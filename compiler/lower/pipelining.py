"""Give the strips of a table to several threads, each following the strip above it a little behind.

At a step, a strip reads the edge that the strip above wrote at the same step. So each strip reports how far
it has come, a stretch of steps at a time, and waits for the one above before it starts a stretch. Strips
are taken in order, so the one waited for is always running.
"""

from dataclasses import replace

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Check, Expr, Read, index, integer, size
from einc.compiler.ir.intervals import Range, least
from einc.compiler.ir.loops import Await, Block, Buffer, For, Report, Statement, Store, subscript, tile_of
from einc.compiler.ir.traversal import free_indices, walk
from einc.compiler.lower.access import accesses
from einc.compiler.lower.sharing import Cut, Sharing
from einc.compiler.lower.storage import CACHE_LINE

_STRETCH = 256
_FINISHED = 2**61


def pipelined(strips: For, columns: Range, stage: str) -> tuple[Block, Buffer, Sharing] | None:
    """`strips` is a whole stage. Its loops in order are the phases of a sweep, or go down its rows."""
    height = strips.tile
    assert height
    found = list(accesses(strips.body))
    sweeps = [s for s in strips.body if isinstance(s, For) and tile_of(s.index) != strips.index]
    by_rows = [access for access in found if access.loops[0] not in sweeps]
    written = {access.array: access.subscripts for access in by_rows if access.read is None}
    carrying = [a for a in found if a.subscripts != written.get(a.array, a.subscripts)]
    after = strips.body[-1]
    # A strip that failed would never report.
    fails = any(isinstance(node, Check) for node in walk(*(access.store.value for access in found)))
    if (
        strips.order != "forward"
        or any(access.path[0] is not after or after in sweeps for access in carrying)
        or fails
        or free_indices(build.op("sub", columns.stop, columns.start))
    ):
        return None

    name, first = f"#{stage}.progress", index(strips.index)
    above = build.op("sub", strips.start, height)
    number = build.op("quot", build.op("sub", index(subscript(0).name), above), height)
    count = build.op("add", build.op("quot", build.op("sub", strips.stop, above), height), integer(1))
    progress = Buffer(name, "i64", "heap", (count, integer(CACHE_LINE // 8)), (number, integer(0)))

    def in_stretches(statement: Statement) -> Statement:
        if not isinstance(statement, For) or statement not in sweeps:
            return statement
        start = index(tile_of(statement.index))
        stop: Expr = least([start + _STRETCH, statement.stop])
        wait = Await(Read(name, (first - height,), "i64"), stop)
        body = wait, replace(statement, start=start, stop=stop), Report(Read(name, (first,), "i64"), stop)
        return For(
            tile_of(statement.index), statement.start, statement.stop, body, "forward", integer(_STRETCH)
        )

    clear = Store(
        name,
        (first,),
        build.select(build.op("lt", first, strips.start), integer(_FINISHED), integer(-_FINISHED)),
    )
    # What goes down the rows after the sweep, such as a running total, follows the whole strip above.
    waits = [Await(Read(name, (first - height,), "i64"), integer(_FINISHED))] if carrying else []
    done = Report(Read(name, (first,), "i64"), integer(_FINISHED))
    body = *map(in_stretches, strips.body[:-1]), *waits, in_stretches(after), done
    block = (
        For(strips.index, above, strips.stop, (clear,), tile=strips.tile),
        replace(strips, body=body, order="threads", workers=size(f"#{stage}.workers")),
    )
    return (
        block,
        progress,
        Sharing(((size(f"#{stage}.stretches"), columns, Cut(2 * _STRETCH)),), in_a_step=True),
    )
