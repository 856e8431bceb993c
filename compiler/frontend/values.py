"""What an expression stands for during elaboration. Only a scalar's `Expr` reaches the program."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from einc.compiler.frontend.indices import Pack
from einc.compiler.frontend.modules import BuiltIn, Namespace
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Read, ReadSpans
from einc.compiler.ir.operators import is_float
from einc.grammar import tree
from einc.runtime.errors import Span
from einc.runtime.signature import DType


class Type(NamedTuple):
    """A weak value is held in 64 bits, and takes the type of what it meets."""

    dtype: DType
    weak: bool = False


WEAK_INT = Type("i64", weak=True)
WEAK_FLOAT = Type("f64", weak=True)
BOOL = Type("bool")


@dataclass(frozen=True)
class Scalar:
    """`index` names the index that this is, untouched. `quotient` is an integer `/` that went into it."""

    expr: Expr
    weak: bool = False
    index: str | None = None
    quotient: Span | None = None

    @property
    def type(self) -> Type:
        return Type(self.expr.dtype, self.weak)

    @property
    def shape(self) -> tuple[Affine, ...]:
        return ()

    def at(self, position: tuple[Expr, ...]) -> Expr:
        """A scalar fills any shape."""
        return self.expr


@dataclass(frozen=True, kw_only=True)
class Computed:
    """An array that is stored nowhere. `items` are the rows of a literal; `depth` counts operations."""

    shape: tuple[Affine, ...]
    type: Type
    at: Callable[[tuple[Expr, ...]], Expr]
    depth: int = 1
    quotient: Span | None = None
    items: tuple[Value, ...] | None = None


@dataclass(frozen=True)
class Axis:
    """An axis of a stored array. `extent` is what an index that addresses it is given.

    An `own` axis is read from a clause of its own family. An `overhanging` one has cells outside the array.
    A `pointwise` one has only single positions defined.
    """

    extent: Affine
    own: bool = False
    overhanging: bool = False
    pointwise: bool = False


@dataclass(frozen=True, kw_only=True)
class View:
    """An input or a family, with its `leading` subscripts given. It is `whole` until the user gives one."""

    array: str
    label: str
    stored: DType
    type: Type
    shape: tuple[Affine, ...]
    axes: tuple[Axis, ...]
    span: Span
    leading: tuple[Expr, ...] = ()
    spans: tuple[Span | None, ...] = ()
    whole: bool = True
    plain: bool = False
    quotient: Span | None = None
    items: tuple[Value, ...] | None = None

    def at(self, position: tuple[Expr, ...]) -> Expr:
        spans = ReadSpans(self.span, self.spans + (None,) * len(position), self.plain)
        return build.cast(Read(self.array, self.leading + position, self.stored, spans), self.type.dtype)


@dataclass(frozen=True)
class Tuple:
    fields: tuple[Value, ...]


@dataclass(frozen=True)
class List:
    """A list that exists at compile time only."""

    items: tuple[Value, ...]


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Nothing:
    """`none`."""


@dataclass(frozen=True, eq=False)
class Names:
    values: Mapping[str, Value]
    outer: Names | None = None

    def __iter__(self) -> Iterator[Mapping[str, Value]]:
        """The levels, innermost first."""
        level: Names | None = self
        while level:
            yield level.values
            level = level.outer

    def find(self, name: str) -> Value | None:
        return next((values[name] for values in self if name in values), None)


@dataclass(frozen=True, eq=False)
class Closure:
    """`lineage` holds the functions in whose text this one was named: calling one of them is recursion.

    A function that merely comes back as an argument, as in `also(x, |v| also(v, f))`, is not among them.
    """

    node: tree.Function | tree.Lambda
    home: Namespace
    names: Names
    lineage: frozenset[tree.Node]
    float_type: Type


@dataclass(frozen=True)
class Choice:
    """One of two compile-time values, picked at run time."""

    condition: Expr
    then: Value
    otherwise: Value


@dataclass(frozen=True)
class Extents:
    """The lengths that `..rest` stands for in a parameter's type."""

    lengths: tuple[Affine, ...]


Array: TypeAlias = Computed | View
Numeric: TypeAlias = Scalar | Array
Value: TypeAlias = Numeric | Tuple | List | Text | Nothing | Closure | BuiltIn | Choice | Pack | Extents


def constant(value: bool | int | float | str | None) -> Value:
    if value is None:
        return Nothing()
    return Text(value) if isinstance(value, str) else number(value)


def number(value: bool | int | float) -> Scalar:
    dtype: DType = "bool" if isinstance(value, bool) else "i64" if isinstance(value, int) else "f64"
    return Scalar(build.const(value, dtype), weak=True)


def is_integer(value: Value | None) -> bool:
    return isinstance(value, Scalar) and not is_float(value.expr.dtype) and value.expr.dtype != "bool"


def is_numeric(value: Value) -> bool:
    """Whether it is a number, an array, or a tuple of those."""
    return all(map(is_numeric, value.fields)) if isinstance(value, Tuple) else isinstance(value, Numeric)


def exists_at_run_time(value: Value) -> bool:
    """As `is_numeric`, but a list of numbers counts too, since it can be made an array."""
    match value:
        case Tuple(items) | List(items):
            return all(map(exists_at_run_time, items))
    return isinstance(value, Numeric)


def describe(value: Value) -> str:
    match value:
        case Scalar():
            kind = "float" if is_float(value.expr.dtype) else "bool" if value.expr.dtype == "bool" else ""
            return f"a {kind}" if kind else "an integer"
        case Computed() | View():
            return f"an array with {counted(len(value.shape), 'axis')}"
        case Tuple():
            return f"a tuple of {len(value.fields)}"
        case Choice():
            return f"{describe(value.then)} chosen at run time"
        case Pack() | Extents():
            return "a group of axes"
    return {List: "a list", Text: "a string", Nothing: "`none`"}.get(type(value), "a function")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {'axes' if noun == 'axis' else noun + 's'}"
