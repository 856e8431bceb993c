"""The stages of a plan as the steps of the host: sizes, checks, memory, and a choice of kernels for each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from einc.compiler.analysis.facts import Facts
from einc.compiler.cuda import code
from einc.compiler.cuda.code import Branch, Fetch, Release, Steps
from einc.compiler.cuda.copies import with_working_copies
from einc.compiler.cuda.diagonals import by_diagonals
from einc.compiler.cuda.drafts import Draft, Schedule, Site, array_allocation
from einc.compiler.cuda.formulas import both
from einc.compiler.cuda.fusion import perfect_nests, separate_stages
from einc.compiler.cuda.host import runs_on_the_host
from einc.compiler.cuda.linear import linear_recurrence
from einc.compiler.cuda.reductions import in_parts
from einc.compiler.cuda.scans import scan_schedules
from einc.compiler.cuda.serial import Lanes, lanes_of, with_storage
from einc.compiler.cuda.sums import long_reductions
from einc.compiler.cuda.teams import Work, by_teams, by_the_grid, by_threads
from einc.compiler.cuda.translation import marked
from einc.compiler.cuda.weights import with_resident_weights
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import TRUE, Check
from einc.compiler.ir.loops import Buffer, Evaluate, For, Machine, Store, statements
from einc.compiler.ir.plan import Compute, Independent, Stages, Step, Time, computes
from einc.compiler.ir.traversal import reads, sizes_in
from einc.compiler.lower.context import Context
from einc.compiler.lower.partition import partition
from einc.compiler.lower.storage import whole_buffer
from einc.compiler.transform.editing import sizes_used


@dataclass(frozen=True)
class Stage:
    """The first of the `schedules` that is possible and suits the sizes runs, or else the last."""

    step: Step
    schedules: tuple[Schedule, ...]


@dataclass(frozen=True)
class Routine:
    """`whole` holds the arrays in device memory that outlive a stage."""

    program: Program
    steps: Steps
    stages: tuple[Stage, ...]
    whole: Mapping[str, Buffer]

    def keeps_whole(self, family: str) -> bool:
        return family in self.whole and self.whole[family].home == "heap"


def lower(program: Program, facts: Facts, plan: Stages, exact: bool, choice: int | None = None) -> Routine:
    """For tests, `choice` picks a schedule by number wherever it is possible."""
    return _Lowering(program, facts, Machine(0, 0, exact), choice).routine(plan)


class _Lowering:
    def __init__(self, program: Program, facts: Facts, machine: Machine, choice: int | None) -> None:
        self.program, self.facts, self.machine, self.choice = program, facts, machine, choice
        self.stages: list[Stage] = []
        families = program.families
        self.sizes = {size for e in program.equations for size in sizes_used(families[e.family], e)}
        self.sizes.update(
            sizes_in(*program.checks, *(n for array in program.arrays.values() for n in array.shape))
        )
        self.on_host = {given.name for given in program.inputs if not given.shape}

    def routine(self, plan: Stages) -> Routine:
        program = self.program
        parts = list(self._parts(plan))
        users: dict[str, list[Step]] = defaultdict(list)
        for part in parts:
            for name in dict.fromkeys(_arrays(part)) if isinstance(part, Step) else ():
                users[name] += [part] if isinstance(part, Step) else []
        whole = dict(self._whole_buffers(users))
        steps: list[code.Step] = []
        for part in parts:
            if not isinstance(part, Step):
                steps.append(part)
                continue
            own = [
                whole[name]
                for name, uses in users.items()
                if name in whole and name in program.families and part in uses
            ]
            steps += (array_allocation(program, b, b.name) for b in own if users[b.name][0] is part)
            steps += self._stage(part, whole)
            # A size is fetched after the stage that has finished it.
            steps += (
                Release(b.name) for b in own if users[b.name][-1] is part and b.home == "heap" and b.extents
            )
        steps += (
            array_allocation(program, whole[name], name) for name in program.outputs if name not in users
        )
        return Routine(program, tuple(steps), tuple(self.stages), whole)

    def _parts(self, plan: Stages) -> Iterator[Step | Store | Evaluate | Fetch]:
        """Stages for the device, with each run of scalars as one, and what the host does between them."""
        for are_scalars, run in groupby(self._separated(plan), key=lambda part: isinstance(part, Compute)):
            parts = list(run)
            scalars = [part for part in parts if isinstance(part, Compute)]
            yield from separate_stages(Independent((), tuple(scalars))) if are_scalars else parts

    def _separated(self, plan: Stages) -> Iterator[Step | Store | Evaluate | Fetch]:
        families = self.program.families
        missing = {name: len(family.equations) for name, family in families.items()}
        for step in plan:
            if isinstance(step, Check):
                yield Evaluate(step)
            elif isinstance(step, Compute) and self._is_for_the_host(step):
                self.on_host.add(step.family)
                yield Store(step.family, (), step.body)
            else:
                yield from separate_stages(step)
                for compute in computes(step):
                    missing[compute.family] -= 1
                    if compute.family in self.sizes and not missing[compute.family]:
                        yield Fetch(compute.family)

    def _is_for_the_host(self, step: Compute) -> bool:
        alone = len(self.program.families[step.family].equations) == 1 and not step.domain
        known = all(read.array in self.on_host or read.array in self.sizes for read in reads(step.body))
        return alone and known and step.family not in self.program.outputs and runs_on_the_host(step.body)

    def _whole_buffers(self, users: Mapping[str, Sequence[Step]]) -> Iterator[tuple[str, Buffer]]:
        for given in self.program.inputs:
            if given.shape:
                yield given.name, whole_buffer(given, "input")
        for name, family in self.program.families.items():
            if name in self.program.outputs:
                yield name, whole_buffer(family, "output")
            elif name in users and name not in self.on_host:
                is_own = len(users[name]) == 1 and family.equations and family.indices and not family.sampling
                yield from [] if is_own else [(name, whole_buffer(family, "heap"))]

    def _stage(self, step: Step, whole: Mapping[str, Buffer]) -> Steps:
        written = {compute.family: compute.indices for compute in computes(step)}
        context = Context(
            self.program, self.facts, self.machine, written, frozenset(written.keys() - whole.keys())
        )
        *others, last = _schedules(Site(context, whole, f"stage{len(self.stages)}"), step)
        if self.choice is not None:
            number = self.choice % (len(others) + 1)
            others = [replace(schedule, suits=TRUE) for schedule in others[number : number + 1]]
        self.stages.append(Stage(step, (*others, last)))
        steps = (*last.sizes, *last.steps)
        for schedule in reversed(others):
            steps = (*schedule.sizes, Branch(both(schedule.possible, schedule.suits), schedule.steps, steps))
        return steps


def _arrays(step: Step) -> Iterator[str]:
    for compute in computes(step):
        yield compute.family
        yield from (read.array for read in reads(compute.body))


def _schedules(site: Site, step: Step) -> list[Schedule]:
    site, step = with_working_copies(site, step)
    context = site.context
    lanes = lanes_of(context, step)
    if recurrence := linear_recurrence(context, lanes):
        return scan_schedules(_work(site, lanes, for_teams=False), lanes, recurrence)
    if table := by_diagonals(context, lanes):
        work = _work(replace(site, context=table[0]), table[1], for_teams=True)
        teams = by_teams(work, "table, along its anti-diagonals")
        return [*filter(None, [None if lanes.spans else by_the_grid(work)]), replace(teams, kind="diagonals")]
    has_sums = any(long_reductions(compute.body, exact=site.exact) for compute in computes(step))
    if not has_sums and not any(isinstance(s, For) and s.lanes > 1 for s in statements(marked(lanes.body))):
        return [by_threads(_work(site, lanes, for_teams=False), Draft(site, "threads"))]
    inner = step.body if isinstance(step, Independent) else (step,)
    if not any(isinstance(each, Time) for each in inner):
        work = _work(site, lanes, for_teams=True)
        return [in_parts(work) or by_teams(work, "cell")]
    nests = tuple(nest for each in inner for nest in perfect_nests(each))
    work = _work(
        site,
        lanes_of(context, Independent(step.indices if isinstance(step, Independent) else (), nests)),
        True,
    )
    found = by_the_grid(work), with_resident_weights(work), by_teams(work, "lane, with the time loop inside")
    return list(filter(None, found))


def _work(site: Site, lanes: Lanes, for_teams: bool) -> Work:
    lanes, kept = with_storage(site.context, lanes)
    body = partition(site.context.facts, marked(lanes.body) if for_teams else lanes.body, lanes.known)
    return Work(site, replace(lanes, body=body), kept)
