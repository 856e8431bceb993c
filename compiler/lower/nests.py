"""One stage of the plan as loops, under one mapping of its axes to lanes and threads.

An independent axis is either a loop where the plan has it, or is cut into tiles there and *sunk*: each
innermost nest below then loops over the tile itself, and may take the axis for its lanes or its rows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, index, integer, size
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Block, For, If, Store, tile_of
from einc.compiler.ir.plan import Compute, Independent, Step, Time, computes
from einc.compiler.ir.traversal import walk
from einc.compiler.lower.access import is_unrolled, lanes_for, literal_count
from einc.compiler.lower.blocks import BLOCK_STEPS, split_in_blocks
from einc.compiler.lower.bounds import Known, hull, shared_guard
from einc.compiler.lower.context import Context
from einc.compiler.lower.lanes import Tile, choose_tile, loop_order, with_rows
from einc.compiler.lower.scatter import Scattering, scattering_of
from einc.compiler.lower.settling import settled_in
from einc.compiler.lower.sharing import Cut, Sharing
from einc.compiler.transform.editing import instructions

# A tile of lanes spans a page, so that rows stream; a tile of rows keeps its operands in the cache.
_LANES_IN_A_TILE = 1024
_ROWS_IN_A_TILE = 32
_ROWS_WITH_HISTORY = 4
_MOST_ROWS = 8
# Nests with less than this share of the largest one's work have no say in tiles, and get no threads.
_MINOR = 0.15


@dataclass(frozen=True)
class Strategy:
    """`lanes` names an independent axis of the stage whose lanes go round everything else."""

    lanes: str | None = None
    in_blocks: bool = False
    threads_in_a_step: bool = False
    antidiagonals: bool = False
    by_sections: bool = False
    tiled_in_time: bool = False


@dataclass(frozen=True)
class _Place:
    known: Known = field(default_factory=Known)
    tiles: Mapping[str, Affine] = field(default_factory=dict)
    sunk: tuple[str, ...] = ()
    ordered: tuple[str, ...] = ()
    lane: str | None = None


_Body = Callable[[_Place], Block]


class NestBuilder:
    def __init__(self, context: Context, strategy: Strategy, name: str) -> None:
        self.context, self.strategy, self.name = context, strategy, name
        self.sharings: list[Sharing] = []
        self._tiles: dict[tuple[object, ...], Tile] = {}

    def stage(self, step: Step) -> Block:
        threaded = isinstance(step, Independent) and not self.strategy.threads_in_a_step
        return self._guarded(list(computes(step)), _Place(), lambda place: self._step(step, place, threaded))

    def _steps(self, steps: Sequence[Step], place: _Place, threaded: bool = False) -> Block:
        merged = list(_with_leaves(steps))
        works = (
            [sum(tile.work for tile in self._wishes(step, (), place.ordered)) for step in merged]
            if threaded
            else []
        )
        block: Block = ()
        for number, step in enumerate(merged):
            shared = threaded and works[number] >= _MINOR * max(works)
            block += self._guarded(list(computes(step)), place, lambda p: self._step(step, p, shared))  # noqa: B023
        return block

    def _step(self, step: Step, place: _Place, threaded: bool) -> Block:
        match step:
            case Time():
                return self._time(step, place)
            case Compute():
                return (Store(step.family, tuple(map(index, step.indices)), step.body),)
        if step.scattered and (scattering := scattering_of(step)):
            return self._scattered(step, scattering, place)
        lane = self.strategy.lanes if not place.known.indices and not place.tiles else None
        if lane:
            return self._in_one_nest(step, self._enclosing_tile(lane, list(computes(step))), place, threaded)
        if not _is_leaf(step):
            return self._around_nests(step, place, threaded)
        if not place.lane:
            return self._in_one_nest(step, self._wishes(step, place.sunk, place.ordered)[0], place, threaded)
        members = list(computes(step))
        tile = with_rows(Tile(), members, step.indices, place.lane)
        if tile.jam:
            tile = replace(tile, rows=self._rows_within_lanes(hull(self.context, members, tile.jam, Known())))
        return self._in_one_nest(step, tile, place, threaded)

    def _rows_within_lanes(self, span: Range) -> int:
        """The lanes may be a single vector, so the rows alone must keep the multipliers busy.

        Two vectors of totals for each row leave room for the operands. A literal size gets even tiles.
        """
        most = min(self.context.machine.registers // 2 - 2, _MOST_ROWS)
        count = literal_count(span.start, span.stop)
        return most if count is None else min(range(most, most // 2, -1), key=lambda rows: count % rows)

    def _in_one_nest(self, step: Independent, tile: Tile, place: _Place, threaded: bool) -> Block:
        """Loops over the step's own axes and over those sunk to it."""
        members, axes = list(computes(step)), loop_order(tile, (*place.sunk, *step.indices))

        def body(inner: _Place) -> Block:
            return self._loops(axes, tile, members, replace(inner, sunk=()), lambda p: self._inside(step, p))

        cuts = {axis: _cut(axis, [tile], sunk=False) for axis in step.indices}
        return self._tiled(cuts, members, place, threaded, body)

    def _around_nests(self, step: Independent, place: _Place, threaded: bool) -> Block:
        """Sinks the axes that the larger nests below want, and loops over the others."""
        members = list(computes(step))
        strategy = self.strategy
        stays_outside = (
            strategy.antidiagonals
            or strategy.by_sections
            or (strategy.threads_in_a_step and not place.ordered)
        )
        tiles = [] if place.lane or stays_outside else self._wishes(step, place.sunk, place.ordered)
        major = [tile for tile in tiles if tile.work >= _MINOR * max(other.work for other in tiles)]
        if self.strategy.in_blocks and not place.ordered:
            major = [replace(tile, jam=None) for tile in major]
        # One time loop after another means that the first one's history is kept, for each row of a tile.
        keeps_history = sum(isinstance(inner, Time) for inner in step.body) > 1
        rows = _ROWS_WITH_HISTORY if keeps_history else _ROWS_IN_A_TILE
        cuts = {axis: _cut(axis, major, True, rows) for axis in step.indices}
        if any(cut.lanes > 1 for cut in cuts.values()):
            # The state is in memory anyway, and a step of all these is one stretch of its arrays.
            cuts |= {axis: Cut(most=integer(rows)) for axis in _within_a_step(step) if not cuts[axis].most}
        sunk = tuple(axis for axis, cut in cuts.items() if cut.most)
        plain = [axis for axis in step.indices if axis not in sunk]

        def body(inner: _Place) -> Block:
            inner = replace(inner, sunk=inner.sunk + sunk)
            return self._loops(plain, Tile(), members, inner, lambda p: self._steps(step.body, p))

        return self._tiled(cuts, members, place, threaded, body)

    def _scattered(self, step: Independent, scattering: Scattering, place: _Place) -> Block:
        """Every cell gets its first value, and then each term is added to the cell that it names."""
        members = list(computes(step))
        tile = scattering.tile(self.context.machine, place.sunk)
        outer = [axis for axis in place.sunk if axis != tile.lane]

        def rows(store: Store, within: _Place, spans: Sequence[Range]) -> Block:
            if not spans:
                lanes = [tile.lane] if tile.lane else []
                return self._loops(
                    lanes, tile, members, within, lambda p: self._guarded(members, p, lambda _: (store,))
                )
            inner = rows(store, replace(within, known=within.known.inside(spans[0])), spans[1:])
            return (For(*spans[0], inner, "scattered"),)

        def both(within: _Place) -> Block:
            cells = [hull(self.context, members, axis, within.known) for axis in step.indices]
            return tuple(s for store, spans in scattering.passes(cells) for s in rows(store, within, spans))

        return self._loops(outer, Tile(), members, replace(place, sunk=()), both)

    def _inside(self, step: Independent, place: _Place) -> Block:
        if not _is_leaf(step):
            return self._steps(step.body, place)
        # Neighbours under one condition can share their values.
        runs = groupby(computes(step), key=lambda c: frozenset(shared_guard(self.context, [c], place.known)))
        block: Block = ()
        for run in (list(run) for _, run in runs):
            stores = tuple(Store(c.family, tuple(map(index, c.indices)), c.body) for c in run)
            guard = shared_guard(self.context, run[:1], place.known)
            block += (If(guard, stores),) if guard else stores
        return block

    def _wishes(self, step: Step, sunk: tuple[str, ...], ordered: tuple[str, ...]) -> list[Tile]:
        """The tile that each innermost nest would choose if every independent axis around it were sunk."""
        assert not isinstance(step, Compute)
        if isinstance(step, Time):
            return [
                tile
                for s in _with_leaves(step.body)
                for tile in self._wishes(s, sunk, (*ordered, step.index))
            ]
        if step.scattered and (scattering := scattering_of(step)):
            return [scattering.tile(self.context.machine, sunk)]
        axes = sunk + step.indices
        if not _is_leaf(step):
            return [tile for inner in _with_leaves(step.body) for tile in self._wishes(inner, axes, ordered)]
        key = step.body, axes, ordered
        if key not in self._tiles:
            self._tiles[key] = choose_tile(self.context, list(computes(step)), axes, ordered)
        return [self._tiles[key]]

    def _enclosing_tile(self, lane: str, members: Sequence[Compute]) -> Tile:
        """Small bodies need several vectors in flight to hide the wait for the step before."""
        machine = self.context.machine
        bodies = [compute.body for compute in members]
        nodes = sum(1 for _ in walk(*bodies)) + sum(map(instructions, bodies))
        written_out = any(
            is_unrolled(low, high) and axis != lane
            for compute in members
            for family in [self.context.program.families[compute.family]]
            for axis, low, high in zip(compute.indices, family.lower, family.upper, strict=True)
            if high != low + 1
        )
        copies = 4 if nodes <= 120 else 2 if nodes <= 300 else 1
        if written_out or any(_shares_operands(compute, lane) for compute in members):
            copies = min(copies, 2)
        return Tile(lane, lanes_for(machine, *bodies), copies)

    def _tiled(
        self, cuts: Mapping[str, Cut], members: Sequence[Compute], place: _Place, threaded: bool, body: _Body
    ) -> Block:
        """Tile loops: over every axis for threads, and otherwise over those whose tiles have a limit."""
        spans = {
            axis: hull(self.context, members, axis, Known()) for axis in cuts if threaded or cuts[axis].most
        }
        if threaded and spans:
            long = {axis: span for axis, span in spans.items() if not is_unrolled(span.start, span.stop)}
            spans = {
                a: s
                for n, (a, s) in enumerate((long or spans).items())
                if n < 2 or cuts[a].most or cuts[a].lanes > 1
            }
            prefix = f"#{self.name}.{len(self.sharings)}"
            lengths = {axis: size(f"{prefix}.{axis}") for axis in spans}
            self.sharings.append(
                Sharing(tuple((lengths[a], spans[a], cuts[a]) for a in spans), bool(place.ordered))
            )
        else:
            spans = {axis: span for axis, span in spans.items() if not is_unrolled(span.start, span.stop)}
            lengths = {axis: most for axis in spans if isinstance(most := cuts[axis].most, Affine)}
        block = body(replace(place, tiles={**place.tiles, **lengths}))
        for axis, span in reversed(spans.items()):
            loop = For(
                tile_of(axis), span.start, span.stop, block, tile=lengths[axis], granule=cuts[axis].lanes
            )
            block = (
                replace(loop, order="threads", workers=size(f"#{self.name}.workers")) if threaded else loop,
            )
        return block

    def _loops(
        self, axes: Sequence[str], tile: Tile, members: Sequence[Compute], place: _Place, body: _Body
    ) -> Block:
        if not axes:
            return body(place)
        axis = axes[0]
        lanes = tile.lanes if axis == tile.lane else 1
        copies = tile.copies if axis == tile.lane else tile.rows if axis == tile.jam else 1
        span, place = self._enter(axis, members, place, wide=lanes * copies > 1)
        place = replace(place, lane=axis) if axis == tile.lane else place
        inner = self._guarded(members, place, lambda p: self._loops(axes[1:], tile, members, p, body))
        return (For(*span, inner, lanes=lanes, copies=copies),)

    def _enter(
        self, axis: str, members: Sequence[Compute], place: _Place, wide: bool
    ) -> tuple[Range, _Place]:
        span = hull(self.context, members, axis, place.known)
        place = replace(place, known=place.known.inside(span, wide))
        if axis in place.tiles:
            first = index(tile_of(axis))
            stop = build.op("min", first + place.tiles[axis], span.stop)
            span = Range(axis, build.op("max", first, span.start), stop)
        return span, place

    def _guarded(self, members: Sequence[Compute], place: _Place, body: _Body) -> Block:
        guard = shared_guard(self.context, members, place.known)
        if not guard:
            return body(place)
        return (If(guard, body(replace(place, known=place.known.given(guard)))),)

    def _time(self, time: Time, place: _Place) -> Block:
        members = list(computes(time))
        outermost = not place.ordered
        settled = settled_in(self.context, time, place.known)
        split = None
        if self.strategy.in_blocks and outermost and not settled:
            split = split_in_blocks(time, place.known.indices | set(place.sunk))
        whole = hull(self.context, members, time.index, place.known)
        if split:
            place = replace(place, tiles={**place.tiles, time.index: integer(BLOCK_STEPS)})
        span, inner = self._enter(time.index, members, place, wide=False)
        inner = replace(inner, ordered=(*place.ordered, time.index))
        threaded = self.strategy.threads_in_a_step and outermost and not settled
        body = self._steps(split.steps if split else time.body, inner, threaded)
        loop = For(*span, body, "reverse" if time.reverse else "forward", settled=settled)
        if not split:
            return (loop,)
        together = replace(place, sunk=(*place.sunk, time.index))
        block = (*self._steps(split.before, together), loop, *self._steps(split.after, together))
        return (For(tile_of(time.index), whole.start, whole.stop, block, loop.order, integer(BLOCK_STEPS)),)


