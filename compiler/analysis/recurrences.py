"""Which families an `until` stops, and along which of their axes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import networkx as nx

from einc.compiler.analysis.causality import marked_direction
from einc.compiler.analysis.dependences import Dependence, circles
from einc.compiler.analysis.order import Free, TimeAxis, alignments, carries
from einc.compiler.analysis.sites import Site, until_sites
from einc.compiler.analysis.survey import Survey
from einc.compiler.analysis.wording import diagnostic, listed, title
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Equation, Family, Program
from einc.runtime.errors import EincError, error


@dataclass(frozen=True)
class Recurrence:
    """The families that `stops`, the equations with `until`, bring to a halt together.

    A family's frame holds its `depth` enclosing axes, its time axis, and those that stop separately.
    `helpers` holds the time axis of each family inside a step that only a stop's condition reads.
    """

    stops: Sequence[Equation]
    frames: Mapping[str, tuple[int, ...]]
    depth: int
    reverse: bool
    helpers: Mapping[Equation, Mapping[str, int]]


def stopped_recurrences(survey: Survey, depth: int) -> Iterator[Recurrence]:
    """Those inside exactly `depth` indices. Reads in a condition count as the equation's own."""
    program = survey.program
    tests = [
        site for site in until_sites(program, survey.facts.terms) if site.family.origin.enclosing == depth
    ]
    sites = [site for site in (*survey.sites, *tests) if _stays_inside(site, depth, program)]
    edges = survey.dependences([site for site in sites if site.read.array in program.families])
    groups = _groups(program, depth, edges)
    numbers = {equation: number for number, group in enumerate(groups) for equation in group}
    inner: list[list[Dependence]] = [[] for _ in groups]
    for edge in edges:
        if edge.writer in numbers and numbers[edge.writer] == numbers.get(edge.reader):
            inner[numbers[edge.writer]].append(edge)
    steps = _Steps(survey, tests)
    for group, own_edges in zip(groups, inner, strict=True):
        stops = [equation for equation in group if equation.until is not None]
        time, frames = _frames(group, stops, own_edges, depth, program)
        yield Recurrence(stops, steps.frames(frames, depth), depth, time.reverse, steps.helpers(stops, time))


def _stays_inside(site: Site, depth: int, program: Program) -> bool:
    arrays = site.family, program.arrays[site.read.array]
    is_nested = all(array.origin.enclosing >= depth for array in arrays)
    return is_nested and site.position[:depth] == site.own_position[:depth]


def _groups(program: Program, depth: int, edges: Sequence[Dependence]) -> list[list[Equation]]:
    """The equations on a circle with each stop. The pieces and the fields of one clause stop together."""
    stops = [
        equation
        for equation in program.equations
        if equation.until is not None and program.families[equation.family].origin.enclosing == depth
    ]
    together: nx.utils.UnionFind[object] = nx.utils.UnionFind()
    members = set(stops)
    for stop in stops:
        first_slot = program.families[stop.family].origin.binders[depth : depth + 1]
        together.union(stop.family, (stop.span, first_slot))
    components = [component for component, _ in circles(program.equations, edges)]
    for component in components:
        if not members.isdisjoint(component):
            together.union(*(equation.family for equation in component))
            members.update(component)
    groups: dict[object, list[Equation]] = {}
    for equation in program.equations:
        if equation in members:
            groups.setdefault(together[equation.family], []).append(equation)
    return list(groups.values())


def _frames(
    group: Sequence[Equation],
    stops: Sequence[Equation],
    edges: Sequence[Dependence],
    depth: int,
    program: Program,
) -> tuple[TimeAxis, dict[str, tuple[int, ...]]]:
    families = [program.families[equation.family] for equation in (*stops, *group)]
    free = {family.name: range(depth, len(family.indices)) for family in families}
    refusal = None
    for time in _times(group, edges, free, program):
        separate: list[dict[str, int]] = []
        for stop, axis in _axes_tested(stops, depth, program):
            if axis != time.axes[stop.family] and all(axes[stop.family] != axis for axes in separate):
                options = {**time.leaves(free), stop.family: [axis]}
                axes = next(alignments(options, edges, Dependence.always_same), None)
                if axes is None:
                    refusal = refusal or _not_independent(stop, axis, program)
                    break
                separate.append(axes)
        else:
            own = [time.axes, *separate]
            return time, {name: (*range(depth), *(axes[name] for axes in own)) for name in free}
    raise refusal or _no_time(stops[0], families)


def _times(
    group: Sequence[Equation], edges: Sequence[Dependence], free: Free, program: Program
) -> list[TimeAxis]:
    """The axes that can be time, or else those that look like it: a forward read is reported afterwards."""
    permits = marked_direction(program)

    def running(reverse: bool, strict: bool, carried: bool) -> Iterator[TimeAxis]:
        def fits(edge: Dependence, writer_axis: int, reader_axis: int) -> bool:
            name = edge.site.family.indices[reader_axis]
            looks_like = name in traversal.free_indices(edge.read.subscripts[writer_axis])
            return edge.never_forward(writer_axis, reader_axis, reverse) or (looks_like and not strict)

        found = alignments(free, edges, fits, carries if carried else None)
        return (time for axes in found if permits(group, time := TimeAxis(axes, reverse)))

    for strict, carried in ((True, True), (False, True), (False, False)):
        times = [time for reverse in (False, True) for time in running(reverse, strict, carried)]
        if len(times) > 1 and not carried:
            raise _no_steps(group[0], program.families[group[0].family])
        if times:
            return sorted(times, key=lambda time: tuple(time.axes.values()))
    return []


