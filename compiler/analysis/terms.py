"""Integer and boolean expressions as affine values and formulas.

What is not affine gets a variable of its own, with a formula that says what is known of it:

    min(i, N)    is m, where m <= i, m <= N, and m >= i or m >= N
    key[i]       is k, of which nothing is known

Such a definition can be met whatever its operands are, so it may be added to any question.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from einc.compiler.analysis import formulas
from einc.compiler.analysis.formulas import (
    ALWAYS,
    NEVER,
    Formula,
    all_of,
    any_of,
    between,
    equal,
    implies,
    negate,
)
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import (
    TRUE,
    Affine,
    Check,
    Const,
    Dim,
    Expr,
    Op,
    Read,
    Reduce,
    Select,
    Variable,
    index,
    integer,
    size,
)
from einc.compiler.ir.operators import integer_range, is_float
from einc.compiler.ir.traversal import children, with_children
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import DType

LARGEST_SIZE = 2**48
LARGEST_INDEX = 2**52
LARGEST_INTEGER = 2**63


@dataclass(frozen=True)
class Meaning:
    """What a variable stands for. An `exact` definition leaves it one value, given indices and sizes."""

    definition: Formula
    magnitude: int
    exact: bool = True


_INDEX = Meaning(ALWAYS, LARGEST_INDEX)


class Terms:
    """The translation for one program. `limits` holds the largest magnitude of each size that is checked."""

    def __init__(self, program: Program, limits: Mapping[str, int]) -> None:
        self._families = program.families
        self._limits = limits
        self._meanings: dict[Variable, Meaning] = {}
        self._named: dict[Hashable, Affine] = {}
        self._values: dict[Expr, Affine] = {}
        self._conditions: dict[Expr, Formula] = {}
        self._bare: dict[Expr, Expr] = {}

    def meaning(self, variable: Variable) -> Meaning:
        if variable.is_size and variable not in self._meanings:
            # Sizes that define each other are refused later, so the search must end here.
            self._meanings[variable] = Meaning(ALWAYS, self._limits.get(variable.name, LARGEST_INTEGER))
            if variable.name in self._families:
                self._meanings[variable] = self._size_meaning(self._families[variable.name])
        return self._meanings.get(variable, _INDEX)

    def magnitude(self, value: Affine) -> int:
        return abs(value.constant) + sum(abs(n) * self.meaning(v).magnitude for v, n in value.terms)

    def closure(self, variables: Iterable[Variable], *, through_sizes: bool = True) -> list[Variable]:
        """The variables, and those in their definitions."""
        found = sorted(variables)
        seen = set(found)
        for variable in found:
            if through_sizes or not variable.is_size:
                new = formulas.variables(self.meaning(variable).definition) - seen
                found += sorted(new)
                seen |= new
        return found

    def is_exact(self, formula: Formula) -> bool:
        """Whether indices and sizes alone decide the formula."""
        inner = self.closure(formulas.variables(formula), through_sizes=False)
        return all(self.meaning(variable).exact for variable in inner)

    def is_index(self, variable: Variable) -> bool:
        return self.meaning(variable) is _INDEX

    def wide_index(self, name: str) -> Affine:
        """A variable for an index whose range is not known to be modest."""
        return self._variable(("index", name), lambda _: ALWAYS, LARGEST_INTEGER, exact=False)

    def equate(self, dim: Dim, value: Affine) -> bool:
        """Let `value` stand for a `Dim`, unless that is already in use."""
        return self._values.setdefault(dim, value) is value

    def value(self, expr: Expr) -> Affine:
        if expr not in self._values:
            self._values[expr] = self._value(expr)
        return self._values[expr]

    def condition(self, expr: Expr) -> Formula:
        if expr not in self._conditions:
            self._conditions[expr] = self._condition(expr)
        return self._conditions[expr]

    def _size_meaning(self, family: Family) -> Meaning:
        limit = self._limits.get(family.name, LARGEST_INTEGER)
        # Only the last clause is sure to hold all over its domain.
        match family.equations:
            case (*_, last) if last.where is None:
                own = size(family.name)
                if isinstance(last.body, Dim) and not last.domain and self.equate(last.body, own):
                    return Meaning(own, LARGEST_SIZE)
                value = self.value(last.body)
                magnitude = limit if last.domain else min(limit, self.magnitude(value))
                return Meaning(implies(all_of(last.domain), equal(own, value)), magnitude)
        return Meaning(ALWAYS, limit)

    def _variable(
        self, key: Hashable, define: Callable[[Affine], Formula], magnitude: int, *, exact: bool = True
    ) -> Affine:
        if key not in self._named:
            name = f"#{len(self._named)}"
            own = self._named[key] = index(name)
            self._meanings[Variable(name)] = Meaning(define(own), magnitude, exact)
        return self._named[key]

    def _unknown(
        self, key: Hashable, dtype: DType, define: Callable[[Affine], Formula] | None = None
    ) -> Affine:
        low, high = integer_range(dtype)

        def known(own: Affine) -> Formula:
            # Wide ranges prove nothing, and slow the solver.
            narrow = between(low, own, high) if high < 2**16 else ALWAYS
            return all_of((narrow, define(own) if define else ALWAYS))

        return self._variable(key, known, max(-low, high), exact=False)

    def _value(self, expr: Expr) -> Affine:
        match expr:
            case Affine(((_, 1),), 0) | Affine(()):
                return expr
            case Affine():
                return self._wrapped(expr, "i64")
            case Const(value):
                return integer(int(value))
            case Dim():
                return self._variable(expr, lambda own: own, LARGEST_SIZE, exact=False)
            case Check():
                return self.value(expr.value)
            case Read(array, (), "i64"):
                return size(array)
            case Read():
                return self._unknown((expr.array, *map(self.value, expr.subscripts)), expr.dtype)
            case Select():
                return self._choice(self.condition(expr.condition), *map(self.value, _branches(expr)))
            case Op("cast", (operand,)) if operand.dtype == "bool":
                return self._choice(self.condition(operand), integer(1), integer(0))
            case Op(name, operands) if not is_float(operands[0].dtype):
                return self._operation(name, tuple(map(self.value, operands)), expr.dtype)
            case Reduce("argmax" | "argmin"):
                return self._best_index(expr)
        return self._unknown(self._unchecked(expr), expr.dtype)

    def _operation(self, name: str, operands: tuple[Affine, ...], dtype: DType) -> Affine:
        key = name, operands, dtype
        a, b = operands[0], operands[-1]
        known = None if b.terms else b.constant
        match name:
            case "cast":
                return self._wrapped(a, dtype)
            case "add":
                return self._wrapped(a + b, dtype)
            case "sub":
                return self._wrapped(a - b, dtype)
            case "neg":
                return self._wrapped(-a, dtype)
            case "abs":
                return self._wrapped(self._largest(a, -a), dtype)
            case "mul" if not (a.terms and b.terms):
                return self._wrapped(b * a.constant if known is None else a * known, dtype)
            case "max":
                return self._largest(a, b)
            case "min":
                return -self._largest(-a, -b)
            case "quot" if known and known > 0:
                return self._quotient(a, known)
            case "rem" if known and known > 0:
                return self._remainder(a - self._quotient(a, known) * known, known)
            case "mod" if known and known > 0:
                return self._remainder(a - self._floor(a, known) * known, known)
            case "shr" if known is not None and 0 <= known < np.iinfo(NUMPY_TYPES[dtype]).bits:
                return self._floor(a, 1 << known)
            case _ if name in _PARTLY_KNOWN:
                return self._unknown(key, dtype, lambda own: _PARTLY_KNOWN[name](own, a, b))
        return self._unknown(key, dtype)

    def _wrapped(self, value: Affine, dtype: DType) -> Affine:
        """`value` as the machine computes it: unknown where it does not fit the type."""
        low, high = integer_range(dtype)
        if self.magnitude(value) <= min(-low, high):
            return value
        if len(value.terms) == 1 and value.terms[0][1] == 1 and not value.constant and dtype == "i64":
            return value
        bounds = ((Affine(((v, 1),)), self.meaning(v).magnitude) for v, _ in value.terms)
        possible = all_of(between(-magnitude, own, magnitude) for own, magnitude in bounds)
        overflow = all_of((possible, negate(between(low, value, high))))
        return self._unknown((value, dtype), dtype, lambda own: any_of((equal(own, value), overflow)))

    def _largest(self, a: Affine, b: Affine) -> Affine:
        return self._variable(
            ("max", a, b),
            lambda own: all_of((own - a, own - b, any_of((a - own, b - own)))),
            max(self.magnitude(a), self.magnitude(b)),
        )

    def _choice(self, condition: Formula, a: Affine, b: Affine) -> Affine:
        return self._variable(
            (condition, a, b),
            lambda own: _either(condition, equal(own, a), equal(own, b)),
            max(self.magnitude(a), self.magnitude(b)),
        )

    def _floor(self, a: Affine, divisor: int) -> Affine:
        return self._variable(
            ("floor", a, divisor),
            lambda own: between(0, a - own * divisor, divisor - 1),
            self.magnitude(a) // divisor + 1,
        )

    def _quotient(self, a: Affine, divisor: int) -> Affine:
        def define(own: Affine) -> Formula:
            rest = a - own * divisor
            return all_of((between(1 - divisor, rest, divisor - 1), _either(a, rest, -rest)))

        return self._variable(("quot", a, divisor), define, self.magnitude(a) // divisor + 1)

    def _remainder(self, rest: Affine, divisor: int) -> Affine:
        """A name for `rest`, whose magnitude is far below that of its terms."""
        return self._variable(("rest", rest), lambda own: equal(own, rest), divisor)

    def _best_index(self, search: Reduce) -> Affine:
        start, stop = self.value(search.start), self.value(search.stop)
        no_terms = start - stop if search.where == TRUE else ALWAYS

        def define(own: Affine) -> Formula:
            return any_of((between(start, own, stop - 1), all_of((no_terms, equal(own, start - 1)))))

        magnitude = max(self.magnitude(start), self.magnitude(stop)) + 1
        return self._variable(self._unchecked(search), define, magnitude, exact=False)

    def _condition(self, expr: Expr) -> Formula:
        match expr:
            case Const(value):
                return ALWAYS if value else NEVER
            case Check():
                return self.condition(expr.value)
            case Select():
                return _either(self.condition(expr.condition), *map(self.condition, _branches(expr)))
            case Op("not", (operand,)):
                return negate(self.condition(operand))
            case Op("cast", (operand,)) if not is_float(operand.dtype):
                return negate(equal(self.value(operand), 0))
            case Op("eq" | "ne" as name, (a, b)) if a.dtype == "bool":
                same = _either(self.condition(a), self.condition(b), negate(self.condition(b)))
                return same if name == "eq" else negate(same)
            case Op(name, (a, b)) if name in _COMPARISONS and not is_float(a.dtype):
                return all_of((_COMPARISONS[name](self.value(b) - self.value(a)),))
        return self._variable(self._unchecked(expr), lambda _: ALWAYS, 1, exact=False)

    def _unchecked(self, expr: Expr) -> Expr:
        """The same value without its checks, which differ between two places that compute it."""
        if expr not in self._bare:
            if isinstance(expr, Check):
                self._bare[expr] = self._unchecked(expr.value)
            else:
                self._bare[expr] = with_children(expr, [self._unchecked(child) for child in children(expr)])
        return self._bare[expr]


def _branches(select: Select) -> tuple[Expr, Expr]:
    return select.then, select.otherwise


def _either(condition: Formula, then: Formula, otherwise: Formula) -> Formula:
    if then == ALWAYS:
        return any_of((condition, otherwise))
    if otherwise == ALWAYS:
        return implies(condition, then)
    return any_of((all_of((condition, then)), all_of((negate(condition), otherwise))))


def _modulus(own: Affine, a: Affine, n: Affine) -> Formula:
    turns = (implies(between(0, a - n * k, n - 1), equal(own, a - n * k)) for k in (-1, 0, 1))
    return all_of((own, implies(n - 1, n - 1 - own), implies(a, a - own), *turns))


# Each takes the right operand minus the left.
_COMPARISONS: dict[str, Callable[[Affine], Formula]] = {
    "le": lambda gap: gap,
    "lt": lambda gap: gap - 1,
    "eq": lambda gap: equal(gap, 0),
    "ne": lambda gap: negate(equal(gap, 0)),
}

# Each takes the result and the two operands.
_PARTLY_KNOWN: dict[str, Callable[[Affine, Affine, Affine], Formula]] = {
    "mod": _modulus,
    "rem": lambda own, a, n: implies(all_of((a, n - 1)), _modulus(own, a, n)),
    "quot": lambda own, a, n: implies(
        all_of((a, n - 1)), all_of((between(0, own, a), implies(n - 2, a - own * 2)))
    ),
    "shr": lambda own, a, _: implies(a, between(0, own, a)),
    "bitand": lambda own, a, b: all_of(implies(mask, between(0, own, mask)) for mask in (a, b)),
}
