"""Reads that the compiler rewrites: sampled steps, wrapped subscripts, and sums over earlier steps."""

import numpy as np
import pytest
from scipy.signal import lfilter

import einc
from tests.backend.trials import check, noise

SAMPLED = """pub fn f(x: [float; T, B], every: int) {{
    let h[-1, b in 0..B] = 0.0
    let h[t in 0..T, b] = 0.9 * h[t - 1, b] + x[t, b]
    let kept[b in 0..B, k in 0..T / {period}] = h[{step}, b]
    kept
}}"""


@pytest.mark.parametrize(
    ("period", "step"),
    [("5", "5 * k + 2"), ("every", "k * every"), ("every", "(k + 1) * every - 1"), ("5", "T - 1 - 5 * k")],
)
def test_only_every_nth_step_is_kept(period, step):
    def reference(x, every):
        names = {"every": every, "T": len(x)}
        steps = eval(step, {"k": np.arange(len(x) // eval(period, names)), **names})
        return lfilter([1], [1, -0.9], x, axis=0)[steps].T

    source = SAMPLED.format(period=period, step=step)
    check(
        source, reference, [(noise(t, b), every) for t, b, every in ((1, 3, 1), (70, 17, 7), (133, 40, 64))]
    )
    assert einc.compile(source).f.explain(noise(1000, 8), 10).families["h"].window == 1


@pytest.mark.parametrize(
    ("left", "right", "mode"),
    [("mod(i - 2, N)", "(i + 1) % N", "wrap"), ("max(i - 2, 0)", "clamp(i + 1, 0, N - 1)", "edge")],
)
def test_the_inside_of_a_wrapped_or_clamped_stencil_takes_lanes(left, right, mode):
    def reference(x, steps):
        for _ in range(steps):
            wider = np.pad(x, (2, 1), mode)
            x = 0.6 * wider[:-3] + 0.4 * wider[3:]
        return x

    source = f"""pub fn f(x: [float; N], S: int) {{
        let u[0, i] = x[i]
        let u[t in 1..=S, i in 0..N] = 0.6 * u[t - 1, {left}] + 0.4 * u[t - 1, {right}]
        u[S]
    }}"""
    check(source, reference, [(noise(n), 19) for n in (1, 2, 3, 4, 67, 300)])
    assert "0.6 * u[t - 1, i - 2] + 0.4 * u[t - 1, i + 1]" in einc.compile(source).f.source(noise(9), 2)


@pytest.mark.parametrize(("order", "reaches"), [("3", "linear scan"), ("P", "")])
def test_a_sum_over_earlier_steps(order, reaches):
    source = f"""pub fn f(a: [float; {order}], x: [float; T]) {{
        let y[t in -{order}..0] = 0.0
        let y[t in 0..T] = x[t] + sum[k](a[k] * y[t - 1 - k])
        y
    }}"""
    cases = [(np.float32([0.5, -0.3, 0.1]), noise(n)) for n in (1, 18, 2100)]
    check(source, lambda a, x: lfilter([1], [1, *-a], x), cases, reaches)


def test_a_vector_state_is_scanned():
    def reference(matrix, x):
        state, seen = np.zeros(2), []
        for value in x:
            state = matrix @ state + value
            seen.append(state[0] - 2 * state[1])
        return np.array(seen), state

    source = """pub fn f(A: [float; 2, 2], x: [float; T]) {
        let s[-1, i in 0..2] = 0.0
        let s[t in 0..T, i] = sum[k](A[i, k] * s[t - 1, k]) + x[t]
        let y[t] = s[t, 0] - 2.0 * s[t, 1]
        (y, s[T - 1])
    }"""
    matrices = np.float32([[[0.5, 0.3], [-0.4, 0.8]], [[1.001, 0], [0, 0.2]]])
    check(source, reference, [(m, noise(n)) for m in matrices for n in (1, 19, 1100)], "linear scan")


def test_a_reduction_in_a_subscript_that_is_checked_to_be_earlier():
    kernel = einc.compile("""pub fn f(x: [float; N, B], k: [int; T], P: int) {
        h[t in N - P..N, b in 0..B] = 1.0
        h[t in rev(0..N - P), b in 0..B] = if t <= b { h[t + P, mod(sum[i](k[i]), B)] } else { x[t, b] }
        h
    }""").f
    x = np.arange(8.0).reshape(4, 2)
    assert kernel(x, np.array([1, 1]), 1).tolist() == [[2, 2], [2, 4], [4, 5], [1, 1]]


def test_a_filter_on_earlier_steps_is_a_window():
    def reference(x, width):
        h = np.zeros(x.shape)
        for t in range(len(x)):
            h[t] = x[t] + 0.1 * h[max(0, t - width) : t].sum(0)
        return h[-1]

    source = """pub fn f(x: [float; T, B], W: int) {
        let past[t in 0..T, b in 0..B] = sum[k in 0..t](h[k, b]) where k >= t - W
        let h[t in 0..T, b in 0..B] = x[t, b] + 0.1 * past[t, b]
        h[T - 1]
    }"""
    check(source, reference, [(noise(t, 17), width) for t in (1, 40) for width in (0, 3, 50)])
    assert einc.compile(source).f.explain(noise(99, 4), 3).families["h"].window == "W"