def _axes_tested(stops: Sequence[Equation], depth: int, program: Program) -> Iterator[tuple[Equation, int]]:
    for stop in stops:
        used = traversal.free_indices(stop.until) if stop.until else frozenset()
        for axis, name in enumerate(program.families[stop.family].indices):
            if axis >= depth and name in used:
                yield stop, axis


def _not_independent(stop: Equation, axis: int, program: Program) -> EincError:
    family = program.families[stop.family]
    name = family.indices[axis]
    return error(
        diagnostic(
            family,
            "unsupported",
            f"`until` cannot stop each `{name}` of {title(family)} separately",
            stop.span,
            f"the positions along `{name}` depend on each other",
            f"stop them together: `until all[{name}](...)`",
        )
    )


def _no_steps(equation: Equation, family: Family) -> EincError:
    message = f"{title(family)} reads no earlier step, so `until` cannot tell which axis to stop"
    return error(
        diagnostic(family, "unsupported", message, equation.span, help="use `if` or `where` instead")
    )


def _no_time(stop: Equation, families: Sequence[Family]) -> EincError:
    names = list(dict.fromkeys(title(family) for family in families if family.origin.name))
    if not families[0].indices:
        return _no_steps(stop, families[0])
    message = f"the `until` of {listed(names or [title(families[0])])} needs steps that it may stop"
    remedy = "let the condition read only this step and earlier ones"
    return error(diagnostic(families[0], "forward-read", message, stop.span, help=remedy))


def _enclosing_axes(inner: Family, host: Family, frame: Sequence[int]) -> tuple[int, ...] | None:
    """The axes of `inner` that are those of the host's frame, if it is defined inside all of them."""
    around = inner.origin.binders[: inner.origin.enclosing]
    own = host.origin.binders
    axes = [place for axis in frame if own for place, binders in enumerate(around) if binders <= own[axis]]
    return tuple(axes) if len(axes) == len(frame) else None


class _Steps:
    """Finds the families that are defined inside the steps of a recurrence."""

    def __init__(self, survey: Survey, tests: Sequence[Site]) -> None:
        self._families = survey.program.families
        self._bodies: dict[str, list[Site]] = {}
        self._tests: dict[str, list[Site]] = {}
        self._outputs = frozenset(survey.program.outputs)
        for table, sites in ((self._bodies, survey.sites), (self._tests, tests)):
            for site in sites:
                table.setdefault(site.family.name, []).append(site)

    def frames(self, frames: Mapping[str, tuple[int, ...]], depth: int) -> dict[str, tuple[int, ...]]:
        """With those that do not read the state, which would otherwise run to the end of the range."""
        sites = [
            site for name in frames for table in (self._bodies, self._tests) for site in table.get(name, ())
        ]
        read = {**self._inside(sites, frames, depth), **frames}
        return {**self._unread(read, frames, depth), **read}

    def _unread(
        self, known: Mapping[str, tuple[int, ...]], frames: Mapping[str, tuple[int, ...]], depth: int
    ) -> dict[str, tuple[int, ...]]:
        """The other families of a step, such as an `assert`, unless something outside the step needs them."""
        found = {
            name: axes
            for name, family in self._families.items()
            if name not in known and name not in self._outputs and family.origin.enclosing > depth
            for host, frame in frames.items()
            if (axes := _enclosing_axes(family, self._families[host], frame))
        }
        pending = [name for name in self._families if name not in known and name not in found]
        for name in pending:
            for site in self._bodies.get(name, ()):
                if found.pop(site.read.array, None):
                    pending.append(site.read.array)
        return found

    def helpers(self, stops: Sequence[Equation], time: TimeAxis) -> dict[Equation, dict[str, int]]:
        own = {
            name: (axis,) for name, axis in time.axes.items() if axis >= self._families[name].origin.enclosing
        }
        needed = self._inside((site for name in own for site in self._bodies.get(name, ())), own, 0)
        found = {}
        for stop in stops:
            sites = (site for site in self._tests.get(stop.family, ()) if site.equation is stop)
            found[stop] = {
                name: axes[0] for name, axes in self._inside(sites, own, 0).items() if name not in needed
            }
        return found

    def _inside(
        self, sites: Iterable[Site], frames: Mapping[str, tuple[int, ...]], time: int
    ) -> dict[str, tuple[int, ...]]:
        """The families that these reads lead to which have the whole frame, and its time around them."""
        found: dict[str, tuple[int, ...]] = {}
        pending = list(sites)
        for site in pending:
            name = site.read.array
            if name in self._families and name not in found:
                frame = found.get(site.family.name) or frames[site.family.name]
                wanted = [site.own_position[axis] for axis in frame]
                if all(position in site.position for position in wanted):
                    axes = tuple(map(site.position.index, wanted))
                    if axes[time] < self._families[name].origin.enclosing:
                        found[name] = axes
                        pending += self._bodies.get(name, ())
        return found
