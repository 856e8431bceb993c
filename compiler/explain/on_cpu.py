"""The variants that a call on the CPU would choose, and the memory that then holds each family."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from einc.compiler.explain.advice import Advisor
from einc.compiler.explain.execution import (
    FULL_HISTORY,
    NOTHING,
    Execution,
    Holding,
    ScheduledStage,
    bytes_of,
    total_of,
)
from einc.compiler.explain.names import Names
from einc.compiler.explain.numbers import Numbers
from einc.compiler.explain.schedules import description
from einc.compiler.explain.spelling import Quoter
from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Expr, integer, size
from einc.compiler.ir.loops import THREADS, subscript
from einc.compiler.ir.phases import FIRST_STEP, SEGMENT
from einc.compiler.ir.traversal import free_indices, sizes_in, variables
from einc.compiler.lower.routine import Lowered, LoweredStage
from einc.compiler.lower.storage import Kept
from einc.compiler.lower.variants import Variant

_REGISTER_BYTES = 32 * 64
_WAYS = {"step": "this step only", "in place": "in place", "ring": "ring", "full": FULL_HISTORY}


def on_cpu(
    source: Program, lowered: Lowered, inputs: Sequence[np.ndarray] | None, threads: int, exact: bool
) -> Execution:
    program, names = lowered.routine.program, Names(source)
    numbers = Numbers(source, program, inputs)
    # Every segment has as much memory as the first.
    for name, value in {THREADS: threads, SEGMENT: 0, FIRST_STEP: 0}.items():
        numbers.define(size(name), integer(value))
    for name in sizes_in(*(phase.segments.length for phase in lowered.phases if phase.segments)):
        numbers.abbreviate(size(name), "segment")
    advisor = Advisor(source, program, exact, Quoter(names, program).quote, numbers.value)
    variants = [(stage, _choose(stage, numbers)) for stage in lowered.stages]
    stages = []
    for stage, variant in variants:
        known = numbers.value(stage.chosen) is not None
        reason = "estimated to be slower at these sizes" if known else "used at other sizes"
        others = [f"{description(v, names.of)}: {reason}" for v in stage.variants if v is not variant]
        schedule = description(variant, names.of) + _threads(stage, variant, numbers)
        stages.append(ScheduledStage(stage.step, schedule, [*others, *advisor.missed(stage)]))
    sources = dict(pair for phase in lowered.phases for pair in phase.sources)
    return Execution("cpu", program, numbers, stages, _Holdings(lowered, variants, numbers).of, sources)


def _choose(stage: LoweredStage, numbers: Numbers) -> Variant:
    """As a call would; where the sizes are not known, the usual variant with one task."""
    if any(numbers.value(store.value) is None for store in stage.decision):
        for name, span, _ in (axis for sharing in stage.variants[0].sharings for axis in sharing.axes):
            numbers.define(name, build.op("sub", span.stop, span.start))
        return stage.variants[0]
    for store in stage.decision:
        numbers.define(size(store.array), store.value)
    variant = stage.variants[numbers.value(stage.chosen) or 0]
    for store in (store for sharing in variant.sharings for store in sharing.tile_lengths(stage.workers)):
        numbers.define(size(store.array), store.value)
    return variant


def _threads(stage: LoweredStage, variant: Variant, numbers: Numbers) -> str:
    if not variant.sharings:
        return ""
    workers = numbers.value(stage.workers)
    return "; threads by size" if workers is None else f"; {workers} thread{'s' * (workers != 1)}"


class _Holdings:
    def __init__(
        self, lowered: Lowered, variants: Sequence[tuple[LoweredStage, Variant]], numbers: Numbers
    ) -> None:
        self._kept = {name: (Kept(buffer), integer(1)) for name, buffer in lowered.shared.items()}
        for stage, variant in variants:
            for name, kept in variant.kept.items():
                private = kept.buffer.home != "heap" and numbers.value(stage.workers)
                self._kept.setdefault(name, (kept, stage.workers if private else integer(1)))
        # Where a loop runs in segments, other families hold some steps of its own.
        self._stand_ins: dict[str, list[str]] = defaultdict(list)
        for name, source in (pair for phase in lowered.phases for pair in phase.sources):
            self._stand_ins[source].append(name)
        slots = {slot.family for phase in lowered.phases for slot in phase.slots}
        self._segmented = {
            name: phase.segments.length
            for phase in lowered.phases
            for name, family in phase.program.families.items()
            if phase.segments and family.equations and family.partial and name not in slots
        }
        self._saved = {s.store for phase in lowered.phases for s in phase.slots if s.slots.terms}
        self._numbers = numbers

    def of(self, name: str, time: int | None) -> Holding:
        """`time` is the family's outermost time axis."""
        names = [each for each in (name, *self._stand_ins[name]) if each in self._kept]
        if not names:
            return NOTHING
        total, saved = self._bytes(names), [each for each in names if each in self._saved]
        kept = self._kept[names[0]][0]
        if any(each.endswith(".whole") for each in names):
            return Holding(FULL_HISTORY, None, total, total)
        if length := next((self._segmented[each] for each in names if each in self._segmented), None):
            count = self._numbers.value(length)
            steps = "segment" if count is None else f"{count} steps"
            if saved:
                return Holding(f"a checkpoint every {steps}", None, total, self._bytes(saved))
            if any(self._keeps_all(self._kept[each][0], time) for each in names if each in self._segmented):
                return Holding(f"renewed every {steps}", None, total)
        if self._keeps_all(kept, time):
            return Holding(FULL_HISTORY, None, total, total)
        if time is not None and kept.way == "full":
            return Holding("a block of steps", integer(0), total)
        lasts = total if kept.way == "full" and kept.buffer.extents else None
        return Holding(_storage(kept, time is not None), kept.window, total, lasts)

    def _keeps_all(self, kept: Kept, time: int | None) -> bool:
        """A family that two time loops write is folded along neither."""
        if time is None:
            return False
        along = [at for at in kept.buffer.position if subscript(time) in variables(at)]
        if kept.way == "full":
            return all(len(free_indices(at)) == 1 for at in along)
        return kept.way == "step" and not kept.rows and bool(along)

    def _bytes(self, names: Iterable[str]) -> Expr:
        buffers = {
            kept.buffer.name: (kept.buffer, copies) for kept, copies in map(self._kept.__getitem__, names)
        }
        return total_of(build.op("mul", bytes_of(buffer), copies) for buffer, copies in buffers.values())


def _storage(kept: Kept, has_steps: bool) -> str:
    buffer = kept.buffer
    if not buffer.extents and buffer.home == "frame":
        return "a scalar"
    is_small = buffer.home == "stack" and (build.literal(buffer.bytes) or 0) <= _REGISTER_BYTES
    if is_small and kept.way != "full" and len(buffer.extents) <= 1 + (kept.way == "ring"):
        return "registers"
    if has_steps:
        return _WAYS[kept.way]
    return "whole" if kept.way == "full" else "a part at a time"
