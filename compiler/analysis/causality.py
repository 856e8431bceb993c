"""Every recurrence has an order in which each cell comes after those that it reads.

Where that depends on sizes or on data, the reads at fault get checks, after which it is proved.
"""

from collections.abc import Sequence
from itertools import islice

from einc.compiler.analysis.demands import Demands
from einc.compiler.analysis.dependences import Dependence, circles
from einc.compiler.analysis.formulas import ALWAYS
from einc.compiler.analysis.lags import Lag
from einc.compiler.analysis.order import Free, Level, Permits, Search, TimeAxis
from einc.compiler.analysis.sites import Site
from einc.compiler.analysis.survey import Survey
from einc.compiler.analysis.time_faults import diagnose
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import Read
from einc.runtime.errors import error

_CHOICES_COMPARED = 8
_REPAIRS_TRIED = 200


def check_causality(survey: Survey) -> tuple[Survey, list[Level]]:
    """The program with any checks that it needs, and a legal nesting of its time axes."""
    program = survey.program
    search, edges, free = Search(marked_direction(program)), _edges(survey), _all_axes(program)
    levels = search.levels(program.equations, edges, free)
    if levels is not None:
        return survey, levels
    tangles = [circle for circle in circles(program.equations, edges) if search.levels(*circle, free) is None]
    repairs = [_Repair(search).lags(*tangle, free) for tangle in tangles]
    if None not in repairs:
        demands = Demands(survey)
        for lag in (lag for lags in repairs for lag in lags or ()):
            for demand in lag.demands(demands, program):
                demands.require(demand)
        checked = Survey(demands.checked_program())
        search_again = Search(marked_direction(checked.program))
        levels = search_again.levels(checked.program.equations, _edges(checked), free)
        if levels is not None:
            return checked, levels
    hopeless = [tangle for tangle, lags in zip(tangles, repairs, strict=True) if lags is None] or tangles
    faults = [diagnose(*tangle, free, search, program) for tangle in hopeless]
    raise error(min(faults, key=lambda fault: fault.code != "forward-read"))


def marked_direction(program: Program) -> Permits:
    """An axis runs in reverse when the component says `rev`, and may when another of its clauses does."""
    marked = {(equation.family, axis) for equation in program.equations for axis in equation.reverse}

    def permits(component: Sequence[Equation], time: TimeAxis) -> bool:
        if time.reverse:
            return not marked.isdisjoint(time.axes.items())
        return all(time.axes[equation.family] not in equation.reverse for equation in component)

    return permits


def _all_axes(program: Program) -> Free:
    return {name: range(len(family.indices)) for name, family in program.families.items()}


def _edges(survey: Survey) -> list[Dependence]:
    """The dependences that may lie on a circle, with the uses of sizes that do."""
    program = survey.program
    uses = [
        Site(program.families[equation.family], equation, Read(name, (), "i64"), ALWAYS, ())
        for equation in program.equations
        for name in sorted(_sizes(equation) & program.families.keys())
    ]
    return survey.dependences(survey.on_circles([*survey.sites, *uses]))


def _sizes(equation: Equation) -> set[str]:
    parts = (equation.body, *equation.domain)
    return {variable.name for part in parts for variable in traversal.variables(part) if variable.is_size}


class _Repair:
    """Looks for reads that would make a component legal by lagging far enough, and that can."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._tries = 0

    def lags(
        self, equations: Sequence[Equation], edges: Sequence[Dependence], free: Free
    ) -> list[Lag] | None:
        found: list[Lag] = []
        for circle in circles(equations, edges):
            if self._search.levels(*circle, free) is None:
                lags = self._component(*circle, free)
                if lags is None:
                    return None
                found += lags
        return found

    def _component(
        self, component: Sequence[Equation], edges: Sequence[Dependence], free: Free
    ) -> list[Lag] | None:
        def allows(edge: Dependence, writer_axis: int, reader_axis: int, reverse: bool) -> bool:
            along = writer_axis, reader_axis, reverse
            return edge.never_forward(*along) or Lag.least(edge, *along).is_possible

        times = islice(self._search.choices(component, edges, free, allows), _CHOICES_COMPARED)
        options = [(time, _needed(time, edges)) for time in times]
        # An offset from the reader's own position says more about which axis is time than a gather does.
        options.sort(key=lambda option: (sum(not lag.is_offset for lag in option[1]), len(option[1])))
        for time, needed in options:
            earlier = {lag.edge for lag in needed if lag.steps}
            tied = [edge for edge in edges if edge not in earlier and edge.same_step(*time.of(edge))]
            lags = [Lag(edge, *time.of(edge), time.reverse, 1) for edge in tied]
            loose = [lag for lag in lags if lag.is_possible]
            for cut in dict.fromkeys(((), *((lag,) for lag in loose), tuple(loose))):
                self._tries += 1
                if self._tries > _REPAIRS_TRIED:
                    return None
                rest = [edge for edge in tied if all(lag.edge is not edge for lag in cut)]
                deeper = self.lags(component, time.same_step(rest), time.leaves(free))
                if deeper is not None:
                    return [*needed, *cut, *deeper]
        return None


def _needed(time: TimeAxis, edges: Sequence[Dependence]) -> list[Lag]:
    forward = [edge for edge in edges if not edge.never_forward(*time.of(edge), time.reverse)]
    return [Lag.least(edge, *time.of(edge), time.reverse) for edge in forward]
