"""What a plan does with each of the user's families and stages, at given sizes or in terms of them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import starmap

import numpy as np

from einc.compiler.explain.advice import Advisor
from einc.compiler.explain.axes import Axes, axes_as_written
from einc.compiler.explain.names import Names, function_of, numbered_results
from einc.compiler.explain.numbers import Numbers
from einc.compiler.explain.schedules import description
from einc.compiler.explain.spelling import in_sizes, is_shifted, subscript, written
from einc.compiler.explain.windows import Windows
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Expr, Read, integer
from einc.compiler.ir.loops import Buffer
from einc.compiler.ir.plan import computes
from einc.compiler.ir.traversal import reads
from einc.compiler.lower.routine import Lowered, LoweredStage
from einc.compiler.lower.storage import Kept
from einc.compiler.lower.variants import Variant
from einc.compiler.schedule.report import FamilyReport, PlanReport, StageReport
from einc.runtime.signature import ITEM_BYTES

_WAYS = {"step": "this step only", "in place": "in place", "ring": "ring", "full": "full history"}


def explain(
    source: Program, lowered: Lowered, inputs: Sequence[np.ndarray] | None, threads: int, exact: bool = False
) -> PlanReport:
    """`source` is the program before it was optimised."""
    return _Explainer(source, lowered, Numbers(source, inputs, threads), exact).report()


class _Explainer:
    def __init__(self, source: Program, lowered: Lowered, numbers: Numbers, exact: bool) -> None:
        self.source, self.lowered, self.program = source, lowered, lowered.routine.program
        self.numbers, self.names = numbers, Names(source)
        self.axes = Axes(stage.step for stage in lowered.stages)
        self.windows = Windows(source, numbers.facts, self.axes)
        self.advisor = Advisor(source, self.program, exact, self._quote, numbers.value)
        self.variants = [(stage, numbers.choose(stage)) for stage in lowered.stages]
        self.kept = {
            name: (kept, stage) for stage, variant in self.variants for name, kept in variant.kept.items()
        }

    def report(self) -> PlanReport:
        stages = tuple(stage for stage in starmap(self._stage, self.variants) if stage.families)
        numbers = {label: number for number, stage in enumerate(stages, 1) for label in stage.families}
        reports = {
            name: self._family(label, self.source.families[name], numbers.get(label))
            for name, label in self.names.listed.items()
        }
        families = {report.name: report for name, report in reports.items() if name in self.names.labels}
        returned = ((label, self.source.outputs[n]) for label, n in numbered_results(self.source.result))
        results = {label: reports[name] for label, name in returned if name in reports}
        return PlanReport(self.source.name, self.source.span.file, families, results, stages)

    @cached_property
    def _unoptimised_axes(self) -> Axes:
        return axes_as_written(self.source, self.numbers.facts)

    def _family(self, label: str, family: Family, stage: int | None) -> FamilyReport:
        axes = self.axes if family.name in self.axes or not family.indices else self._unoptimised_axes
        kept, copies = self._kept(family.name)
        window: Expr | None = integer(0)
        memory: Expr = integer(0)
        storage, cause = "not stored", ""
        if family.name in self.source.outputs:
            whole = Buffer(label, family.dtype, "output", family.shape)
            storage, memory, window, cause = "the result", _bytes(whole), None, "it is returned"
        elif kept:
            storage = _storage(kept, bool(axes.times(family.name)))
            memory = build.op("mul", _bytes(kept.buffer), copies)
            window, reach = self.windows.of(family, kept.window)
            cause = self._quote(reach.read, reach.reader) if reach else ""
        own = family.origin.enclosing
        found = [read for equation in family.equations for read in reads(equation.body)]
        return FamilyReport(
            name=label,
            file=family.origin.span.file,
            line=family.origin.span.line,
            function=function_of(family) or self.source.name,
            dtype=family.dtype,
            shape=tuple(map(self.numbers.shown, family.shape[own:])),
            indices=family.indices[own:],
            roles=axes.roles(family)[own:],
            reads=tuple(dict.fromkeys(map(self._cell, found))),
            offsets=tuple(dict.fromkeys(self._cell(read) for read in found if is_shifted(read, family))),
            window=self._window(window),
            forced_by=cause,
            storage=storage,
            bytes=self.numbers.shown(memory),
            stage=stage,
        )

    def _window(self, steps: Expr | None) -> int | str:
        if steps is None:
            return "full"
        known = build.literal(steps)
        return in_sizes(steps, self.source) if known is None else int(known)

    def _kept(self, name: str) -> tuple[Kept | None, Expr]:
        """How a family is stored, and how many times over."""
        if name in self.lowered.shared:
            return Kept(self.lowered.shared[name]), integer(1)
        if name not in self.kept:
            return None, integer(1)
        kept, stage = self.kept[name]
        private = kept.buffer.home != "heap" and self.numbers.value(stage.workers)
        return kept, stage.workers if private else integer(1)

    def _cell(self, read: Read) -> str:
        subscripts = ", ".join(subscript(at, self.source) for at in read.subscripts)
        return self.names.of(read.array) + (f"[{subscripts}]" if subscripts else "")

    def _quote(self, read: Read, reader: str) -> str:
        span = (
            read.span.whole
            if read.span
            else (self.source.arrays.get(reader) or self.program.arrays[reader]).origin.span
        )
        return f"`{written(read) or self._cell(read)}` at line {self.names.place(span)}"

    def _stage(self, stage: LoweredStage, variant: Variant) -> StageReport:
        computed = self.names.behind((compute.family for compute in computes(stage.step)), self.program)
        schedule = description(variant, self.names.of) + self._threads(stage, variant)
        known = self.numbers.value(stage.chosen) is not None
        reason = "estimated to be slower at these sizes" if known else "used at other sizes"
        others = (description(other, self.names.of) for other in stage.variants if other is not variant)
        declined = [
            *(f"{other}: {reason}" for other in others),
            *self.advisor.missed(stage.step, stage.variants),
        ]
        listed = self.names.listed
        labels = tuple(listed[name] for name in computed if name in listed)
        return StageReport(labels, schedule, tuple(dict.fromkeys(declined)))

    def _threads(self, stage: LoweredStage, variant: Variant) -> str:
        if not variant.sharings:
            return ""
        workers = self.numbers.value(stage.workers)
        return "; threads by size" if workers is None else f"; {workers} thread{'s' * (workers != 1)}"


def _storage(kept: Kept, has_steps: bool) -> str:
    buffer = kept.buffer
    if not buffer.extents and buffer.home == "frame":
        return "a scalar"
    if buffer.home == "stack" and kept.way != "full" and len(buffer.extents) <= 1 + (kept.way == "ring"):
        return "registers"
    if has_steps:
        return _WAYS[kept.way]
    return "whole" if kept.way == "full" else "a part at a time"


def _bytes(buffer: Buffer) -> Expr:
    total: Expr = integer(ITEM_BYTES[buffer.dtype])
    for extent in buffer.extents:
        total = build.op("mul", total, extent)
    return total
