"""Take the steps of a linear recurrence in parallel.

A block takes a few lanes, a tile of steps at a time. Each thread composes its steps, shuffles compose those
of a warp, and the warps meet in shared memory. That gives every thread the state before its own steps, which
it then takes as they were written. With too few lanes for the GPU, time is cut into segments, and a first
kernel finds the map of each.

Where a gain could amplify rounding, or a state is not finite, a flag has the stage run again in order.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from einc.compiler.cuda.code import (
    BLOCK,
    PROCESSORS,
    RANK,
    THREAD,
    WARP,
    Barrier,
    Branch,
    Code,
    Derive,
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
from einc.compiler.cuda.drafts import Array, Draft, Schedule, allocation, plain_buffer
from einc.compiler.cuda.formulas import (
    apply,
    at_most,
    below,
    both,
    choose,
    clamped,
    equal,
    largest,
    length,
    minus,
    pieces,
    plus,
    power_of_two,
    quotient,
    remainder,
    smallest,
    times,
    unflattened,
    volume,
)
from einc.compiler.cuda.linear import Clause, Maps, Recurrence
from einc.compiler.cuda.lookahead import streams
from einc.compiler.cuda.serial import Lanes
from einc.compiler.cuda.sums import always_needed, runs_along
from einc.compiler.cuda.teams import Work, by_threads
from einc.compiler.ir import build
from einc.compiler.ir.expressions import FALSE, TRUE, Affine, Expr, Read, index, integer
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import reads, replaced
from einc.runtime.signature import ITEM_BYTES

_WARPS, _STEPS = 8, 8
_FEWEST_STEPS = 64
# With this many lanes for each multiprocessor, a thread for each keeps the memory busy.
_ENOUGH_LANES = 256
_TILES_AHEAD = 2
# A state of several cells may grow this much for a while, if it has died away after 2 ** `_SQUARINGS` steps.
_TRANSIENT, _SQUARINGS = 12, {"f32": 8, "f64": 12}

_STEP = index("#step")
_WARP, _LANE, _COLUMN, _ROW = map(index, ("#warp", "#in_warp", "#column", "#row"))
_NUMBER, _SEGMENT, _TILE, _ROUND, _TURN = map(index, ("#number", "#segment", "#tile", "#round", "#turn"))


@dataclass(frozen=True)
class _Layout:
    """A warp takes `width` lanes. A thread takes `turns` steps in a row, `rounds` times in each tile."""

    lanes: Affine
    steps: Affine
    width: Affine
    rounds: int
    turns: int
    warps: Affine
    tile: Affine
    whole: Affine
    groups: Affine
    segments: Affine
    segment: Affine


def scan_schedules(work: Work, lanes: Lanes, recurrence: Recurrence) -> list[Schedule]:
    """The scan and the plain schedule, which share a kernel. `lanes` is the stage before any storage."""
    site, sizes = work.site, Draft(work.site, "scan")
    cells = [
        c
        for clause in recurrence.clauses
        for c in (clause.cell, *reads(clause.value))
        if c.array in site.whole
    ]
    across = bool(lanes.spans) and runs_along(cells, lanes.spans[-1].name) > runs_along(
        cells, recurrence.loop.index
    )
    layout = _layout(sizes, lanes, recurrence, across)
    scanning = sizes.later("chosen")
    flag = plain_buffer("#unstable", "i32", scanning)
    summaries = plain_buffer(
        "#summaries", Maps(recurrence).dtype, layout.lanes, layout.segments, Maps(recurrence).length
    )
    draft = Draft(site, "threads")
    plain = by_threads(
        work, draft, choose(equal(scanning, 0), TRUE, apply("ne", draft.use(flag)(0), build.const(0, "i32")))
    )

    def kernel(role: str) -> _Kernel:
        draft = Draft(site, role, sizes.small_sizes)
        return _Kernel(draft, lanes, recurrence, layout, draft.use(flag)(0), draft.use(summaries))

    def with_flag(chosen: int, *steps: Steps) -> Steps:
        before = Derive(name_of(scanning), integer(chosen)), allocation(site, flag, zeroed=True)
        return *before, *(step for part in steps for step in part), Release(flag.name)

    launches = (
        allocation(site, summaries),
        Branch(below(1, layout.segments), kernel("summary").summary()),
        *kernel("scan").scan(),
        Release(summaries.name),
    )
    again = (*plain.sizes, *plain.steps) if is_float(summaries.dtype) else ()
    too_many = at_most(PROCESSORS * _ENOUGH_LANES, layout.lanes) if across else FALSE
    scan = Schedule(
        "scan",
        "a warp-and-block scan along time",
        "{0:,} lane(s) in {1:,} x {2} blocks",
        sizes.sizes,
        with_flag(1, launches, again),
        (layout.lanes, layout.groups, layout.segments),
        {name: replace(each, places=((TRUE, "registers"),)) for name, each in plain.placements.items()},
        possible=both(
            build.inside((*lanes.guard, *recurrence.given)),
            below(0, layout.steps),
            below(layout.groups, 2**30),
        ),
        suits=both(at_most(_FEWEST_STEPS, layout.steps), build.op("not", too_many)),
        needs=f"at least {_FEWEST_STEPS} steps, and too few lanes to keep the memory busy",
    )
    return [scan, replace(plain, steps=with_flag(0, plain.steps))]


def _layout(draft: Draft, lanes: Lanes, recurrence: Recurrence, across: bool) -> _Layout:
    """A warp's loads lie side by side: `across` the lanes, or else along time."""
    count, steps = draft.size("lanes", volume(lanes.spans)), draft.size("steps", length(recurrence.main))
    maps = Maps(recurrence)
    each = _STEPS if maps.length * ITEM_BYTES[maps.dtype] <= 16 else _STEPS // 4
    wanted = smallest(largest(quotient(count, PROCESSORS * 2), 8), count)
    width = draft.small("width", power_of_two(wanted, WARP) if across else 1)
    in_a_warp = times(quotient(WARP, width), each)
    warps = draft.small("warps", clamped(pieces(steps, in_a_warp), 1, _WARPS))
    tile, groups = draft.small("tile", times(warps, in_a_warp)), draft.size("groups", pieces(count, width))
    tiles = pieces(steps, tile)
    filling = choose(below(groups * 2, PROCESSORS), quotient(PROCESSORS * 4, largest(groups, 1)), 1)
    cuts = clamped(filling, 1, quotient(tiles, 2))
    segment = draft.size("segment", times(largest(pieces(tiles, cuts), 1), tile))
    segments = draft.small("segments", pieces(steps, segment))
    rounds, turns = (1, each) if across else (each, 1)
    whole = draft.size("whole", times(quotient(steps, tile), tile))
    return _Layout(count, steps, width, rounds, turns, warps, tile, whole, groups, segments, segment)


