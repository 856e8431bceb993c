"""Share one long scan among threads.

Each thread runs up to its own part without storing anything, which is several times faster. Most filters
forget, so it starts only a little way back, from the first state. Afterwards a part is done again, in order,
unless it began from exactly the state that the part before it ended with. A recurrence that is known not to
forget is run from the start.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from einc.compiler.ir import build
from einc.compiler.ir.expressions import FALSE, TRUE, Affine, Expr, Read, index, integer, size
from einc.compiler.ir.intervals import greatest, least
from einc.compiler.ir.loops import (
    Block,
    Buffer,
    For,
    Linear,
    Scan,
    Statement,
    Store,
    rebuild,
    statements,
    subscript,
    tile_of,
)
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import free_indices, reads
from einc.compiler.lower.access import accesses
from einc.compiler.lower.sharing import Cut, Sharing
from einc.compiler.lower.unrolling import written_out

_SHORTEST_PART = 2**16
_RUN_UP = 2**15
# Over the run-up, this shrinks a state to 1e-28 of its size.
_LARGEST_GAIN = 0.998
# Where nothing is forgotten the last thread reads everything, so further ones gain little.
_MOST_PARTS = 4


@dataclass(frozen=True)
class Parts:
    block: Block
    sharing: Sharing
    buffers: dict[str, Buffer]


def share_scan(block: Block, buffers: Mapping[str, Buffer], stage: str) -> Parts | None:
    """`block` is a stage without threads."""
    *before, loop = block
    if not isinstance(loop, For) or loop.scan is None or any(b.home != "stack" for b in buffers.values()):
        return None
    stored = {cell.array for cell in loop.scan.lags} - loop.scan.local
    read = {access.array for access in accesses(loop.body) if access.read}
    if not stored or not stored.isdisjoint({*read, *buffers}):
        return None
    part = _Part(loop, loop.scan, stage)
    ahead = part.run_up(stored, buffers)
    # Even with no steps, one task runs for the statements before them.
    stop = greatest([loop.stop, build.op("add", loop.start, integer(1))])
    tasks = For(tile_of(loop.index), part.origin, stop, (), "threads", part.length)
    sharing = Sharing(((part.length, loop.range, Cut(_SHORTEST_PART)),), True, _MOST_PARTS)
    threads = replace(tasks, workers=size(f"#{stage}.workers"))
    if part.forgets == FALSE:
        return Parts((replace(threads, body=(*before, ahead, part.steps)),), sharing, {})
    body = *before, ahead, part.record("began"), part.steps, part.record("ended")
    repairs = replace(tasks, body=(part.repair(),), order=loop.order)
    return Parts((replace(threads, body=body), repairs), sharing, part.records())


class _Part:
    def __init__(self, loop: For, scan: Scan, stage: str) -> None:
        self.loop, self.scan, self.stage = loop, scan, stage
        self.backward = loop.order == "reverse"
        self.tile, self.length = index(tile_of(loop.index)), size(f"#{stage}.part")
        # The short part runs last, so that a run-up has the same vectors as the part that it lies in.
        short = build.op("mod", build.op("sub", loop.start, greatest([loop.start, loop.stop])), self.length)
        self.origin = build.op("sub", loop.start, short) if self.backward else loop.start
        self.first, self.last = greatest([self.tile, loop.start]), least([self.tile + self.length, loop.stop])
        self.steps = self._between(loop, scan, self.first, self.last)
        self.state = [loop.earlier(cell, back + 1) for cell, lag in scan.lags.items() for back in range(lag)]
        steps = [store.value for store in statements(written_out(loop.body, {})) if isinstance(store, Store)]
        local = {read for read in reads(*steps) if read.array in scan.local}
        # A part can be done again only if the state is all that it needs from earlier steps.
        self.forgets = build.all_of(
            [
                build.const(local <= {*self.state, *scan.lags}, "bool"),
                *(_may_forget(part, loop.index) for part in scan.parts if isinstance(part, Linear)),
            ]
        )

    def _between(self, loop: For, scan: Scan, start: Expr, stop: Expr) -> For:
        limit = greatest([start, scan.limit]) if self.backward else least([stop, scan.limit])
        return replace(loop, start=start, stop=stop, scan=replace(scan, limit=limit))

    def run_up(self, stored: set[str], buffers: Mapping[str, Buffer]) -> For:
        """It skips a multiple of the length of every ring, so the first state is where it is looked for."""

        def local_only(statement: Statement) -> list[Statement]:
            return [] if isinstance(statement, Store) and statement.array not in buffers else [statement]

        loop = replace(self.loop, body=rebuild(self.loop.body, local_only))
        scan = replace(
            self.scan,
            parts=tuple(p for p in self.scan.parts if not isinstance(p, Store) or p.array not in stored),
            lags={cell: lag for cell, lag in self.scan.lags.items() if cell.array not in stored},
            guarded=(),
        )
        start, stop = (self.last, loop.stop) if self.backward else (loop.start, self.first)
        spare = greatest([build.op("sub", build.op("sub", stop, start), integer(_RUN_UP)), integer(0)])
        skipped = build.select(self.forgets, build.op("bitand", spare, integer(-_RUN_UP // 8)), integer(0))
        if self.backward:
            return self._between(loop, scan, start, build.op("sub", stop, skipped))
        return self._between(loop, scan, build.op("add", start, skipped), stop)

    def records(self) -> dict[str, Buffer]:
        """The state at both ends of each part."""
        offset = build.op("sub", index(subscript(0).name), self.origin)
        number = build.op("quot", offset, self.length)
        names = {self._cell(end, n, self.tile) for end in ("began", "ended") for n in range(len(self.state))}
        return {
            cell.array: Buffer(cell.array, cell.dtype, "heap", (integer(_MOST_PARTS),), (number,))
            for cell in sorted(names, key=lambda cell: cell.array)
        }

    def _cell(self, end: str, number: int, tile: Affine) -> Read:
        return Read(f"#{self.stage}.{end}{number}", (tile,), self.state[number].dtype)

    def _at(self, end: str, stores: list[Store]) -> For:
        """Statements that see the state as the step after that end of the part would."""
        step: Expr = self.first if (end == "began") != self.backward else self.last
        step = build.op("sub", step, integer(int(self.backward)))
        return For(self.loop.index, step, build.op("add", step, integer(1)), tuple(stores))

    def record(self, end: str) -> For:
        names = (self._cell(end, number, self.tile).array for number in range(len(self.state)))
        return self._at(
            end, [Store(n, (self.tile,), cell) for n, cell in zip(names, self.state, strict=True)]
        )

    def repair(self) -> For:
        previous = self.tile + (self.length if self.backward else -self.length)
        true = [self._cell("ended", number, previous) for number in range(len(self.state))]
        same = build.all_of(
            build.op("eq", cell, self._cell("began", number, self.tile)) for number, cell in enumerate(true)
        )
        exists = (
            build.op("lt", previous, self.loop.stop)
            if self.backward
            else build.op("le", self.loop.start, previous)
        )
        needed = build.all_of([self.forgets, exists, build.op("not", same)])
        restore = [
            Store(cell.array, cell.subscripts, value) for cell, value in zip(self.state, true, strict=True)
        ]
        body = self._at("began", restore), self.steps, self.record("ended")
        return For(f"#{self.stage}.again", integer(0), build.cast(needed, "i64"), body)


def _may_forget(part: Linear, time: str) -> Expr:
    if part.operator != "add" or not is_float(part.state[0].dtype):
        return FALSE
    match part.gains:
        case ((gain,),) if gain and time not in free_indices(gain):
            return build.op("lt", build.op("abs", gain), build.const(_LARGEST_GAIN, gain.dtype))
    return TRUE
