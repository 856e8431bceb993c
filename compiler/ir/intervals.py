"""Affine bounds on integer expressions, found from their form alone.

Each function gives a list of which every member is a bound; an empty list means that none was found.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice, product
from typing import NamedTuple

from einc.compiler.ir import build
from einc.compiler.ir.expressions import (
    FALSE,
    Affine,
    Check,
    Const,
    Expr,
    Op,
    Read,
    Reduce,
    Select,
    Variable,
    index,
    integer,
)
from einc.compiler.ir.traversal import children, free_indices

_MOST_BOUNDS = 12
_DEEPEST = 8


class Range(NamedTuple):
    """`start <= index < stop`."""

    name: str
    start: Expr
    stop: Expr

    def constraints(self) -> tuple[Affine, ...]:
        return (
            *(index(self.name) - start for start in lower_bounds(self.start)),
            *(stop - 1 - index(self.name) for stop in upper_bounds(self.stop)),
        )


def reads_in_reductions(root: Expr, all_ranges: bool = True) -> Iterator[tuple[Read, tuple[Range, ...]]]:
    """Each read, with the reductions around it.

    Until reductions are hoisted, one may stand in exponentially many nests of others. Without `all_ranges`,
    a reduction that uses no index of those around it counts as outermost.
    """
    seen: set[tuple[Expr, tuple[Range, ...]]] = set()
    stack: list[tuple[Expr, tuple[Range, ...]]] = [(root, ())]
    while stack:
        node, around = item = stack.pop()
        if item in seen:
            continue
        seen.add(item)
        if isinstance(node, Reduce):
            if not all_ranges and free_indices(node).isdisjoint(span.name for span in around):
                around = ()
            inner = (*around, Range(node.index, node.start, node.stop))
            stack += [(node.start, around), (node.stop, around), (node.body, inner), (node.where, inner)]
        else:
            stack += [(child, around) for child in children(node)]
        if isinstance(node, Read):
            yield node, around


def upper_bounds(expr: Expr, ranges: Sequence[Range] = ()) -> list[Affine]:
    """Bounds that are free of the indices of `ranges`, which are given outermost first."""
    return _over(_bounds(expr, 1, _DEEPEST), ranges)


def lower_bounds(expr: Expr, ranges: Sequence[Range] = ()) -> list[Affine]:
    return [-bound for bound in _over(_bounds(expr, -1, _DEEPEST), ranges)]


def of_sizes(bounds: Iterable[Affine]) -> list[Affine]:
    return [bound for bound in bounds if not free_indices(bound)]


def least(values: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: build.op("min", a, b), dict.fromkeys(values))


def greatest(values: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: build.op("max", a, b), dict.fromkeys(values))


def operands_of(name: str, expr: Expr) -> list[Expr]:
    """`a`, `b` and `c` for `max(max(a, b), c)`."""
    if isinstance(expr, Op) and expr.name == name:
        return [part for operand in expr.operands for part in operands_of(name, operand)]
    return [expr]


def _over(bounds: list[Affine], ranges: Sequence[Range]) -> list[Affine]:
    for name, start, stop in reversed(ranges):
        widened = []
        for bound in bounds:
            factor = bound.coefficient(name)
            if factor == 0:
                widened.append(bound)
                continue
            ends = [end - 1 for end in upper_bounds(stop)] if factor > 0 else lower_bounds(start)
            widened += [bound.substitute({Variable(name): end}) for end in ends]
        bounds = _tightest(widened)
    return bounds


def _tightest(bounds: Iterable[Affine]) -> list[Affine]:
    best: dict[tuple[tuple[Variable, int], ...], int] = {}
    for bound in bounds:
        best[bound.terms] = min(bound.constant, best.get(bound.terms, bound.constant))
    return [Affine(terms, constant) for terms, constant in islice(best.items(), _MOST_BOUNDS)]


def _bounds(expr: Expr, sign: int, depth: int) -> list[Affine]:
    """Upper bounds of `sign * expr`."""
    if depth == 0:
        return []
    match expr:
        case Affine():
            return [expr * sign]
        case Const(int(value)):
            return [integer(value * sign)]
        case Op("add" | "sub" as name, (a, b), "i64"):
            second = _bounds(b, sign if name == "add" else -sign, depth - 1)
            return _tightest(x + y for x, y in product(_bounds(a, sign, depth - 1), second))
        case Op("min" | "max" as name, (a, b), "i64" | "i32"):
            first, second = _bounds(a, sign, depth - 1), _bounds(b, sign, depth - 1)
            return _tightest(first + second) if (name == "min") == (sign > 0) else _common(first, second)
        case Select(_, a, b):
            return _common(_bounds(a, sign, depth - 1), _bounds(b, sign, depth - 1))
        case Op("mod", (_, Affine((), modulus))) if modulus > 0:
            return [integer(modulus - 1 if sign > 0 else 0)]
        case Op("cast", (narrow,), "i64") if narrow.dtype == "i32":
            return _bounds(narrow, sign, depth - 1)
        case Check(_, value):
            return _bounds(value, sign, depth)
        case Reduce("argmax" | "argmin", _, start) if sign < 0:
            return [bound + 1 for bound in _bounds(start, sign, depth - 1)]
    return []


def _common(first: list[Affine], second: list[Affine]) -> list[Affine]:
    return [Affine(a.terms, max(a.constant, b.constant)) for a in first for b in second if a.terms == b.terms]


def as_constraints(condition: Expr, holds: bool = True) -> tuple[Affine, ...] | None:
    """The domain on which a condition is true (or false), when that is a conjunction of affine bounds."""
    match condition:
        case Const(value):
            return () if value == holds else (integer(-1),)
        case Op("not", (inner,)):
            return as_constraints(inner, not holds)
        case Op("lt" | "le" as name, (Affine() as a, Affine() as b)):
            gap = b - a - int(name == "lt")
            return (gap if holds else -gap - 1,)
        case Op("lt" | "le" as name, (Op("abs", (Affine() as a,)), Affine() as b)) if holds:
            return b - a - int(name == "lt"), b + a - int(name == "lt")
        case Op("lt" | "le" as name, (Affine() as b, Op("abs", (Affine() as a,)))) if not holds:
            return b - a - int(name == "le"), b + a - int(name == "le")
        case Op("lt" | "le" as name, (Op("max", (a, b), "i64"), c)) if holds:
            return _both(as_constraints(build.op(name, a, c)), as_constraints(build.op(name, b, c)))
        case Op("lt" | "le" as name, (c, Op("min", (a, b), "i64"))) if holds:
            return _both(as_constraints(build.op(name, c, a)), as_constraints(build.op(name, c, b)))
        case Op("eq" | "ne" as name, (Affine() as a, Affine() as b)) if holds == (name == "eq"):
            return a - b, b - a
        case Select(a, b, otherwise) if holds and otherwise == FALSE:
            return _both(as_constraints(a), as_constraints(b))
        case Select(a, Const(True), b) if not holds:
            return _both(as_constraints(a, False), as_constraints(b, False))
    return None


def _both(a: tuple[Affine, ...] | None, b: tuple[Affine, ...] | None) -> tuple[Affine, ...] | None:
    return None if a is None or b is None else a + b


def ends(domain: Iterable[Affine], name: str) -> tuple[list[Affine], list[Affine]]:
    """The starts and stops that a domain sets for an index."""
    members = tuple(domain)
    starts = [index(name) - member for member in members if member.coefficient(name) == 1]
    stops = [member + index(name) + 1 for member in members if member.coefficient(name) == -1]
    return starts, stops
