"""What a plan does with each of the user's families and stages, at given sizes or in terms of them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from einc.compiler.explain.axes import Axes, axes_as_written
from einc.compiler.explain.execution import (
    FULL_HISTORY,
    Execution,
    Holding,
    ScheduledStage,
    bytes_of,
    total_of,
)
from einc.compiler.explain.names import Names, function_of
from einc.compiler.explain.spelling import Quoter, in_sizes, is_shifted
from einc.compiler.explain.windows import Windows
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Expr, Read
from einc.compiler.ir.loops import Buffer
from einc.compiler.ir.plan import computes
from einc.compiler.ir.traversal import reads
from einc.compiler.schedule.report import FamilyReport, KeptReport, PlanReport, StageReport
from einc.runtime.structures import numbered_results


def report(source: Program, execution: Execution) -> PlanReport:
    """`source` is the program before it was optimised."""
    return _Explainer(source, execution).report()


class _Explainer:
    def __init__(self, source: Program, execution: Execution) -> None:
        self.source, self.execution, self.numbers = source, execution, execution.numbers
        self.names = Names(source)
        self.quoter, self.backward = Quoter(self.names, execution.program), self.names.backward()
        self.axes = Axes(stage.step for stage in execution.stages)
        self.windows = Windows(source, self.numbers.facts, self.axes, execution.sources)

    def report(self) -> PlanReport:
        stages = tuple(stage for stage in map(self._stage, self.execution.stages) if stage.families)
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
            self.execution.target,
            families,
            results,
            stages,
            tuple(self._kept_for_adjoints()),
            tuple(self._temporaries()),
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
            if window is None and holding.window is not None:
                holding = replace(holding, storage=FULL_HISTORY)
            cause = self.quoter.quote(reach.read, reach.reader) if reach else ""
            if reach and self.names.owner(reach.reader) in self.backward and family.name not in self.backward:
                cause += f", for {self.names.of(reach.reader)}"
        own, roles = self.names.own_axes(family), axes.roles(family)
        found = [read for equation in family.equations for read in reads(equation.body)]
        return FamilyReport(
            name=label,
            file=family.origin.span.file,
            line=family.origin.span.line,
            function=function_of(family) or self.source.name,
            dtype=family.dtype,
            shape=tuple(self.numbers.shown(family.shape[axis]) for axis in own),
            indices=tuple(family.indices[axis] for axis in own),
            roles=tuple(roles[axis] for axis in own),
            reads=tuple(dict.fromkeys(map(self.quoter.cell, found))),
            offsets=tuple(
                dict.fromkeys(self.quoter.cell(read) for read in found if is_shifted(read, family))
            ),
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
        return self.execution.holding(name, next(iter(self.axes.times(name)), None))

    def _kept_for_adjoints(self) -> Iterator[KeptReport]:
        """What the forward pass of a derivative leaves for the backward pass."""
        backward, sources = self.backward, self.execution.sources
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

    def _temporaries(self) -> Iterator[KeptReport]:
        """The whole arrays that no row of the plan counts: unnamed values, and parts of definitions."""
        counted = {*self.names.listed, *self.execution.program.outputs, *self.execution.sources}
        held: dict[str, list[Holding]] = defaultdict(list)
        for name in self.execution.program.families:
            if name not in counted and (holding := self._holding(name)).between_passes:
                copies = all(
                    isinstance(e.body, Read) for e in self.execution.program.families[name].equations
                )
                held[self.names.of(name)].append(
                    replace(holding, storage="a copy of the cells read later") if copies else holding
                )
        for label, holdings in held.items():
            memory = self.numbers.shown(total_of(holding.bytes for holding in holdings))
            yield KeptReport(label, holdings[0].storage, memory)

    def _stage(self, stage: ScheduledStage) -> StageReport:
        computed = self.names.behind((each.family for each in computes(stage.step)), self.execution.program)
        labels = tuple(self.names.listed[name] for name in computed if name in self.names.listed)
        return StageReport(labels, stage.schedule, tuple(dict.fromkeys(stage.declined)))
