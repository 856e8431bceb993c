"""Conditions on integers: `and` and `or` over affine values, each of which stands for `value >= 0`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from einc.compiler.analysis import solver
from einc.compiler.analysis.solver import Point
from einc.compiler.ir import build, traversal
from einc.compiler.ir.expressions import Affine, Expr, Node, Variable

BRANCHES_PER_QUESTION = 500
# Over all its branches. The library's largest question has about a hundred in each.
_COEFFICIENTS_PER_QUESTION = 250_000


@dataclass(frozen=True, eq=False)
class Junction(Node):
    parts: tuple["Formula", ...]

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*map(variables, self.parts))

    @cached_property
    def negation(self) -> "Formula":
        return (any_of if isinstance(self, AllOf) else all_of)(map(negate, self.parts))


class AllOf(Junction):
    pass


class AnyOf(Junction):
    pass


Formula: TypeAlias = Affine | AllOf | AnyOf

ALWAYS = AllOf(())
NEVER = AnyOf(())


def all_of(parts: Iterable[Formula]) -> Formula:
    return _join(parts, ALWAYS, NEVER)


def any_of(parts: Iterable[Formula]) -> Formula:
    return _join(parts, NEVER, ALWAYS)


def _join(parts: Iterable[Formula], neutral: AllOf | AnyOf, decisive: AllOf | AnyOf) -> Formula:
    kept: dict[Formula, None] = {}
    for part in parts:
        if isinstance(part, Affine):
            if part.terms:
                kept[part] = None
            elif (part.constant >= 0) == (decisive is ALWAYS):
                return decisive
        elif type(part) is type(neutral):
            kept.update(dict.fromkeys(part.parts))
        elif part.parts:
            kept[part] = None
        else:
            return decisive
    if len(kept) == 1:
        return next(iter(kept))
    return type(neutral)(tuple(kept)) if kept else neutral


def negate(formula: Formula) -> Formula:
    if isinstance(formula, Affine):
        return Affine(tuple((v, -factor) for v, factor in formula.terms), -formula.constant - 1)
    return formula.negation


def implies(condition: Formula, consequence: Formula) -> Formula:
    return any_of((negate(condition), consequence))


def equal(a: Affine, b: Affine | int) -> Formula:
    difference = a - b
    return all_of((difference, -difference))


def between(low: Affine | int, value: Affine, high: Affine | int) -> Formula:
    """`low <= value <= high`."""
    return all_of((value - low, -value + high))


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    return formula.parts if isinstance(formula, AllOf) else (formula,)


def variables(formula: Formula) -> frozenset[Variable]:
    return traversal.variables(formula) if isinstance(formula, Affine) else formula.variables


def substitute(formula: Formula, values: Mapping[Variable, Affine]) -> Formula:
    """For small formulas: shared parts are visited again."""
    if isinstance(formula, Affine):
        return formula.substitute(values)
    join = all_of if isinstance(formula, AllOf) else any_of
    return join(substitute(part, values) for part in formula.parts)


def expression(formula: Formula, values: Mapping[Variable, Expr]) -> Expr:
    """The formula as a boolean, with `values` for some of its variables."""
    if not isinstance(formula, Affine):
        join = build.all_of if isinstance(formula, AllOf) else build.any_of
        return join(expression(part, values) for part in formula.parts)
    # Such a value may be any integer, so it stands alone on its side, where nothing can wrap.
    left = -Affine(tuple((v, n) for v, n in formula.terms if v in values and n < 0))
    right = Affine(tuple((v, n) for v, n in formula.terms if v in values and n > 0))
    left, right = (right - formula, right) if right.terms else (left, formula + left)
    return build.op("le", traversal.substitute(left, values), traversal.substitute(right, values))


def value_at(value: Affine, point: Point) -> int:
    return value.constant + sum(factor * point.get(variable, 0) for variable, factor in value.terms)


def find_point(formulas: Sequence[Formula]) -> Point | None:
    """A point that satisfies all, with 0 for the variables it leaves out. Raises `Undecided`."""
    return next((point for _, point in _search(formulas, whole_cases=False)), None)


def cases(formulas: Sequence[Formula]) -> list[tuple[Affine, ...]]:
    """Conjunctions that are not empty, and whose union is where all hold. Raises `Undecided`."""
    return [constraints for constraints, _ in _search(formulas, whole_cases=True)]


def _search(formulas: Sequence[Formula], whole_cases: bool) -> Iterator[tuple[tuple[Affine, ...], Point]]:
    """Split on disjunctions, earliest first. For one point, only those that the point so far fails matter."""
    stack = [all_of(formulas)]
    columns, rows = len(variables(stack[0])), 0
    for _ in range(BRANCHES_PER_QUESTION):
        if not stack:
            return
        parts = conjuncts(stack.pop())
        constraints = tuple(part for part in parts if isinstance(part, Affine))
        rows += len(constraints)
        if rows * columns > _COEFFICIENTS_PER_QUESTION:
            break
        point = solver.sample(constraints)
        if point is None:
            continue
        known: dict[int, bool] = {}
        for place, part in enumerate(parts):
            if isinstance(part, AnyOf) and (whole_cases or not _is_true(part, point, known)):
                before, after = parts[:place], parts[place + 1 :]
                stack += (all_of((*before, option, *after)) for option in reversed(part.parts))
                break
        else:
            yield constraints, point
    raise solver.Undecided


def _is_true(formula: Formula, point: Point, known: dict[int, bool]) -> bool:
    if isinstance(formula, Affine):
        return value_at(formula, point) >= 0
    if id(formula) not in known:
        join = all if isinstance(formula, AllOf) else any
        known[id(formula)] = join(_is_true(part, point, known) for part in formula.parts)
    return known[id(formula)]
