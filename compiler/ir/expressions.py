"""Scalar expressions.

Nodes are immutable and shared: a scalar `let` is one node with several parents, so every traversal must
remember what it has seen (`traversal` does). Equality is structural and ignores spans.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from operator import attrgetter
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from einc.compiler.ir.operators import is_float
from einc.runtime.errors import Diagnostic, Span
from einc.runtime.signature import DType


class Node:
    """Structural equality with a cached hash, which keeps shared expressions cheap as dictionary keys."""

    # Each is set when first needed. A `cached_property` would take several times as long.
    _key: object = None
    _hash: int | None = None
    known_variables: "frozenset[Variable] | None" = None

    def _compared(self) -> object:
        return _all_but_span(self.__match_args__)(self)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        found = self._hash
        if found is None:
            key = self.__dict__["_key"] = self._compared()
            found = self.__dict__["_hash"] = hash(key)
        return found

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if type(other) is not type(self) or hash(self) != hash(other) or self._key != other._key:
            return False
        # Sharing the key makes the next comparison immediate, so equal graphs compare in linear time.
        other.__dict__["_key"] = self._key
        return True


@cache
def _all_but_span(fields: tuple[str, ...]) -> Callable[[Node], object]:
    return attrgetter(*(name for name in fields if name != "span"))


class Variable(NamedTuple):
    """An index in scope or, when `is_size`, the value of the i64 scalar input or family of that name."""

    name: str
    is_size: bool = False


@dataclass(frozen=True, eq=False, init=False)
class Affine(Node):
    """An i64 sum of multiples of variables and a constant. Every i64 literal is one.

    A compilation makes and compares these by the hundred thousand, so the methods are written for speed,
    and equal values are mostly one object.
    """

    terms: tuple[tuple[Variable, int], ...]
    constant: int
    dtype: ClassVar[DType] = "i64"

    def __new__(cls, terms: tuple[tuple[Variable, int], ...] = (), constant: int = 0) -> "Affine":
        made = _recent_affines.get((terms, constant))
        if made is None:
            if len(_recent_affines) > _MOST_RECENT_AFFINES:
                _recent_affines.clear()
            made = object.__new__(cls)
            # Python hashes -1 as it does -2.
            made.__dict__.update(terms=terms, constant=int(constant), _hash=hash((terms, 2 * constant)))
            _recent_affines[terms, constant] = made
        return made

    def __reduce__(self) -> tuple[object, ...]:
        return Affine, (self.terms, self.constant)

    def __hash__(self) -> int:
        return self._hash  # type: ignore[return-value]

    def __eq__(self, other: object) -> bool:
        return type(other) is Affine and self.constant == other.constant and self.terms == other.terms

    @staticmethod
    def of(terms: Iterable[tuple[Variable, int]], constant: int = 0) -> "Affine":
        return Affine(_summed(tuple(terms)), constant)

    def __add__(self, other: "Affine | int") -> "Affine":
        if isinstance(other, int):
            return Affine(self.terms, self.constant + other) if other else self
        if not (self.terms and other.terms):
            return Affine(self.terms or other.terms, self.constant + other.constant)
        return Affine(_summed(self.terms + other.terms), self.constant + other.constant)

    def __mul__(self, factor: int) -> "Affine":
        if factor == 1:
            return self
        return Affine(tuple([(v, c * factor) for v, c in self.terms if factor]), self.constant * factor)

    def __neg__(self) -> "Affine":
        return self._negated

    @cached_property
    def _negated(self) -> "Affine":
        return self * -1

    def __sub__(self, other: "Affine | int") -> "Affine":
        return self + -other

    def coefficient(self, index_name: str) -> int:
        for (name, is_size), factor in self.terms:
            if name == index_name and not is_size:
                return factor
        return 0

    def substitute(self, values: Mapping[Variable, "Affine"]) -> "Affine":
        terms: list[tuple[Variable, int]] = []
        constant, is_changed = self.constant, False
        for term in self.terms:
            value, factor = values.get(term[0]), term[1]
            if value is None:
                terms.append(term)
            else:
                terms += value.terms if factor == 1 else [(v, c * factor) for v, c in value.terms]
                constant, is_changed = constant + value.constant * factor, True
        return Affine.of(terms, constant) if is_changed else self


@lru_cache(maxsize=8192)
def _summed(terms: tuple[tuple[Variable, int], ...]) -> tuple[tuple[Variable, int], ...]:
    totals: dict[Variable, int] = {}
    for variable, factor in terms:
        totals[variable] = totals.get(variable, 0) + factor
    return tuple(sorted([term for term in totals.items() if term[1]]))


_MOST_RECENT_AFFINES = 20_000
_recent_affines: dict[tuple[object, int], Affine] = {}


@dataclass(frozen=True, eq=False)
class Const(Node):
    """A literal of any type but i64. A float is already rounded to its type."""

    value: float | int | bool
    dtype: DType

    def _compared(self) -> object:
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

    def may_reorder(self, exact: bool) -> bool:
        """A product of floats never may: one part of it could overflow while another underflows."""
        return not is_float(self.dtype) or not (self.reducer == "prod" or (exact and self.reducer == "sum"))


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


@lru_cache(maxsize=1024)
def index(name: str) -> Affine:
    return Affine(((Variable(name), 1),))


@lru_cache(maxsize=1024)
def size(name: str) -> Affine:
    return Affine(((Variable(name, is_size=True), 1),))


@lru_cache(maxsize=1024, typed=True)
def integer(value: int) -> Affine:
    return Affine((), value)
