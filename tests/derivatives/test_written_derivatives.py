"""`@y / @x` in the source."""

import numpy as np
import pytest

from tests.frontend.programs import assert_same, failure, run

X = np.array([0.5, -1.0, 2.0])
W = np.array([[1.0, 2.0, 3.0], [-4.0, 5.0, 0.5]])

CASES = {
    "a literal": ("let x = 3.0; let y = x * x; let d = @y / @x", {}, 6.0),
    "a literal array": ("let x = [1.0, 2.0]; let d = @(x[0] * x[1] ** 2) / @x", {}, [4.0, 4.0]),
    "two names for one value": (
        "let z = x; let y = x * x * z; let d = (@y / @z, @y / @x)",
        {"x": 2.0},
        (4.0, 12.0),
    ),
    "one argument given twice": ("fn g(a, b) { @(a * b * b) / @a }\nlet d = g(x, x)", {"x": 3.0}, 9.0),
    "no dependence": ("let y = 2.0 * a; let d = @y / @x", {"a": 1.0, "x": X}, np.zeros(3)),
    "itself": ("let d = @x / @x", {"x": X}, np.eye(3)),
    "a Jacobian": (
        "let y[i] = tanh(sum[j](W[i, j] * x[j])); let d = @y / @x",
        {"W": W, "x": X},
        W / np.cosh(W @ X)[:, None] ** 2,
    ),
    "the axes of y, then those of x": (
        "let y[i] = sum[j](W[i, j] * x[j]); let d = @y / @W",
        {"W": W, "x": X},
        np.einsum("ik,j->ikj", np.eye(2), X),
    ),
    "an array by a number": (
        "let h[-1] = 1.0; let h[t in 0..3] = a * h[t - 1]; let d = @h / @a",
        {"a": 2.0},
        [1.0, 4.0, 12.0],
    ),
    "each step by a parameter": (
        "let h[-1] = 1.0; let h[t in 0..3] = a * h[t - 1]; let d[t in 0..3] = @h[t] / @a",
        {"a": 2.0},
        [1.0, 4.0, 12.0],
    ),
    "by a recurrence": (
        "let h[0] = a; let h[t in 1..3] = 3.0 * h[t - 1]; let d = (@h[2] / @h, @h / @h)",
        {"a": 2.0},
        ([9.0, 3.0, 1.0], [[1.0, 0.0, 0.0], [3.0, 1.0, 0.0], [9.0, 3.0, 1.0]]),
    ),
    "by one cell": ("let y = sum[i](x[i] ** 2); let d = @y / @x[2]", {"x": X}, 4.0),
    "tuples": (
        "let p = (2.0, x); let d = @(p.0 * p.1[1], p.0) / @p",
        {"x": X},
        ((-1.0, [0.0, 2.0, 0.0]), (1.0, np.zeros(3))),
    ),
    "a third derivative": ("let y = x ** 4; let d = @(@(@y / @x) / @x) / @x", {"x": 2.0}, 48.0),
    "a Hessian at a zero": (
        "let y = prod[i](x[i]); let g = @y / @x; let d = @g / @x",
        {"x": np.array([0.0, 0.0, 3.0])},
        [[0.0, 3.0, 0.0], [3.0, 0.0, 0.0], [0.0, 0.0, 0.0]],
    ),
    "nested variables are not confused": (
        "fn slope(f, u) { @f(u) / @u }\nlet d = slope(|a| a * slope(|b| a + b, a), x)",
        {"x": 1.0},
        1.0,
    ),
    "in a reduction": ("let d = sum[i]({ let u = x[i]; @(u ** 3) / @u })", {"x": X}, 3 * X @ X),
    "in an unrolled reduction": (
        "fn slope(f, u) { @f(u) / @u }\nlet d = sum[i in 0..2](slope([sin, exp][i], x))",
        {"x": 0.0},
        2.0,
    ),
    "in a branch": (
        "let d[i] = if x[i] > 0.0 { let u = x[i]; @sqrt(u) / @u } else { -1.0 }",
        {"x": X},
        [0.5 / np.sqrt(0.5), -1.0, 0.5 / np.sqrt(2.0)],
    ),
    "a variable that is the same at each step": (
        "let d[0] = 1.0; let d[k in 1..4] = { let c = 2.0; @(c * c * d[k - 1]) / @c }",
        {},
        [1.0, 4.0, 16.0, 64.0],
    ),
    "through gradient descent": (
        """
        let w[0] = 0.0
        let w[k in 1..3] = { let now = w[k - 1]; now - rate * @((now - 4.0) ** 2) / @now }
        let d = @w[2] / @rate
        """,
        {"rate": 0.1},
        12.8,
    ),
    "Newton's method until it stops": (
        """
        fn newton(f, u) { u - f(u) / (@f(u) / @u) }
        let r[0] = 1
        let r[k in 1..50] = newton(|u| u * u - a, r[k - 1]) until abs(r[k] ** 2 - a) < 1e-13
        let d = (r[49], @r[49] / @a)
        """,
        {"a": 4.0},
        (2.0, 0.25),
    ),
    "descent on a vector, through a recurrence in the step": (
        """
        fn cost(w) { let h[-1] = 0.0; let h[t in 0..2] = 2.0 * h[t - 1] + w[t]; h[1] ** 2 }
        let d[0] = [1.0, 1.0]
        let d[k in 1..3] = { let now = d[k - 1]; now - 0.05 * @cost(now) / @now }
        """,
        {},
        [[1.0, 1.0], [0.4, 0.7], [0.1, 0.55]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_value(name):
    source, arguments, expected = CASES[name]
    assert_same(run(source, **arguments)["d"], expected)


def test_an_extended_kalman_filter_needs_no_written_jacobian():
    source = """
        fn swing(s) { [s[0] + 0.1 * s[1], s[1] - 0.1 * sin(s[0])] }
        pub fn f(start: [float; 2], steps: int) {
            let m[0] = start
            let P[0, i in 0..2, j in 0..2] = if i == j { 1.0 } else { 0.0 }
            let m[t in 1..=steps] = swing(m[t - 1])
            let P[t in 1..=steps] = {
                let s = m[t - 1]
                let F = @swing(s) / @s
                let next[i, j] = sum[k, l](F[i, k] * P[t - 1, k, l] * F[j, l])
                next
            }
            P[steps]
        }
    """
    mean, covariance = np.array([1.0, 0.2]), np.eye(2)
    got = run(source, start=mean, steps=3)
    for _ in range(3):
        jacobian = np.array([[1.0, 0.1], [-0.1 * np.cos(mean[0]), 1.0]])
        covariance = jacobian @ covariance @ jacobian.T
        mean = np.array([mean[0] + 0.1 * mean[1], mean[1] - 0.1 * np.sin(mean[0])])
    assert_same(got, covariance)


def test_single_precision_stays_single():
    source = "pub fn f(x: [float; N]) { let c = 2.0; let y = sum[i](c * x[i] ** 2); (@y / @x, @y / @c) }"
    got = run(source, x=X.astype(np.float32), float_type="f32")
    assert [each.dtype for each in got] == [np.float32, np.float32]
    assert_same(got, (4 * X, X @ X))


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("let n = 2\nlet d = @(x * n) / @n", "type-mismatch", "`n`, which is an integer"),
        ("let y = x\nlet d = @y / @(x + 1.0)", "unsupported", "with respect to a parameter"),
        ("const c = 2.0\nlet d = @(c * x) / @c", "unsupported", "with respect to a parameter"),
        ("let v = [x, x]\nlet d = @v / @v[0]", "unsupported", "the whole of `v`"),
        ("let y = x\npub fn f(x) { @x / @z }", "unknown-name", "`z`"),
        ("let h[0] = x\nlet h[k in 1..3] = @(x * h[k - 1]) / @x", "unsupported", "its own value"),
    ],
)
def test_error(source, code, words):
    raised = failure(source, x=1.5)
    assert (raised.code, raised.line) == (code, 2)
    assert words in raised.diagnostic.message
