"""The accuracy of the vector maths, against references of higher precision."""

import math
from dataclasses import replace
from functools import cache

import mpmath as mp
import numpy as np
import pytest

from einc.compiler.cpu.processor import host, narrowed
from einc.runtime.dtypes import NUMPY_TYPES

from .harness import Loops

PROCESSORS = list(dict.fromkeys([host(), narrowed(host(), 32)]))
if host().is_x86:
    PROCESSORS.append(replace(host(), name="x86-64-v2", features="", vector_bytes=16))

each_processor = pytest.mark.parametrize("processor", PROCESSORS, ids=lambda processor: processor.name)
each_type = pytest.mark.parametrize("dtype", ["f32", "f64"])
each_mode = pytest.mark.parametrize("exact", [True, False], ids=["exact", "flushing"])


def formulas(library):
    """Written once for NumPy, which checks f32 in f64, and for mpmath, which checks f64."""
    exp, log1p = library.exp, library.log1p
    return {
        "exp": exp,
        "expm1": library.expm1,
        "tanh": library.tanh,
        "sigmoid": lambda x: 1 / (1 + exp(-x)),
        "log": library.log,
        "log2": lambda x: library.log(x) / library.log(2),
        "log1p": log1p,
        "softplus": lambda x: (x > 0) * x + log1p(exp(-abs(x))),
        "sin": library.sin,
        "cos": library.cos,
        "erf": mp.erf if library is mp else np.vectorize(math.erf),
    }


def arguments(name, dtype, count):
    """Every scale of either sign, the ends of the exponent range, and the neighbours of zeros."""
    generator, limits = np.random.default_rng(0), np.finfo(NUMPY_TYPES[dtype])

    def spread(low, high):
        return generator.uniform(low, high, count)

    lowest, highest = limits.minexp - limits.nmant, limits.maxexp
    signs = generator.choice([-1, 1], count)
    sizes = 2 ** spread(lowest, highest - 0.001)
    if name in ("log", "log2", "log1p"):
        parts = [sizes, spread(0, 4), 1 + signs * 2 ** spread(-limits.nmant, 0)]
        parts += [part - 1 for part in parts[1:]] + [-(2 ** spread(-60, 0))] if name == "log1p" else []
    elif name in ("sin", "cos"):
        zeros = np.floor(2 ** spread(0, 31)) * math.pi / 2
        parts = [signs * sizes, spread(-7, 7), signs * 2 ** spread(0, 32), zeros]
    else:
        ends = generator.choice([lowest, limits.minexp, -limits.minexp, highest], count) + spread(-1.5, 1.5)
        powers = [spread(lowest, highest), ends, spread(-30, 30), spread(-2, 2), signs * 2 ** spread(-30, 0)]
        parts = [signs * np.minimum(sizes, 1e5), *(part * math.log(2) for part in powers)]
    return np.concatenate(parts).astype(NUMPY_TYPES[dtype])


@cache
def reference(name, dtype):
    """Arguments, the rounded results, and how many ulp the true results lie above those."""
    x = arguments(name, dtype, 20000 if dtype == "f32" else 500)
    with np.errstate(all="ignore"), mp.workprec(100):
        if dtype == "f32":
            true = formulas(np)[name](x.astype(float))
        else:
            true = np.array([formulas(mp)[name](mp.mpf(value)) for value in x])
        rounded = true.astype(x.dtype)
        return x, rounded, ((true - rounded) / np.spacing(abs(rounded))).astype(float)


def errors_in_ulp(actual, rounded, rest, exact):
    with np.errstate(all="ignore"):
        errors = abs((actual - rounded) / np.spacing(abs(rounded)) - rest)
    errors[np.isinf(rounded) & (actual == rounded)] = 0
    if not exact:
        errors[(abs(rounded) < np.finfo(actual.dtype).smallest_normal) & (actual == 0)] = 0
    return errors


