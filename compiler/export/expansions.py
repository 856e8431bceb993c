"""Operators made of other operators: those that could fail on any target, and those that one lacks."""

import math
from collections.abc import Callable
from functools import reduce
from typing import TypeAlias

import numpy as np

from einc.compiler.export.tensors import Graph, Value
from einc.compiler.ir.operators import is_float
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import ITEM_BYTES, DType

# Stirling's series has these coefficients, and is exact to 1e-12 from this argument on.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)
_STIRLING_FROM = 8


def apply(graph: Graph, lacks: frozenset[str], name: str, *operands: Value) -> Value:
    """An operator of `ir.operators`, with the meaning that it has there."""
    always, where_lacked = _FLOATS if is_float(operands[0].dtype) else _INTEGERS
    made = where_lacked.get(name, always.get(name)) if name in lacks else always.get(name)
    return made(graph, *operands) if made else graph.elementwise(name, *operands)


def converted(graph: Graph, value: Value, dtype: DType) -> Value:
    """A cast. From float to integer it saturates, and NaN gives 0."""
    if not is_float(value.dtype) or is_float(dtype) or dtype == "bool":
        return graph.cast(value, dtype)
    op, limits = graph.elementwise, np.iinfo(NUMPY_TYPES[dtype])
    high, low = op("le", float(limits.max), value), op("le", value, float(limits.min))
    inside = graph.cast(op("where", op("or", op("or", high, low), op("isnan", value)), 0, value), dtype)
    return op("where", high, limits.max, op("where", low, limits.min, inside))


def _magnitude(graph: Graph, divisor: Value) -> Value:
    if divisor.literal is not None:
        return graph.constant(abs(divisor.literal) or 1, divisor.dtype)
    op = graph.elementwise
    return op("where", op("eq", divisor, 0), 1, op("abs", divisor))


def _integer_mod(graph: Graph, a: Value, b: Value) -> Value:
    return graph.elementwise("floormod", a, _magnitude(graph, b))


def _integer_rem(graph: Graph, a: Value, b: Value) -> Value:
    op, left = graph.elementwise, _integer_mod(graph, a, b)
    return op(
        "where", op("and", op("lt", a, 0), op("lt", 0, left)), op("sub", left, _magnitude(graph, b)), left
    )


def _quot(graph: Graph, a: Value, b: Value) -> Value:
    op = graph.elementwise
    whole = op("floordiv", op("sub", a, _integer_rem(graph, a, b)), _magnitude(graph, b))
    return whole if (b.literal or 0) > 0 else op("where", op("lt", b, 0), op("neg", whole), whole)


def _integer_pow(graph: Graph, base: Value, exponent: Value) -> Value:
    is_natural = exponent.literal is not None and exponent.literal >= 0
    return graph.elementwise("pow", base, exponent if is_natural else graph.elementwise("max", exponent, 0))


def _pow_by_squaring(graph: Graph, base: Value, exponent: Value) -> Value:
    op, known = graph.elementwise, exponent.literal
    total = graph.constant(1, base.dtype)
    if known is None:
        exponent = op("max", exponent, 0)
    else:
        # The result keeps the axes of the base even when it is 1 throughout.
        total = op("add", op("mul", base, 0), total) if known <= 0 else total
    for bit in range(8 * ITEM_BYTES[base.dtype] - 1 if known is None else max(int(known), 0).bit_length()):
        if known is None:
            total = op("where", op("eq", op("floormod", exponent, 2), 1), op("mul", total, base), total)
            exponent = op("floordiv", exponent, 2)
        elif int(known) >> bit & 1:
            total = base if total.literal == 1 else op("mul", total, base)
        base = op("mul", base, base)
    return total


def _shift(name: str) -> Callable[..., Value]:
    def shifted(graph: Graph, a: Value, b: Value) -> Value:
        op, bits = graph.elementwise, 8 * ITEM_BYTES[a.dtype]
        if b.literal is not None and 0 <= b.literal < bits:
            return op(name, a, b)
        fits = op("and", op("le", 0, b), op("lt", b, bits))
        moved = op(name, a, op("where", fits, b, bits - 1))
        return op("where", fits, moved, 0) if name == "shl" else moved

    return shifted


def _sign(graph: Graph, x: Value) -> Value:
    op = graph.elementwise
    return op("where", op("isnan", x), x, op("sign", x))


def _float_rem(graph: Graph, a: Value, b: Value) -> Value:
    op = graph.elementwise
    sign = op("where", op("lt", a, 0), -1, graph.constant(1, a.dtype))
    return op("mul", sign, op("floormod", op("mul", sign, a), op("abs", b)))


