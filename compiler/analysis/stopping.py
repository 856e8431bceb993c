"""Turns `until` into ordinary equations.

    x[k in 1..K] = f(x[k - 1]) until c(k)

becomes

    x[k in 1..K] = if stopped[k - 1] { x[k - 1] } else { f(x[k - 1]) }
    stopped[0] = c(0)
    stopped[k in 1..K] = stopped[k - 1] || c(k)

A family inside a step is zero once the recurrence has stopped. Each family says that it settles, so a
schedule may leave out the later steps.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from einc.compiler.analysis import formulas
from einc.compiler.analysis.clauses import Coverage
from einc.compiler.analysis.formulas import NEVER, Formula, all_of, any_of
from einc.compiler.analysis.recurrences import Recurrence, stopped_recurrences
from einc.compiler.analysis.regions import Domain, Regions
from einc.compiler.analysis.stop_tests import STEP, testable_steps
from einc.compiler.analysis.survey import Survey
from einc.compiler.ir import build, traversal
from einc.compiler.ir.equations import Equation, Family, Origin, Settling
from einc.compiler.ir.expressions import Affine, Expr, Read, Variable, index, integer, size


def expand_until(survey: Survey, coverage: Coverage) -> Survey:
    program = survey.program
    stopped = [
        program.families[equation.family] for equation in program.equations if equation.until is not None
    ]
    # An inner recurrence goes first, so that its flag is one more family in a step of the outer one.
    for depth in sorted({family.origin.enclosing for family in stopped}, reverse=True):
        families = dict(survey.program.families)
        for recurrence in stopped_recurrences(survey, depth):
            _Expansion(recurrence, survey, families).run(coverage)
        survey = Survey(replace(survey.program, families=families))
    return survey


class _Expansion:
    """Rewrites one recurrence in `families`."""

    def __init__(self, recurrence: Recurrence, survey: Survey, families: dict[str, Family]) -> None:
        self._recurrence = recurrence
        self._survey = survey
        self._facts = survey.facts
        self._families = families
        self._first = families[recurrence.stops[0].family]
        self._indices = tuple(self._first.indices[axis] for axis in recurrence.frames[self._first.name])
        self._time = self._indices[recurrence.depth]
        self._forward = -1 if recurrence.reverse else 1
        self._flag = self._fresh(f"{self._first.name}_stopped")

    def run(self, coverage: Coverage) -> None:
        recurrence = self._recurrence
        testable = {
            stop: testable_steps(stop, recurrence, self._survey, coverage) for stop in recurrence.stops
        }
        flag = self._make_flag(testable)
        helpers = {name: axis for own in recurrence.helpers.values() for name, axis in own.items()}
        for name, axis in helpers.items():
            steps = any_of(testable[stop] for stop in recurrence.stops if name in recurrence.helpers[stop])
            self._families[name] = self._from_base_step(self._families[name], axis, steps)
        for name, frame in recurrence.frames.items():
            family = self._families[name]
            self._families[name] = replace(
                family,
                equations=tuple(self._held(family, equation, flag) for equation in family.equations),
                settling=family.settling or Settling(flag.name, frame[recurrence.depth]),
            )
        self._families[flag.name] = flag

    def _make_flag(self, testable: Mapping[Equation, Formula]) -> Family:
        recurrence, first = self._recurrence, self._first
        ranges = {stop: self._shadow(stop) for stop in recurrence.stops}
        pieces = self._flag_domains(list(dict.fromkeys(ranges.values())))
        tests: dict[Expr, list[Formula]] = {}
        for stop, steps in ranges.items():
            assert stop.until is not None
            near = any_of((all_of(steps), all_of(_shifted(steps, self._time, self._forward))))
            defined = formulas.substitute(testable[stop], {STEP: index(self._time)})
            condition = traversal.substitute(stop.until, self._to_flag(stop.family))
            tests.setdefault(condition, []).append(all_of((near, defined)))
        before = _moved(self._indices, self._time, -self._forward)
        reverse = frozenset([recurrence.depth] if recurrence.reverse else [])
        equations = []
        for piece in pieces:
            earlier = self._read_if_defined(self._flag, self._indices, pieces, before, piece)
            now = [self._when(any_of(steps), piece, condition) for condition, steps in tests.items()]
            body = build.any_of((earlier, *now))
            equations.append(Equation(self._flag, piece, body, recurrence.stops[0].span, reverse))
        frame = recurrence.frames[first.name]
        lower, upper, shape = (
            tuple(ends[axis] for axis in frame) for ends in (first.lower, first.upper, first.shape)
        )
        binders = tuple(first.origin.binders[axis] for axis in frame if first.origin.binders)
        origin = replace(first.origin, name="", binders=binders)
        settling = Settling(self._flag, recurrence.depth)
        flag = Family(self._flag, "bool", self._indices, lower, upper, shape, tuple(equations), origin, True)
        return self._enclosed(replace(flag, settling=settling))

    def _flag_domains(self, ranges: Sequence[Domain]) -> list[Domain]:
        """The steps of the stops, the step before each, and any later steps that other families have."""
        regions = Regions(self._indices, self._facts)
        families = [self._families[name] for name in self._recurrence.frames]
        others = [
            self._shadow(e) for family in families if not self._is_inner(family) for e in family.equations
        ]
        starts = [[m for m in steps if m.coefficient(self._time) * self._forward > 0] for steps in ranges]
        later = dict.fromkeys((*other, *start) for other in others for start in starts)
        before = [_shifted(steps, self._time, self._forward) for steps in ranges]
        pieces: list[Domain] = []
        for wanted in (*ranges, *before, *later):
            if not pieces or not self._facts.is_empty(wanted):
                pieces += reduce(regions.subtract, pieces, [regions.tidy(wanted)])
        return pieces

    def _shadow(self, equation: Equation) -> Domain:
        """The steps of an equation, over the flag's indices, even where its other ranges are empty."""
        names = self._to_flag(equation.family)
        shadow = self._facts.project(equation.domain, (variable.name for variable in names))
        return tuple(m.substitute(names) for m in shadow if traversal.free_indices(m) or m in equation.domain)

    def _to_flag(self, name: str) -> dict[Variable, Affine]:
        own = (self._families[name].indices[axis] for axis in self._recurrence.frames[name])
        return dict(zip(map(Variable, own), map(index, self._indices), strict=True))

    def _is_inner(self, family: Family) -> bool:
        return self._recurrence.frames[family.name][self._recurrence.depth] < family.origin.enclosing

    def _held(self, family: Family, equation: Equation, flag: Family) -> Equation:
        frame = [family.indices[axis] for axis in self._recurrence.frames[family.name]]
        time = frame[self._recurrence.depth]
        domains = [each.domain for each in flag.equations]
        before = _moved(frame, time, -self._forward)
        stopped = self._read_if_defined(flag.name, flag.indices, domains, before, equation.domain)
        kept = _idle(family)
        if not self._is_inner(family):
            position = _moved(family.indices, time, -self._forward)
            exists = _among(family.indices, [each.domain for each in family.equations], position)
            kept = self._when(exists, equation.domain, Read(family.name, position, family.dtype))
        return replace(equation, body=build.select(stopped, kept, equation.body), until=None)

    def _from_base_step(self, family: Family, axis: int, steps: Formula) -> Family:
        """A family that only the condition reads, at just the steps at which that is tested."""
        regions, time = Regions(family.indices, self._facts), family.indices[axis]
        around = set(family.indices[: axis + 1])
        equations = list(family.equations)
        for equation in family.equations:
            outer = [member for member in equation.domain if traversal.free_indices(member) <= around]
            inner = [member for member in equation.domain if member not in outer]
            earlier = (*_shifted(outer, time, self._forward), *inner)
            added = reduce(regions.subtract, [each.domain for each in equations], [earlier])
            equations += (replace(equation, domain=domain) for domain in added)
        tested = formulas.substitute(steps, {STEP: index(time)})
        guarded = (
            replace(each, body=build.select(self._condition(tested, each.domain), each.body, _idle(family)))
            for each in equations
        )
        return self._enclosed(replace(family, equations=tuple(guarded)))

    def _read_if_defined(
        self,
        flag: str,
        indices: Sequence[str],
        domains: Sequence[Domain],
        at: tuple[Affine, ...],
        given: Domain,
    ) -> Expr:
        return self._when(_among(indices, domains, at), given, Read(flag, at, "bool"))

    def _when(self, formula: Formula, given: Domain, value: Expr) -> Expr:
        """`value` where the formula holds, and zero elsewhere."""
        return build.select(self._condition(formula, given), value, build.const(0, value.dtype))

    def _condition(self, formula: Formula, given: Domain) -> Expr:
        return formulas.expression(
            NEVER if self._facts.is_empty(given) else self._facts.specialise(formula, given), {}
        )

    def _enclosed(self, family: Family) -> Family:
        """With bounds wide enough for its equations."""
        lower = [
            self._least(family, name, 1, low) for name, low in zip(family.indices, family.lower, strict=True)
        ]
        upper = [
            -self._least(family, name, -1, -high + 1) + 1
            for name, high in zip(family.indices, family.upper, strict=True)
        ]
        return replace(family, lower=tuple(lower), upper=tuple(upper))

    def _least(self, family: Family, name: str, sign: int, known: Affine) -> Affine:
        """A size that is at most `known`, and at most `sign` times the index."""
        ends = [known]
        for equation in family.equations:
            if not any(self._facts.holds(index(name) * sign - end, equation.domain) for end in ends):
                shadow = self._facts.project(equation.domain, (name,))
                bound = next(member for member in shadow if member.coefficient(name) * sign > 0)
                ends.append(-bound.substitute({Variable(name): integer(0)}))
                # `2 * i >= n` gives `i >= min(n, 0)`.
                ends += [integer(0)] if abs(bound.coefficient(name)) > 1 else []
        for end in ends:
            if all(self._facts.holds(other - end) for other in ends):
                return end
        least = self._fresh(f"{family.name}_end")
        value = reduce(lambda a, b: build.op("min", a, b), ends[1:], build.cast(ends[0], "i64"))
        equation = Equation(least, (), value, family.origin.span)
        self._families[least] = Family(
            least, "i64", (), (), (), (), (equation,), Origin("", family.origin.span)
        )
        return size(least)

    def _fresh(self, name: str) -> str:
        return traversal.fresh_name(
            name, lambda name: name in self._families or name in self._survey.program.arrays
        )


def _idle(family: Family) -> Expr:
    """What a family inside a step holds when the step is not taken: zero, and for an inner flag, stopped."""
    return build.const(family.settling is not None and family.settling.flag == family.name, family.dtype)


def _moved(indices: Iterable[str], time: str, steps: int) -> tuple[Affine, ...]:
    return tuple(index(name) + (steps if name == time else 0) for name in indices)


def _shifted(domain: Iterable[Affine], time: str, steps: int) -> Domain:
    """The cells from which `steps` more lead into the domain."""
    return tuple(member + member.coefficient(time) * steps for member in domain)


def _among(indices: Sequence[str], domains: Iterable[Domain], position: Sequence[Affine]) -> Formula:
    cell = dict(zip(map(Variable, indices), position, strict=True))
    return any_of(all_of(member.substitute(cell) for member in domain) for domain in domains)
