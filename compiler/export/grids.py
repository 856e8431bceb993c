"""Index ranges, tensors whose axes are named after indices, and what can be proved about both."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.formulas import Formula
from einc.compiler.export.tensors import Value
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, index, integer


@dataclass(frozen=True)
class Axis:
    """The values of an index. `stop` is never below `start`, and `known` holds of each value."""

    name: str
    start: Expr
    stop: Expr
    known: tuple[Affine, ...]

    @property
    def count(self) -> Expr:
        return difference(self.stop, self.start)


# The indices that run along axes of tensors, by name. Any other index is a number, that of a loop.
Grid: TypeAlias = Mapping[str, Axis]


@dataclass(frozen=True)
class Field:
    """An expression's value at all points of a grid. It has only the axes along which it varies."""

    value: Value
    axes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Array:
    """A tensor that expressions can read. An extent below zero stands for zero."""

    value: Value
    extents: tuple[Affine, ...]


class Proofs:
    """Questions about integer expressions."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    def affine(self, expr: Expr) -> Affine:
        return expr if isinstance(expr, Affine) else self.facts.terms.value(expr)

    def at_most(self, a: Expr, b: Expr, given: Iterable[Formula] = ()) -> bool:
        return self.facts.holds(self.affine(b) - self.affine(a), given)

    def larger(self, a: Expr, b: Expr) -> Expr:
        return a if self.at_most(b, a) else b if self.at_most(a, b) else build.op("max", a, b)

    def smaller(self, a: Expr, b: Expr) -> Expr:
        return a if self.at_most(a, b) else b if self.at_most(b, a) else build.op("min", a, b)

    def axis(self, name: str, start: Expr, stop: Expr) -> Axis:
        known = index(name) - self.affine(start), self.affine(stop) - 1 - index(name)
        return Axis(name, start, self.larger(stop, start), known)


def difference(a: Expr, b: Expr) -> Expr:
    return a if b == integer(0) else build.op("sub", a, b)


def grid_of(axes: Sequence[Axis]) -> Grid:
    return {axis.name: axis for axis in axes}


def not_negative(value: Expr) -> Expr:
    """`0 <= value`, with what is subtracted on the other side."""
    if not isinstance(value, Affine):
        return build.op("le", integer(0), value)
    subtracted = -Affine(tuple(term for term in value.terms if term[1] < 0), min(value.constant, 0))
    if subtracted.terms and subtracted.constant:
        return build.op("lt", subtracted - 1, value + subtracted)
    return build.op("le", subtracted, value + subtracted)
