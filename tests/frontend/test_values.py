"""Types, operators, built-ins and reductions."""

import math

import numpy as np
import pytest

from tests.frontend.programs import assert_same, program_of, run

F32, I32, U8, I8 = np.float32([1.5, -2]), np.int32([3, -4]), np.uint8([200, 100]), np.int8([1, -1])


def value_of(body, **arguments):
    return run(f"pub fn f({', '.join(arguments)}) {{ {body} }}", **arguments)


@pytest.mark.parametrize(
    ("body", "a", "b", "dtype"),
    [
        ("a * 0.1 + len(a) * pi", F32, 0, "float32"),
        ("a * b", F32, 0.5, "float32"),
        ("a * b", F32, np.float64(0.5), "float64"),
        ("a * b", F32, I32, "float32"),
        ("a * (b * 0.5)", F32, I32, "float32"),
        ("{ let w[i in 0..2] = 1.0 / (i + 1); a * w }", F32, 0, "float32"),
        ("a + a", U8, 0, "int32"),
        ("a + b", I32, 1, "int32"),
        ("a + b", I32, np.int64(1), "int64"),
        ("max(a, 0)", U8, 0, "uint8"),
        ("min(a, 300)", U8, 0, "int32"),
        ("if b > 0 { a } else { 0 }", U8, 1, "uint8"),
        ("[a[0], b[0]]", U8, I8, "int16"),
        ("sum[i](a[i])", U8, 0, "int32"),
        ("sum[i](a[i] > 0)", U8, 0, "int64"),
        ("max[i](a[i] > 0)", U8, 0, "bool"),
        ("(a > 0) * b", U8, I32, "int32"),
        ("{ let z[i]: f32 = a[i]; z }", I32, 0, "float32"),
        ("{ let h[-1] = 0; let h[t] = h[t - 1] + a[t]; h }", U8, 0, "int32"),
        ("a as u8", I32, 0, "uint8"),
    ],
)
def test_type(body, a, b, dtype):
    assert value_of(body, a=a, b=b).dtype == dtype


def test_a_weak_result_is_the_float_of_the_call():
    source = "pub fn f(x: [float; N]) { let y[i in 0..N] = 0.5; (y, 1.5) }"
    assert [each.dtype for each in run(source, x=F32, float_type="f32")] == ["float32"] * 2


def test_float_in_an_inner_call_follows_its_arrays():
    source = "fn g(v: [float; N], k: float) { v * k }\nlet y = g(x, 0.1)"
    assert run(source, x=F32)["y"].dtype == "float32"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("(-n / 2, -n % 2, mod(-n, 2), div(n, 2) * 1.5)", (-3, -1, 1, 4.5)),
        ("(n / 2) as float * 0.5", 1.5),
        ("{ let q[i in 0..1] = n / 2; q[0] * 0.5 }", 1.5),
        ("(-x ** 2, x ** -2, x ** 0.5, n ** 3, 2 ** n, x ** 0)", (-16.0, 0.0625, 2.0, 343, 128, 1.0)),
        (
            "(rsqrt(x), ln(x), clamp(x, 0, 3), div(x, 3), floor(n), round(2.5))",
            (0.5, math.log(4), 3.0, 1.0, 7, 2.0),
        ),
        ("(shl(n, 2), shr(n, 1), bitand(n, 2), bitor(n, 8), bitxor(n, 1))", (28, 3, 2, 15, 6)),
        ("(true + true, !(n > 1), isnan(n), isinf(x / 0))", (2, False, False, True)),
        ("n < 0 && 1 / (n - 7) > 0", False),
        ("n > 0 || 1 / (n - 7) > 0", True),
        ("if n < 0 { 1 } else if n < 7 { 2 } else if n { 3 } else { 4 }", 3),
        ("-9223372036854775808 + n", -9223372036854775801),
        ("(1, (2.0, 3)) * n", (7, (14.0, 21))),
        ("[[1, 2], [3, n]][1]", [3, 7]),
        ("[10, 20, 30][n - 5]", 30),
        ("[(1, 2.0), (3, x)].1", [2.0, 4.0]),
        ("{ let (rows, columns) = shape([[1, 2, 3]]); rows * 10 + columns }", 13),
        ('(typeof(n), typeof([x]), typeof(none), typeof("a"))', ("i64", "rectangular", "none", "str")),
        ('(["a", none] == ["a", none], "a" != "b", x == none, tanh == tanh)', (True, True, False, True)),
        ('if typeof(x) == "none" { x[missing] } else { x }', 4.0),
        ("if n > 0 { [1, 2] } else { [1, 2, 3] }", [1, 2]),
        ("{ let pi = 3; let exp = |v| v + pi; exp(n) }", 10),
    ],
)
def test_expression(body, expected):
    assert_same(value_of(body, n=7, x=4.0), expected)


