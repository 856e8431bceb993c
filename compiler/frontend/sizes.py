"""Integers that stay the same through a call: their definitions, which are equal, and their bounds.

Naming `N / 2` or `max(T, 1)` as a size keeps the bounds and subscripts that use it affine.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count
from typing import Literal

from einc.compiler.frontend.indices import Index, age, highest
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Dim, Expr, Op, Read, Reduce, Variable, integer, size
from einc.compiler.ir.traversal import free_indices, substitute, variables, walk
from einc.runtime.errors import Span

ZERO = integer(0)
_PROOF_STEPS = 200


@dataclass(frozen=True)
class Size:
    """A `given` size comes from the arguments' shapes or is an argument, and a `derived` one from those.

    `data` needs the cells of some array. A definition with free indices stands for its largest value.
    """

    kind: Literal["given", "derived", "data"]
    definition: Expr | None
    span: Span
    label: str
    age: int
    natural: bool = False


def unknown(depth: int, what: str) -> Affine:
    """A stand-in for an extent that the definitions nested `depth` deep have yet to work out."""
    return size(f"?{depth}:{what}")


def doubt(expr: Expr) -> int:
    """The greatest depth of the stand-ins in `expr`, or 0."""
    return max((int(v.name[1:].partition(":")[0]) for v in variables(expr) if v.name[0] == "?"), default=0)


class Sizes:
    def __init__(self, fresh_name: Callable[[str], str], indices: Mapping[str, Index], span: Span) -> None:
        self.table: dict[str, Size] = {}
        self.scalar_inputs: set[str] = set()
        self.equal: dict[Variable, Affine] = {}
        self._fresh_name = fresh_name
        self._indices = indices
        self._span = span
        self._by_definition: dict[Expr, Affine] = {}

    def given(self, name: str, definition: Expr | None, span: Span, label: str = "") -> Affine:
        """A size made from the lengths of arguments, or with no definition an i64 argument."""
        natural = definition is not None and self._is_natural(definition)
        self.table[name] = Size("given", definition, span, label, len(self.table), natural)
        return size(name)

    def of(self, expr: Expr, span: Span | None = None, label: str = "") -> Affine:
        """An i64 expression as a size: its largest value, if it has free indices."""
        if isinstance(expr, Affine) and not free_indices(expr):
            return expr
        if isinstance(expr, Read) and not expr.subscripts:
            self.table.setdefault(expr.array, Size("data", None, span or self._span, "", len(self.table)))
            return size(expr.array)
        if depth := doubt(expr):
            return unknown(depth, "")
        if isinstance(expr, Op) and expr.name == "mul":
            expr = Op("mul", tuple(sorted(expr.operands, key=_terms)), "i64")
        if expr not in self._by_definition:
            name = self._fresh_name(label)
            kind: Literal["derived", "data"] = "derived" if self.is_static(expr) else "data"
            natural = self._is_natural(expr)
            self.table[name] = Size(kind, expr, span or self._span, label, len(self.table), natural)
            self._by_definition[expr] = size(name)
        return self._by_definition[expr]

    def has(self, expr: Expr) -> bool:
        if isinstance(expr, Read) and not expr.subscripts:
            return expr.array in self.table
        return expr in self._by_definition

    def indices_behind(self, expr: Expr) -> frozenset[str]:
        """The indices in `expr`, and those over which the sizes in it take their largest value."""
        entries = [self.table.get(variable.name) for variable in variables(expr) if variable.is_size]
        definitions = [
            each.definition for each in entries if each and each.kind == "data" and each.definition
        ]
        return free_indices(expr).union(*map(self.indices_behind, definitions))

    def spelled_out(self, expr: Expr) -> Expr:
        """With its definition in place of each size that stands for a largest value."""
        varying = [v for v in sorted(variables(expr)) if v.is_size and self.indices_behind(size(v.name))]
        return substitute(expr, {v: self.spelled_out(self.table[v.name].definition or ZERO) for v in varying})

    def is_static(self, expr: Expr) -> bool:
        """Whether the shapes of the arguments and their scalars decide `expr`."""
        if not all(v.is_size and self._kind(v) != "data" for v in variables(expr)):
            return False
        return not any(
            isinstance(node, Reduce) or (isinstance(node, Read) and node.array not in self.scalar_inputs)
            for node in walk(expr)
        )

    def maximum(self, values: Iterable[Affine]) -> Affine:
        return self._extreme("max", values)

    def minimum(self, values: Iterable[Affine]) -> Affine:
        return self._extreme("min", values)

    def extent(self, ends: Sequence[Affine]) -> Affine:
        """The length of an axis whose clauses end there. One that varies with indices may be below 0."""
        varying = [end for end in ends if free_indices(end)]
        if varying and all(self.never_negative(varying[0] - end) for end in ends):
            return self.resolve(varying[0])
        return self.maximum([ZERO, *ends])

    def largest(self, value: Affine, over: Mapping[str, Index]) -> Affine:
        return self.minimum(highest(value, over))

    def never_negative(self, value: Affine) -> bool:
        """True when that is evident; False says nothing."""
        return self._prove(self.resolve(value), count())

    def unify(self, a: Affine, b: Affine) -> Size | None:
        """Note that two resolved values are equal. Gives the size that will no longer be used, if any."""
        difference = a - b
        sizes = {variable: self.table[variable.name] for variable, _ in difference.terms}

        def rank(variable: Variable) -> tuple[bool, bool, int]:
            return sizes[variable].kind != "given", not sizes[variable].label, sizes[variable].age

        if any(each.kind == "data" for each in sizes.values()):
            return None
        # A size gives way only to those that are known before it, so no definition comes to need itself.
        plain = all(each.kind == "given" for each in sizes.values())
        candidates = sizes if plain else [max(sizes, key=lambda v: (sizes[v].kind != "given", sizes[v].age))]
        factors = dict(difference.terms)
        variable = max((v for v in candidates if abs(factors[v]) == 1), key=rank, default=None)
        if variable is None:
            return None
        self.equal[variable] = size(variable.name) - difference * factors[variable]
        return sizes[variable]

    def resolve(self, value: Affine, within: frozenset[Variable] = frozenset()) -> Affine:
        """The same value, in the one size that stands for each set of equal ones."""
        if not self.equal:
            return value
        sizes = [variable for variable, _ in value.terms if variable.is_size and variable not in within]
        return value.substitute(
            {variable: self._resolved(variable, within | {variable}) for variable in sizes}
        )

    def _resolved(self, variable: Variable, within: frozenset[Variable]) -> Affine:
        if variable in self.equal:
            return self.resolve(self.equal[variable], within)
        entry = self.table.get(variable.name)
        if entry is None or entry.kind != "derived" or entry.definition is None:
            return size(variable.name)
        parts = {v: self.resolve(size(v.name), within) for v in variables(entry.definition)}
        changed = {v: new for v, new in parts.items() if new != size(v.name)}
        if not changed:
            return size(variable.name)
        match entry.definition:
            case Op("max" | "min" as name) if operands := self._operands(name, size(variable.name)):
                again = self._choose(name, [operand.substitute(changed) for operand in operands])
            case definition:
                again = self.of(substitute(definition, changed), entry.span, entry.label)
        return self.resolve(again, within)

    def _kind(self, variable: Variable) -> str:
        return self.table[variable.name].kind if variable.name in self.table else "unknown"

    def _extreme(self, name: str, values: Iterable[Affine]) -> Affine:
        return self.resolve(self._choose(name, [self.resolve(value) for value in values]))

    def _choose(self, name: str, values: list[Affine]) -> Affine:
        sign = 1 if name == "max" else -1
        # Of values that differ by a constant, the last in this order is the one that counts.
        parts = sorted(
            (p for each in values for p in self._operands(name, each)), key=lambda p: p.constant * sign
        )
        kept: list[Affine] = []
        for value in sorted({part.terms: part for part in parts}.values(), key=_terms):
            if not any(self._prove((other - value) * sign, count()) for other in kept):
                kept = [other for other in kept if not self._prove((value - other) * sign, count())]
                kept.append(value)
        if len(kept) == 1:
            return kept[0]
        return self.of(reduce(lambda a, b: build.op(name, a, b), list[Expr](kept)))

    def _operands(self, name: str, value: Expr) -> list[Affine]:
        """`value` as the `max` or `min` of affine values; none if it is not that."""
        match value:
            case Affine(((variable, 1),), 0) if self._kind(variable) == "derived":
                definition = self.table[variable.name].definition
                inner = isinstance(definition, Op) and self._operands(name, definition)
                return inner or [value]
            case Affine():
                return [value]
            case Op() if value.name == name:
                left, right = (self._operands(name, operand) for operand in value.operands)
                return left + right if left and right else []
        return []

    def _is_natural(self, expr: Expr) -> bool:
        match expr:
            case Affine():
                return self._prove(expr, count())
            case Op("add" | "mul" | "quot" | "min" | "rem", operands):
                return all(map(self._is_natural, operands))
            case Op("max", operands):
                return any(map(self._is_natural, operands))
        return isinstance(expr, Dim)

    def _prove(self, value: Affine, steps: Iterator[int]) -> bool:
        """Replace the newest variable by its bounds, until only a constant is left."""
        if not value.terms:
            return value.constant >= 0
        if next(steps) > _PROOF_STEPS:
            return False
        options = [self._cases(variable, factor) for variable, factor in value.terms]
        (variable, _), (_, bounds, every) = max(zip(value.terms, options, strict=True), key=lambda o: o[1][0])
        proofs = (self._prove(value.substitute({variable: bound}), steps) for bound in bounds)
        return all(proofs) if every else any(proofs)

    def _cases(self, variable: Variable, factor: int) -> tuple[tuple[int, int], list[Affine], bool]:
        """How soon to replace a variable, by what, and whether every replacement must be tried."""
        if not variable.is_size:
            lows, highs = self._indices[variable.name].ends
            return (3, age(variable.name)), lows if factor > 0 else highs, False
        entry = self.table.get(variable.name)
        if entry is None:
            return (0, 0), [], False
        natural = entry.natural or any(
            self.table[other.name].natural and value == size(variable.name)
            for other, value in self.equal.items()
        )
        bounds = [ZERO] if natural and factor > 0 else []
        if entry.kind == "derived" and isinstance(entry.definition, Op):
            name = entry.definition.name
            if name in ("max", "min") and (operands := self._operands(name, entry.definition)):
                every = (name == "max") != (factor > 0)
                return (2 if every else 1, entry.age), operands, every
        return (int(entry.kind == "derived"), entry.age), bounds, False


def _terms(expr: Expr) -> tuple[tuple[tuple[Variable, int], ...], int]:
    return (expr.terms, expr.constant) if isinstance(expr, Affine) else ((), 0)
