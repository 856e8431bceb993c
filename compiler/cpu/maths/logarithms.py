"""log, log2, log1p, softplus and logaddexp.

x is 2 ** k * (1 + f) with a small f, and log(1 + f) = 2 atanh(s) for s = f / (2 + f), an odd series in s.
"""

import math

from einc.compiler.cpu.maths.coefficients import COEFFICIENTS
from einc.compiler.cpu.maths.exponentials import LN2, LOG2E, exp_of_negative
from einc.compiler.cpu.maths.floats import Floats


def log(x: Floats) -> Floats:
    k, f = _decompose(x)
    return k.fma(LN2, _log1p_series(f, "log"))


def log2(x: Floats) -> Floats:
    k, f = _decompose(x)
    return _log1p_series(f, "log").fma(LOG2E, k)


def log1p(x: Floats) -> Floats:
    rounded = x + 1
    # The first-order effect of what rounding lost. It is NaN at -1 and infinity, where none is needed.
    correction = (x - (rounded - 1)) / rounded
    return (log(rounded) + correction.unless(correction.is_nan(), 0)).unless(x.equals(0), x)


def softplus(x: Floats) -> Floats:
    return x.at_least(0) + _log1p_series(exp_of_negative(-abs(x)), "log_to_two")


def logaddexp(a: Floats, b: Floats) -> Floats:
    # Equal infinities have no difference.
    gap = (-abs(a - b)).unless(a.equals(b), 0)
    return a.at_least(b) + _log1p_series(exp_of_negative(gap), "log_to_two")


def _decompose(x: Floats) -> tuple[Floats, Floats]:
    """k and f, with f in [-0.25, 0.5). Where log(x) is not finite, k + f is log(x)."""
    if x.processor.has_avx512:
        mantissa = x.mantissa()
        return x.exponent() - mantissa.exponent(), mantissa - 1
    builder, digits = x.builder, x.limits.nmant
    normal, bias = x, x.like(2.0**digits + x.limits.maxexp - 1)
    if x.exact:
        subnormal = x < float(x.limits.smallest_normal)
        normal, bias = x.unless(subnormal, x * 2.0**digits), bias.unless(subnormal, bias + digits)
    # Adding half of the mantissa's range carries into the exponent from 1.5 on.
    carried = builder.add(normal.bits(), x.integer(1 << (digits - 1)))
    fraction = builder.and_(carried, x.integer((1 << digits) - 1))
    mantissa = x.from_bits(builder.add(fraction, x.like(0.75).bits()))
    # Placed under the exponent of 2 ** digits, an integer reads as a float, with no conversion.
    k = x.from_bits(builder.or_(builder.lshr(carried, x.integer(digits)), x.like(2.0**digits).bits())) - bias
    k = x.unless(x < math.inf, k).unless(x.equals(0), -math.inf).unless(x < 0, math.nan)
    return k, mantissa - 1


def _log1p_series(f: Floats, series: str) -> Floats:
    """2s + s³ P(s²). Since 2s = f - s f, the leading term can be f, which has no rounding error."""
    s = f / (f + 2)
    square = s * s
    return s.fma(square.fma(square.polynomial(COEFFICIENTS[series, f.dtype]), -f), f)