TABLE = np.array([[1.0, 7.0, 3.0], [7.0, 0.0, -2.0]])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("argmax[i, j](x[i, j])", (0, 1)),
        ("argmax[j, i](x[i, j])", (0, 1)),
        ("argmin[i, j](x[i, j])", (1, 2)),
        ("argmax[i, j](-inf * x[0, 0]) where i >= 1, x[i, j] < 1", (1, 1)),
        ("argmax[i in 0..2, j in 0..i](x[i, j])", (1, 0)),
        ("argmax[j in 1..3](x[1, j])", 1),
        ("argmax[i](x[i])", [1, 0, 0]),
        ("sum[i](x[i])", TABLE.sum(0)),
        ("sum[i]((x[i, 0], 1))", (8.0, 2)),
        ("prod[j](x[0, j])", 21.0),
        ("logsumexp[i, j](1000 * x[i, j])", 7000 + math.log(2)),
        ("logsumexp[i](sum[j](x[i, j]))", np.logaddexp(11, 5)),
        ("logsumexp[j](inf * x[0, j])", math.inf),
        (
            "(sum[i in 0..0](1.5), max[i in 0..0](1.5), logsumexp[i in 0..0](1.5))",
            (0.0, -math.inf, -math.inf),
        ),
        ("(any[i, j](x[i, j] < 0), all[i, j](x[i, j] < 0))", (True, False)),
        ("sum[j in 0..n](x[0, j]) where n = 2, j > 0", 7.0),
    ],
)
def test_reduction(body, expected):
    assert_same(value_of(body, x=TABLE), expected)


def test_random_numbers_have_their_distributions():
    draws = run("let u[i in 0..1000] = uniform(seed, i)\nlet z[i in 0..1000] = normal(seed, i)", seed=3)
    u, z = draws["u"], draws["z"]
    assert 0 <= u.min() < 0.01 < 0.99 < u.max() < 1
    assert abs(u.mean() - 0.5) < 0.03 and abs(z.mean()) < 0.1 and abs(z.std() - 1) < 0.08
    assert max(abs(np.corrcoef(*pair)[0, 1]) for pair in [(u[1:], u[:-1]), (u, z), (u, z**2)]) < 0.1


def test_random_numbers_depend_on_each_counter_and_their_order():
    u = run("let u[s in 0..4, i in 0..4, j in 0..4] = uniform(s, i, j)\nlet one = uniform(1, 2, 3)")
    assert len(set(u["u"].ravel())) == 64
    assert u["one"] == u["u"][1, 2, 3]


def test_a_subscript_in_32_bits_stays_affine():
    program = program_of("pub fn f(x, lag: i32) { let y[t in lag..len(x)] = x[t - lag]; y }", x=F32, lag=1)
    (subscript,) = program.families["y"].equations[0].body.subscripts
    assert subscript.coefficient("t") == 1


def test_an_underscore_is_no_output():
    assert_same(run("let (_, y) = (1, 2)"), {"y": 2})
