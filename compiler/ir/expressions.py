"""Scalar expressions.

Nodes are immutable and shared: a scalar `let` is one node with several parents, so every traversal must
remember what it has seen (`traversal` does). Equality is structural and ignores spans.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from einc.runtime.errors import Diagnostic, Span
from einc.runtime.signature import DType


class Node:
    """Structural equality with a cached hash, which keeps shared expressions cheap as dictionary keys."""

    @cached_property
    def _key(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in self.__match_args__ if name != "span")  # type: ignore[attr-defined]

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if type(other) is not type(self) or self._hash != other._hash or self._key != other._key:
            return False
        # Sharing the key makes the next comparison immediate, so equal graphs compare in linear time.
        other.__dict__["_key"] = self._key
        return True


class Variable(NamedTuple):
    """An index in scope or, when `is_size`, the value of the i64 scalar input or family of that name."""

    name: str
    is_size: bool = False


@dataclass(frozen=True, eq=False)
class Affine(Node):
    """An i64 sum of multiples of variables and a constant. Every i64 literal is one."""

    terms: tuple[tuple[Variable, int], ...] = ()
    constant: int = 0

    @property
    def dtype(self) -> DType:
        return "i64"

    @staticmethod
    def of(terms: Iterable[tuple[Variable, int]], constant: int = 0) -> "Affine":
        totals: dict[Variable, int] = {}
        for variable, factor in terms:
            totals[variable] = totals.get(variable, 0) + factor
        return Affine(tuple(sorted(term for term in totals.items() if term[1])), constant)

    def __add__(self, other: "Affine | int") -> "Affine":
        if isinstance(other, int):
            return Affine(self.terms, self.constant + other)
        if not (self.terms and other.terms):
            return Affine(self.terms or other.terms, self.constant + other.constant)
        return Affine.of(self.terms + other.terms, self.constant + other.constant)

    def __mul__(self, factor: int) -> "Affine":
        return Affine(tuple((v, c * factor) for v, c in self.terms if factor), self.constant * factor)

    def __neg__(self) -> "Affine":
        return self * -1

    def __sub__(self, other: "Affine | int") -> "Affine":
        return self + -other

    def coefficient(self, index_name: str) -> int:
        return dict(self.terms).get(Variable(index_name), 0)

    def substitute(self, values: Mapping[Variable, "Affine"]) -> "Affine":
        total = Affine(tuple(term for term in self.terms if term[0] not in values), self.constant)
        for variable, factor in self.terms:
            if variable in values:
                total += values[variable] * factor
        return total


@dataclass(frozen=True, eq=False)
class Const(Node):
    """A literal of any type but i64. A float is already rounded to its type."""

    value: float | int | bool
    dtype: DType

    @cached_property
    def _key(self) -> tuple[object, ...]:
        return repr(self.value), self.dtype  # NaN equals itself, and -0.0 is not 0.0


@dataclass(frozen=True, eq=False)
class Dim(Node):
    """The length that an input really has along an axis. Sizes are defined from these."""

    input: str
    axis: int

    @property
    def dtype(self) -> DType:
        return "i64"


@dataclass(frozen=True, eq=False)
class Read(Node):
    """One cell of an input or a family. A subscript is i64, and opaque unless it is an `Affine`."""

    array: str
    subscripts: tuple["Expr", ...]
    dtype: DType
    span: "ReadSpans | None" = field(default=None, repr=False)


@dataclass(frozen=True)
class ReadSpans:
    """Where a read and each of its subscripts stand. A `plain` read may not see cells outside the extent."""

    whole: Span
    subscripts: tuple[Span | None, ...] = ()
    plain: bool = False


@dataclass(frozen=True, eq=False)
class Op(Node):
    """An entry of `operators.OPERATORS` on operands of one type, or `cast` to `dtype`."""

    name: str
    operands: tuple["Expr", ...]
    dtype: DType


@dataclass(frozen=True, eq=False)
class Select(Node):
    """`if`. Only the branch taken is evaluated; `&&` and `||` are written with it.

    Lowering marks it `eager` where evaluating both is safe and faster than a branch.
    """

    condition: "Expr"
    then: "Expr"
    otherwise: "Expr"
    eager: bool = False

    @cached_property
    def dtype(self) -> DType:
        return self.then.dtype


Reducer: TypeAlias = Literal["sum", "prod", "max", "min", "argmax", "argmin", "any", "all"]


@dataclass(frozen=True, eq=False)
class Reduce(Node):
    """`body` combined over `start <= index < stop`, skipping the terms for which `where` is false.

    Several indices nest. With no terms it gives the identity, and `argmax` and `argmin` give `start - 1`.
    Those two give the lowest index of a tie, and take NaN as the best value.
    """

    reducer: Reducer
    index: str
    start: "Expr"
    stop: "Expr"
    body: "Expr"
    where: "Expr"

    @cached_property
    def dtype(self) -> DType:
        return "i64" if self.reducer in ("argmax", "argmin") else self.body.dtype


@dataclass(frozen=True, eq=False)
class Check(Node):
    """`value`, evaluated only once `condition` is seen to hold; otherwise the call ends with `fault`.

    The fault's message, label and help are `str.format` templates over `quoted`, which are i64.
    """

    condition: "Expr"
    value: "Expr"
    fault: Diagnostic
    quoted: tuple["Expr", ...] = ()

    @cached_property
    def dtype(self) -> DType:
        return self.value.dtype


Expr: TypeAlias = Affine | Const | Dim | Read | Op | Select | Reduce | Check

TRUE = Const(True, "bool")
FALSE = Const(False, "bool")


def index(name: str) -> Affine:
    return Affine(((Variable(name), 1),))


def size(name: str) -> Affine:
    return Affine(((Variable(name, is_size=True), 1),))


def integer(value: int) -> Affine:
    return Affine((), value)
