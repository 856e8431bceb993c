"""The plan that `explain` gives, for people and for programs."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from html import escape

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from einc.compiler.explain import explain
from einc.compiler.pipeline import plan
from einc.compiler.schedule.report import FamilyReport, StageReport
from einc.subjects import Subject

_COLUMNS = ("family", "line", "type", "shape", "axes", "window", "storage", "bytes")


@dataclass(frozen=True, repr=False)
class Plan:
    """How a kernel runs: the storage of each family, and the schedule of each stage."""

    kernel: str
    families: Mapping[str, FamilyReport]
    stages: tuple[StageReport, ...]

    def __repr__(self) -> str:
        table = Table(*_COLUMNS, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in self._rows():
            table.add_row(*map(Text, row))
        page = io.StringIO()
        # Wide enough that no cell is ever cut.
        Console(file=page, width=10_000, color_system=None, force_jupyter=False).print(table)
        lines = [f"plan of {self.kernel}", "", *map(str.rstrip, page.getvalue().splitlines()), ""]
        for number, stage in enumerate(self.stages, 1):
            lines += [f"stage {number}: {_summary(stage)}", *(f"  declined: {why}" for why in stage.declined)]
        return "\n".join(lines).rstrip()

    def _repr_html_(self) -> str:
        head = _tag("tr", *(_tag("th", column) for column in _COLUMNS))
        rows = (_tag("tr", *(_tag("td", escape(cell)) for cell in row)) for row in self._rows())
        stages = (
            _tag("li", escape(_summary(stage)), *(f"<br>declined: {escape(why)}" for why in stage.declined))
            for stage in self.stages
        )
        caption = _tag("caption", f"plan of {escape(self.kernel)}")
        return _tag("table", caption, head, *rows) + _tag("ol", *stages)

    def to_json(self) -> str:
        families = {name: asdict(family) for name, family in self.families.items()}
        plan = {"kernel": self.kernel, "families": families, "stages": list(map(asdict, self.stages))}
        return json.dumps(plan, indent=2)

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (
                name,
                str(family.line),
                family.dtype,
                f"[{', '.join(map(str, family.shape))}]",
                ", ".join(family.roles),
                str(family.window),
                family.storage,
                f"{family.bytes:,}" if isinstance(family.bytes, int) else family.bytes,
            )
            for name, family in self.families.items()
        ]


def plan_of(subject: Subject) -> Plan:
    with subject.compiling() as (program, settings):
        report = explain(program, plan(program, settings), subject.inputs, subject.options.thread_count())
    return Plan(report.kernel, report.families, report.stages)


def _summary(stage: StageReport) -> str:
    return f"{', '.join(stage.families)}: {stage.schedule}"


def _tag(name: str, *markup: str) -> str:
    return f"<{name}>{''.join(markup)}</{name}>"
