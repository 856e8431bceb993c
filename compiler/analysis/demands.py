"""Makes sure that a condition holds wherever a read happens, by the cheapest means that can.

It is proved; or sizes decide it, and the exact condition on them is checked before the run; or it is
checked where the read happens. Conditions and quoted values are over `subscript(axis)`, the reader's own
indices and sizes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from einc.compiler.analysis import formulas, solver, wording
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.formulas import ALWAYS, Formula, all_of, conjuncts, negate
from einc.compiler.analysis.sites import Site
from einc.compiler.analysis.survey import Survey
from einc.compiler.ir import build, traversal
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import TRUE, Affine, Check, Expr, Variable, index, integer, size
from einc.runtime.errors import Diagnostic, EincError, error

# With more ways to fail, or more terms such as `min` and `mod`, a condition is checked where it matters.
_MOST_CASES = 12
_MOST_INNER_TERMS = 6


def subscript(axis: int) -> Affine:
    return index(f"@{axis}")


def at_site(formula: Formula, site: Site) -> Formula:
    return formulas.substitute(formula, _positions(site))


@dataclass(frozen=True)
class Demand:
    """`condition` must hold at the site, where `given` is already sure to."""

    site: Site
    condition: Formula
    fault: Diagnostic
    quoted: Sequence[Affine]
    given: Formula = ALWAYS


class Demands:
    def __init__(self, survey: Survey) -> None:
        self._program = survey.program
        self._facts = survey.facts
        self._before_run: list[Check] = []
        self._in_place: dict[Equation, dict[int, list[Demand]]] = {}

    def require(self, demand: Demand) -> None:
        site, facts = demand.site, self._facts
        context = all_of((at_site(demand.given, site), site.guard))
        condition = at_site(demand.condition, site)
        if facts.holds(condition, (context,)):
            return
        failure = all_of((negate(condition), context))
        quoted = [value.substitute(_positions(site)) for value in demand.quoted]
        ways = failing_sizes(failure, quoted, facts)
        if ways is None:
            demand = replace(demand, condition=self._unproved(demand.condition, site, context))
            self._in_place.setdefault(site.equation, {}).setdefault(id(site.read), []).append(demand)
            return
        # A branch or a piece of a clause that only some sizes have is no reason to refuse the other sizes.
        happens = [part for part in conjuncts(context) if self._uses_index(part)]
        never_passes = facts.is_empty((*(facts.terms.condition(passes) for passes, _ in ways), *happens))
        if never_passes and not facts.is_marginal(context) and not self._needs_size_zero(failure):
            raise self._certain(demand, failure, quoted, [witness for _, witness in ways])
        for passes, values in ways:
            if not facts.holds(facts.terms.condition(passes)):
                self._before_run.append(Check(passes, TRUE, demand.fault, values))
                facts.assume(passes)

    def shown_position(self, site: Site, axis: int | None = None) -> list[Affine | None]:
        """The subscripts that can be quoted with that axis's, without tying its check to data."""
        is_exact = self._facts.terms.is_exact
        in_place = axis is None or not is_exact(all_of((site.guard, site.position[axis])))
        return [
            at if not at.terms else subscript(n) if in_place or is_exact(at) else None
            for n, at in enumerate(site.position)
        ]

    def checked_program(self) -> Program:
        if not self._before_run and not self._in_place:
            return self._program
        families = {
            name: replace(family, equations=tuple(map(self._checked, family.equations)))
            for name, family in self._program.families.items()
        }
        # A check that waits for data must not stand before one that makes reading that data safe.
        checks = sorted((*self._program.checks, *self._before_run), key=self._waiting)
        return replace(self._program, families=families, checks=tuple(checks))

    def _waiting(self, check: Check) -> int:
        sizes = (variable.name for variable in traversal.variables(check))
        return len(frozenset[str]().union(*map(self._facts.data_sources, sizes)))

    def _needs_size_zero(self, failure: Formula) -> bool:
        """Whether an earlier check passes only for an empty array, and so is the likelier cause."""
        sizes = (size(variable.name) for variable in formulas.variables(failure) if variable.is_size)
        return any(self._facts.holds(formulas.equal(each, integer(0))) for each in sizes)

    def _uses_index(self, formula: Formula) -> bool:
        terms = self._facts.terms
        return any(map(terms.is_index, terms.closure(formulas.variables(formula), through_sizes=False)))

    def _unproved(self, condition: Formula, site: Site, context: Formula) -> Formula:
        """The condition without the parts that the context settles."""
        if self._facts.holds(at_site(condition, site), (context,)):
            return ALWAYS
        if self._facts.is_empty((at_site(condition, site), context)):
            return formulas.NEVER if isinstance(condition, formulas.AllOf) else condition
        if isinstance(condition, Affine):
            return condition
        join = all_of if isinstance(condition, formulas.AllOf) else formulas.any_of
        return join(self._unproved(part, site, context) for part in condition.parts)

    def _certain(
        self, demand: Demand, failure: Formula, quoted: Sequence[Affine], witnesses: Sequence[Sequence[Expr]]
    ) -> EincError:
        """The error for every size: in terms of the sizes, or failing that for an example of them."""
        used = frozenset[Variable]().union(*map(traversal.variables, quoted))
        if any(variable.is_size for variable in used):
            for witness in witnesses:
                spelled = [wording.spell(at, self._program) for at in witness if isinstance(at, Affine)]
                if len(texts := list(filter(None, spelled))) == len(witness):
                    return error(demand.fault.filled(texts))
        point = wording.example((failure,), (*demand.site.own_position, *quoted), self._facts)
        fault = demand.fault.filled([formulas.value_at(value, point) for value in quoted])
        if any(variable.is_size for variable in used):
            sizes = wording.sizes_at(point, used, self._program) or "one choice of sizes"
            note = "other sizes fail too", None
            fault = replace(fault, message=f"with {sizes}, {fault.message}", notes=(*fault.notes, note))
        return error(fault)

    def _checked(self, equation: Equation) -> Equation:
        demands = self._in_place.get(equation)
        if demands is None:
            return equation
        done: dict[int, Expr] = {}

        def visit(node: Expr) -> Expr:
            if id(node) not in done:
                children = [visit(child) for child in traversal.children(node)]
                new = traversal.with_children(node, children)
                for demand in reversed(demands.get(id(node), ())):
                    values = {_placeholder(axis): child for axis, child in enumerate(children)}
                    quoted = tuple(traversal.substitute(value, values) for value in demand.quoted)
                    new = build.check(
                        formulas.expression(demand.condition, values), new, demand.fault, quoted
                    )
                done[id(node)] = new
            return done[id(node)]

        return replace(equation, body=visit(equation.body))


