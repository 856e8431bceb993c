"""The steps at which the condition of an `until` is tested: those at which all that it reads is defined."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from einc.compiler.analysis import formulas
from einc.compiler.analysis.clauses import Coverage
from einc.compiler.analysis.formulas import Formula, all_of, any_of, between, conjuncts, negate
from einc.compiler.analysis.recurrences import Recurrence
from einc.compiler.analysis.sites import Site, sites
from einc.compiler.analysis.solver import Undecided
from einc.compiler.analysis.survey import Survey
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Equation, Family, Input
from einc.compiler.ir.expressions import Affine, Expr, Variable, index

STEP = Variable("#step")


def testable_steps(stop: Equation, recurrence: Recurrence, survey: Survey, coverage: Coverage) -> Formula:
    """A formula over `STEP` and sizes."""
    program, helpers = survey.program, recurrence.helpers[stop]
    family, time = program.families[stop.family], recurrence.frames[stop.family][recurrence.depth]
    parts: list[tuple[Family, Equation, Expr | None, int]] = [(family, stop, stop.until, time)]
    for name, axis in helpers.items():
        parts += ((program.families[name], each, None, axis) for each in program.families[name].equations)
    conditions = [_written(family, time, index(STEP.name), survey, coverage)]
    for reader, equation, root, axis in parts:
        around = set(reader.indices[: axis + 1])
        inner = [member for member in equation.domain if not traversal.free_indices(member) <= around]
        for site in sites(reader, replace(equation, domain=tuple(inner)), survey.facts.terms, root):
            if site.read.array not in helpers:
                gaps = _gaps(
                    site, reader.indices[axis], recurrence.frames, recurrence.depth, survey, coverage
                )
                conditions += map(negate, gaps)
    return all_of(conditions)


def _gaps(
    site: Site, time: str, frames: Mapping[str, Sequence[int]], depth: int, survey: Survey, coverage: Coverage
) -> Iterator[Formula]:
    """The steps at which the read takes a step of its array that does not exist."""
    facts, array = survey.facts, survey.program.arrays[site.read.array]

    def is_plain(part: Formula) -> bool:
        return isinstance(part, Affine) and all(v.is_size or facts.terms.is_index(v) for v, _ in part.terms)

    guard = list(filter(is_plain, conjuncts(site.guard)))
    for axis, position in enumerate(site.position):
        is_time = array.name in frames and frames[array.name][depth] == axis
        if is_plain(position) and (is_time or position.coefficient(time)):
            try:
                cases = formulas.cases((negate(_written(array, axis, position, survey, coverage)), *guard))
            except Undecided:
                raise facts.too_hard() from None
            for case in cases:
                yield formulas.substitute(
                    all_of(facts.project(case, (time,))), {Variable(time): index(STEP.name)}
                )


def _written(
    array: Input | Family, axis: int, position: Affine, survey: Survey, coverage: Coverage
) -> Formula:
    if isinstance(array, Input):
        return between(0, position, array.shape[axis] - 1)
    name = array.indices[axis]
    shadows = (survey.facts.project(domain, (name,)) for domain in coverage.written[array.name])
    return any_of(
        all_of(bound.substitute({Variable(name): position}) for bound in shadow if bound.coefficient(name))
        for shadow in shadows
    )
