"""The stages of a plan as one routine: checks, the choice of variants, and the memory between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import groupby

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.equations import Origin, Program
from einc.compiler.ir.expressions import Affine, Check, Expr, integer, size
from einc.compiler.ir.loops import (
    Allocate,
    Block,
    Buffer,
    ClaimOutputs,
    Evaluate,
    For,
    If,
    Machine,
    Nest,
    Release,
    Routine,
    Statement,
    Store,
    statements,
)
from einc.compiler.ir.phases import Phase
from einc.compiler.ir.plan import Compute, Independent, Stages, Step, computes
from einc.compiler.ir.traversal import reads, sizes_in
from einc.compiler.lower.context import Context
from einc.compiler.lower.lasting import copy_numbers, lasting_copies
from einc.compiler.lower.memory import Memory
from einc.compiler.lower.nests import Strategy
from einc.compiler.lower.repetition import is_the_same_copy, repeated
from einc.compiler.lower.scatter import with_pushes
from einc.compiler.lower.sharing import workers_and_time
from einc.compiler.lower.variants import Variant, variants, worth_compiling
from einc.runtime.errors import Diagnostic

_CACHE_BYTES = 2**20
# How many times slower steps become when they wait for memory.
_UNCACHED = 4


@dataclass(frozen=True)
class Overrides:
    """For tests: every thread however small the work, and a variant by number instead of by cost."""

    eager_threads: bool = False
    choice: int | None = None


@dataclass(frozen=True)
class LoweredStage:
    """`decision` sets the sizes `chosen`, a position in `variants`, and `workers`.

    `possible` also has the strategies that were not worth compiling.
    """

    step: Step
    variants: tuple[Variant, ...]
    possible: tuple[Strategy, ...]
    decision: tuple[Store, ...]
    chosen: Affine
    workers: Affine


@dataclass(frozen=True)
class Scheduled:
    phase: Phase
    facts: Facts
    stages: Stages


@dataclass(frozen=True)
class Lowered:
    routine: Routine
    stages: tuple[LoweredStage, ...]
    shared: Mapping[str, Buffer]
    phases: tuple[Phase, ...]

    def keeps_whole(self, family: str) -> bool:
        """Whether scratch memory holds all the steps of a family, in whichever variant runs."""
        kept = [v.kept[family] for stage in self.stages for v in stage.variants if family in v.kept]
        if family in self.shared:
            return self.shared[family].home == "heap"
        return bool(kept) and all(storage.buffer.home == "heap" and storage.way == "full" for storage in kept)


def lower(program: Program, parts: Sequence[Scheduled], machine: Machine, overrides: Overrides) -> Lowered:
    """`program` has the families of all the phases."""
    parts = list(_without_repeats(parts))
    memory = Memory(program, [(part.phase, part.stages) for part in parts])
    claimant = _first_with_outputs(program, parts[0].stages)
    body: list[Statement] = []
    lowered: list[LoweredStage] = []
    numbers = copy_numbers()
    for part in parts:
        segments, earlier = part.phase.segments, len(lowered)
        own: list[Statement] = []
        for step in part.stages:
            if isinstance(step, Check):
                own.append(Evaluate(step))
                continue
            written = {compute.family: compute.indices for compute in computes(step)}
            own += [ClaimOutputs()] if step is claimant else []
            own += [_allocation(program, buffer, integer(1)) for buffer in memory.first_used_by(step)]
            if _is_scalar(step, memory.shared):
                assert isinstance(step, Compute)
                own.append(Store(step.family, (), step.body))
            else:
                internal = frozenset(written.keys() - memory.shared.keys())
                context = Context(part.phase.program, part.facts, machine, written, internal)
                rounds = segments.stop - segments.start if segments else integer(1)
                lowered.append(_stage(context, step, f"stage{len(lowered)}", overrides, rounds))
                own += _statements(part.phase, lowered[-1], memory.shared, iter(()) if segments else numbers)
            own += map(Release, memory.last_used_by(step))
        assert not segments or _share_no_buffer(lowered[earlier:]), (
            "all are allocated before the first segment"
        )
        body += repeated(part.phase, own, _choices(lowered)) if segments else own
        body += [ClaimOutputs()] if claimant is None and part is parts[0] else []
    routine = Routine(program, _outlined(tuple(body), memory.shared))
    return Lowered(routine, tuple(lowered), memory.shared, tuple(part.phase for part in parts))


def _first_with_outputs(program: Program, stages: Stages) -> Step | None:
    """The first stage after the sizes are known and checked. Those before it run twice in each call."""
    shapes = (length for name in program.outputs for length in program.arrays[name].shape)
    unknown = set(sizes_in(*program.checks, *shapes))
    steps = [step for step in stages if not isinstance(step, Check)]
    written = [{compute.family for compute in computes(step)} for step in steps]
    last = max((number for number, names in enumerate(written) if names & unknown), default=-1)
    ready = (n for n, names in enumerate(written) if n > last or not names.isdisjoint(program.outputs))
    return next((steps[number] for number in ready), None)


def _without_repeats(parts: Sequence[Scheduled]) -> Iterator[Scheduled]:
    """Each phase has the sizes and checks of the earlier ones too."""
    done: set[Check | str] = set()
    for part in parts:
        keys = [step if isinstance(step, Check) else next(computes(step)).family for step in part.stages]
        yield replace(
            part, stages=tuple(s for s, key in zip(part.stages, keys, strict=True) if key not in done)
        )
        done.update(keys)


def _share_no_buffer(stages: Sequence[LoweredStage]) -> bool:
    names = [{name for variant in stage.variants for name in variant.buffers} for stage in stages]
    return len(set().union(*names)) == sum(map(len, names))


def _choices(stages: Sequence[LoweredStage]) -> frozenset[str]:
    sharings = [sharing for stage in stages for variant in stage.variants for sharing in variant.sharings]
    lengths = sizes_in(*(length for sharing in sharings for length, _, _ in sharing.axes))
    return frozenset([*lengths, *(store.array for stage in stages for store in stage.decision)])


def _is_scalar(step: Step, shared: Mapping[str, Buffer]) -> bool:
    """Whether a stage is only arithmetic on scalars in the frame."""
    return (
        isinstance(step, Compute)
        and not step.domain
        and shared[step.family].home == "frame"
        and all(not read.subscripts and shared[read.array].home != "output" for read in reads(step.body))
    )


def _stage(context: Context, step: Step, name: str, overrides: Overrides, rounds: Affine) -> LoweredStage:
    """The stage runs `rounds` times, and its threads stay awake in between."""
    found = variants(context, with_pushes(context, step), name)
    if rounds.terms and isinstance(step, Independent) and all(isinstance(s, Compute) for s in step.body):
        # At the sizes where another would gain, the work beside a segment's time loop hardly counts.
        found = found[:1]
    kept = (
        worth_compiling(context, step, found)
        if overrides.choice is None
        else [found[overrides.choice % len(found)]]
    )
    chosen: Expr = integer(0)
    workers: Expr = integer(1)
    best: Expr | None = None
    for number, variant in enumerate(kept):
        work, hand_offs, lines = (
            build.op("mul", each.expr(), build.cast(rounds, "f64"))
            for each in (variant.work, variant.hand_offs, variant.shared_lines)
        )
        if rounds.terms and variant.strategy.lanes:
            work = build.op("mul", work, _slowing_by_size(variant))
        own, time = workers_and_time(work, hand_offs, lines, variant.sharings, overrides.eager_threads)
        if best is None:
            workers, best = own, time
        else:
            faster = build.op("lt", time, best)
            chosen, workers = (
                build.select(faster, integer(number), chosen),
                build.select(faster, own, workers),
            )
            best = build.op("min", time, best)
    decision = Store(f"#{name}.variant", (), chosen), Store(f"#{name}.workers", (), workers)
    lengths = (length for variant in kept for sharing in variant.sharings for length, _, _ in sharing.axes)
    assert set(sizes_in(*lengths)).isdisjoint(sizes_in(chosen, workers)), "tiles are cut after the choice"
    possible = tuple(variant.strategy for variant in found)
    return LoweredStage(step, tuple(kept), possible, decision, *(size(store.array) for store in decision))


def _slowing_by_size(variant: Variant) -> Expr:
    """A segment is meant to stay in the cache, but lanes round it make its history that many times larger."""
    tiles = set(sizes_in(*(length for sharing in variant.sharings for length, _, _ in sharing.axes)))
    held = (buffer.bytes for buffer in variant.buffers.values() if tiles.isdisjoint(sizes_in(buffer.bytes)))
    total = reduce(partial(build.op, "add"), held, build.const(0, "f64"))
    share = build.op("div", total, build.const(_CACHE_BYTES, "f64"))
    return build.op("min", build.op("max", share, build.const(1, "f64")), build.const(_UNCACHED, "f64"))


def _statements(
    phase: Phase, stage: LoweredStage, shared: Mapping[str, Buffer], numbers: Iterator[int]
) -> Iterator[Statement]:
    """What all variants do before and after their nests is put together, to keep the nests few."""
    before: list[Block] = []
    nests: list[Block] = []
    after: list[Block] = []
    for variant in stage.variants:
        lasting = lasting_copies(phase.program, variant.block, variant.buffers, numbers)
        own = [b for b in variant.buffers.values() if b.home != "stack" and b.name not in lasting]
        lengths = [store for sharing in variant.sharings for store in sharing.tile_lengths(stage.workers)]
        copies = [stage.workers if buffer.home == "worker" else integer(1) for buffer in own]
        found = [statement for copy in lasting.values() for statement in copy.finding]
        before.append((*lengths, *found, *map(partial(_allocation, phase.program), own, copies)))
        once = tuple(statement for statement in variant.block if is_the_same_copy(phase, statement))
        apart = [*once, *(statement for copy in lasting.values() for statement in copy.filling)]
        each = tuple(statement for statement in variant.block if statement not in apart)
        buffers = {**shared, **variant.buffers}
        filling = tuple(If((copy.is_empty,), _outlined(copy.filling, buffers)) for copy in lasting.values())
        nests.append(filling + _outlined(once, buffers) + _outlined(each, buffers))
        after.append(tuple(map(Release, own)))
    yield from stage.decision
    for blocks in (before, nests, after):
        for number, block in enumerate(blocks):
            if len(blocks) == 1:
                yield from block
            elif block:
                yield If((stage.chosen - number, -stage.chosen + number), block)


def _allocation(program: Program, buffer: Buffer, copies: Affine) -> Allocate:
    array = program.arrays.get(buffer.name) or program.arrays.get(buffer.name.partition("#")[0])
    origin = array.origin if array else Origin("", program.span)
    what = (
        f"`{origin.name}`".replace("{", "{{").replace("}", "}}")
        if origin.name
        else "the values of this expression"
    )
    message = f"there is no memory for {what}, which would take at least {{0:,}} bytes"
    hint = "read only its last steps afterwards, or use smaller sizes"
    return Allocate(buffer, copies, Diagnostic("limit", message, origin.span, help=hint))


def _outlined(block: Block, buffers: Mapping[str, Buffer]) -> Block:
    """Everything in nests, but the loops and conditions that stand round threads or other nests."""
    result: list[Statement] = []
    for stays, run in groupby(block, key=_surrounds_nests):
        if not stays:
            result.append(Nest(tuple(run), buffers))
            continue
        for statement in run:
            match statement:
                case For(order="threads"):
                    result.append(Nest((statement,), buffers))
                case For(_, Affine(), Affine(), body) | If(_, body):
                    result.append(replace(statement, body=_outlined(body, buffers)))
                case For(index, start, stop, body):
                    ends = Store(f"#{index}.start", (), start), Store(f"#{index}.stop", (), stop)
                    first, last = (size(store.array) for store in ends)
                    result += (
                        Nest(ends, buffers),
                        replace(statement, start=first, stop=last, body=_outlined(body, buffers)),
                    )
                case _:
                    result.append(statement)
    return tuple(result)


def _surrounds_nests(statement: Statement) -> bool:
    return any(
        isinstance(s, Nest) or (isinstance(s, For) and s.order == "threads") for s in statements([statement])
    )
