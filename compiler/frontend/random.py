"""Counter-based random numbers, as plain integer arithmetic.

Each argument is folded into the state by the SplitMix64 finaliser (Steele, Lea and Flood, 2014).
"""

import math

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Expr, integer

_GOLDEN = build.const(0x9E3779B97F4A7C15, "i64")
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_BITS = 53
# The largest f32 below 1, so that no float type rounds a draw up to 1.
_HIGHEST = 1 - 2.0**-24


def uniform(counters: list[Expr]) -> Expr:
    return build.op("min", _fraction(_state(counters)), build.const(_HIGHEST, "f64"))


def normal(counters: list[Expr]) -> Expr:
    """Box and Muller's transform, of two draws that `uniform` does not give for these counters."""
    first = _mix(build.op("bitxor", _state(counters), _GOLDEN))
    second = _mix(build.op("add", first, _GOLDEN))
    above_zero = build.op("sub", build.const(1, "f64"), _fraction(first))
    radius = build.op("sqrt", build.op("mul", build.const(-2, "f64"), build.op("log", above_zero)))
    angle = build.op("mul", build.const(2 * math.pi, "f64"), _fraction(second))
    return build.op("mul", radius, build.op("cos", angle))


def _state(counters: list[Expr]) -> Expr:
    state = _GOLDEN
    for counter in counters:
        state = _mix(build.op("add", build.op("bitxor", state, _GOLDEN), _stride(counter)))
    return state


def _stride(counter: Expr) -> Expr:
    return build.op("add", build.op("mul", counter, _GOLDEN), _GOLDEN)


def _mix(state: Expr) -> Expr:
    for shift, factor in _ROUNDS:
        state = build.op("mul", build.op("bitxor", state, _top(state, shift)), build.const(factor, "i64"))
    return build.op("bitxor", state, _top(state, 31))


def _top(value: Expr, shift: int) -> Expr:
    """A right shift that brings in zeros."""
    return build.op("bitand", build.op("shr", value, integer(shift)), integer(2 ** (64 - shift) - 1))


def _fraction(state: Expr) -> Expr:
    return build.op("mul", build.cast(_top(state, 64 - _BITS), "f64"), build.const(2.0**-_BITS, "f64"))
