"""exp, expm1, tanh and sigmoid.

Each writes x as n * ln 2 + r with a small r, so that exp(x) = 2 ** n * exp(r). Adding a large constant, the
shifter, rounds x / ln 2 to n and leaves n in the lowest bits of the sum.
"""

import math
from decimal import Decimal

from einc.compiler.cpu.maths.coefficients import COEFFICIENTS
from einc.compiler.cpu.maths.floats import Floats

LN2 = math.log(2)
LOG2E = 1 / LN2
_LN2_DIGITS = Decimal(2).ln()


def exp(x: Floats) -> Floats:
    if x.processor.has_avx512:
        n, entry, rest = _by_table(x)
        return (entry * rest).scaled(n)
    if x.exact:
        return _with_subnormals(x)
    # Rounding down keeps 2 ** n finite as long as the result is. The margin gives n = 0 just below x = 0,
    # where a slow decay magnifies every error, and fades to nothing at the top of the range.
    margin = 1 / 64
    x = _clamped(x, x.limits.minexp - 0.5, x.limits.maxexp + 0.5)
    n = x.fma(LOG2E * (1 - margin / (x.limits.maxexp - 1)), margin).call("llvm.floor")
    series = _remainder(x, n).polynomial((1, *COEFFICIENTS["exp_octave", x.dtype]))
    return series * _power_of_two(n + _shifter(x))


def expm1(x: Floats) -> Floats:
    clamped = _clamped(x, -x.limits.nmant - 3, x.limits.maxexp + 0.25)
    shifted, n = _nearest(clamped, LOG2E)
    r = _remainder(clamped, n)
    # Half of 2 ** n stays finite.
    half = _power_of_two(shifted - 1)
    result = half.fma((r * r).fma(r.polynomial(COEFFICIENTS["expm1", x.dtype]), r), half - 0.5) * 2
    return result.unless(abs(x) < float(x.limits.eps) / 4, x)


def tanh(x: Floats) -> Floats:
    """expm1(2x) / (expm1(2x) + 2), with the doubling folded into the constants."""
    x = _clamped(x, -x.limits.nmant / 2 - 2, x.limits.nmant / 2 + 2)
    shifted, n = _nearest(x, 2 * LOG2E)
    # One part of ln 2 is enough: where n is large, the result hardly depends on r.
    r = n.fma(-LN2 / 2, x)
    doubled = [c * 2 ** (k + 1) for k, c in enumerate((1, *COEFFICIENTS["expm1", x.dtype]))]
    scale = _power_of_two(shifted)
    # Subtracting 1 - scale, where adding scale - 1 would do, keeps the sign of zero.
    grown = (scale * r).fma(r.polynomial(doubled), -(1 - scale))
    return grown / (grown + 2)


def sigmoid(x: Floats) -> Floats:
    if x.exact:
        # exp(-x) would overflow while the result is still a subnormal number.
        small = exp_of_negative(-abs(x))
        return small.unless(x > 0, 1) / (small + 1)
    if x.processor.has_avx512:
        n, entry, rest = _by_table(-x)
        return 1 / entry.scaled(n).fma(rest, 1)
    scale, series = _by_series(_clamped(-x, x.limits.minexp, x.limits.maxexp))
    return 1 / scale.fma(series, 1)


def exp_of_negative(x: Floats) -> Floats:
    """exp where x is not positive, which needs no guard against overflow."""
    if x.exact:
        return _with_subnormals(x)
    if x.processor.has_avx512:
        return exp(x)
    scale, series = _by_series(x.at_least((x.limits.minexp - 1) * LN2))
    return scale * series


def _by_table(x: Floats) -> tuple[Floats, Floats, Floats]:
    """n, entry and rest, where exp(x) = 2 ** floor(n) * entry * rest and n moves in fractions of 1."""
    size = 1024 // x.limits.bits
    shifter = 1.5 * 2.0**x.limits.nmant / size
    shifted = x.fma(LOG2E, shifter)
    n = shifted - shifter
    r = _remainder(x, n)
    # For a huge x, r is garbage. Clearing the top bit of its exponent keeps the polynomial finite and
    # positive, so that n alone decides the result. That is cheaper than clamping x.
    r = r.from_bits(r.builder.and_(r.bits(), r.integer(~(1 << (x.limits.bits - 2)))))
    # With the table halved, f32's polynomial is (r + c) * r + 2: an addition in place of a multiplication.
    rest = r.polynomial([2 * c for c in (1, *COEFFICIENTS["exp_step", x.dtype])])
    return n, shifted.look_up([2 ** (step / size - 1) for step in range(size)]), rest


def _by_series(x: Floats) -> tuple[Floats, Floats]:
    """2 ** n and exp(r). The first is 0 or infinity one step beyond the normal exponents."""
    shifted, n = _nearest(x, LOG2E)
    return _power_of_two(shifted), _exp_near_zero(_remainder(x, n))


def _with_subnormals(x: Floats) -> Floats:
    """exp with 2 ** n applied in two halves, each of which is a normal number."""
    x = _clamped(x, x.limits.minexp - x.limits.nmant - 2, x.limits.maxexp + 1)
    _, n = _nearest(x, LOG2E)
    shifted, half = _nearest(n, 0.5)
    return _exp_near_zero(_remainder(x, n)) * _power_of_two(shifted) * _power_of_two(n - half + _shifter(x))


def _exp_near_zero(r: Floats) -> Floats:
    return r.polynomial((1, 1, *COEFFICIENTS["expm1", r.dtype]))


def _clamped(x: Floats, low: float, high: float) -> Floats:
    """x, limited so that exp(x) lies between 2 ** low and 2 ** high."""
    return x.at_least(low * LN2).at_most(high * LN2)


def _shifter(x: Floats) -> float:
    """It includes the bias of the exponent, for `_power_of_two`."""
    return 1.5 * 2.0**x.limits.nmant + x.limits.maxexp - 1


def _nearest(x: Floats, factor: float) -> tuple[Floats, Floats]:
    """The integer nearest to x * factor, with the shifter and without."""
    shifted = x.fma(factor, _shifter(x))
    return shifted, shifted - _shifter(x)


def _power_of_two(shifted: Floats) -> Floats:
    return shifted.from_bits(shifted.builder.shl(shifted.bits(), shifted.integer(shifted.limits.nmant)))


def _remainder(x: Floats, n: Floats) -> Floats:
    """x - n * ln 2. The first part of ln 2 is short, so that its product with n is exact."""
    unit = 2.0 ** (x.limits.nexp - x.limits.nmant)
    high = round(LN2 / unit) * unit
    return n.fma(float(Decimal(high) - _LN2_DIGITS), n.fma(-high, x))
