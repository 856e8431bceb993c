"""Take the steps of a linear recurrence in parallel.

A block takes a few lanes, a tile of steps at a time. Each thread composes its steps, shuffles compose those
of a warp, and the warps meet in shared memory. That gives every thread the state before its own steps, which
it then takes as they were written. Where time runs along memory, cells pass through shared memory, so that
a warp's loads and stores lie side by side.

With too few lanes for the GPU, time is cut into segments, and a first kernel finds the map of each. It starts
at the end, and stops where the gain has come to zero.

Where a gain could amplify rounding, or a state is not finite, a flag has the stage run again in order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from einc.compiler.cuda.barriers import with_barriers
from einc.compiler.cuda.code import (
    BLOCK,
    PROCESSORS,
    RANK,
    SHARED_BYTES,
    THREAD,
    WARP,
    Branch,
    Code,
    Derive,
    Jointly,
    Let,
    Loop,
    Prefetch,
    Release,
    Shuffle,
    Statement,
    Steps,
    Team,
    When,
    assign,
    bind,
    name_of,
    written_out,
)
from einc.compiler.cuda.drafts import UNIT, Array, Draft, Schedule, allocation, plain_buffer
from einc.compiler.cuda.formulas import (
    apply,
    at_most,
    below,
    both,
    choose,
    equal,
    largest,
    minus,
    pieces,
    plus,
    quotient,
    remainder,
    smallest,
    times,
    unflattened,
)
from einc.compiler.cuda.linear import Clause, Maps, Recurrence
from einc.compiler.cuda.scan_layout import WARPS, Layout, layout_of
from einc.compiler.cuda.serial import Lanes
from einc.compiler.cuda.teams import Work, by_threads
from einc.compiler.ir import build
from einc.compiler.ir.expressions import FALSE, TRUE, Affine, Expr, Read, Reduce, index, integer
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import reads, replaced

_FEWEST_STEPS = 64
# With this many lanes for each multiprocessor, a thread for each keeps the memory busy.
_ENOUGH_LANES = 256
# A state of several cells may grow this much for a while, if it has died away after 2 ** `_SQUARINGS` steps.
_TRANSIENT, _SQUARINGS = 12, {"f32": 8, "f64": 12}

_STEP, _EACH = index("#step"), index("#each")
_WARP, _LANE, _COLUMN, _ROW = map(index, ("#warp", "#in_warp", "#column", "#row"))
_NUMBER, _SEGMENT, _TILE, _TURN = map(index, ("#number", "#segment", "#tile", "#turn"))


def scan_schedules(work: Work, lanes: Lanes, recurrence: Recurrence) -> list[Schedule]:
    """The scan and the plain schedule, which share a kernel. `lanes` is the stage before any storage."""
    site, sizes, maps = work.site, Draft(work.site, "scan"), Maps(recurrence)
    layout = layout_of(sizes, lanes, recurrence)
    scanning = sizes.later("chosen")
    flag = plain_buffer("#unstable", "i32", scanning)
    summaries = plain_buffer("#summaries", maps.dtype, layout.segments - 1, maps.length, layout.lanes)
    draft = Draft(site, "threads")
    plain = by_threads(
        work, draft, choose(equal(scanning, 0), TRUE, apply("ne", draft.use(flag)(0), build.const(0, "i32")))
    )
    summing, finishing = (
        _Kernel(own, lanes, recurrence, layout, own.use(flag)(0), own.use(summaries))
        for own in (Draft(site, role, sizes.small_sizes) for role in ("summary", "scan"))
    )

    def with_flag(chosen: int, *steps: Steps) -> Steps:
        before = Derive(name_of(scanning), integer(chosen)), allocation(site, flag, zeroed=True)
        return *before, *(step for part in steps for step in part), Release(flag.name)

    summary = summing.summary()
    launches = (
        allocation(site, summaries),
        Branch(below(1, layout.segments), (*summing.draft.sizes, *summary)),
        *finishing.scan(),
        Release(summaries.name),
    )
    again = (*plain.sizes, *plain.steps) if is_float(summaries.dtype) else ()
    too_many = at_most(PROCESSORS * _ENOUGH_LANES, layout.lanes) if layout.across else FALSE
    scan = Schedule(
        "scan",
        "a warp-and-block scan along time",
        "{0:,} lane(s) in {1:,} x {2} blocks",
        (*sizes.sizes, *finishing.draft.sizes),
        with_flag(1, launches, again),
        (layout.lanes, layout.groups, layout.segments),
        {name: replace(each, places=((TRUE, "registers"),)) for name, each in plain.placements.items()},
        possible=both(
            build.inside((*lanes.guard, *recurrence.given)),
            below(0, layout.steps),
            below(layout.groups, 2**30),
            at_most(times(finishing.draft.shared_units, UNIT), SHARED_BYTES),
        ),
        suits=both(at_most(_FEWEST_STEPS, layout.steps), build.op("not", too_many)),
        needs=f"at least {_FEWEST_STEPS} steps, and too few lanes to keep the memory busy",
    )
    return [scan, replace(plain, steps=with_flag(0, plain.steps))]


class _Kernel:
    def __init__(
        self, draft: Draft, lanes: Lanes, recurrence: Recurrence, layout: Layout, flag: Read, summaries: Array
    ) -> None:
        self.draft, self.lanes, self.recurrence, self.layout = draft, lanes, recurrence, layout
        self.flag, self.summaries, self.maps = flag, summaries, Maps(recurrence)
        maps = self.maps
        self.spare, self.own, self.other = (self._cells(n, maps.length) for n in ("spare", "own", "other"))
        self.state = self._cells("state", maps.order)
        self.of_warps = draft.shared(plain_buffer("#warps", maps.dtype, WARPS, maps.length, layout.width))
        self.stable = draft.registers("stable", "bool")()
        self.now = {c.cell: draft.registers(c.cell.array, c.cell.dtype)() for c in recurrence.clauses}
        self.is_live = TRUE if layout.width == integer(1) else below(_NUMBER, layout.lanes)
        self.is_first = both(self.is_live, equal(_WARP, 0), equal(_ROW, 0))
        self.last_row = plus(minus(WARP, layout.width), _COLUMN)
        self.rows = quotient(WARP, layout.width)
        self.row_in_block = plus(times(_WARP, self.rows), _ROW)
        # Where a cell of a step is first loaded to, is held for its thread, and lies beside its neighbours.
        self.loaded: dict[Read, Read] = {}
        self.held: dict[Expr, Read] = {}
        self.beside: dict[Read, Read] = {}

    def summary(self) -> Steps:
        """The last segment needs none, so all tiles are whole."""
        maps, layout = self.maps, self.layout
        self._hold(layout.needs, ())
        whole, tile = self._cells("whole", maps.length), self._cells("tile", maps.length)
        body: Code = (
            Let("#tile", index("#last") + 1 - layout.tile),
            *self._tile(TRUE),
            *self._set(tile, maps.identity),
            self._over_warps(*self._set(tile, maps.composed(tile, self._of_warp(_EACH)))),
            *self._set(whole, maps.composed(tile, whole)),
        )
        step: Expr = layout.tile
        if maps.has_gains:
            lasts = build.any_of(apply("ne", gain, maps.zero) for gain in maps.gains_of(whole))
            anywhere = self.draft.registers("anywhere", "bool")()
            everyone = Reduce("any", "#member", integer(0), layout.warps * WARP, lasts, TRUE)
            body += (Jointly(assign(anywhere, everyone)),)
            step = choose(anywhere, step, layout.segment)
        first = times(_SEGMENT, layout.segment)
        stores = tuple(assign(self.summaries(_SEGMENT, n, _NUMBER), cell) for n, cell in enumerate(whole))
        return self._launch(
            layout.segments - 1,
            *self._set(whole, maps.identity),
            Loop(Range("#last", first, plus(first, layout.segment)), body, step, reverse=True),
            When(self.is_first, stores),
        )

    def scan(self) -> Steps:
        maps, layout, (name, start, stop) = self.maps, self.layout, self.recurrence.main
        self._hold((*layout.needs, *layout.others), layout.results)
        loop = self.recurrence.loop
        edges = [Range(name, loop.start, start), Range(name, stop, loop.stop)][:: -1 if self._backward else 1]
        writers = equal(_SEGMENT, 0), equal(_SEGMENT, layout.segments - 1)
        before, after = (
            Loop(
                edge,
                self._step(self.recurrence.clauses, both(self.is_first, writes), {}),
                reverse=self._backward,
            )
            for edge, writes in zip(edges, writers, strict=True)
        )
        carry, entering = self._cells("carry", maps.order), self._cells("entering", maps.order)
        carrying = self._set(carry, maps.applied(self._of_warp(_EACH), carry))
        passing = self._over_warps(When(equal(_EACH, _WARP), self._set(entering, carry)), *carrying)

        def tile(exists: Expr, *ahead: Statement) -> Code:
            return *self._tile(exists, *ahead), passing, *self._own_steps(entering, exists)

        first = times(_SEGMENT, layout.segment)
        last = smallest(plus(first, layout.segment), layout.steps)
        return self._launch(
            layout.segments,
            *self._set(self.state, self.recurrence.initial),
            *self._steady_gains_checked(),
            before,
            *self._set(carry, self.state),
            When(below(0, _SEGMENT), (*self._earlier_segments(), self._over_warps(*carrying))),
            Loop(
                Range("#tile", first, smallest(last, layout.whole)),
                tile(TRUE, When(at_most(_TILE + layout.tile * 2, last), self._next_tile())),
                layout.tile,
            ),
            When(below(layout.whole, last), (Let("#tile", layout.whole), *tile(below(_STEP, layout.steps)))),
            *self._set(self.state, carry),
            after,
            When(
                both(self.is_live, build.op("not", self.stable)), (assign(self.flag, build.const(1, "i32")),)
            ),
        )

    @property
    def _backward(self) -> bool:
        return self.recurrence.loop.order == "reverse"

    def _hold(self, read: Sequence[Read], written: Sequence[Read]) -> None:
        draft, layout = self.draft, self.layout
        self.loaded = {cell: draft.registers(cell.array, cell.dtype, layout.turns)(_TURN) for cell in read}
        self.held.update(self.loaded.items())
        own = _LANE * layout.turns
        for number, cell in enumerate(() if layout.across else (*read, *written)):
            # A spare cell after every 32 keeps the threads in different banks, either way.
            buffer = plain_buffer(
                f"#{cell.array}.tile{number}", cell.dtype, layout.warps, layout.turns * (WARP + 1)
            )
            cells = draft.shared(buffer)
            self.held[cell] = cells(_WARP, plus(own, quotient(own, WARP), _TURN))
            self.beside[cell] = cells(_WARP, _TURN * (WARP + 1) + _LANE)

    def _launch(self, segments: Affine, *body: Statement) -> Steps:
        layout = self.layout
        places = {
            "#rank": THREAD,
            "#warp": quotient(RANK, WARP),
            "#in_warp": remainder(RANK, WARP),
            "#column": remainder(_LANE, layout.width),
            "#row": quotient(_LANE, layout.width),
            "#segment": quotient(BLOCK, layout.groups),
            "#number": plus(times(remainder(BLOCK, layout.groups), layout.width), _COLUMN),
        }
        # The threads past the last lane do its work again, and store nothing.
        point = unflattened(smallest(_NUMBER, layout.lanes - 1), self.lanes.spans)
        code = with_barriers(
            (*bind(places), *bind(point), assign(self.stable, TRUE), *body), self.draft.memories
        )
        blocks, threads = times(layout.groups, segments), layout.warps * WARP
        # The bound on the threads leaves registers for two blocks on a multiprocessor.
        return self.draft.launch(code, Team(threads, "block"), blocks, threads, 2 * WARPS * WARP)

    def _earlier_segments(self) -> Code:
        maps, layout = self.maps, self.layout
        share = pieces(_SEGMENT, times(layout.warps, self.rows))
        first = times(self.row_in_block, share)
        earlier = [self.summaries(_EACH, n, smallest(_NUMBER, layout.lanes - 1)) for n in range(maps.length)]
        own = Range("#each", first, smallest(plus(first, share), _SEGMENT))
        return (
            *self._set(self.own, maps.identity),
            Loop(own, self._set(self.own, maps.composed(self.own, earlier))),
            *self._joined(),
        )

    def _tile(self, exists: Expr, *ahead: Statement) -> Code:
        """`exists` is the condition that a step exists. `ahead` comes while the loads are under way."""
        maps, own, other = self.maps, self.own, self.other
        step = [replaced(part, self.held) for part in maps.step]
        composing = (
            *self._set(other, step),
            *self._varying_gain_checked(other),
            *self._set(own, maps.composed(own, other)),
        )
        return (
            self._side_by_side(
                *(assign(held, build.const(0, held.dtype)) for held in self.loaded.values()),
                When(exists, tuple(assign(held, cell) for cell, held in self.loaded.items())),
            ),
            *ahead,
            self._side_by_side(
                *(
                    assign(self.beside[cell], held)
                    for cell, held in self.loaded.items()
                    if cell in self.beside
                )
            ),
            *self._set(own, maps.identity),
            self._in_a_row(When(exists, composing)),
            *self._joined(),
        )

    def _next_tile(self) -> Code:
        """One cell stands for four that lie side by side."""
        layout, count = self.layout, max(self.layout.turns // 4, 1)
        turn = (
            plus(times(remainder(_COLUMN, layout.turns // count), count), _TURN)
            if layout.across
            else _TURN * 4
        )
        step = plus(times(self.row_in_block, layout.turns), layout.tile, turn)
        cells = (Prefetch(cell, far_ahead=True) for cell in self.loaded)
        return (written_out("#turn", count, *self._at(step), *cells),)

    def _joined(self) -> Code:
        """From each thread's `own` map to that of its warp so far, and to the warps' in shared memory."""
        code: list[Statement] = []
        for distance in (1, 2, 4, 8, 16):
            source = largest(_LANE - distance, 0)
            body: Code = (
                *(Shuffle(into, cell, source) for into, cell in zip(self.other, self.own, strict=True)),
                When(at_most(distance, _LANE), self._set(self.own, self.maps.composed(self.other, self.own))),
            )
            code.append(When(at_most(self.layout.width, distance), body))
        return *code, When(equal(_LANE, self.last_row), tuple(map(assign, self._of_warp(_WARP), self.own)))

    def _own_steps(self, entering: Sequence[Read], exists: Expr) -> Code:
        maps, usual = self.maps, self.recurrence.usual
        after, before = self.state, self.other[: maps.order]
        source = largest(minus(_LANE, self.layout.width), 0)
        stores = (
            When(build.inside(clause.guard), (assign(clause.cell, self.beside[clause.cell]),))
            for clause in usual
            if clause.cell in self.beside
        )
        return (
            *self._set(after, maps.applied(self.own, entering)),
            *self._bounded(after, None),
            *(Shuffle(into, cell, source) for into, cell in zip(before, after, strict=True)),
            *self._set(
                self.state,
                [build.select(equal(_ROW, 0), a, b) for a, b in zip(entering, before, strict=True)],
            ),
            When(self.is_live, (self._in_a_row(When(exists, self._step(usual, TRUE, self.held))),)),
            self._side_by_side(When(exists, tuple(stores))),
        )

    def _step(self, clauses: Sequence[Clause], writes: Expr, places: Mapping[Expr, Read]) -> Code:
        """A step as the program has it, with its cells in registers."""
        step = self.recurrence.step
        held: dict[Expr, Expr] = {
            **places,
            **dict(self.now.items()),
            **dict(zip(step.state, self.state, strict=True)),
        }
        code: list[Statement] = []
        for clause in clauses:
            register = self.now[clause.cell]
            body: Code = (assign(register, replaced(clause.value, held)),)
            if clause.cell.array in self.draft.site.whole:
                body += (When(writes, (assign(places.get(clause.cell, clause.cell), register),)),)
            code.append(When(build.inside(clause.guard), body))
        return *code, *self._set(self.state, [held[cell] for cell in step.following])

    def _in_a_row(self, *body: Statement) -> Loop:
        """For each of the thread's own steps."""
        turns = self.layout.turns
        return written_out("#turn", turns, *self._at(plus(times(self.row_in_block, turns), _TURN)), *body)

    def _side_by_side(self, *body: Statement) -> Loop:
        """For each step of the tile in some thread, so that a warp touches neighbouring cells."""
        if self.layout.across:
            return self._in_a_row(*body)
        turns = self.layout.turns
        return written_out("#turn", turns, *self._at((_WARP * turns + _TURN) * WARP + _LANE), *body)

    def _at(self, step: Expr) -> Code:
        """Binds the time index to a step of the tile, which need not exist."""
        name, start, stop = self.recurrence.main
        time = minus(minus(stop, 1), _STEP) if self._backward else plus(start, _STEP)
        return Let("#step", plus(_TILE, step)), Let(name, time)

    def _over_warps(self, *body: Statement) -> Loop:
        return written_out("#each", WARPS, When(below(_EACH, self.layout.warps), body))

    def _of_warp(self, warp: Affine) -> list[Read]:
        return [self.of_warps(warp, n, _COLUMN) for n in range(self.maps.length)]

    def _varying_gain_checked(self, step: Sequence[Read]) -> Code:
        return self._bounded(step[1:], 1) if self.maps.has_gains and not self.maps.is_steady else ()

    def _steady_gains_checked(self) -> Code:
        maps = self.maps
        if not (maps.has_gains and maps.is_steady):
            return ()
        if maps.order == 1:
            return self._bounded(maps.gains, 1)
        power = self._cells("power", len(maps.gains))
        squaring = (*self._set(power, maps.product(power, power)), *self._bounded(power, _TRANSIENT))
        squarings = Loop(Range("#each", integer(0), integer(_SQUARINGS[maps.dtype])), squaring)
        return *self._set(power, maps.gains), squarings, *self._bounded(power, 0.5)

    def _bounded(self, values: Sequence[Expr], limit: float | None) -> Code:
        """Notes whether the values are within the limit or, with none, finite."""
        if not is_float(self.maps.dtype):
            return ()
        most = build.const(float("inf") if limit is None else limit, self.maps.dtype)
        tests = (build.op("lt" if limit is None else "le", build.op("abs", value), most) for value in values)
        return (assign(self.stable, both(*tests, self.stable)),)

    def _cells(self, name: str, count: int) -> list[Read]:
        array = self.draft.registers(name, self.maps.dtype, count)
        return [array(n) for n in range(count)]

    def _set(self, cells: Sequence[Read], values: Sequence[Expr]) -> Code:
        """All at once."""
        if set(reads(*values[1:])).isdisjoint(cells[:-1]):
            return tuple(map(assign, cells, values))
        return *map(assign, self.spare, values), *map(assign, cells, self.spare)
