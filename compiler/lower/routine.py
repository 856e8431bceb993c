"""The stages of a plan as one routine: checks, the choice of variants, and the memory between them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
from einc.compiler.ir.plan import Compute, Stages, Step, computes
from einc.compiler.ir.traversal import reads
from einc.compiler.lower.context import Context
from einc.compiler.lower.sharing import workers_and_time
from einc.compiler.lower.storage import whole_buffer
from einc.compiler.lower.variants import Variant, variants, worth_compiling
from einc.runtime.errors import Diagnostic


@dataclass(frozen=True)
class Overrides:
    """For tests: every thread however small the work, and a variant by number instead of by cost."""

    eager_threads: bool = False
    choice: int | None = None


@dataclass(frozen=True)
class LoweredStage:
    """`decision` sets the sizes `chosen`, a position in `variants`, and `workers`."""

    step: Step
    variants: tuple[Variant, ...]
    decision: tuple[Store, ...]
    chosen: Affine
    workers: Affine


@dataclass(frozen=True)
class Lowered:
    routine: Routine
    stages: tuple[LoweredStage, ...]
    shared: Mapping[str, Buffer]

    def keeps_whole(self, family: str) -> bool:
        """Whether scratch memory holds all the steps of a family, in whichever variant runs."""
        kept = [v.kept[family] for stage in self.stages for v in stage.variants if family in v.kept]
        if family in self.shared:
            return self.shared[family].home == "heap"
        return bool(kept) and all(storage.buffer.home == "heap" and storage.way == "full" for storage in kept)


def lower(program: Program, facts: Facts, stages: Stages, machine: Machine, overrides: Overrides) -> Lowered:
    users: dict[str, list[int]] = defaultdict(list)
    for number, step in enumerate(stages):
        if not isinstance(step, Check):
            for name in dict.fromkeys(_arrays(step)):
                users[name].append(number)
    shared = dict(_shared_buffers(program, users))
    heap = [buffer for buffer in shared.values() if buffer.home == "heap"]
    body: list[Statement] = []
    lowered: list[LoweredStage] = []
    claimed = False
    for number, step in enumerate(stages):
        if isinstance(step, Check):
            body.append(Evaluate(step))
            continue
        written = {compute.family: compute.indices for compute in computes(step)}
        if not claimed and not written.keys().isdisjoint(program.outputs):
            body.append(ClaimOutputs())
            claimed = True
        body += [
            _allocation(program, buffer, integer(1)) for buffer in heap if users[buffer.name][0] == number
        ]
        if _is_scalar(step, shared):
            assert isinstance(step, Compute)
            body.append(Store(step.family, (), step.body))
        else:
            context = Context(program, facts, machine, written, frozenset(written.keys() - shared))
            lowered.append(_stage(context, step, f"stage{len(lowered)}", overrides))
            body += _statements(program, lowered[-1], shared)
        body += [Release(buffer) for buffer in heap if users[buffer.name][-1] == number]
    if not claimed:
        body.append(ClaimOutputs())
    return Lowered(Routine(program, _outlined(tuple(body), shared)), tuple(lowered), shared)


def _arrays(step: Step) -> Iterator[str]:
    for compute in computes(step):
        yield compute.family
        yield from (read.array for read in reads(compute.body))


def _shared_buffers(program: Program, users: Mapping[str, Sequence[int]]) -> Iterator[tuple[str, Buffer]]:
    for given in program.inputs:
        yield given.name, whole_buffer(given, "input")
    for name, family in program.families.items():
        if name in program.outputs:
            yield name, whole_buffer(family, "output")
        elif not family.indices:
            yield name, whole_buffer(family, "frame")
        elif len(users.get(name, ())) > 1 or family.sampling or (name in users and not family.equations):
            yield name, whole_buffer(family, "heap")


def _is_scalar(step: Step, shared: Mapping[str, Buffer]) -> bool:
    """Whether a stage is only arithmetic on scalars in the frame."""
    return (
        isinstance(step, Compute)
        and not step.domain
        and shared[step.family].home == "frame"
        and all(not read.subscripts and shared[read.array].home != "output" for read in reads(step.body))
    )


def _stage(context: Context, step: Step, name: str, overrides: Overrides) -> LoweredStage:
    found = variants(context, step, name)
    kept = (
        worth_compiling(context, step, found)
        if overrides.choice is None
        else [found[overrides.choice % len(found)]]
    )
    chosen: Expr = integer(0)
    workers: Expr = integer(1)
    best: Expr | None = None
    for number, variant in enumerate(kept):
        own, time = workers_and_time(
            variant.work.expr(), variant.hand_offs.expr(), variant.sharings, overrides.eager_threads
        )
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
    return LoweredStage(step, tuple(kept), decision, *(size(store.array) for store in decision))


def _statements(program: Program, stage: LoweredStage, shared: Mapping[str, Buffer]) -> Iterator[Statement]:
    """What all variants do before and after their nests is put together, to keep the nests few."""
    before: list[Block] = []
    nests: list[Block] = []
    after: list[Block] = []
    for variant in stage.variants:
        own = [buffer for buffer in variant.buffers.values() if buffer.home != "stack"]
        lengths = [store for sharing in variant.sharings for store in sharing.tile_lengths(stage.workers)]
        copies = [stage.workers if buffer.home == "worker" else integer(1) for buffer in own]
        before.append((*lengths, *map(partial(_allocation, program), own, copies)))
        nests.append(_outlined(variant.block, {**shared, **variant.buffers}))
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
