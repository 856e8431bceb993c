"""Integer formulas for the geometry of a launch, in which a Python number may stand for a literal."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TypeAlias

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Expr, index, integer
from einc.compiler.ir.intervals import Range

Term: TypeAlias = Expr | int


def term(value: Term) -> Expr:
    return integer(value) if isinstance(value, int) else value


def apply(name: str, first: Term, *others: Term) -> Expr:
    return reduce(lambda a, b: build.op(name, a, term(b)), others, term(first))


def plus(first: Term, *others: Term) -> Expr:
    return apply("add", *[value for value in (first, *others) if term(value) != integer(0)] or [0])


def minus(a: Term, b: Term) -> Expr:
    return term(a) if term(b) == integer(0) else apply("sub", a, b)


def times(*factors: Term) -> Expr:
    return integer(0) if integer(0) in map(term, factors) else apply("mul", 1, *factors)


def smallest(*values: Term) -> Expr:
    return apply("min", *values)


def largest(*values: Term) -> Expr:
    return apply("max", *values)


def clamped(value: Term, low: Term, high: Term) -> Expr:
    """`low` wins over `high`."""
    return largest(smallest(value, high), low)


def quotient(a: Term, b: Term) -> Expr:
    return apply("quot", a, b)


def remainder(a: Term, b: Term) -> Expr:
    return integer(0) if term(b) == integer(1) else apply("rem", a, b)


def pieces(total: Term, length: Term) -> Expr:
    """How many pieces of that length cover the total."""
    return quotient(plus(total, minus(length, 1)), length)


def rounded_up(value: Term, power_of_two: int) -> Expr:
    return apply("bitand", plus(value, power_of_two - 1), -power_of_two)


def power_of_two(value: Term, most: int) -> Expr:
    """The least that reaches the value, up to `most`."""
    bits = minus(clamped(value, 1, most), 1)
    for shift in (1, 2, 4, 8):
        bits = apply("bitor", bits, apply("shr", bits, shift))
    return plus(bits, 1)


def below(a: Term, b: Term) -> Expr:
    return apply("lt", a, b)


def at_most(a: Term, b: Term) -> Expr:
    return apply("le", a, b)


def equal(a: Term, b: Term) -> Expr:
    return apply("eq", a, b)


def both(*conditions: Expr) -> Expr:
    return build.all_of(conditions)


def choose(condition: Expr, then: Term, otherwise: Term) -> Expr:
    return build.select(condition, term(then), term(otherwise))


def length(span: Range) -> Expr:
    return largest(minus(span.stop, span.start), 0)


def volume(spans: Iterable[Range]) -> Expr:
    return times(*map(length, spans))


def numbered(spans: Sequence[Range]) -> Expr:
    """The number in a box of the point that its indices name."""
    number: Expr = integer(0)
    for name, start, stop in spans:
        number = plus(times(number, minus(stop, start)), minus(index(name), start))
    return number


def unflattened(number: Expr, spans: Sequence[Range]) -> dict[str, Expr]:
    """The point of a box that has this number, when the last index runs fastest."""
    point: dict[str, Expr] = {}
    for span in reversed(spans):
        count = minus(span.stop, span.start)
        rest = integer(0) if span is spans[0] else quotient(number, count)
        point[span.name] = plus(number if span is spans[0] else minus(number, times(rest, count)), span.start)
        number = rest
    return dict(reversed(point.items()))
