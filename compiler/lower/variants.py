"""The ways to run one stage, and the few of them that are worth compiling."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from einc.compiler.ir.expressions import Affine
from einc.compiler.ir.loops import Block, Buffer, For, If, tile_of
from einc.compiler.ir.plan import Independent, Step, Time, computes
from einc.compiler.ir.traversal import free_indices, sizes_in
from einc.compiler.lower.access import UnitAxis, accesses, is_unrolled, lanes_for
from einc.compiler.lower.blocks import split_in_blocks
from einc.compiler.lower.cascades import by_sections
from einc.compiler.lower.constants import write_constants_once
from einc.compiler.lower.context import TYPICAL_SIZE, Context
from einc.compiler.lower.estimate import Estimator, Work
from einc.compiler.lower.first_steps import part_first_steps
from einc.compiler.lower.lasting import steady_copies
from einc.compiler.lower.loosening import loosen
from einc.compiler.lower.nests import NestBuilder, Strategy
from einc.compiler.lower.ordering import oldest_first
from einc.compiler.lower.packing import pack_operands
from einc.compiler.lower.partition import partition
from einc.compiler.lower.pipelining import pipelined
from einc.compiler.lower.prefetching import prefetch_rows
from einc.compiler.lower.prefixes import share_scan
from einc.compiler.lower.scans import find_scans
from einc.compiler.lower.scatter import has_scatter
from einc.compiler.lower.sharing import Sharing
from einc.compiler.lower.speculation import speculate
from einc.compiler.lower.staging import stage_rows
from einc.compiler.lower.storage import Kept, assign_storage
from einc.compiler.lower.thresholds import split_at_thresholds
from einc.compiler.lower.trapezoids import STEPS_IN_A_TRAPEZOID, in_trapezoids
from einc.compiler.lower.wavefront import by_antidiagonals

_MOST_VARIANTS = 3
_MOST_HAND_OFFS = 6
# Another variant is compiled only where, at some sizes, it takes at most this share of the time.
_WORTH_COMPILING = 0.8
# With lanes round everything the state is that many times larger, and less of it is cached.
_WIDE_STATE = 1.1
_HUGE, _MANY, _FEW = 10**5, 1024, 4


@dataclass(frozen=True, eq=False)
class Variant:
    """`buffers` are those that only this variant has.

    `hand_offs` counts the times that it starts threads, and `shared_lines` the rows that they divide.
    """

    strategy: Strategy
    block: Block
    buffers: Mapping[str, Buffer]
    kept: Mapping[str, Kept]
    sharings: tuple[Sharing, ...]
    work: Work
    hand_offs: Work
    shared_lines: Work = field(default_factory=Work)


def variants(context: Context, step: Step, name: str) -> list[Variant]:
    if has_scatter(step):
        # It stores into a cell many times, which only the plain loops allow for.
        return list(filter(None, [_variant(context, step, Strategy(), name)]))
    found: list[Variant] = []
    for strategy in _strategies(context, step):
        # A cascade has too few sections to fill the lanes of an anti-diagonal.
        if not (strategy.antidiagonals and found[-1].strategy.by_sections):
            found += filter(None, [_variant(context, step, strategy, name)])
    if isinstance(step, Time) and (shared := _with_threads(context, found[0], name)):
        # It is as fast on one thread, and needs fewer hand-offs than sharing out each step.
        return [shared, *(variant for variant in found[1:] if not variant.strategy.threads_in_a_step)]
    return found


def _with_threads(context: Context, plain: Variant, name: str) -> Variant | None:
    """A stage that has no independent axis, shared among threads in parts of many steps."""
    if parts := share_scan(plain.block, plain.buffers, name):
        buffers = {**plain.buffers, **parts.buffers}
        return replace(
            plain, block=parts.block, buffers=buffers, sharings=(parts.sharing,), hand_offs=Work.of(1)
        )
    if tiled := in_trapezoids(plain.block, plain.buffers, plain.kept, name):
        blocks = Estimator(context.machine, context.last_axis).trips(tiled.steps, STEPS_IN_A_TRAPEZOID)
        return Variant(
            Strategy(tiled_in_time=True),
            tiled.block,
            {**plain.buffers, **{family: storage.buffer for family, storage in tiled.kept.items()}},
            tiled.kept,
            (tiled.sharing,),
            plain.work,
            Work.of(2).repeated(blocks),
        )
    return None


def _strategies(context: Context, step: Step) -> Iterator[Strategy]:
    yield Strategy()
    axes, inner = (step.indices, step.body) if isinstance(step, Independent) else ((), (step,))
    times = [time for time in inner if isinstance(time, Time)]
    if any(split_in_blocks(time, axes) for time in times):
        yield Strategy(in_blocks=True)
    if any(isinstance(inner, Time) for time in times for inner in time.body):
        yield Strategy(by_sections=True)
        yield Strategy(antidiagonals=True)
    if isinstance(step, Time):
        yield Strategy(threads_in_a_step=True)
    if lanes_for(context.machine, *(compute.body for compute in computes(step))) > 1:
        yield from (Strategy(lanes=axis) for axis in reversed(axes[-4:]))


def _variant(context: Context, step: Step, strategy: Strategy, name: str) -> Variant | None:
    builder = NestBuilder(context, strategy, name)
    block = speculate(context, oldest_first(context, builder.stage(step)))
    if strategy.threads_in_a_step and not 0 < len(builder.sharings) <= _MOST_HAND_OFFS:
        return None
    if strategy.antidiagonals:
        return _table_variant(context, step, block, builder)
    if strategy.lanes:
        block, copies = stage_rows(context, block, strategy.lanes, name)
    else:
        block, copies = (block, {}) if strategy.by_sections else pack_operands(context, block, name)
    block, kept = assign_storage(context, block)
    block = partition(context.facts, part_first_steps(block) if strategy == Strategy() else block)
    if (strategy.by_sections or strategy.lanes) and (cascade := by_sections(context, block, kept)):
        (block, kept), strategy = cascade, replace(strategy, by_sections=True)
    elif strategy.by_sections:
        return None
    block = block if has_scatter(step) else write_constants_once(block, kept)
    buffers = {**copies, **{family: storage.buffer for family, storage in kept.items()}}
    if isinstance(step, Independent):
        block = prefetch_rows(context, block, buffers)
    if strategy == Strategy() and not has_scatter(step):
        block = loosen(context, find_scans(context, block, buffers, kept), buffers, kept)

    far, streamed = _walked_by_rows(context, block, buffers), () if strategy.lanes else copies
    estimator = Estimator(context.machine, _unit_axes(context, buffers), frozenset(far), frozenset(streamed))
    once = [part for parts in steady_copies(context.program, block, copies).values() for part in parts]
    work = estimator.block(tuple(statement for statement in block if statement not in once))
    return Variant(
        strategy,
        split_at_thresholds(block, copies),
        buffers,
        kept,
        tuple(builder.sharings),
        work.times(_WIDE_STATE) if strategy.lanes else work,
        _hand_offs(estimator, block),
        Work.total(_shared_lines(estimator, block, buffers)),
    )


def _table_variant(context: Context, step: Step, block: Block, builder: NestBuilder) -> Variant | None:
    """By anti-diagonals. Where there is no batch to share out, threads take the strips in turn."""
    wavefront = by_antidiagonals(context, step, block)
    if wavefront is None:
        return None
    block, copies, sharings = wavefront.block, wavefront.buffers, tuple(builder.sharings)
    strips = block[0] if isinstance(step, Time) and len(block) == 1 else None
    if (
        isinstance(strips, For)
        and strips.tile
        and (found := pipelined(strips, wavefront.columns, builder.name))
    ):
        block, progress, sharing = found
        copies, sharings = {**copies, progress.name: progress}, (*sharings, sharing)
    block, kept = assign_storage(context, block)
    block = write_constants_once(partition(context.facts, block), kept)
    buffers = {**copies, **{family: storage.buffer for family, storage in kept.items()}}
    usual = _unit_axes(context, buffers)
    estimator = Estimator(
        context.machine, lambda array: wavefront.row_axes.get(array, usual(array)), streamed=frozenset(copies)
    )
    work, hand_offs = estimator.block(wavefront.model), _hand_offs(estimator, block)
    return Variant(builder.strategy, block, buffers, {**wavefront.kept, **kept}, sharings, work, hand_offs)


def _unit_axes(context: Context, buffers: Mapping[str, Buffer]) -> UnitAxis:
    return lambda array: buffers[array].unit_axis if array in buffers else context.last_axis(array)


def _walked_by_rows(context: Context, block: Block, buffers: Mapping[str, Buffer]) -> Iterator[str]:
    """The whole arrays whose rows are too long for a vector to take most of one."""
    for access in accesses(block):
        if access.array not in buffers and access.subscripts:
            length = context.program.arrays[access.array].shape[-1]
            if not is_unrolled(Affine(), length):
                yield access.array


def _shared_lines(estimator: Estimator, block: Block, buffers: Mapping[str, Buffer]) -> Iterator[Work]:
    """Threads that have only the last axis of a result to share meet in each of its rows."""
    for access in accesses(block):
        shared = [loop.index for loop in access.loops if loop.order == "threads"]
        is_result = access.read is None and access.array not in buffers and len(access.subscripts) > 1
        if is_result and shared and shared == list(map(tile_of, free_indices(access.subscripts[-1]))):
            rows = (loop for loop in access.loops if not loop.tile and tile_of(loop.index) not in shared)
            yield reduce(Work.repeated, (estimator.trips(loop.range) for loop in rows), Work.of(1))


def _hand_offs(estimator: Estimator, block: Block) -> Work:
    parts = []
    for statement in block:
        if isinstance(statement, For) and statement.order == "threads":
            parts.append(Work.of(1))
        elif isinstance(statement, For):
            parts.append(_hand_offs(estimator, statement.body).repeated(estimator.trips(statement.range)))
        elif isinstance(statement, If):
            parts.append(_hand_offs(estimator, statement.body))
    return Work.total(parts)


def worth_compiling(context: Context, step: Step, candidates: list[Variant]) -> list[Variant]:
    """The best at typical sizes, and those that are much better with a small or a large batch."""
    threaded = [variant for variant in candidates if variant.strategy.threads_in_a_step]
    plain = [variant for variant in candidates if variant not in threaded]
    kept: list[Variant] = []
    for sizes in _scenarios(context, step):
        best = min(plain, key=lambda variant: variant.work.at(sizes))
        so_far = min((variant.work.at(sizes) for variant in kept), default=float("inf"))
        # Lanes round a batch of one would also multiply its storage.
        share = 1 if all(variant.strategy.lanes for variant in kept) else _WORTH_COMPILING
        if len(kept) < _MOST_VARIANTS and best.work.at(sizes) < share * so_far:
            kept.append(best)
    # Steps of a few literal cells are never worth sharing.
    return kept + [
        v for v in threaded if v.work.at(lambda _: _HUGE) > _HUGE / 10 * v.hand_offs.at(lambda _: _HUGE)
    ]


def _scenarios(context: Context, step: Step) -> Iterator[Callable[[str], float]]:
    def sizes_along(name: str) -> set[str]:
        limits = (
            member for compute in computes(step) for member in compute.domain if member.coefficient(name)
        )
        return set(sizes_in(*limits))

    def scenario(chosen: set[str], value: int, others: int) -> Callable[[str], float]:
        return lambda size: value if size in chosen else others

    yield scenario(set(), 0, TYPICAL_SIZE)
    yield scenario(set(), 0, _MANY)
    if isinstance(step, Time):
        inner_times = [sizes_along(inner.index) for inner in step.body if isinstance(inner, Time)]
        yield scenario(set().union(*inner_times), _FEW, _MANY)
    if isinstance(step, Independent):
        batches = [sizes_along(axis) for axis in step.indices]
        steps = set().union(*(sizes_along(inner.index) for inner in step.body if isinstance(inner, Time)))
        yield scenario(set().union(*batches), _FEW, TYPICAL_SIZE)
        yield from (scenario(set().union(*batches), 1, others) for others in (_MANY, TYPICAL_SIZE))
        yield from (scenario(batch, 1, TYPICAL_SIZE) for batch in batches)
        yield from (scenario(batch | steps, _MANY, _FEW) for batch in batches)
