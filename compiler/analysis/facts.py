"""What is known about a program's sizes, and the questions that can be answered from it."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import TypeVar

from einc.compiler.analysis import formulas, solver
from einc.compiler.analysis.formulas import ALWAYS, NEVER, AnyOf, Formula, all_of, any_of, conjuncts, negate
from einc.compiler.analysis.solver import Point, Undecided
from einc.compiler.analysis.terms import Terms
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import FALSE, Affine, Check, Dim, Expr, Op, Read, Select, Variable
from einc.runtime.errors import Diagnostic, EincError, error

UNDECIDED_QUESTIONS = 12
# Only a size's first facts bring other sizes into a question, or one shared by all would bring in all.
_FACTS_FOLLOWED = 6
_LARGE_SIZE = 2**20
_F = TypeVar("_F", bound=Formula)


class Answer(Enum):
    PROVED = auto()
    DISPROVED = auto()
    UNKNOWN = auto()


class Facts:
    """The definitions of a program's sizes, and its checks. Indices in a question are free names."""

    def __init__(self, program: Program) -> None:
        self._program = program
        limits = [_limit(check) for check in program.checks]
        self.terms = Terms(program, dict(filter(None, limits)))
        self._about: dict[Variable, list[tuple[Formula, frozenset[str]]]] = {}
        self._sources: dict[str, frozenset[str]] = {}
        self._points: dict[frozenset[Formula], Point | Answer] = {}
        self._backgrounds: dict[frozenset[Variable], Formula] = {}
        self._solved: dict[frozenset[Formula], Point | Answer] = {}
        self._undecided = 0
        for check, limit in zip(program.checks, limits, strict=True):
            if limit is None:
                self.assume(check.condition)

    def holds(self, claim: Formula, domain: Iterable[Formula] = ()) -> bool:
        """Whether `claim >= 0` is proved at all points of the domain."""
        return self.decide(claim, domain) is Answer.PROVED

    def is_empty(self, domain: Iterable[Formula]) -> bool:
        return self._search(tuple(domain)) is Answer.PROVED

    def decide(self, claim: Formula, domain: Iterable[Formula] = ()) -> Answer:
        given = conjuncts(all_of(domain))
        for part in conjuncts(claim):
            if not _is_plain_from(part, given):
                found = self._search((negate(part), *given))
                if found is not Answer.PROVED:
                    return found if isinstance(found, Answer) else Answer.DISPROVED
        return Answer.PROVED

    def find_point(self, domain: Iterable[Formula]) -> Point | None:
        """A point of the domain, when one is found."""
        found = self._search(tuple(domain))
        return None if isinstance(found, Answer) else found

    def with_sizes_from(self, least: int, formula: Formula) -> Formula:
        """The formula where each size that it rests on is at least that large, if it can be."""
        terms = self.terms
        sizes = terms.closure(v for v in terms.closure(formulas.variables(formula)) if v.is_size)
        roots = [v for v in sizes if formulas.variables(terms.meaning(v).definition) <= {v}]
        large = (Affine(((root, 1),), -least) for root in roots)
        return all_of((formula, *(bound for bound in large if not self.is_empty((bound,)))))

    def is_marginal(self, formula: Formula) -> bool:
        """Whether the formula has points only while some size is small."""
        return self.is_empty((self.with_sizes_from(_LARGE_SIZE, formula),))

    def simplify(self, domain: Iterable[_F], given: Iterable[Formula] = ()) -> tuple[_F, ...]:
        """The domain without members that the facts, `given` and the other members imply."""
        kept, context = list(dict.fromkeys(domain)), tuple(given)
        for member in sorted(kept, key=lambda member: len(formulas.variables(member)))[::-1]:
            others = [other for other in kept if other is not member]
            if not _is_only_bound(member, (*others, *context)) and self.holds(member, (*others, *context)):
                kept = others
        return tuple(kept)

    def specialise(self, formula: Formula, given: Sequence[Formula]) -> Formula:
        """A formula that says the same wherever `given` holds, without the parts that this settles."""
        if self.holds(formula, given):
            return ALWAYS
        if self.is_empty((formula, *given)):
            return NEVER
        if isinstance(formula, Affine):
            return formula
        parts = [self.specialise(part, given) for part in formula.parts]
        return any_of(parts) if isinstance(formula, AnyOf) else all_of(self.simplify(parts, given))

    def project(
        self, domain: Iterable[Affine], keep: Iterable[str], strictly: bool = False
    ) -> tuple[Affine, ...]:
        """A convex superset of the domain's shadow on the kept indices and the sizes.

        Unless `strictly`, it may leave out that the ranges of the other indices are not empty.
        """
        members, kept = tuple(domain), frozenset(keep)
        untouched = tuple(member for member in members if traversal.free_indices(member) <= kept)
        touched = [member for member in members if not traversal.free_indices(member) <= kept]
        names = frozenset[str]().union(*map(traversal.free_indices, touched))
        if not touched or (names.isdisjoint(kept) and not strictly):
            return untouched
        try:
            shadow = solver.eliminate(touched, frozenset(map(Variable, names - kept)))
        except Undecided:
            raise self.too_hard() from None
        return tuple(dict.fromkeys((*untouched, *shadow)))

    def assume(self, condition: Expr) -> None:
        """Learn the condition of a check before the run."""
        sizes = [variable.name for variable in traversal.variables(condition)]
        waits_for = frozenset[str]().union(*map(self.data_sources, sizes))
        for fact in conjuncts(self._checked(condition, is_early=not waits_for)):
            for variable in self.terms.closure(formulas.variables(fact), through_sizes=False):
                self._about.setdefault(variable, []).append((fact, waits_for))
        self._points.clear()
        self._backgrounds.clear()

    def data_sources(self, size_name: str) -> frozenset[str]:
        """The sizes computed from arrays that this size is or waits for."""
        if size_name not in self._sources:
            self._sources[size_name] = frozenset()
            if size_name in self._program.families:
                equations = self._program.families[size_name].equations
                parts = [part for equation in equations for part in (equation.body, *equation.domain)]
                inner = traversal.sizes_in(*parts)
                own = {size_name} if any(map(self._is_data, traversal.reads(*parts))) else set()
                self._sources[size_name] = frozenset(own).union(*map(self.data_sources, inner))
        return self._sources[size_name]

    def too_hard(self) -> EincError:
        return error(
            Diagnostic(
                "limit",
                f"the ranges and subscripts of `{self._program.name}` take too long to analyse",
                self._program.span,
                help="use fewer overlapping clauses, or simpler conditions on indices",
            )
        )

    def _is_data(self, read: Read) -> bool:
        return bool(read.subscripts) or read.array in self._program.families

    def _checked(self, condition: Expr, is_early: bool) -> Formula:
        match condition:
            case Op("eq", (Dim() as dim, other) | (other, Dim() as dim)) if is_early:
                # Most checks are of this kind, and as equations they would weigh on every question.
                value = self.terms.value(other)
                self.terms.closure(traversal.variables(value))
                if self.terms.equate(dim, value):
                    return all_of((value,))
        return self.terms.condition(condition)

    def _search(self, domain: Sequence[Formula]) -> Point | Answer:
        """A point, PROVED when there is none, or UNKNOWN."""
        whole = all_of(domain)
        if whole is NEVER:
            return Answer.PROVED
        key = frozenset(conjuncts(whole))
        if key not in self._points:
            asked = formulas.variables(whole)
            if asked not in self._backgrounds:
                self._backgrounds[asked] = self._background(asked)
            self._points[key] = self._search_groups(conjuncts(all_of((whole, self._backgrounds[asked]))))
        return self._points[key]

    def _background(self, asked: frozenset[Variable]) -> Formula:
        """The definitions and facts that bear on a question with these variables."""
        variables = self.terms.closure(asked)
        # A check on a size that comes from data runs late, so it may not vouch for what runs without it.
        known = frozenset[str]().union(*(self.data_sources(v.name) for v in variables if v.is_size))
        seen, relevant = set(variables), []
        for variable in variables:
            relevant.append(self.terms.meaning(variable).definition)
            for place, (fact, waits_for) in enumerate(self._about.get(variable, ())):
                new = formulas.variables(fact) - seen
                if waits_for <= known and (place < _FACTS_FOLLOWED or not any(v.is_size for v in new)):
                    relevant.append(fact)
                    if new:
                        variables += [v for v in self.terms.closure(new) if v not in seen]
                        seen.update(variables)
        return all_of(relevant)

    def _search_groups(self, parts: Sequence[Formula]) -> Point | Answer:
        """Parts that share no variable are solved apart, so their choices add up and do not multiply."""
        point: Point = {}
        is_known = True
        for group in _connected(parts):
            key = frozenset(group)
            if key not in self._solved:
                self._solved[key] = self._solve(group)
            found = self._solved[key]
            if found is Answer.PROVED:
                return found
            if isinstance(found, Answer):
                is_known = False
            else:
                point |= found
        return point if is_known else Answer.UNKNOWN

    def _solve(self, parts: Sequence[Formula]) -> Point | Answer:
        try:
            point = formulas.find_point(parts)
        except Undecided:
            self._undecided += 1
            if self._undecided > UNDECIDED_QUESTIONS:
                raise self.too_hard() from None
            return Answer.UNKNOWN
        return Answer.PROVED if point is None else point


