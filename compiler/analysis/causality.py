"""Every recurrence has an order in which each cell comes after those that it reads.

Where that depends on sizes or on data, the reads at fault get checks, after which it is proved.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from einc.compiler.analysis.demands import Demands
from einc.compiler.analysis.dependences import Dependence, circles
from einc.compiler.analysis.formulas import ALWAYS
from einc.compiler.analysis.lags import Absence, Lag
from einc.compiler.analysis.order import Free, Level, Permits, Search, TimeAxis
from einc.compiler.analysis.sites import Site
from einc.compiler.analysis.survey import Survey
from einc.compiler.analysis.time_faults import diagnose
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import Read
from einc.runtime.errors import error

_CHOICES_COMPARED = 8
_REPAIRS_TRIED = 100

_Found = list[Lag | Absence] | None


def check_causality(survey: Survey) -> tuple[Survey, list[Level]]:
    """The program with any checks that it needs, and a legal nesting of its time axes."""
    program = survey.program
    search, edges, free = Search(marked_direction(program)), _edges(survey), _all_axes(program)
    levels = search.levels(program.equations, edges, free)
    if levels is not None:
        return survey, levels
    tangles = [circle for circle in circles(program.equations, edges) if search.levels(*circle, free) is None]
    repairs = [_Repair(search).conditions(*tangle, free) for tangle in tangles]
    if None not in repairs:
        demands = Demands(survey)
        for condition in (condition for found in repairs for condition in found or ()):
            for demand in condition.demands(demands, program):
                demands.require(demand)
        checked = Survey(demands.checked_program())
        search_again = Search(marked_direction(checked.program))
        levels = search_again.levels(checked.program.equations, _edges(checked), free)
        if levels is not None:
            return checked, levels
    hopeless = [tangle for tangle, found in zip(tangles, repairs, strict=True) if found is None] or tangles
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
    return set(traversal.sizes_in(equation.body, *equation.domain))


class _Repair:
    """Looks for demands on reads that would make a component legal, and that can be met."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._tries = 0

    def conditions(self, equations: Sequence[Equation], edges: Sequence[Dependence], free: Free) -> _Found:
        found: list[Lag | Absence] = []
        for circle in circles(equations, edges):
            if self._search.levels(*circle, free) is None:
                own = next((each for each in self._attempts(*circle, free) if each is not None), None)
                if own is None:
                    return None
                found += own
        return found

    def _attempts(
        self, component: Sequence[Equation], edges: Sequence[Dependence], free: Free
    ) -> Iterator[_Found]:
        """Those that refuse only small sizes come first."""

        def allows(edge: Dependence, writer_axis: int, reader_axis: int, reverse: bool) -> bool:
            along = writer_axis, reader_axis, reverse
            # Where clauses overlap, one piece of a clause may exist only for the sizes that a lag refuses.
            alike = (each for each in edges if _as_written(each) == _as_written(edge))
            return edge.never_forward(*along) or any(Lag.least(each, *along).is_possible for each in alike)

        times = islice(self._search.choices(component, edges, free, allows), _CHOICES_COMPARED)
        options = [(time, _needed(time, edges)) for time in times]
        options.sort(key=lambda option: _burden(option[1]))
        mild = [option for option in options if all(lag.spares_large_sizes for lag in option[1])]
        repairs = (self._along(component, edges, free, *option) for option in mild)
        yield min((found for found in repairs if found is not None), key=_burden, default=None)
        yield self._without_marginal(component, edges, free)
        yield from (self._along(component, edges, free, *option) for option in options if option not in mild)

    def _along(
        self,
        component: Sequence[Equation],
        edges: Sequence[Dependence],
        free: Free,
        time: TimeAxis,
        needed: Sequence[Lag],
    ) -> _Found:
        """What stays within a step is ordered deeper in if it can be, and else made to lag."""
        if self._tries > _REPAIRS_TRIED:
            return None
        earlier = {lag.edge for lag in needed if lag.steps}
        tied = [edge for edge in edges if edge not in earlier and edge.same_step(*time.of(edge))]
        loose = [lag for edge in tied if (lag := Lag(edge, *time.of(edge), time.reverse, 1)).is_possible]
        may_lag, fallback = {lag.edge.site for lag in loose}, None
        for cut in dict.fromkeys(((), *((lag,) for lag in loose[:_CHOICES_COMPARED]), tuple(loose))):
            rest = [edge for edge in tied if all(lag.edge is not edge for lag in cut)]
            deeper = self.conditions(component, time.same_step(rest), time.leaves(free))
            if deeper is None:
                self._tries += 1
            elif all(each.edge.site in may_lag for each in deeper):
                return [*needed, *cut, *deeper]
            else:
                # A demand on a read that never lags would bind even where the lags break the circle.
                fallback = fallback or [*needed, *cut, *deeper]
        return fallback

    def _without_marginal(
        self, component: Sequence[Equation], edges: Sequence[Dependence], free: Free
    ) -> _Found:
        """The two ends of a short row may read each other, as those of a longer one do not."""
        marginal = [edge for edge in edges if edge.facts.is_marginal(edge.relation)]
        kept = [edge for edge in edges if edge not in marginal]
        found = self.conditions(component, kept, free) if marginal else None
        if found is not None:
            for edge in marginal:
                around = [circle for circle in circles(component, [*kept, edge]) if edge in circle[1]]
                if all(self._search.levels(*circle, free) is not None for circle in around):
                    kept.append(edge)
                else:
                    found.append(Absence(edge))
        return found


def _as_written(edge: Dependence) -> tuple[str, Read]:
    return edge.reader.family, edge.read


def _burden(conditions: Sequence[Lag | Absence]) -> tuple[int, int, int]:
    """How many reads are restricted: gathers, all, and those that must lag by a whole step.

    An offset from the reader's own position says more about which axis is time than a gather does. A demand
    within one step of the axis says nothing about it.
    """
    depth = min((len(each.edge.pinned) for each in conditions), default=0)
    outer = [each for each in conditions if len(each.edge.pinned) == depth]
    gathers = [each for each in outer if not (isinstance(each, Lag) and each.is_offset)]
    strict = [each for each in conditions if isinstance(each, Lag) and each.steps]

    def reads(some: Sequence[Lag | Absence]) -> int:
        return len({_as_written(each.edge) for each in some})

    return reads(gathers), reads(conditions), reads(strict)


def _needed(time: TimeAxis, edges: Sequence[Dependence]) -> list[Lag]:
    forward = [edge for edge in edges if not edge.never_forward(*time.of(edge), time.reverse)]
    return [Lag.least(edge, *time.of(edge), time.reverse) for edge in forward]
