"""The adjoint of a read, as sums at each cell of the array that is read.

y[i] = sum[k](x[i + k])         dx[j] = sum[k in max(0, j - N + 1)..min(K, j + 1)](dy[j - k])
y[n] = sum[k](x[n - coin[k]])   dx[j] = sum[k](dy[j + coin[k]]) where 0 <= j + coin[k] < N
y[i] = x[key[i]]                dx[j] = sum[i](dy[i]) where key[i] == j
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from einc.compiler.analysis import formulas
from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.build import op
from einc.compiler.ir.expressions import Affine, Check, Expr, Op, Select, Variable, index, integer
from einc.compiler.ir.intervals import as_constraints
from einc.compiler.ir.traversal import free_indices, fresh_name, substitute
from einc.compiler.transform.derivative.scopes import Scope, Total, eliminated, pinned, summed

_MOST_CASES = 9


@dataclass(frozen=True)
class _Problem:
    """The sum of `term` over the points of the scope at which each subscript has its value."""

    scope: Scope
    term: Expr
    wanted: tuple[tuple[Expr, Affine], ...]

    def equating(self, at: Expr) -> "_Problem":
        """With another expression for the first subscript."""
        return replace(self, wanted=((at, self.wanted[0][1]), *self.wanted[1:]))


class Inversion:
    """`is_safe` tells whether an expression can be computed all over a scope's domain."""

    def __init__(self, facts: Facts, is_safe: Callable[[Expr, Scope], bool]) -> None:
        self._facts = facts
        self._is_safe = is_safe

    def gathered(
        self,
        subscripts: Sequence[Expr],
        scope: Scope,
        term: Expr,
        indices: Sequence[str],
        order: Sequence[tuple[int, Affine, int]] = (),
    ) -> list[Total]:
        """Sums over `indices` that add up to the terms of all points that read that cell.

        Each of `order` is an axis, a value and a sign, such that `sign * (subscript - value) >= 0` is known.
        """
        bare: dict[str, str] = {}
        for at, name in zip(subscripts, indices, strict=True):
            for own in scope.names:
                if at == index(own):
                    bare.setdefault(own, name)
        names = dict(bare)
        for own in scope.names:
            if own not in bare:
                taken = {*indices, *names.values(), *scope.names} - {own}.difference(indices, names.values())
                names[own] = fresh_name(own, taken.__contains__)
        values = {Variable(own): index(name) for own, name in names.items() if own != name}
        known = ((index(indices[axis]) - value.substitute(values)) * sign for axis, value, sign in order)
        wanted = tuple(
            (substitute(at, values), index(name))
            for at, name in zip(subscripts, indices, strict=True)
            if name not in bare.values()
        )
        scope = scope.without(bare).substituted(values).within(known)
        return [
            summed(solved.scope, solved.scope.names, solved.term, self._facts)
            for solved in self._solved(_Problem(scope, substitute(term, values), wanted), _MOST_CASES)
        ]

    def _solved(self, problem: _Problem, allowance: int) -> Iterator[_Problem]:
        gaps = [at - value for at, value in problem.wanted if isinstance(at, Affine)]
        scope = problem.scope.within(member for gap in gaps for member in (gap, -gap))
        scope, values = pinned(scope, scope.names)
        wanted = tuple((substitute(at, values), v) for at, v in problem.wanted if not isinstance(at, Affine))
        problem = _Problem(scope, substitute(problem.term, values), wanted)
        if not wanted:
            yield problem
            return
        cases = [case for case in self._cases(problem) if not self._facts.is_empty(case.scope.domain)]
        if not 0 < len(cases) <= allowance:
            cases = [self._isolated(problem) or _filtered(problem)]
        for case in cases:
            yield from self._solved(case, allowance // len(cases))

    def _cases(self, problem: _Problem) -> Iterator[_Problem]:
        """Simpler problems, where the first subscript is affine by pieces."""
        (at, value), scope = problem.wanted[0], problem.scope
        if free_indices(at).isdisjoint(scope.names):
            return
        match _unchecked(at):
            case Op("quot", (Affine() as a, Affine((), divisor))) if divisor > 0 and self._facts.holds(
                a, scope.domain
            ):
                rest = a - value * divisor
                yield _Problem(scope.within((rest, -rest + (divisor - 1))), problem.term, problem.wanted[1:])
            case bare:
                for domain, piece in self._pieces(bare, scope.domain) or ():
                    yield replace(problem.equating(piece), scope=scope.within(domain))

    def _pieces(self, at: Expr, given: tuple[Affine, ...]) -> list[tuple[tuple[Affine, ...], Expr]] | None:
        """Domains that share out the given one, each with a simpler expression, if there are such."""
        match at:
            case Op("min" | "max" as name, (Affine() as a, Affine() as b)):
                gap = a - b if name == "max" else b - a
                return [((gap,), a), ((-gap - 1,), b)]
            case Op("abs", (Affine() as a,)):
                return [((a,), a), ((-a - 1,), -a)]
            case Op("mod" | "rem" as name, (Affine() as a, Affine() as n)):
                lowest = a + n if name == "mod" else a
                if self._facts.holds(formulas.all_of((lowest, n * 2 - 1 - a)), given):
                    return [((a - n * k, n * (k + 1) - 1 - a), a - n * k) for k in (-1, 0, 1)]
            case Select(condition, then, otherwise) if (holds := as_constraints(condition)) is not None:
                fails = [((*holds[:n], -member - 1), otherwise) for n, member in enumerate(holds)]
                return [(holds, then), *fails]
            case Check(_, checked):
                return [((), checked)] if isinstance(checked, Affine) else self._pieces(checked, given)
            case Op(name, operands, "i64") if name != "cast":
                for place, operand in enumerate(operands):
                    if pieces := self._pieces(operand, given):
                        before, after = operands[:place], operands[place + 1 :]
                        return [(domain, op(name, *before, piece, *after)) for domain, piece in pieces]
        return None

    def _isolated(self, problem: _Problem) -> _Problem | None:
        """Solve the first subscript for an index of which it is a multiple plus something else."""
        (at, value), scope = problem.wanted[0], problem.scope
        for axis in scope.axes:
            name = axis.name
            if name not in free_indices(at) or axis.conditions or any(name in a.needs for a in scope.axes):
                continue
            shadow = replace(scope, domain=tuple(eliminated(scope.domain, name)))
            solution = self._solution(at, value, name, scope)
            if solution is None or not self._is_safe(solution, shadow):
                continue
            values = {Variable(name): solution}
            ranges = [formulas.expression(m, values) for m in scope.domain if m.coefficient(name)]
            # The subscript is tested all the same, since a quotient may not be whole and a sum may wrap.
            tests = (*scope.guards, *([] if _is_plain(at, name) else [op("eq", at, value)]))
            inner = Scope(tuple(each for each in scope.axes if each is not axis), shadow.domain)
            for guard in (*ranges, *(substitute(test, values) for test in tests)):
                inner = inner.under(guard)
            wanted = tuple((substitute(other, values), v) for other, v in problem.wanted[1:])
            return _Problem(inner, substitute(problem.term, values), wanted)
        return None

    def _solution(self, at: Expr, value: Expr, name: str, scope: Scope) -> Expr | None:
        """The only value of the index at which `at` can be `value`."""
        facts = self._facts
        if name not in free_indices(at):
            return None
        match at:
            case Affine() if at.coefficient(name) in (1, -1):
                rest = at - index(name) * at.coefficient(name)
                return op("sub", value, rest) if at.coefficient(name) == 1 else op("sub", rest, value)
            case Affine():
                factor = at.coefficient(name)
                return op("quot", op("sub", value, at - index(name) * factor), integer(factor))
            case Check(_, inner) | Op("cast", (inner,), "i64" | "i32") if inner.dtype in ("i64", "i32"):
                return self._solution(inner, value, name, scope)
            case Op("neg", (inner,)):
                return self._solution(inner, op("neg", value), name, scope)
            case Op("add" | "sub" | "mul" | "mod" as kind, (a, b)) if name not in free_indices(b):
                other = build.cast(b, "i64")
                if kind == "mod":
                    found = self._solution(a, value, name, scope) if _is_plain(a, name) else None
                    fits = formulas.between(0, index(name), facts.terms.value(other) - 1)
                    return op("mod", found, other) if found and facts.holds(fits, scope.domain) else None
                if kind == "mul" and not facts.holds(facts.terms.value(other) - 1, (scope.formula(facts),)):
                    return None
                undone = op({"add": "sub", "sub": "add", "mul": "quot"}[kind], value, other)
                return self._solution(a, undone, name, scope)
            case Op("add" | "mul" as kind, (a, b)) if name not in free_indices(a):
                return self._solution(replace(at, operands=(b, a)), value, name, scope)
            case Op("sub", (a, b)) if name not in free_indices(a):
                return self._solution(b, op("sub", build.cast(a, "i64"), value), name, scope)
        return None


def _filtered(problem: _Problem) -> _Problem:
    (at, value), *rest = problem.wanted
    return _Problem(problem.scope.under(op("eq", at, value)), problem.term, tuple(rest))


def _is_plain(at: Expr, name: str) -> bool:
    """Whether the subscript is the index or its negative, plus something else."""
    match at:
        case Affine():
            return abs(at.coefficient(name)) == 1
        case Op("add" | "sub" | "neg", operands, "i64"):
            return any(_is_plain(operand, name) for operand in operands)
    return False


def _unchecked(at: Expr) -> Expr:
    return _unchecked(at.value) if isinstance(at, Check) else at
