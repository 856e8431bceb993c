"""The profile that `profile` gives: the time and memory of a call, measured, by source definition."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from time import perf_counter

import numpy as np

from einc.compiler.cpu.kernel import build_artifact
from einc.compiler.explain.names import Names, place
from einc.compiler.explain.schedules import description
from einc.compiler.explain.timing import Run, TimedRoutine
from einc.compiler.ir import build
from einc.compiler.ir.plan import computes
from einc.compiler.lower.routine import Lowered
from einc.compiler.pipeline import plan
from einc.formats.tables import Note, Page
from einc.runtime.calls import Executable
from einc.runtime.errors import Diagnostic, error
from einc.subjects import Subject
from einc.support import support

_MEASURING_SECONDS = 0.25
_MOST_CALLS = 101
_COLUMNS = ("group", "time", "share", "threads", "definition", "line", "bytes")


@dataclass(frozen=True)
class FamilyProfile:
    """`bytes` is the memory taken for it, or for copies of it if it is an argument."""

    name: str
    file: str
    line: int
    bytes: int


@dataclass(frozen=True)
class GroupProfile:
    """Definitions that were fused: they share their loops, so they have one time between them."""

    families: tuple[str, ...]
    seconds: float
    bytes: int
    threads: int
    schedule: str


@dataclass(frozen=True, repr=False)
class Profile:
    """The median of some `calls`. `peak_bytes` counts the results and scratch memory, not the arguments."""

    kernel: str
    file: str
    seconds: float
    peak_bytes: int
    calls: int
    groups: tuple[GroupProfile, ...]
    families: Mapping[str, FamilyProfile]

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def _page(self) -> Page:
        how = "one call" if self.calls == 1 else f"the median of {self.calls} calls"
        title = (
            f"profile of {self.kernel}: {_time(self.seconds)} and {self.peak_bytes:,} bytes at most ({how})"
        )
        notes = [Note(f"group {number}: {group.schedule}") for number, group in enumerate(self.groups, 1)]
        return Page(title, _COLUMNS, {"time", "share", "threads", "line", "bytes"}, list(self._rows()), notes)

    def _rows(self) -> Iterator[tuple[str, ...]]:
        for number, group in enumerate(self.groups, 1):
            lead = (
                str(number),
                _time(group.seconds),
                f"{group.seconds / self.seconds:.0%}",
                str(group.threads),
            )
            for family in map(self.families.__getitem__, group.families):
                yield *lead, family.name, place(family.file, family.line, self.file), f"{family.bytes:,}"
                lead = "", "", "", ""
        rest = self.seconds - sum(group.seconds for group in self.groups)
        yield "", _time(rest), f"{rest / self.seconds:.0%}", "", "(the call, checks and allocation)", "", ""


@dataclass(frozen=True)
class _Call:
    seconds: float
    record: Sequence[int]
    result_bytes: Sequence[int]


def profile_of(subject: Subject) -> Profile:
    assert subject.inputs is not None
    if subject.options.target != "cpu":
        hint = "`explain` gives the schedule; to time it, use NVIDIA's Nsight Systems"
        raise error(Diagnostic("unsupported", "`profile` measures only the target `cpu`", help=hint))
    with subject.compiling() as (program, settings):
        lowered = plan(program, settings)
        timed = TimedRoutine(lowered)
        executable = Executable(
            build_artifact(timed.routine, settings.processor, settings.machine), support()
        )
        names = Names(program)
    calls = _measured(executable, subject.inputs, timed.cells, subject.options.thread_count())
    call = sorted(calls, key=lambda call: call.seconds)[len(calls) // 2]
    run = timed.read(call.record)
    results = dict(zip(lowered.routine.program.outputs, call.result_bytes, strict=True))
    families = _families(names, lowered, run, results)
    groups = _groups(names, lowered, run, families)
    peak = run.peak + sum(call.result_bytes)
    by_label = {family.name: family for family in families.values()}
    return Profile(program.name, program.span.file, call.seconds, peak, len(calls), groups, by_label)


def _measured(executable: Executable, inputs: Sequence[np.ndarray], cells: int, threads: int) -> list[_Call]:
    calls: list[_Call] = []
    while len(calls) <= _MOST_CALLS and sum(call.seconds for call in calls) < _MEASURING_SECONDS:
        record = np.zeros(cells, np.int64)
        start = perf_counter()
        outputs = executable.run([*inputs, record], threads)
        calls.append(_Call(perf_counter() - start, record.tolist(), [output.nbytes for output in outputs]))
        del outputs
    # The first call also starts threads and fills caches, which matters unless it is the only one.
    return calls[1:] or calls


def _families(
    names: Names, lowered: Lowered, run: Run, results: Mapping[str, int]
) -> dict[str, FamilyProfile]:
    """By their names in the program."""
    local = {
        name: int(build.literal(buffer.bytes) or 0) * ran.threads
        for stage, ran in zip(lowered.stages, run.stages, strict=True)
        for name, buffer in stage.variants[ran.variant].buffers.items()
        if buffer.home == "stack"
    }
    taken: Counter[str | None] = Counter()
    for name, count in {**local, **run.allocated, **results}.items():
        taken[names.owner(name)] += count
    copied = {given.name: given.origin.name for given in names.source.inputs if taken[given.name]}
    spans = {name: array.origin.span for name, array in names.source.arrays.items()}
    return {
        name: FamilyProfile(label, spans[name].file, spans[name].line, taken[name])
        for name, label in (names.all | {name: f"copy of {label}" for name, label in copied.items()}).items()
    }


def _groups(
    names: Names, lowered: Lowered, run: Run, families: Mapping[str, FamilyProfile]
) -> tuple[GroupProfile, ...]:
    """Stages that compute the same definitions, or only some of those of another, are one group."""
    members = []
    for stage, ran in zip(lowered.stages, run.stages, strict=True):
        owners = {names.owner(array) for array in stage.variants[ran.variant].buffers}
        copies = [given.name for given in names.source.inputs if given.name in owners]
        fused = names.behind({compute.family for compute in computes(stage.step)}, lowered.routine.program)
        members.append([name for name in (*fused, *copies) if name in families])
    numbers: dict[int, list[int]] = defaultdict(list)
    for number, own in enumerate(members):
        wider = [other for other, theirs in enumerate(members) if set(own) <= set(theirs)]
        numbers[max(wider, key=lambda other: len(members[other]))] += [number] if own else []
    groups = []
    for widest, parts in numbers.items():
        if parts:
            slowest = max(parts, key=lambda number: run.stages[number].seconds)
            group = GroupProfile(
                tuple(families[name].name for name in members[widest]),
                sum(run.stages[number].seconds for number in parts),
                sum(families[name].bytes for name in members[widest]),
                run.stages[slowest].threads,
                description(lowered.stages[slowest].variants[run.stages[slowest].variant], names.of),
            )
            groups.append(group)
    return tuple(groups)


def _time(seconds: float) -> str:
    unit, scale = next((pair for pair in (("s", 1), ("ms", 1e-3)) if seconds >= pair[1]), ("µs", 1e-6))
    return f"{seconds / scale:.1f} {unit}" if unit == "µs" else f"{seconds / scale:.2f} {unit}"