def _shares_operands(compute: Compute, lane: str) -> bool:
    return with_rows(Tile(), [compute], compute.indices, lane).jam is not None


def _within_a_step(step: Independent) -> list[str]:
    """The step's axes that come after the time axis in all of its families."""
    times = [inner for inner in step.body if isinstance(inner, Time)]
    later = [c.indices[c.indices.index(time.index) :] for time in times for c in computes(time)]
    return [axis for axis in step.indices if later and all(axis in indices for indices in later)]


def _is_leaf(step: Independent) -> bool:
    return all(isinstance(inner, Compute) for inner in step.body)


def _with_leaves(steps: Sequence[Step]) -> Iterator[Independent | Time]:
    """Each run of equations that have no axis left becomes one nest, for the axes that are sunk."""
    for are_computes, run in groupby(steps, key=lambda step: isinstance(step, Compute)):
        if are_computes:
            yield Independent((), tuple(run))
        else:
            yield from (step for step in run if not isinstance(step, Compute))


def _cut(axis: str, tiles: Sequence[Tile], sunk: bool, rows: int = _ROWS_IN_A_TILE) -> Cut:
    for tile in tiles:
        if tile.lane == axis:
            return Cut(tile.lanes, tile.copies, integer(_LANES_IN_A_TILE) if sunk else None)
    for tile in tiles:
        if tile.jam == axis:
            return Cut(1, tile.rows, integer(rows) if sunk or tile.lane else None)
    return Cut()
