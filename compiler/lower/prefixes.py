"""Share one long scan among threads.

Each thread runs the recurrence from the start, and stores only its own part. Running without stores is
several times faster than with them, since most of the time goes into writing fresh memory.
"""

from collections.abc import Mapping
from dataclasses import replace

from einc.compiler.ir import build
from einc.compiler.ir.expressions import index, integer, size
from einc.compiler.ir.intervals import greatest, least
from einc.compiler.ir.loops import Block, Buffer, For, Statement, Store, rebuild, tile_of
from einc.compiler.lower.access import accesses
from einc.compiler.lower.sharing import Cut, Sharing

_SHORTEST_PART = 2**16
# The last thread reads everything, so further ones gain little.
_MOST_PARTS = 4


def share_scan(block: Block, buffers: Mapping[str, Buffer], stage: str) -> tuple[Block, Sharing] | None:
    """`block` is a stage without threads."""
    *before, loop = block
    if not isinstance(loop, For) or loop.scan is None or any(b.home != "stack" for b in buffers.values()):
        return None
    scan = loop.scan
    stored = {cell.array for cell in scan.lags} - scan.local
    read = {access.array for access in accesses(loop.body) if access.read}
    if not stored or not stored.isdisjoint({*read, *buffers}):
        return None

    def local_only(statement: Statement) -> list[Statement]:
        return [] if isinstance(statement, Store) and statement.array not in buffers else [statement]

    first, length = index(tile_of(loop.index)), size(f"#{stage}.part")
    last = least([first + length, loop.stop])
    parts = tuple(part for part in scan.parts if not isinstance(part, Store) or part.array not in stored)
    quiet = replace(
        scan, parts=parts, lags={cell: lag for cell, lag in scan.lags.items() if cell.array not in stored}
    )
    ahead = replace(loop, body=rebuild(loop.body, local_only), scan=quiet)
    if loop.order == "reverse":
        ahead = replace(ahead, start=last, scan=replace(quiet, limit=greatest([last, scan.limit])))
        own = replace(loop, start=first, stop=last, scan=replace(scan, limit=greatest([first, scan.limit])))
    else:
        ahead = replace(ahead, stop=first, scan=replace(quiet, limit=least([first, scan.limit])))
        own = replace(loop, start=first, stop=last, scan=replace(scan, limit=least([last, scan.limit])))
    # Even with no steps, one task runs for the statements before them.
    stop = greatest([loop.stop, build.op("add", loop.start, integer(1))])
    task = For(tile_of(loop.index), loop.start, stop, (*before, ahead, own), "threads", length)
    sharing = Sharing(((length, loop.range, Cut(_SHORTEST_PART)),), in_a_step=True, most_workers=_MOST_PARTS)
    return (replace(task, workers=size(f"#{stage}.workers")),), sharing
