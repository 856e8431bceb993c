"""Upper bounds on integer expressions, as straight lines in the number of steps so far.

    steps - (2 * t - k),  where t >= div(steps, 2) and k < K      <=      0 * steps + K

A read whose distance from the newest step has a flat bound needs only a window of the past.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import (
    TRUE,
    Affine,
    Check,
    Expr,
    Op,
    Read,
    Reduce,
    Select,
    Variable,
    index,
    integer,
)
from einc.compiler.ir.intervals import Range, as_constraints, ends, greatest, least
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import free_indices, reads, sizes_in
from einc.runtime.dtypes import NUMPY_TYPES

ZERO = integer(0)


@dataclass(frozen=True)
class Line:
    """`rate * steps + offset`. The rate is also multiplied by each size in `powers`, to its coefficient."""

    offset: Expr
    rate: Fraction = Fraction(0)
    powers: Affine = ZERO

    def is_comparable(self, other: "Line") -> bool:
        return not (self.rate and other.rate) or self.powers == other.powers


@dataclass(frozen=True)
class Where:
    """The indices of `ranges`, outermost first, on `domain`. `now` is a time index and its least value."""

    ranges: tuple[Range, ...] = ()
    domain: tuple[Affine, ...] = ()
    now: tuple[str, Affine] | None = None

    def under(self, condition: Expr, holds: bool) -> "Where":
        return replace(self, domain=self.domain + (as_constraints(condition, holds) or ()))


@dataclass
class Lines:
    """`live` arrays and sizes change with the stream. Bounds hold if all `strides` are positive."""

    program: Program
    steps: str
    live: Set[str]
    definitions: Mapping[str, Expr]
    strides: set[Affine] = field(default_factory=set)

    def limit(self, expr: Expr, where: Where, factor: int = 1, plus: Affine = ZERO) -> Expr | None:
        """What `factor * expr + plus` never exceeds, however long the stream."""
        line = self.above(expr, where, factor, plus)
        return line.offset if line and line.rate <= 0 else None

    def grows(self, expr: Expr) -> bool:
        """Whether an expression of sizes passes every bound in time."""
        line = self.above(expr, Where(), -1)
        return line is not None and line.rate < 0

    def above(self, expr: Expr, where: Where, factor: int = 1, plus: Affine = ZERO) -> Line | None:
        """The lowest line found that `factor * expr + plus` stays under."""
        match expr:
            case Affine():
                return self._within_the_start(expr * factor + plus, where)
            case Check(_, value):
                return self.above(value, where, factor, plus)
            case _ if self._is_fixed(expr):
                value = build.op("mul", build.cast(expr, "i64"), integer(factor))
                return _sum(Line(value), self.above(plus, where))
            case Select(condition, a, b):
                first = self.above(a, where.under(condition, True), factor, plus)
                return _highest(first, self.above(b, where.under(condition, False), factor, plus))
            case Op("min" | "max" as name, operands):
                first, second = (self.above(operand, where, factor, plus) for operand in operands)
                return (
                    _lowest((first, second)) if (name == "min") == (factor > 0) else _highest(first, second)
                )
            case Op("add" | "sub" as name, (a, b)):
                second_factor = factor if name == "add" else -factor
                if isinstance(a, Affine):
                    return self.above(b, where, second_factor, plus + a * factor)
                if isinstance(b, Affine):
                    return self.above(a, where, factor, plus + b * second_factor)
                return _sum(self.above(a, where, factor, plus), self.above(b, where, second_factor))
            case Op("neg", (a,)):
                return self.above(a, where, -factor, plus)
            case Op("abs", (a,)) if factor > 0:
                return _highest(self.above(a, where, factor, plus), self.above(a, where, -factor, plus))
            case Op("mul", (a, Affine((), n)) | (Affine((), n), a)) if n:
                return self.above(a, where, factor * n, plus)
            case Op("cast", (a,)) if not is_float(a.dtype) and a.dtype != "bool":
                return self.above(a, where, factor, plus)
        line = self._opaque(expr, where, 1 if factor > 0 else -1)
        return _sum(line and _times(line, integer(abs(factor))), self.above(plus, where))

    def _is_fixed(self, expr: Expr) -> bool:
        used = [*sizes_in(expr), *(read.array for read in reads(expr))]
        return not free_indices(expr) and self.live.isdisjoint(used)

    def _within_the_start(self, value: Affine, where: Where) -> Line | None:
        """A step that exists only near the start is computed while the stream is still short."""
        line = self._affine(value, where)
        if where.now is None or (line and line.rate <= 0):
            return line
        name, first = where.now
        stops = [stop for stop in ends(where.domain, name)[1] if not free_indices(stop)]
        return _lowest([line, *(self._affine(value + stop - 1 - first, where) for stop in stops)])

    def _affine(self, value: Affine, where: Where) -> Line | None:
        names = [*where.now[:1]] if where.now else []
        names += [span.name for span in where.ranges]
        for depth, name in reversed(list(enumerate(names))):
            if factor := value.coefficient(name):
                rest = value.substitute({Variable(name): ZERO})
                extremes = _extremes(name, factor, where, frozenset(names[:depth]))
                return _lowest(self._end(end, where, factor, rest) for end in extremes)
        for variable, factor in value.terms:
            rest = value.substitute({variable: ZERO})
            if variable.name in self.definitions:
                return self.above(self.definitions[variable.name], Where(), factor, rest)
            if not variable.is_size or (variable.name in self.live and variable.name != self.steps):
                return None
        steps = Variable(self.steps, True)
        return Line(value.substitute({steps: ZERO}), Fraction(dict(value.terms).get(steps, 0)))

    def _end(self, end: Expr, where: Where, factor: int, rest: Affine) -> Line | None:
        if isinstance(end, Affine):
            return self._affine(end * factor + rest, where)
        return self.above(end, where, factor, rest)

    def _opaque(self, expr: Expr, where: Where, sign: int) -> Line | None:
        """A line above `sign * expr`."""
        match expr:
            case Op("mod" | "abs") if sign < 0:
                return Line(ZERO)
            case Op("mod" | "rem", (_, modulus)):
                return self.above(build.op("abs", modulus), where, 1, integer(-1))
            case Op("mul", (a, b)):
                return self._product(a, b, where, sign)
            case Op("quot", (a, divisor)) if stride := self._stride(divisor):
                line = self.above(a, where, sign)
                if line is None:
                    return None
                self.strides.add(stride)
                return _divided(line, stride)
            case Reduce("argmax" | "argmin", _, start, stop):
                return self.above(stop if sign > 0 else start, where, sign, integer(-sign))
            case Read() if expr.array not in self.live:
                return self._extreme_cell(expr, sign)
            case Op("cast", (truth,)) if truth.dtype == "bool":
                return Line(integer(max(sign, 0)))
        if expr.dtype in ("i8", "u8"):
            limits = np.iinfo(NUMPY_TYPES[expr.dtype])
            return Line(integer(limits.max if sign > 0 else -limits.min))
        return None

    def _stride(self, expr: Expr) -> Affine | None:
        match expr:
            case Check(_, value):
                return self._stride(value)
            case Affine((), constant) if constant > 0:
                return expr
            case Affine(((_, 1),), 0) if self._is_fixed(expr):
                return expr
        return None

    def _product(self, a: Expr, b: Expr, where: Where, sign: int) -> Line | None:
        first, second = (self._interval(operand, where) for operand in (a, b))
        if first and second:
            corners = (build.op("mul", x, y) for x in first for y in second)
            return Line(greatest(build.op("mul", corner, integer(sign)) for corner in corners))
        for moving, other in ((a, b), (b, a)):
            if (stride := self._stride(other)) and (line := self.above(moving, where, sign)):
                self.strides.add(stride)
                return _times(line, stride)
        return None

    def _interval(self, expr: Expr, where: Where) -> tuple[Expr, Expr] | None:
        low, high = self.limit(expr, where, -1), self.limit(expr, where)
        return None if low is None or high is None else (build.op("neg", low), high)

    def _extreme_cell(self, read: Read, sign: int) -> Line | None:
        array = self.program.arrays[read.array]
        if isinstance(array, Family) and (array.partial or array.lower != (ZERO,) * len(array.lower)):
            return None
        names = [f"cell{axis}" for axis in range(len(array.shape))]
        value = build.cast(Read(array.name, tuple(map(index, names)), array.dtype), "i64")
        value = build.op("mul", value, integer(sign))
        for name, length in zip(names, array.shape, strict=True):
            value = Reduce("max", name, ZERO, length, value, TRUE)
        return Line(build.select(build.inside(length - 1 for length in array.shape), value, ZERO))


def _extremes(name: str, factor: int, where: Where, outer: frozenset[str]) -> Iterator[Expr]:
    """Values, in outer indices only, that an index cannot pass in the direction of `factor`."""
    starts, stops = ends(where.domain, name)
    found: list[Expr] = [*(stop - 1 for stop in stops)] if factor > 0 else [*starts]
    for span in where.ranges:
        if span.name == name:
            found.append(build.op("sub", span.stop, integer(1)) if factor > 0 else span.start)
    if where.now and where.now[0] == name and factor < 0:
        found.append(where.now[1])
    return (end for end in dict.fromkeys(found) if free_indices(end) <= outer)


def _powers(a: Line, b: Line) -> Affine:
    return a.powers if a.rate else b.powers


def _sum(a: Line | None, b: Line | None) -> Line | None:
    if a is None or b is None or not a.is_comparable(b):
        return None
    return Line(build.op("add", a.offset, b.offset), a.rate + b.rate, _powers(a, b))


def _highest(a: Line | None, b: Line | None) -> Line | None:
    if a is None or b is None or not a.is_comparable(b):
        return None
    return Line(greatest((a.offset, b.offset)), max(a.rate, b.rate), _powers(a, b))


def _lowest(lines: Iterable[Line | None]) -> Line | None:
    found = [line for line in lines if line]
    best = min(found, key=lambda line: line.rate, default=None)
    parallel = [line.offset for line in found if best and line.rate == best.rate and line.is_comparable(best)]
    return best and replace(best, offset=least(parallel))


def _times(line: Line, stride: Affine) -> Line:
    offset = build.op("mul", line.offset, stride)
    if stride.terms:
        return Line(offset, line.rate, line.powers + stride)
    return Line(offset, line.rate * stride.constant, line.powers)


def _divided(line: Line, stride: Affine) -> Line:
    """Both the quotient and the offset may be rounded up."""
    offset = build.op("quot", build.op("add", line.offset, stride - 1), stride)
    offset = build.op("add", offset, integer(1))
    if stride.terms:
        return Line(offset, line.rate, line.powers - stride)
    return Line(offset, line.rate / stride.constant, line.powers)
