"""The plan that `explain` gives, for people and for programs."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from einc.compiler.explain import explain
from einc.compiler.explain.names import place
from einc.compiler.pipeline import plan
from einc.compiler.schedule.report import FamilyReport, KeptReport, StageReport
from einc.formats.tables import Note, Page
from einc.subjects import Subject

_COLUMNS = ("family", "line", "shape", "axes", "offsets", "window", "forced by", "storage", "bytes")
_MOST_OFFSETS = 6
_LONGEST_FORMULA = 60


@dataclass(frozen=True, repr=False)
class Plan:
    """How a kernel runs: the storage of each family, and the schedule of each stage."""

    kernel: str
    file: str
    families: Mapping[str, FamilyReport]
    results: Mapping[str, FamilyReport]
    stages: tuple[StageReport, ...]
    kept: tuple[KeptReport, ...]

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
        if self.kept:
            kept = [f"{each.family}: {each.storage}; bytes: {_count(each.bytes)}" for each in self.kept]
            notes.append(Note("the forward pass keeps, for the adjoints (`@`):", kept))
        # What another file defines, and einc has inlined, would only crowd the table.
        families = (each for each in self.families.values() if each.bytes or each.file == self.file)
        rows = list(map(self._row, dict.fromkeys((*families, *self.results.values()))))
        return Page(f"plan of {self.kernel}", _COLUMNS, {"line", "bytes"}, rows, notes)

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
    with subject.compiling() as (program, settings):
        lowered = plan(program, settings)
        report = explain(program, lowered, subject.inputs, subject.options.thread_count(), settings.exact)
    return Plan(report.kernel, report.file, report.families, report.results, report.stages, report.kept)


def _count(number: int | str) -> str:
    if isinstance(number, int):
        return f"{number:,}"
    return number if len(number) <= _LONGEST_FORMULA else "(give sizes)"
