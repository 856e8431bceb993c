"""The plan that `explain` gives, for people and for programs."""

import json
from dataclasses import asdict, dataclass

from einc.compiler.explain.names import place
from einc.compiler.explain.on_cpu import on_cpu
from einc.compiler.explain.on_cuda import on_cuda
from einc.compiler.explain.plan import report
from einc.compiler.pipeline import plan, plan_for_cuda
from einc.compiler.schedule.report import FamilyReport, PlanReport
from einc.formats.tables import Note, Page
from einc.subjects import Subject

_COLUMNS = ("family", "line", "shape", "axes", "offsets", "window", "forced by", "storage", "bytes")
_MOST_OFFSETS = 6
_LONGEST_FORMULA = 60


@dataclass(frozen=True, repr=False)
class Plan(PlanReport):
    """How a kernel runs: the storage of each family, and the schedule of each stage."""

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def _page(self) -> Page:
        notes = [
            Note(
                f"stage {number}: {', '.join(stage.families)}: {stage.schedule}",
                [f"declined: {why}" for why in stage.declined],
            )
            for number, stage in enumerate(self.stages, 1)
        ]
        for heading, held in (
            ("the forward pass keeps, for the adjoints (`@`):", self.kept),
            ("parts of these are stored apart:", self.temporaries),
        ):
            lines = [f"{each.family}: {each.storage}; bytes: {_count(each.bytes)}" for each in held]
            notes += [Note(heading, lines)] if lines else []
        # What another file defines, and einc has inlined, would only crowd the table.
        families = (each for each in self.families.values() if each.bytes or each.file == self.file)
        rows = list(map(self._row, dict.fromkeys((*families, *self.results.values()))))
        title = f"plan of {self.kernel}" + ("" if self.target == "cpu" else f" on {self.target}")
        return Page(title, _COLUMNS, {"line", "bytes"}, rows, notes)

    def _row(self, family: FamilyReport) -> tuple[str, ...]:
        offsets = family.offsets
        if len(offsets) > _MOST_OFFSETS:
            offsets = (*offsets[: _MOST_OFFSETS - 1], f"and {len(offsets) - _MOST_OFFSETS + 1} more")
        shape = f"[{', '.join(map(str, family.shape))}]" if family.shape else ""
        return (
            family.name,
            place(family.file, family.line, self.file),
            family.dtype + shape,
            "\n".join(f"{name}: {role}" for name, role in zip(family.indices, family.roles, strict=True)),
            "\n".join(offsets),
            str(family.window),
            family.forced_by.replace("` at ", "`\nat "),
            family.storage,
            _count(family.bytes),
        )


def plan_of(subject: Subject) -> Plan:
    options, inputs = subject.options, subject.inputs
    with subject.compiling() as (program, settings):
        if options.target == "cuda":
            execution = on_cuda(program, plan_for_cuda(program, options.exact), inputs)
        else:
            lowered = plan(program, settings)
            execution = on_cpu(program, lowered, inputs, options.thread_count(), options.exact)
        return Plan(**vars(report(program, execution)))


def _count(number: int | str) -> str:
    if isinstance(number, int):
        return f"{number:,}"
    return number if len(number) <= _LONGEST_FORMULA else "(give sizes)"