class _Kernel:
    def __init__(
        self,
        draft: Draft,
        lanes: Lanes,
        recurrence: Recurrence,
        layout: _Layout,
        flag: Read,
        summaries: Array,
    ) -> None:
        self.draft, self.lanes, self.recurrence, self.layout = draft, lanes, recurrence, layout
        self.flag, self.summaries, self.maps = flag, summaries, Maps(recurrence)
        maps = self.maps
        self.spare, self.own, self.other, self.total = (
            self._cells(n, maps.length) for n in ("spare", "own", "other", "total")
        )
        self.state = self._cells("state", maps.order)
        self.so_far = draft.registers("so_far", maps.dtype, layout.rounds, maps.length)
        self.of_warps = draft.shared(plain_buffer("#warps", maps.dtype, _WARPS, maps.length, WARP))
        self.stable = draft.registers("stable", "bool")()
        self.now = {c.cell: draft.registers(c.cell.array, c.cell.dtype)() for c in recurrence.clauses}
        self.loaded = {
            cell: draft.registers(cell.array, cell.dtype, layout.rounds, layout.turns)(_ROUND, _TURN)
            for cell in always_needed(*maps.step)
            if isinstance(cell, Read) and streams(draft.site, cell, recurrence.loop.index)
        }
        self.is_live = TRUE if layout.width == integer(1) else below(_NUMBER, layout.lanes)
        self.is_first = both(self.is_live, equal(_WARP, 0), equal(_ROW, 0))
        self.last_row = plus(minus(WARP, layout.width), _COLUMN)

    def summary(self) -> Steps:
        maps, whole = self.maps, self._cells("whole", self.maps.length)
        of_warp = self._of_warp(index("#each"))
        tiles = self._tiles(
            lambda _: (self._over_warps(*self._set(whole, maps.composed(whole, of_warp))), Barrier())
        )
        stores = tuple(assign(self.summaries(_NUMBER, _SEGMENT, n), cell) for n, cell in enumerate(whole))
        return self._launch(*self._set(whole, maps.identity), *tiles, When(self.is_first, stores))

    def scan(self) -> Steps:
        maps, layout, (name, start, stop) = self.maps, self.layout, self.recurrence.main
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
        each = index("#each")
        earlier = [self.summaries(smallest(_NUMBER, layout.lanes - 1), each, n) for n in range(maps.length)]
        passing = When(equal(each, _WARP), self._set(entering, carry))

        def finish(exists: Expr) -> Code:
            return (
                self._over_warps(passing, *self._set(carry, maps.applied(self._of_warp(each), carry))),
                Barrier(),
                written_out("#round", layout.rounds, *self._own_steps(entering, exists)),
            )

        return self._launch(
            *self._set(self.state, [maps.zero] * maps.order),
            *self._steady_gains_checked(),
            before,
            *self._set(carry, self.state),
            Loop(Range("#each", integer(0), _SEGMENT), self._set(carry, maps.applied(earlier, carry))),
            *self._tiles(finish),
            *self._set(self.state, carry),
            after,
            When(
                both(self.is_live, build.op("not", self.stable)), (assign(self.flag, build.const(1, "i32")),)
            ),
        )

    @property
    def _backward(self) -> bool:
        return self.recurrence.loop.order == "reverse"

    def _launch(self, *body: Statement) -> Steps:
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
        code = (*bind(places), *bind(point), assign(self.stable, TRUE), *body)
        blocks, threads = times(layout.groups, layout.segments), layout.warps * WARP
        launch = self.draft.launch(code, Team(threads, "block"), blocks, threads, _WARPS * WARP)
        return *self.draft.sizes, *launch

    def _tiles(self, finish: Callable[[Expr], Code]) -> Code:
        """Whole tiles, and then the rest. `finish` takes the condition that a thread's step exists."""
        layout, exists = self.layout, below(_STEP, self.layout.steps)
        first = times(_SEGMENT, layout.segment)
        stop = smallest(plus(first, layout.segment), layout.steps)
        return (
            Loop(
                Range("#tile", first, smallest(stop, layout.whole)),
                (*self._tile(TRUE), *finish(TRUE)),
                layout.tile,
            ),
            When(
                below(layout.whole, stop), (Let("#tile", layout.whole), *self._tile(exists), *finish(exists))
            ),
        )

    def _tile(self, exists: Expr) -> Code:
        """Leaves the maps up to each thread's last steps in `so_far`, and the warps' in shared memory."""
        maps, layout, own, other = self.maps, self.layout, self.own, self.other
        # All loads come before the first shuffle, which they could not pass.
        loading: Code = (
            *(assign(held, build.const(0, held.dtype)) for held in self.loaded.values()),
            When(exists, tuple(assign(held, cell) for cell, held in self.loaded.items())),
        )
        step = [replaced(part, self._held()) for part in maps.step]
        composing = (
            *self._set(other, step),
            *self._varying_gain_checked(other),
            *self._set(own, maps.composed(own, other)),
        )
        scanning = (
            *self._set(own, maps.identity),
            written_out("#turn", layout.turns, *self._at(0), When(exists, composing)),
            *(statement for distance in (1, 2, 4, 8, 16) for statement in self._shuffled(distance)),
            *self._set([self.so_far(_ROUND, n) for n in range(maps.length)], own),
            *(Shuffle(into, cell, self.last_row) for into, cell in zip(other, own, strict=True)),
            *self._set(self.total, maps.composed(self.total, other)),
        )
        more = at_most(_TILE + layout.tile * (_TILES_AHEAD + 1), layout.steps) if exists == TRUE else FALSE
        return (
            self._each_step(*self._at(0), *loading),
            When(
                more,
                (
                    self._each_step(
                        *self._at(_TILES_AHEAD), *(Prefetch(cell, exists=True) for cell in self.loaded)
                    ),
                ),
            ),
            *self._set(self.total, maps.identity),
            written_out("#round", layout.rounds, *scanning),
            When(equal(_ROW, 0), tuple(map(assign, self._of_warp(_WARP), self.total))),
            Barrier(),
        )

    def _held(self) -> dict[Expr, Expr]:
        return dict(self.loaded.items())

    def _shuffled(self, distance: int) -> Code:
        source = largest(_LANE - distance, 0)
        body: Code = (
            *(Shuffle(into, cell, source) for into, cell in zip(self.other, self.own, strict=True)),
            When(at_most(distance, _LANE), self._set(self.own, self.maps.composed(self.other, self.own))),
        )
        return (When(at_most(self.layout.width, distance), body),)

    def _own_steps(self, entering: Sequence[Read], exists: Expr) -> Code:
        maps, layout = self.maps, self.layout
        step = self._step(self.recurrence.usual, TRUE, self._held())
        after, before = self.own[: maps.order], self.other[: maps.order]
        source = largest(minus(_LANE, layout.width), 0)
        return (
            *self._set(after, maps.applied([self.so_far(_ROUND, n) for n in range(maps.length)], entering)),
            *self._bounded(after, None),
            *(Shuffle(into, cell, source) for into, cell in zip(before, after, strict=True)),
            *self._set(
                self.state,
                [build.select(equal(_ROW, 0), a, b) for a, b in zip(entering, before, strict=True)],
            ),
            *(Shuffle(into, cell, self.last_row) for into, cell in zip(entering, after, strict=True)),
            When(self.is_live, (written_out("#turn", layout.turns, *self._at(0), When(exists, step)),)),
        )

    def _step(self, clauses: Sequence[Clause], writes: Expr, loaded: Mapping[Expr, Expr]) -> Code:
        """A step as the program has it, with its cells in registers."""
        step = self.recurrence.step
        held: dict[Expr, Expr] = {
            **loaded,
            **dict(self.now.items()),
            **dict(zip(step.state, self.state, strict=True)),
        }
        code: list[Statement] = []
        for clause in clauses:
            register = self.now[clause.cell]
            body: Code = (assign(register, replaced(clause.value, held)),)
            if clause.cell.array in self.draft.site.whole:
                body += (When(writes, (assign(clause.cell, register),)),)
            code.append(When(build.inside(clause.guard), body))
        return *code, *self._set(self.state, [held[cell] for cell in step.following])

    def _at(self, tiles_ahead: int) -> Code:
        """Binds the time index to a step of this thread, which need not exist."""
        layout, (name, start, stop) = self.layout, self.recurrence.main
        row = plus(times(_WARP * layout.rounds + _ROUND, quotient(WARP, layout.width)), _ROW)
        number = plus(_TILE + layout.tile * tiles_ahead + _TURN, times(row, layout.turns))
        return Let("#step", number), Let(
            name, minus(minus(stop, 1), _STEP) if self._backward else plus(start, _STEP)
        )

    def _each_step(self, *body: Statement) -> Loop:
        return written_out("#round", self.layout.rounds, written_out("#turn", self.layout.turns, *body))

    def _over_warps(self, *body: Statement) -> Loop:
        return written_out("#each", _WARPS, When(below(index("#each"), self.layout.warps), body))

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
