"""Every operator and cast against its meaning in the table of operators."""

import itertools
import math

import numpy as np
import pytest

from einc.compiler.cpu.operations import constant, splat
from einc.compiler.cpu.processor import host, narrowed
from einc.compiler.ir.operators import OPERATORS, apply, convert, is_float
from einc.runtime.dtypes import NUMPY_TYPES

from .harness import Loops

FLOATS = ["f32", "f64"]
INTEGERS = ["i8", "u8", "i16", "i32", "i64"]
TAKES = {
    "float": FLOATS,
    "integer": INTEGERS,
    "number": FLOATS + INTEGERS,
    "bool": ["bool"],
    "any": list(NUMPY_TYPES),
}
# On an AVX-512 host the second has other instructions.
PROCESSORS = list(dict.fromkeys([host(), narrowed(host(), 32)]))
LAYOUTS = [(host(), 1), *((processor, 16) for processor in PROCESSORS)]
each_layout = pytest.mark.parametrize(("processor", "lanes"), LAYOUTS)


def samples(dtype):
    if dtype == "bool":
        values = [False, True]
    elif is_float(dtype):
        sizes = [
            0,
            1e-40,
            1e-20,
            0.3,
            0.5,
            1,
            1.5,
            2,
            2.5,
            3,
            127.5,
            255.9,
            1000,
            2**31,
            2**63,
            3e38,
            math.inf,
        ]
        values = [math.nan, *(sign * float(size) for size in sizes for sign in (1, -1))]
    else:
        limits = np.iinfo(NUMPY_TYPES[dtype])
        edges = [limits.min, limits.min + 1, limits.max - 1, limits.max, limits.bits - 1, limits.bits]
        values = [*edges, -100, -7, -2, -1, 0, 1, 2, 3, 7, 100]
    return np.array([convert(value, dtype) for value in values])


def cases(dtype, arity):
    return [np.array(column) for column in zip(*itertools.product(samples(dtype), repeat=arity), strict=True)]


@each_layout
@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_operators(dtype, processor, lanes):
    loops = Loops(processor)
    names = [name for name, operator in OPERATORS.items() if dtype in TAKES[operator.takes]]
    symbols = [loops.add_operator(name, dtype, lanes) for name in names]
    for name, symbol in zip(names, symbols, strict=True):
        operands = cases(dtype, OPERATORS[name].arity)
        result_type = "bool" if OPERATORS[name].predicate else dtype
        expected = np.array([apply(name, row, result_type) for row in zip(*operands, strict=True)])
        actual = loops(symbol, *operands)
        if not is_float(result_type) or OPERATORS[name].cost < 10 or name in ("rem", "mod"):
            np.testing.assert_array_equal(actual, expected, err_msg=name)
        else:
            limits = np.finfo(expected.dtype)
            # Both references subtract near their zeros, where their own error is absolute.
            floor = 4 * limits.eps if name in ("lgamma", "logaddexp") else limits.smallest_subnormal
            np.testing.assert_allclose(actual, expected, 4 * limits.eps, floor, err_msg=name)
        if is_float(result_type) and name not in ("min", "max"):
            zero = expected == 0
            np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(expected[zero]), err_msg=name)


@each_layout
def test_casts(processor, lanes):
    loops = Loops(processor)
    pairs = list(itertools.product(NUMPY_TYPES, repeat=2))
    for source, target in pairs:
        loops.add(
            source + target, [source], target, lanes, lambda o, x, s=source, t=target: o.cast(x[0], s, t)
        )
    for source, target in pairs:
        expected = [convert(value, target) for value in samples(source)]
        np.testing.assert_array_equal(loops(source + target, samples(source)), expected, f"{source} {target}")