def _limit(check: Check) -> tuple[str, int] | None:
    """The size and its largest magnitude, when the check is only there to keep arithmetic from wrapping."""
    match check.condition:
        case Select(
            Op("le", (Affine((), low), Affine(((Variable(name, True), 1),), 0) as value)),
            Op("le", (same, Affine((), high))),
            otherwise,
        ) if check.fault.code == "limit" and same == value and otherwise == FALSE:
            return name, max(-low, high)
    return None


def _is_plain_from(claim: Formula, given: Sequence[Formula]) -> bool:
    if not isinstance(claim, Affine):
        return claim is ALWAYS or claim in given
    if not claim.terms and claim.constant >= 0:
        return True
    return any(
        isinstance(g, Affine) and g.terms == claim.terms and g.constant <= claim.constant for g in given
    )


def _is_only_bound(member: Formula, others: Sequence[Formula]) -> bool:
    """Whether nothing else limits one of the member's indices on that side."""
    if not isinstance(member, Affine) or not all(isinstance(other, Affine) for other in others):
        return False
    sides = {(v, n > 0) for other in others if isinstance(other, Affine) for v, n in other.terms}
    return any(not v.is_size and (v, n > 0) not in sides for v, n in member.terms)


def _connected(parts: Sequence[Formula]) -> list[list[Formula]]:
    """The parts, in order, grouped by shared variables."""
    used = tuple(map(formulas.variables, parts))
    return [[parts[place] for place in group] for group in _groups(used)]


@lru_cache(maxsize=1024)
def _groups(used: tuple[frozenset[Variable], ...]) -> list[list[int]]:
    users: dict[Variable, list[int]] = {}
    for place, variables in enumerate(used):
        for variable in variables:
            users.setdefault(variable, []).append(place)
    groups, seen = [], set[int]()
    for first in range(len(used)):
        if first not in seen:
            group = [first]
            seen.add(first)
            for place in group:
                for variable in used[place]:
                    if variable in users:
                        new = [other for other in users.pop(variable) if other not in seen]
                        group += new
                        seen.update(new)
            groups.append(sorted(group))
    return groups
