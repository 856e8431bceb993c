"""Constructors that fold constants and keep integer arithmetic affine. Passes make nodes with these."""

import math
from collections.abc import Iterable
from functools import lru_cache, reduce
from typing import Any

from einc.compiler.ir import operators
from einc.compiler.ir.expressions import (
    FALSE,
    TRUE,
    Affine,
    Check,
    Const,
    Expr,
    Op,
    Reducer,
    Select,
    integer,
)
from einc.runtime.errors import Diagnostic
from einc.runtime.signature import DType

# Beyond this a coefficient could wrap at run time, which integer sets know nothing of.
LARGEST_COEFFICIENT = 2**31


def const(value: Any, dtype: DType) -> Expr:
    if dtype == "i64" and type(value) is int and abs(value) < 2**63:
        return integer(value)
    converted = operators.convert(value, dtype).item()
    return integer(converted) if dtype == "i64" else Const(converted, dtype)


def literal(expr: Expr) -> float | int | bool | None:
    """The value of a constant expression, else None."""
    if type(expr) is Affine:
        return None if expr.terms else expr.constant
    return expr.value if type(expr) is Const else None


def op(name: str, *operands: Expr) -> Expr:
    dtype: DType = "bool" if operators.OPERATORS[name].predicate else operands[0].dtype
    values = list(map(literal, operands))
    if None not in values:
        return _folded(name, operands, dtype)
    if name in ("mul", "div", "quot") and values[-1] == 1:
        return operands[0]
    if name == "mul" and values[0] == 1:
        return operands[1]
    first, last = operands[0], operands[-1]
    if type(first) is Affine and type(last) is Affine:
        return _of_affines(name, first, last) or Op(name, operands, dtype)
    if name == "not" and isinstance(first, Op) and first.name == "not":
        return first.operands[0]
    return Op(name, operands, dtype)


@lru_cache(maxsize=4096)
def _folded(name: str, operands: tuple[Expr, ...], dtype: DType) -> Expr:
    typed = tuple(operators.convert(literal(operand), operands[0].dtype) for operand in operands)
    return const(operators.apply(name, typed, dtype), dtype)


def _of_affines(name: str, a: Affine, b: Affine) -> Expr | None:
    match name:
        case "add":
            return _modest(a + b)
        case "sub":
            return _modest(a - b)
        case "neg":
            return -a
        case "mul" if not (a.terms and b.terms):
            return _modest(b * a.constant if b.terms else a * b.constant)
        case "lt" | "le" | "eq" | "ne" if a.terms == b.terms:
            return op(name, integer(a.constant), integer(b.constant))
        case "min" | "max" if a.terms == b.terms:
            return a if (a.constant < b.constant) == (name == "min") else b
    return None


def _modest(value: Affine) -> Affine | None:
    for _, factor in value.terms:
        if abs(factor) > LARGEST_COEFFICIENT:
            return None
    return value if abs(value.constant) < 2**62 else None


def cast(value: Expr, dtype: DType) -> Expr:
    if value.dtype == dtype:
        return value
    known = literal(value)
    return Op("cast", (value,), dtype) if known is None else const(known, dtype)


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, Const):
        return then if condition.value else otherwise
    if then == TRUE and otherwise == FALSE:
        return condition
    return Select(condition, then, otherwise)


def check(condition: Expr, value: Expr, fault: Diagnostic, quoted: tuple[Expr, ...] = ()) -> Expr:
    return value if condition == TRUE else Check(condition, value, fault, quoted)


def all_of(conditions: Iterable[Expr]) -> Expr:
    first: Expr = TRUE
    return reduce(lambda a, b: select(a, b, FALSE), conditions, first)


def any_of(conditions: Iterable[Expr]) -> Expr:
    first: Expr = FALSE
    return reduce(lambda a, b: select(a, TRUE, b), conditions, first)


def inside(domain: Iterable[Affine]) -> Expr:
    """The condition that every member of a domain is at least 0."""
    return all_of(op("le", integer(0), constraint) for constraint in domain)


def identity(reducer: Reducer, dtype: DType) -> Expr:
    """What a reduction of terms of this type starts from."""
    if reducer in ("sum", "any", "prod", "all"):
        return const(reducer in ("prod", "all"), dtype)
    lowest = reducer in ("max", "argmax")
    if operators.is_float(dtype):
        return const(-math.inf if lowest else math.inf, dtype)
    least, most = operators.integer_range(dtype)
    return const(least if lowest else most, dtype)
