"""Fits the polynomials of the vector maths, and prints compiler/cpu/maths/coefficients.py.

    python tests/native/fit_coefficients.py > compiler/cpu/maths/coefficients.py

Each fit minimises the largest weighted error by Remez's exchange. The coefficients are rounded one at a time
from the lowest, and the rest are fitted again to make up for it. The errors go to standard error.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import mpmath as mp
import numpy as np

mp.mp.dps = 60
LN2 = mp.log(2)
GRID = 300


@dataclass(frozen=True)
class Fit:
    """`weight` turns an error in the polynomial into a relative error in the function that it serves."""

    name: str
    dtype: str
    terms: int
    interval: tuple
    target: Callable
    weight: Callable


def fits(dtype, terms, table_size, erf_end):
    def exp_tail(r):
        return mp.expm1(r) / r

    def exp_weight(r):
        return abs(r) / mp.exp(r)

    def expm1_tail(r):
        return (mp.expm1(r) - r) / r**2

    def atanh_tail(square):
        return 2 * (mp.atanh(mp.sqrt(square)) / mp.sqrt(square) - 1) / square

    def sin_tail(square):
        return (mp.sinc(mp.sqrt(square)) - 1) / square

    def erf_ratio(square):
        return mp.erf(mp.sqrt(square)) / mp.sqrt(square)

    step = 1.002 * LN2 / table_size / 2
    # The rounding of x / pi lets the reduced angle pass pi / 2 a little.
    angle = mp.pi / 2 * (1.07 if dtype == "f32" else 1.001)
    problems = {
        "exp_step": ((-step, step), exp_tail, exp_weight),
        "exp_octave": ((-LN2 / 32, 1.0002 * LN2), exp_tail, exp_weight),
        "expm1": ((-LN2 / 2, LN2 / 2), expm1_tail, lambda r: abs(r**2 / mp.expm1(r))),
        "log": ((0, mp.mpf(1) / 25), atanh_tail, lambda square: square / 2),
        "log_to_two": ((0, mp.mpf(1) / 9), atanh_tail, lambda square: square / 2),
        "sin": ((0, angle**2), sin_tail, lambda square: square / mp.sinc(mp.sqrt(square))),
        "erf": ((0, 1), erf_ratio, lambda _: 1),
        "log_erfc": ((0, erf_end - 1), lambda u: mp.log(mp.erfc(u + 1)), lambda u: mp.erfc(u + 1) + 1e-13),
    }
    return [Fit(name, dtype, n, *problem) for (name, problem), n in zip(problems.items(), terms, strict=True)]


FITS = [*fits("f32", (2, 5, 5, 3, 4, 4, 7, 7), 32, 4), *fits("f64", (6, 11, 10, 7, 10, 8, 12, 20), 16, 6)]


def remez(points, values, weights, lowest, guess):
    """Coefficients, from the power `lowest` on, that give `values` at least as well as `guess` does."""
    count = len(guess) + 1
    signed_weights = [weight * mp.sign(x) ** lowest for x, weight in zip(points, weights, strict=True)]

    def errors_of(solution):
        rows = zip(points, values, signed_weights, strict=True)
        return [(mp.polyval(solution[::-1], x) * x**lowest - value) * weight for x, value, weight in rows]

    tried = [(max(map(abs, errors_of(guess))), guess)]
    reference = [round((len(points) - 1) * (k + 0.6) / (count + 0.1)) for k in range(count)]
    while len(reference) == count and len(tried) < 20:
        rows = [
            [points[at] ** (lowest + power) for power in range(count - 1)] + [(-1) ** k / signed_weights[at]]
            for k, at in enumerate(reference)
        ]
        *solution, level = mp.lu_solve(mp.matrix(rows), mp.matrix([values[at] for at in reference]))
        errors = errors_of(solution)
        tried.append((max(map(abs, errors)), solution))
        if tried[-1][0] < 1.01 * abs(level):
            break
        runs = groupby(range(len(points)), key=lambda at: errors[at] > 0)
        reference = [max(run, key=lambda at: abs(errors[at])) for _, run in runs]
        while len(reference) > count:
            reference.pop(0 if abs(errors[reference[0]]) < abs(errors[reference[-1]]) else -1)
    return min(tried)[1]


def solve(fit):
    """The rounded coefficients, lowest first, and their largest error."""
    low, high = fit.interval
    points = [low + (high - low) * (1 - mp.cospi((k + mp.mpf(0.5)) / GRID)) / 2 for k in range(GRID)]
    residuals, weights = [fit.target(x) for x in points], [fit.weight(x) for x in points]
    rounded = np.float32 if fit.dtype == "f32" else np.float64
    coefficients, rest = [], [0] * fit.terms
    for power in range(fit.terms):
        first, *rest = remez(points, residuals, weights, power, rest)
        # One half saves that polynomial a multiplication.
        coefficient = 0.5 if (fit.name, fit.dtype, power) == ("exp_step", "f32", 1) else float(rounded(first))
        coefficients.append(coefficient)
        residuals = [residual - coefficient * x**power for residual, x in zip(residuals, points, strict=True)]
    return coefficients, max(abs(r * w) for r, w in zip(residuals, weights, strict=True))


def main():
    print('"""Polynomials, constant term first. Written by tests/native/fit_coefficients.py."""\n')
    print("COEFFICIENTS: dict[tuple[str, str], tuple[float, ...]] = {")
    for fit in FITS:
        coefficients, error = solve(fit)
        print(f"{fit.name} {fit.dtype}: {mp.nstr(error, 3)}", file=sys.stderr)
        print(f'    ("{fit.name}", "{fit.dtype}"): (')
        print("".join(f"        {coefficient!r},\n" for coefficient in coefficients), end="    ),\n")
    print("}")


if __name__ == "__main__":
    main()
