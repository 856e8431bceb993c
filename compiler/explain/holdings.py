"""The memory that holds each family, in the variants that run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from einc.compiler.explain.numbers import Numbers
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Expr, integer
from einc.compiler.ir.loops import Buffer, subscript
from einc.compiler.ir.traversal import variables
from einc.compiler.lower.routine import Lowered, LoweredStage
from einc.compiler.lower.storage import Kept
from einc.compiler.lower.variants import Variant
from einc.runtime.signature import ITEM_BYTES

_WAYS = {"step": "this step only", "in place": "in place", "ring": "ring", "full": "full history"}


@dataclass(frozen=True)
class Holding:
    """`window` is None where all steps are kept. `between_passes` is what lasts for a later time loop."""

    storage: str
    window: Expr | None
    bytes: Expr
    between_passes: Expr | None = None


NOTHING = Holding("not stored", integer(0), integer(0))


class Holdings:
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
            return Holding(_WAYS["full"], None, total, total)
        if length := next((self._segmented[each] for each in names if each in self._segmented), None):
            count = self._numbers.value(length)
            steps = "segment" if count is None else f"{count} steps"
            if saved:
                return Holding(f"a checkpoint every {steps}", None, total, self._bytes(saved))
            if any(self._keeps_all(self._kept[each][0], time) for each in names if each in self._segmented):
                return Holding(f"renewed every {steps}", None, total)
        if self._keeps_all(kept, time):
            return Holding(_WAYS["full"], None, total, total)
        lasts = total if kept.way == "full" and kept.buffer.extents else None
        return Holding(_storage(kept, time is not None), kept.window, total, lasts)

    def _keeps_all(self, kept: Kept, time: int | None) -> bool:
        """A family that two time loops write is folded along neither."""
        if time is None:
            return False
        spans_time = any(subscript(time) in variables(at) for at in kept.buffer.position)
        return kept.way == "full" or (kept.way == "step" and not kept.rows and spans_time)

    def _bytes(self, names: Iterable[str]) -> Expr:
        buffers = {
            kept.buffer.name: (kept.buffer, copies) for kept, copies in map(self._kept.__getitem__, names)
        }
        return total_of(build.op("mul", bytes_of(buffer), copies) for buffer, copies in buffers.values())


def _storage(kept: Kept, has_steps: bool) -> str:
    buffer = kept.buffer
    if not buffer.extents and buffer.home == "frame":
        return "a scalar"
    if buffer.home == "stack" and kept.way != "full" and len(buffer.extents) <= 1 + (kept.way == "ring"):
        return "registers"
    if has_steps:
        return _WAYS[kept.way]
    return "whole" if kept.way == "full" else "a part at a time"


def bytes_of(buffer: Buffer) -> Expr:
    total: Expr = integer(ITEM_BYTES[buffer.dtype])
    for extent in buffer.extents:
        total = build.op("mul", total, extent)
    return total


def total_of(parts: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: build.op("add", a, b), parts)