@pytest.mark.parametrize("dtype", ["u8", "i32", "i64"])
def test_division_by_constants(dtype):
    loops = Loops()
    pairs = list(itertools.product(["quot", "rem", "mod"], [0, 1, -1, 7, -8]))
    for name, divisor in pairs:
        operand = constant(divisor, dtype, 8)
        loops.add(
            f"{name}{divisor}", [dtype], dtype, 8, lambda o, x, n=name, d=operand: o.apply(n, dtype, [*x, d])
        )
    for name, divisor in pairs:
        expected = [apply(name, (value, convert(divisor, dtype)), dtype) for value in samples(dtype)]
        np.testing.assert_array_equal(loops(f"{name}{divisor}", samples(dtype)), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_division_by_a_shared_divisor_rounds_as_division_does(dtype):
    loops = Loops(exact=False)
    loops.add("shared", [dtype] * 2, dtype, 16, lambda o, x: o.divide_by_shared(dtype, *x))
    plain, limits = loops.add_operator("div", dtype, 16), np.finfo(NUMPY_TYPES[dtype])
    generator = np.random.default_rng(0)
    drawn = generator.normal(size=(2, 10**6)) * 2.0 ** generator.integers(-40, 40, (2, 10**6))
    extremes = [limits.max, limits.max / 3, -limits.max / 9, limits.smallest_normal, 0, 3]
    edges = np.transpose(list(itertools.product(extremes[:3] + extremes[4:], extremes)))
    a, b = np.hstack([drawn, cases(dtype, 2), edges]).astype(limits.dtype)
    actual, expected = loops("shared", a, b), loops(plain, a, b)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_vector_division_is_exact_next_to_multiples():
    generator = np.random.default_rng(0)
    b = generator.integers(1, 2**31, 30000) >> generator.integers(0, 31, 30000) | 1
    a = (generator.integers(2, 2**31 - 1, 30000) // b * b + generator.integers(-1, 2, 30000)).clip(0)
    loops = Loops()
    np.testing.assert_array_equal(loops(loops.add_operator("quot", "i32", 16), -a, b), -(a // b))


@each_layout
@pytest.mark.parametrize("dtype", FLOATS)
def test_nested_extremes_pass_nan_from_any_place(dtype, processor, lanes):
    shapes = [
        lambda f, g, a, b, c, d: f(f(a, b), c),
        lambda f, g, a, b, c, d: f(a, f(b, c)),
        lambda f, g, a, b, c, d: f(f(a, b), f(c, d)),
        lambda f, g, a, b, c, d: f(f(f(a, b), c), d),
        lambda f, g, a, b, c, d: g(f(a, b), g(c, d)),
    ]
    loops = Loops(processor)
    for number, shape in enumerate(shapes):

        def body(operations, operands, shape=shape):
            f, g = (lambda *pair, name=name: operations.apply(name, dtype, pair) for name in ("min", "max"))
            return shape(f, g, *operands)

        loops.add(f"shape{number}", [dtype] * 4, dtype, lanes, body)
    columns = np.array(list(itertools.product([math.nan, -math.inf, 1, 2, 3], repeat=4))).T
    for number, shape in enumerate(shapes):
        np.testing.assert_array_equal(
            loops(f"shape{number}", *columns), shape(np.minimum, np.maximum, *columns)
        )


@pytest.mark.parametrize("lanes", [1, 2, 16, 64])
def test_across_lanes(lanes):
    loops = Loops()
    reductions = {"add": np.sum, "mul": np.prod, "min": np.min, "max": np.max}
    for name, dtype in itertools.product(reductions, ["f64", "i64"]):

        def body(operations, operands, name=name, dtype=dtype):
            return splat(operations.builder, operations.horizontal(name, dtype, *operands), lanes)

        loops.add(name + dtype, [dtype], dtype, lanes, body)
    loops.add("any", ["bool"], "bool", lanes, lambda o, x: splat(o.builder, o.any_lane(*x), lanes))
    loops.add("all", ["bool"], "bool", lanes, lambda o, x: splat(o.builder, o.all_lanes(*x), lanes))

    whole = np.random.default_rng(1).choice([-2, -1, 1, 4], (64, lanes))
    with_nan = np.where(np.eye(64, lanes, -1, dtype=bool), np.nan, whole)
    for name, reduce in reductions.items():
        for dtype, rows in (("i64", whole), ("f64", with_nan)):
            np.testing.assert_array_equal(loops(name + dtype, rows.ravel())[::lanes], reduce(rows, axis=1))
    masks = np.eye(lanes + 1, lanes, dtype=bool)
    assert loops("any", masks.ravel())[::lanes].tolist() == [True] * lanes + [False]
    assert loops("all", ~masks.ravel())[::lanes].tolist() == [False] * lanes + [True]


@pytest.mark.parametrize("exact", [True, False])
def test_multiply_add_is_fused_unless_exact(exact):
    loops = Loops(exact=exact)
    loops.add("f", ["f32"] * 3, "f32", 8, lambda operations, operands: operations.multiply_add(*operands))
    result = loops("f", [1 + 2**-20], [1 - 2**-20], [-1])[0]
    assert result == (0 if exact or not host().has_fma else -(2**-40))


def test_float_mode_flushes_subnormals_and_is_restored():
    loops = Loops(exact=False)
    assert loops(loops.add_operator("mul", "f32", 4), [1e-30, 1e-40], [1e-10, 1e10]).tolist() == [0, 0]
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_large_quotients_next_to_a_whole_number():
    """Vectors of i64 are divided as floats, which round these the wrong way."""
    random = np.random.default_rng(0)
    bits = np.repeat(np.arange(1, 50), 48)
    quotients, divisors = random.integers(1, 2**bits), random.integers(2, 2 ** (62 - bits))
    tops = quotients * divisors + random.integers(-1, 2, len(bits))
    signs = random.choice([-1, 1], (2, len(bits)))
    loops = Loops(host())
    symbol = loops.add_operator("quot", "i64", 8)
    found = loops(symbol, tops * signs[0], divisors * signs[1])
    assert (found == tops // divisors * signs[0] * signs[1]).all()
