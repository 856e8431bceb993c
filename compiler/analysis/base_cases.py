"""The first step of a recurrence reads only steps that some clause defines."""

from collections.abc import Iterator, Sequence

from einc.compiler.analysis import wording
from einc.compiler.analysis.clauses import Coverage
from einc.compiler.analysis.demands import Demand, Demands, subscript
from einc.compiler.analysis.formulas import Formula, all_of, any_of, equal, implies
from einc.compiler.analysis.order import Level, TimeAxis
from einc.compiler.analysis.regions import extent
from einc.compiler.analysis.sites import Site
from einc.compiler.analysis.survey import Survey
from einc.compiler.analysis.time_faults import forward_read
from einc.compiler.analysis.wording import Template, escape, title
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Variable, index
from einc.runtime.errors import error

_Along = tuple[int, int, bool]


def check_base_cases(survey: Survey, coverage: Coverage, levels: Sequence[Level]) -> Program:
    program, facts = survey.program, survey.facts
    times: dict[Equation, list[TimeAxis]] = {}
    for level in levels:
        for equation in level.component:
            times.setdefault(equation, []).append(level.time)
    demands = Demands(survey)
    sites = survey.on_circles(survey.sites)
    for site in sites:
        _refuse_forward_to_nowhere(site, survey)
    for site in sites:
        family = program.families[site.read.array]
        is_solid = not family.partial and not coverage.holes[family.name]
        if is_solid and facts.holds(all_of(extent(site.position, family.shape)), (site.guard,)):
            continue
        pinned: list[Formula] = []
        for along in _time_axes(site, times.get(site.equation, ())):
            back = site.steps_back(*along)
            if facts.terms.is_exact(back) and not facts.holds(-back, (site.guard,)):
                demands.require(_demand(site, family, along, pinned, coverage, survey, demands))
            if facts.holds(back - 1, (site.guard,)):
                break
            pinned.append(equal(subscript(along[0]), site.own_position[along[1]]))
    return demands.checked_program()


def _time_axes(site: Site, times: Sequence[TimeAxis]) -> Iterator[_Along]:
    """The axes that order the read, outermost first."""
    read, own = site.read.array, site.family.name
    yield from ((time.axes[read], time.axes[own], time.reverse) for time in times if read in time.axes)
    # A clause of one step is on no circle of equations, and may still lack its base case.
    if read == own and not times:
        for axis in range(len(site.position)):
            along = axis, axis, axis in site.equation.reverse
            if not site.steps_back(*along).terms:
                yield along


def _refuse_forward_to_nowhere(site: Site, survey: Survey) -> None:
    """A read of the next step is a forward read even where there is no such step to depend on."""
    family, facts = site.family, survey.facts
    if site.read.array != family.name:
        return
    axes = [(axis, axis, axis in site.equation.reverse) for axis in range(len(family.indices))]
    backs = [site.steps_back(*along) for along in axes]
    if any(back.terms or back.constant > 0 for back in backs):
        return
    for along, back in zip(axes, backs, strict=True):
        if back.constant and not survey.dependences([site]) and facts.find_point((site.guard,)) is not None:
            raise error(forward_read(site, along, site.guard, facts, survey.program))


def _demand(
    site: Site,
    family: Family,
    along: _Along,
    pinned: Sequence[Formula],
    coverage: Coverage,
    survey: Survey,
    demands: Demands,
) -> Demand:
    read_axis, own_axis, reverse = along
    step, name, sign = subscript(read_axis), site.family.indices[own_axis], -1 if reverse else 1
    starts = [bound for bound in site.equation.domain if bound.coefficient(name) * sign > 0]
    is_first = any_of(-bound + abs(bound.coefficient(name)) - 1 for bound in starts)
    is_earlier = (site.own_position[own_axis] - step) * sign - 1
    # A family inside a step has its own steps at each position of the indices around it.
    axes = {*range(min(family.origin.enclosing, read_axis)), read_axis}
    cell = {Variable(family.indices[axis]): subscript(axis) for axis in axes}
    shadows = (
        survey.facts.project(domain, (v.name for v in cell)) for domain in coverage.written[family.name]
    )
    is_written = any_of(
        all_of(bound.substitute(cell) for bound in shadow if traversal.free_indices(bound))
        for shadow in shadows
    )
    template, program = Template(), survey.program
    missing = escape(_spelled_step(site, read_axis, name, starts, program) or "") or template.number(step)
    pair = wording.needs(site, demands.shown_position(site, read_axis), template, program)
    fault = wording.diagnostic(
        site.family,
        "missing-base-case",
        f"{escape(title(family))} has no base case at step {missing}",
        wording.read_span(site, read_axis),
        f"{pair}, which no clause defines",
        _remedy(family, read_axis, missing),
    )
    return Demand(site, implies(all_of((is_first, is_earlier, *pinned)), is_written), fault, template.values)


def _spelled_step(site: Site, axis: int, time: str, starts: Sequence[Affine], program: Program) -> str | None:
    """The step that the first one reads, in the user's sizes, when the offset is a literal."""
    match starts:
        case [start] if abs(sign := start.coefficient(time)) == 1:
            step = site.position[axis].substitute({Variable(time): index(time) - start * sign})
            if not (site.position[axis] - index(time)).terms and not traversal.free_indices(step):
                return wording.spell(step, program)
    return None


def _remedy(family: Family, axis: int, step: str) -> str:
    slots = [escape(name) for name in family.indices]
    slots[axis] = step
    clause = f"{escape(family.origin.name)}[{', '.join(slots[family.origin.enclosing :])}]"
    return f"define that step, as in `let {clause} = ...`, or start the range later"