@each_processor
@each_mode
@each_type
def test_within_four_ulp_with_the_same_bits_at_every_width(dtype, exact, processor):
    loops, widths = Loops(processor, exact), (16, 1, 2) if exact else (8, 1, 32)
    symbols = {name: [loops.add_operator(name, dtype, lanes) for lanes in widths] for name in formulas(np)}
    for name, (first, *others) in symbols.items():
        x, rounded, rest = reference(name, dtype)
        kept = exact | (abs(x) >= np.finfo(x.dtype).smallest_normal)
        actual = loops(first, x[kept])
        errors = errors_in_ulp(actual, rounded[kept], rest[kept], exact)
        assert errors.max() <= 4, (name, x[kept][errors.argmax()])
        for other in others:
            assert loops(other, x[kept]).tobytes() == actual.tobytes(), other


@each_processor
@each_mode
@each_type
def test_special_values(dtype, exact, processor):
    inf, nan, largest = math.inf, math.nan, float(np.finfo(NUMPY_TYPES[dtype]).max)
    far = [1000, 1e7, 1e15, 1e30, largest, inf]
    tiny = [(0.0, 0.0), (-0.0, -0.0), (1e-20, 1e-20), (-1e-20, -1e-20)]
    logarithm = [(0, -inf), (-0.0, -inf), (1, 0), (inf, inf), *((-x, nan) for x in [1e-20, 1, *far])]

    def limits(low, high):
        return [pair for x in far for pair in ((-x, low), (x, high))]

    expected = {
        "exp": [(0, 1), (-0.0, 1), (1e-20, 1), (-1e-20, 1), *limits(0, inf)],
        "expm1": tiny + limits(-1, inf),
        "tanh": tiny + limits(-1, 1),
        "sigmoid": [(0, 0.5), *limits(0, 1)],
        "erf": tiny[:2] + limits(-1, 1),
        "softplus": [pair for x in far for pair in ((-x, 0), (x, x))],
        "log": logarithm,
        "log2": logarithm + [(2.0**n, n) for n in range(-126, 128)],
        "log1p": [*tiny, (-1, -inf), (-2, nan), (inf, inf), (-inf, nan)],
        "sin": [*tiny, (inf, nan), (-inf, nan)],
        "cos": [(0, 1), (1e-20, 1), (inf, nan)],
    }
    loops = Loops(processor, exact)
    symbols = {name: loops.add_operator(name, dtype, 4) for name in expected}
    # `min` and `max` may give a NaN with every bit set.
    nans = np.append(np.frombuffer(b"\xff" * 8, NUMPY_TYPES[dtype]), NUMPY_TYPES[dtype].type(nan))
    for name, pairs in expected.items():
        x, y = np.array(pairs, NUMPY_TYPES[dtype]).T
        assert list(map(str, loops(symbols[name], x))) == list(map(str, y)), name
        assert np.isnan(loops(symbols[name], nans)).all(), name


@each_processor
def test_slow_decays_are_rounded_well(processor):
    loops = Loops(processor, exact=False)
    x = -np.geomspace(1e-10, 1e-3, 10000, dtype=np.float32)
    errors = loops(loops.add_operator("exp", "f32", 8), x) - np.exp(x.astype(float))
    assert abs(errors).max() < 0.8 * 2**-24


@each_processor
@each_mode
def test_pow_and_logaddexp(exact, processor):
    generator, loops = np.random.default_rng(0), Loops(processor, exact)
    power, logaddexp = (loops.add_operator(name, "f32", 16) for name in ("pow", "logaddexp"))
    x = (2 ** (generator.uniform(-1, 1, 50000) ** 5 * 100) * 1.001).astype(np.float32)
    y = (generator.uniform(-120, 120, 50000) / np.log2(x)).astype(np.float32)
    np.testing.assert_array_max_ulp(loops(power, x, y), (x.astype(float) ** y).astype(np.float32), 1)
    a, b = generator.uniform([[0], [-60]], 20, (2, 50000)).astype(np.float32)
    expected = np.logaddexp(a.astype(float), b).astype(np.float32)
    np.testing.assert_array_max_ulp(loops(logaddexp, a, b), expected, 4)