def _float_mod(graph: Graph, a: Value, b: Value) -> Value:
    op = graph.elementwise
    left = _float_rem(graph, a, b)
    return op("where", op("lt", left, 0), op("add", left, op("abs", b)), left)


def _log1p(graph: Graph, x: Value) -> Value:
    """The quotient undoes the rounding of `1 + x`."""
    op = graph.elementwise
    whole = op("add", x, 1)
    is_plain = op("or", op("eq", whole, 1), op("eq", whole, math.inf))
    return op("where", is_plain, x, op("mul", op("log", whole), op("div", x, op("sub", whole, 1))))


def _expm1(graph: Graph, x: Value) -> Value:
    op = graph.elementwise
    power = op("exp", x)
    less_one = op("sub", power, 1)
    near_zero = op("where", op("eq", power, 1), x, op("div", op("mul", less_one, x), op("log", power)))
    return op("where", op("lt", op("abs", x), 1), near_zero, less_one)


def _logaddexp(graph: Graph, a: Value, b: Value) -> Value:
    op = graph.elementwise
    gap = op("where", op("eq", a, b), 0, op("abs", op("sub", a, b)))
    return op("add", op("max", a, b), _log1p(graph, op("exp", op("neg", gap))))


def _is_negative(graph: Graph, x: Value) -> Value:
    """True for -0.0 too."""
    op = graph.elementwise
    return op("or", op("lt", x, 0), op("lt", op("div", 1, x), 0))


def _atan2(graph: Graph, y: Value, x: Value) -> Value:
    op = graph.elementwise
    height, width = op("abs", y), op("abs", x)
    slope = op("where", op("eq", height, width), op("sign", height), op("div", height, width))
    angle = op("atan", slope)
    angle = op("where", _is_negative(graph, x), op("sub", math.pi, angle), angle)
    return op("where", _is_negative(graph, y), op("neg", angle), angle)


def _lgamma(graph: Graph, x: Value) -> Value:
    """Stirling's series a few steps further on, and for a negative argument the reflection formula."""
    op = graph.elementwise
    is_negative = op("lt", x, 0)
    positive = op("where", is_negative, op("sub", 1, x), x)
    far = op("add", positive, _STIRLING_FROM)
    series = graph.constant(0, x.dtype)
    for coefficient in reversed(_STIRLING):
        series = op("add", op("div", series, op("mul", far, far)), coefficient)
    value = op("sub", op("mul", op("sub", far, 0.5), op("log", far)), far)
    value = op("add", value, op("add", op("div", series, far), math.log(2 * math.pi) / 2))
    steps = (op("log", op("add", positive, step)) for step in range(_STIRLING_FROM))
    value = reduce(lambda total, step: op("sub", total, step), steps, value)
    sine = op("abs", op("sin", op("mul", op("sub", x, op("round", x)), math.pi)))
    reflected = op("sub", op("log", op("div", math.pi, op("where", is_negative, sine, 1))), value)
    return op("where", op("isinf", x), math.inf, op("where", is_negative, reflected, value))


def _trunc(graph: Graph, x: Value) -> Value:
    op = graph.elementwise
    return op("where", op("lt", x, 0), op("ceil", x), op("floor", x))


_Table: TypeAlias = dict[str, Callable[..., Value]]

_SAFE_INTEGERS: _Table = {
    "mod": _integer_mod,
    "rem": _integer_rem,
    "quot": _quot,
    "pow": _integer_pow,
    "shl": _shift("shl"),
    "shr": _shift("shr"),
}
_LACKED_FLOATS: _Table = {
    "log1p": _log1p,
    "expm1": _expm1,
    "log2": lambda graph, x: graph.elementwise("div", graph.elementwise("log", x), math.log(2)),
    "softplus": lambda graph, x: _logaddexp(graph, x, graph.constant(0, x.dtype)),
    "logaddexp": _logaddexp,
    "tan": lambda graph, x: graph.elementwise("div", *(graph.elementwise(f, x) for f in ("sin", "cos"))),
    "atan2": _atan2,
    "lgamma": _lgamma,
    "trunc": _trunc,
    "rem": _float_rem,
    "sign": _sign,
    # Its derivative is 0 at 0.
    "abs": lambda graph, x: graph.elementwise("mul", x, graph.elementwise("sign", x)),
}
# What is made on every target, and what is made where a target lacks it.
_INTEGERS: tuple[_Table, _Table] = _SAFE_INTEGERS, {"pow": _pow_by_squaring}
_FLOATS: tuple[_Table, _Table] = {"mod": _float_mod}, _LACKED_FLOATS
