"""What a plan does with each of the user's families and stages, at given sizes or in terms of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import starmap

import numpy as np

from einc.compiler.explain.advice import Advisor
from einc.compiler.explain.axes import Axes, axes_as_written
from einc.compiler.explain.holdings import Holding, Holdings, bytes_of, total_of
from einc.compiler.explain.names import Names, function_of, numbered_results
from einc.compiler.explain.numbers import Numbers
from einc.compiler.explain.schedules import description
from einc.compiler.explain.spelling import in_sizes, is_shifted, subscript, written
from einc.compiler.explain.windows import Windows
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Expr, Read
from einc.compiler.ir.loops import Buffer
from einc.compiler.ir.plan import computes
from einc.compiler.ir.traversal import reads
from einc.compiler.lower.routine import Lowered, LoweredStage
from einc.compiler.lower.variants import Variant
from einc.compiler.schedule.report import FamilyReport, KeptReport, PlanReport, StageReport


def explain(
    source: Program, lowered: Lowered, inputs: Sequence[np.ndarray] | None, threads: int, exact: bool = False
) -> PlanReport:
    """`source` is the program before it was optimised."""
    return _Explainer(source, lowered, Numbers(source, lowered, inputs, threads), exact).report()


class _Explainer:
    def __init__(self, source: Program, lowered: Lowered, numbers: Numbers, exact: bool) -> None:
        self.source, self.lowered, self.program = source, lowered, lowered.routine.program
        self.numbers, self.names = numbers, Names(source)
        self.backward = self.names.backward()
        self.axes = Axes(stage.step for stage in lowered.stages)
        self.sources = dict(pair for phase in lowered.phases for pair in phase.sources)
        self.windows = Windows(source, numbers.facts, self.axes, self.sources)
        self.advisor = Advisor(source, self.program, exact, self._quote, numbers.value)
        self.variants = [(stage, numbers.choose(stage)) for stage in lowered.stages]
        self.holdings = Holdings(lowered, self.variants, numbers)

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
        return PlanReport(
            self.source.name,
            self.source.span.file,
            families,
            results,
            stages,
            tuple(self._kept_for_adjoints()),
        )

    @cached_property
    def _unoptimised_axes(self) -> Axes:
        return axes_as_written(self.source, self.numbers.facts)

    def _family(self, label: str, family: Family, stage: int | None) -> FamilyReport:
        axes = self.axes if family.name in self.axes or not family.indices else self._unoptimised_axes
        holding, window, cause = self._holding(family.name), None, "it is returned"
        if family.name in self.source.outputs:
            holding = Holding(
                "the result", None, bytes_of(Buffer(label, family.dtype, "output", family.shape))
            )
        else:
            window, reach = self.windows.of(family, holding.window)
            cause = self._quote(reach.read, reach.reader) if reach else ""
            if reach and self.names.owner(reach.reader) in self.backward and family.name not in self.backward:
                cause += f", for {self.names.of(reach.reader)}"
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
            storage=holding.storage,
            bytes=self.numbers.shown(holding.bytes),
            stage=stage,
        )

    def _window(self, steps: Expr | None) -> int | str:
        if steps is None:
            return "full"
        known = build.literal(steps)
        return in_sizes(steps, self.source) if known is None else int(known)

    def _holding(self, name: str) -> Holding:
        return self.holdings.of(name, next(iter(self.axes.times(name)), None))

    def _kept_for_adjoints(self) -> Iterator[KeptReport]:
        """What the forward pass of a derivative leaves for the backward pass."""
        backward, sources = self.backward, self.sources
        held: dict[str, dict[str, Holding]] = defaultdict(dict)
        for compute in (each.compute for each in self.axes.equations):
            is_replayed = sources.get(compute.family, compute.family) != compute.family
            if self.names.owner(compute.family) in backward or is_replayed:
                for array in (sources.get(read.array, read.array) for read in reads(compute.body)):
                    owner = self.names.owner(array)
                    if backward and owner in self.names.all and owner not in backward:
                        held[self.names.of(array)][array] = self._holding(array)
        for label, holdings in held.items():
            if lasting := [(h.storage, h.between_passes) for h in holdings.values() if h.between_passes]:
                memory = self.numbers.shown(total_of(part for _, part in lasting))
                yield KeptReport(label, lasting[0][0], memory)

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
