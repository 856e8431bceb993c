"""Calls from source: a wrong shape is reported at the call with both sizes, and types are kept."""

import re

import numpy as np
import pytest

import einc
from tests.stdlib.interpreting import interpreted

SHAPES = {"u": 3, "v": 5, "A": (3, 3), "B": (5, 3), "sos": (3, 6)}

# In each call the named argument has 5 where 3 belongs, or the reverse.
CALLS = [
    ("signal::lfilter([1, 2, 3, 4], 1, v, zi = v)", "zi"),
    ("signal::envelope(B, 1, 1, u)", "zi"),
    ("signal::lms(u, v, 2, 0.1)", "d"),
    ("series::cumsum(B, initial = v)", "initial"),
    ("series::ewm(B, span = 2, state = (v, u, u as int))", "state"),
    ("series::holt_winters(B, 0.1, 0.1, 0.1, u, v, A)", "initial_trend"),
    ("series::arma(v, u, u, (v, u))", "state"),
    ("series::arma_residuals(v, u, u, (v, u))", "state"),
    ("series::garch(v, 1, u, u, (v, u))", "state"),
    ("series::kalman_filter(B, A, A, A, A, v, A)", "m0"),
    ("dp::edit_distance(A as int, B as int)", "b"),
    ("dp::dtw(A, B)", "y"),
    ("dp::viterbi(u, B, A)", "transition"),
    ("dp::hmm_forward(u, B, A)", "transition"),
    ("ode::verlet(|t, x| x, u, v, u)", "v0"),
    ("linalg::matmul(A, B)", "b"),
    ("linalg::solve(A, v)", "b"),
    ("linalg::cholesky(B)", "a"),
    ("linalg::solve_tridiagonal([1, 1], u, [1, 1], v)", "b"),
]


@pytest.mark.parametrize(("call", "argument"), CALLS)
def test_a_wrong_shape_is_reported_at_the_call(call, argument):
    module = interpreted(f"pub fn f({', '.join(SHAPES)}) {{\n    std::{call}\n}}")
    with pytest.raises(einc.ShapeError) as caught:
        module.f(*map(np.ones, SHAPES.values()))
    message = caught.value.diagnostic.message
    assert (caught.value.diagnostic.span.file, caught.value.line) == ("<source>", 2)
    function = re.split("::|[(]", call)[1]
    assert message.startswith((f"`{argument}` of `{function}` has", f"in `{function}`, `{argument}` has"))
    assert {"3", "5"} <= set(re.findall(r"\d+", message))


@pytest.mark.parametrize(
    "call",
    [
        "signal::lfilter(1, [1, 0.5], A, zi = [[0], [0], [0]])",
        "signal::sosfilt([[1, 2, 3, 1, 0.5, 0]], A)",
        "signal::envelope(A, 1, 2)",
        "signal::lms(u, u, 2, 0.1, true)",
        "series::ewm(A, halflife = 2)",
        "series::holt_winters(u, 0.1, 0.1, 0.1, 0, 0, [0, 0])",
        "series::arma_residuals(u, [0.5], [0.5], return_state = true)",
        "series::garch(u, 1, 0.1, 0.8)",
        "dp::soft_dtw(u, u)",
        "dp::forward_backward(u, A, A)",
        "ode::verlet(|t, x| -x, u, u, [0, 1])",
        "ode::euler_maruyama(|t, y| y, |t, y| 1, u, [0, 1])",
        "linalg::solve(A + std::linalg::eye(3), u)",
        "math::polyval([1, 2], u)",
    ],
)
def test_f32_stays_f32_beside_literals(call):
    def types(result):
        return set().union(*map(types, result)) if isinstance(result, tuple) else {result.dtype.name}

    module = interpreted(f"pub fn f(u: [float; N], A: [float; N, N]) {{ std::{call} }}")
    assert types(module.f(np.ones(3, np.float32), np.ones((3, 3), np.float32))) == {"float32"}
