"""Ways to write a recurrence, each exported to every target and held to the evaluator."""

import numpy as np
import onnx
import pytest

import einc
from tests.export.models import TARGETS, check

SOURCE = einc.compile("""
pub fn base_at_zero(x: [float; T, B], alpha: float = 0.25) {
    let h[0, b] = x[0, b]
    let h[t in 1..T, b] = alpha * x[t, b] + (1 - alpha) * h[t - 1, b]
    (h, h[T - 1])
}
pub fn base_in_a_branch(x: [float; T, B]) {
    let h[b, t in 0..T] = x[t, b] + if t > 0 { tanh(h[b, t - 1]) / t } else { 1.0 }
    let mean[b] = sum[t](h[b, t]) / T
    mean
}
pub fn backward_pairs(x: [float; T, B]) {
    let s[T] = (1.0, 0.0)
    let s[t in rev(0..T)]: ([float; T], [float; T]) = (s[t + 1].1 + sum[b](x[t, b]), sin(s[t + 1].0))
    s
}
pub fn windows(x: [float; T, B], P: int) {
    let h[t in -P - 3..0, b in 0..B] = 0.1 * t
    let h[t in 0..T, b] =
        x[t, b] + 0.3 * h[t - 2, b] - 0.2 * h[t - P, b] + 0.1 * sum[k in 1..=P](h[t - k, b] / k)
    h
}
pub fn all_earlier_steps(x: [float; T, B]) {
    let h[t in 0..T, b] = x[t, b] + sum[k in 0..t](h[k, b] * x[t - k, b]) / (1 + t)
    let best[b] = max[t](h[t, b])
    (h, best)
}
pub fn two_layers(x: [float; T, B]) {
    let h[-1, b in 0..B] = 0.0
    let h[t in 0..T, b] = tanh(x[t, b] + sum[c](h[t - 1, c]) / B)
    let g[-1, b in 0..B] = 0.0
    let g[t in 0..T, b] = sigmoid(sum[c](h[t, c] * cos(1.0 * b * c))) - 0.5 * g[t - 1, b]
    g[T - 1]
}
pub fn table(x: [float; T, B]) {
    let D[-1, j in -1..B] = 0.0
    let D[i in 0..T, -1] = 1.0
    let D[i in 0..T, j in 0..B] = x[i, j] + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    D
}
pub fn integers(x: [float; T, B], P: int) {
    let n[-1, b in 0..B] = 7
    let n[t in 0..T, b] = bitxor(n[t - 1, b] * -3 + (x[t, b] * 9) as int, t) % 101 + div(n[t - 1, b], -P)
    let picked[t, b] = x[mod(n[t, b], T), b]
    (n, picked)
}
pub fn clockwork(x: [float; T, B], P: int) {
    let h[-1, b in 0..B] = 0.0
    let h[t in 0..T, b] = if t % 2 ** b == 0 { h[t - 1, b] + x[t, b] * (t - 2) ** P } else { h[t - 1, b] }
    h
}
pub fn functions(x: [float; T, B]) {
    let y[t, b] = {
        let v = 3 * x[t, b]
        (expm1(v), log1p(abs(v)), log2(2 + v * v), softplus(v), logaddexp(v, 1.0), tan(v / 4), erf(v),
         atan2(v, x[0, b]), lgamma(v), v % 0.7, mod(v, 0.7), sign(v), round(v), v as i8, abs(v) ** 1.5)
    }
    y
}
pub fn roots(x: [float; T, B]) {
    let r[0, b] = 1.0 + abs(x[0, b])
    let r[k in 1..1000000000, b] = 0.5 * (r[k - 1, b] + (2 + x[0, b]) / r[k - 1, b])
        until abs(r[k, b] ** 2 - 2 - x[0, b]) < 1e-2
    r[999999999]
}
pub fn stopped_history(x: [float; T, B]) {
    let s[T] = 0.0
    let s[t in rev(0..T)] = s[t + 1] + abs(x[t, 0]) until s[t] > 0.9
    s
}
""")
NEED_A_STEP = {"base_at_zero", "roots"}


@pytest.mark.parametrize("name", vars(SOURCE))
def test_it_agrees_with_the_evaluator(name):
    kernel, random = getattr(SOURCE, name), np.random.default_rng(1)
    takes = [parameter.name for parameter in kernel.declaration.parameters]
    calls = [
        {"x": random.uniform(-1, 1, (T, B)).astype(np.float32)} | ({"P": B} if "P" in takes else {})
        for T, B in [(6, 3), (1, 2), (0, 1)]
        if T or name not in NEED_A_STEP
    ]
    files = check(kernel, calls)
    loops = {node.op_type for node in onnx.load_from_string(files["onnx"]).graph.node} & {"Scan", "Loop"}
    assert loops == {"functions": set(), "roots": {"Loop"}, "stopped_history": {"Loop"}}.get(name, {"Scan"})


def test_nan_and_ties_in_reductions():
    kernel = einc.compile("""
        pub fn f(x: [float; R, N], n: [int; R]) {
            let y[r] = (max[i](x[r, i]), argmax[i](x[r, i]),
                        argmin[i in 0..n[r]](x[r, i]), sum[i in 0..n[r]](x[r, i]))
            y
        }""").f
    x = np.float32([[1, 5, 5], [2, np.nan, 7], [np.inf, np.inf, np.nan]])
    check(kernel, [{"x": x, "n": [3, 1, 2]}], TARGETS)


def test_a_derivative_inside_a_step():
    kernel = einc.compile("""
        pub fn descend(x: [float; N], steps: int) {
            let w[0, i] = x[i]
            let w[k in 1..=steps] = {
                let v = w[k - 1]
                let loss = sum[i](v[i] ** 4) + sum[i](v[i]) ** 2
                v - 0.05 * (@loss / @v)
            }
            w[steps]
        }""").descend
    check(kernel, [{"x": np.float32([0.5, -1, 0.25]), "steps": steps} for steps in (3, 0)])


def test_a_derivative_through_a_recurrence():
    kernel = einc.compile("""
        pub fn slopes(x: [float; T], table: [float; K], key: [int; T], a: float) {
            let h[-1] = 0.0
            let h[t in 0..T] = tanh(a * h[t - 1] + x[t] * table[key[t]])
            let loss = sum[t](h[t] ** 2)
            (@loss / @x, @loss / @a, @loss / @table)
        }""").slopes
    table = np.float32([0.5, -1])
    check(
        kernel,
        [
            {"x": np.float32([0.5, -1, 2])[:T], "table": table, "key": np.array([1, 0, 1])[:T], "a": 0.7}
            for T in (3, 1)
        ],
    )


def test_a_sum_of_two_products_is_two_matrix_products():
    kernel = einc.compile("""
        pub fn f(x: [float; T, B, H], W: [float; H, H], R: [float; H, H], reset: [bool; T, B]) {
            let h[-1, b in 0..B, j in 0..H] = 0.0
            let h[t in 0..T, b, j] =
                tanh(sum[k](W[j, k] * x[t, b, k] - R[j, k] * h[t - 1, b, k])) * (1 - reset[t, b])
            h
        }""").f
    x = np.random.default_rng(2).uniform(-1, 1, (3, 2, 2)).astype(np.float32)
    files = check(kernel, [{"x": x, "W": x[0], "R": x[1], "reset": x[..., 0] > 0}])
    assert files["torch"].count(b" @ ") == 2 and b".sum(" not in files["torch"]
    assert b"keras.layers.RNN(" in files["keras"]