def failing_sizes(
    failure: Formula, quoted: Sequence[Affine], facts: Facts
) -> list[tuple[Expr, tuple[Expr, ...]]] | None:
    """Conditions on sizes that all hold exactly when `failure` has no point, or None if there are none such.

    Each comes with the quoted values at a point that there is when it does not hold.
    """
    terms = facts.terms
    used = formulas.variables(failure).union(*map(traversal.variables, quoted))
    unknowns = [variable for variable in terms.closure(used, through_sizes=False) if not variable.is_size]
    inner = [variable for variable in unknowns if not terms.is_index(variable)]
    if len(inner) > _MOST_INNER_TERMS or not all(terms.meaning(variable).exact for variable in inner):
        return None
    ways = []
    try:
        definitions = [terms.meaning(variable).definition for variable in unknowns]
        cases = [case for case in formulas.cases((failure, *definitions)) if not facts.is_empty(case)]
        if len(cases) > _MOST_CASES:
            return None
        for case in cases:
            present = formulas.variables(all_of(case))
            for solution in solver.solve_for(
                case, [variable for variable in unknowns if variable in present]
            ):
                values = {**dict.fromkeys(unknowns, integer(0)), **solution.values}
                witness = tuple(traversal.substitute(value, values) for value in quoted)
                ways.append((solution.domain, witness))
    except solver.Undecided:
        return None
    # A condition that could wrap would say nothing.
    if not all(terms.is_exact(terms.value(member)) for domain, _ in ways for member in domain):
        return None
    return [(_outside(domain, facts), witness) for domain, witness in ways]


def _outside(domain: Sequence[Expr], facts: Facts) -> Expr:
    members = {facts.terms.value(member): member for member in domain}
    return build.any_of(build.op("lt", members[value], integer(0)) for value in facts.simplify(members))


def _placeholder(axis: int) -> Variable:
    return subscript(axis).terms[0][0]


def _positions(site: Site) -> Mapping[Variable, Affine]:
    return {_placeholder(axis): position for axis, position in enumerate(site.position)}
