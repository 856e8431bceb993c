"""Constructors that fold constants and keep integer arithmetic affine. Passes make nodes with these."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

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
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import Diagnostic
from einc.runtime.signature import DType

# Beyond this a coefficient could wrap at run time, which integer sets know nothing of.
LARGEST_COEFFICIENT = 2**31


def const(value: Any, dtype: DType) -> Expr:
    converted = operators.convert(value, dtype).item()
    return integer(converted) if dtype == "i64" else Const(converted, dtype)


def literal(expr: Expr) -> float | int | bool | None:
    """The value of a constant expression, else None."""
    match expr:
        case Const(value) | Affine((), value):
            return value
    return None


def op(name: str, *operands: Expr) -> Expr:
    dtype: DType = "bool" if operators.OPERATORS[name].predicate else operands[0].dtype
    values = [literal(operand) for operand in operands]
    if None not in values:
        typed = tuple(operators.convert(value, operands[0].dtype) for value in values)
        return const(operators.apply(name, typed, dtype), dtype)
    return _simpler(name, operands) or Op(name, operands, dtype)


def _simpler(name: str, operands: tuple[Expr, ...]) -> Expr | None:
    if len(operands) == 2 and name in ("mul", "div", "quot") and literal(operands[1]) == 1:
        return operands[0]
    if name == "mul" and literal(operands[0]) == 1:
        return operands[1]
    match name, *operands:
        case "add", Affine() as a, Affine() as b:
            return _modest(a + b)
        case "sub", Affine() as a, Affine() as b:
            return _modest(a - b)
        case "neg", Affine() as a:
            return -a
        case ("mul", Affine() as a, Affine((), factor)) | ("mul", Affine((), factor), Affine() as a):
            return _modest(a * factor)
        case "lt" | "le" | "eq" | "ne", Affine() as a, Affine() as b if a.terms == b.terms:
            return op(name, integer(a.constant), integer(b.constant))
        case "min" | "max", Affine() as a, Affine() as b if a.terms == b.terms:
            return a if (a.constant < b.constant) == (name == "min") else b
        case "not", Op("not", (same,)):
            return same
    return None


def _modest(value: Affine) -> Affine | None:
    small = all(abs(factor) <= LARGEST_COEFFICIENT for _, factor in value.terms)
    return value if small and abs(value.constant) < 2**62 else None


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
    limits = np.iinfo(NUMPY_TYPES[dtype])
    return const(limits.min if lowest else limits.max, dtype)
