"""sin, cos, erf and pow."""

import math
from decimal import Decimal

from einc.compiler.cpu.instructions import any_lane
from einc.compiler.cpu.maths.coefficients import COEFFICIENTS
from einc.compiler.cpu.maths.exponentials import exp, exp_of_negative
from einc.compiler.cpu.maths.floats import Floats
from einc.compiler.cpu.maths.libm import libm
from einc.compiler.cpu.maths.logarithms import log
from einc.compiler.ir.operators import convert

_PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459")

# Up to here, three floats hold enough digits of pi.
_LARGEST_ANGLE = {"f32": 2.0**20, "f64": 2.0**30}

# From here on, erf rounds to 1.
_ERF_SATURATES = {"f32": 4.0, "f64": 6.0}


def sin(x: Floats) -> Floats:
    return _wave("sin", x, 0.0).unless(x.equals(0), x)


def cos(x: Floats) -> Floats:
    return _wave("cos", x, 0.5)


def _wave(name: str, x: Floats, phase: float) -> Floats:
    """sin(x + phase * pi), which is sin(r) or -sin(r) for r = x - (n - phase) * pi."""
    if not x.processor.has_fma:
        return libm(name, x)
    builder, shifter = x.builder, 1.5 * 2.0**x.limits.nmant
    shifted = x.fma(1 / math.pi, phase) + shifter
    half_turns = shifted - shifter - phase
    r, rest = x, _PI
    for _ in range(3):
        part = float(convert(float(rest), x.dtype))
        r, rest = half_turns.fma(-part, r), rest - Decimal(part)
    square = r * r
    sine = (r * square).fma(square.polynomial_in_pairs(COEFFICIENTS["sin", x.dtype]), r)
    near = x.from_bits(builder.xor(sine.bits(), builder.shl(shifted.bits(), x.integer(x.limits.bits - 1))))

    huge, usual_block = abs(x) > _LARGEST_ANGLE[x.dtype], builder.block
    with builder.if_then(any_lane(builder, huge), likely=False):
        mended, rare_block = near.unless(huge, libm(name, x)), builder.block
    result = builder.phi(x.value.type)
    result.add_incoming(near.value, usual_block)
    result.add_incoming(mended.value, rare_block)
    return x.holding(result)


def erf(x: Floats) -> Floats:
    """An odd polynomial below 1, and 1 - exp(polynomial) from there on."""
    near = x * (x * x).polynomial(COEFFICIENTS["erf", x.dtype])
    beyond_one = abs(x).at_most(_ERF_SATURATES[x.dtype]) - 1
    far = 1 - exp_of_negative(beyond_one.polynomial(COEFFICIENTS["log_erfc", x.dtype]))
    return far.call("llvm.copysign", x).unless(abs(x) < 1, near)


def power(x: Floats, y: Floats) -> Floats:
    """exp(y log |x|) in f64 rounds well enough to f32 that 10 ** 2 is 100. For f64 that takes libm."""
    if x.dtype == "f64":
        return libm("pow", x, y)
    builder = x.builder
    size = exp(y.converted("f64") * log(abs(x).converted("f64"))).converted("f32")
    size = size.unless(builder.or_(y.equals(0), abs(x).equals(1)), 1)
    whole, half = y.call("llvm.trunc").equals(y), y * 0.5
    odd = builder.and_(whole, builder.not_(half.call("llvm.trunc").equals(half)))
    no_real_root = builder.and_(builder.and_(x < 0, x > -math.inf), builder.not_(whole))
    return size.unless(odd, size.call("llvm.copysign", x)).unless(no_real_root, math.nan)
