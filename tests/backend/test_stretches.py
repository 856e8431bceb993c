"""Loops that are split or closed up, so that their main part runs without checks, copies or idle passes."""

import numpy as np
import pytest
from scipy.signal import lfilter

import einc
from einc.compiler.ir.expressions import Check
from einc.compiler.ir.loops import For, Store, statements
from einc.compiler.ir.traversal import walk
from einc.compiler.pipeline import Settings, plan
from tests.backend.trials import check, noise, program_for, whole

KNAPSACK = """pub fn f(w: [TYPE; N], value: [float; N], C: int) {
    let best[-1, c in 0..=C] = 0.0
    let best[i in 0..N, c in 0..=C] =
        if w[i] <= c { max(best[i - 1, c], best[i - 1, c - w[i]] + value[i]) } else { best[i - 1, c] }
    best[N - 1]
}"""


def planned_statements(source, *arguments):
    return list(statements(plan(program_for(source, arguments), Settings()).routine.body))


@pytest.mark.parametrize(("name", "dtype"), [("int", "i8"), ("i32", "i4")])
def test_most_of_a_row_runs_without_checks(name, dtype):
    def reference(weights, values, capacity):
        best = np.zeros(capacity + 1)
        for weight, value in zip(weights, values, strict=True):
            if weight <= capacity:
                best[weight:] = np.maximum(best[weight:], best[: capacity + 1 - weight] + value)
        return best

    source = KNAPSACK.replace("TYPE", name)
    extremes = np.array([0, 3, np.iinfo(dtype).max, 70, 71], dtype)
    cases = [(whole(9, high=40, dtype=dtype), noise(9, low=0), capacity) for capacity in (0, 5, 131)]
    check(source, reference, [*cases, (extremes, noise(5, low=0), 70)], "lanes over c")
    steps = [
        s.value for s in planned_statements(source, *cases[0]) if isinstance(s, Store) and s.array == "best"
    ]
    bodies = [list(walk(value)) for value in steps]
    assert any(len(nodes) > 6 and not any(isinstance(node, Check) for node in nodes) for nodes in bodies)


def test_a_check_beside_the_stretch_still_fails():
    kernel = einc.compile(KNAPSACK.replace("TYPE", "int")).f
    with pytest.raises(einc.EincError, match="out-of-bounds"):
        kernel(np.array([2, -3]), np.ones(2), 100)


def test_rows_that_share_a_vector_keep_their_own_thresholds():
    source = """pub fn f(lag: [int; B], x: [float; T, B]) {
        let y[t in 0..T, b] = x[t, b] + if lag[b] <= t { 0.5 * y[t - lag[b], b] } else { 0.0 }
        y
    }"""

    def reference(lag, x):
        y = x.copy()
        for t, b in np.ndindex(y.shape):
            y[t, b] += 0.5 * y[t - lag[b], b] if lag[b] <= t else 0
        return y

    check(source, reference, [(whole(19, low=1, high=9, dtype="i8"), noise(30, 19))], "lanes outermost")


def test_a_batch_that_does_not_fill_its_vectors_takes_one_pass():
    source = """pub fn f(a: [float; B], x: [float; B, T], z: [float; T, B]) {
        let h[b in 0..B, -1] = a[b]
        let h[b, t in 0..T] = min(a[b] * h[b, t - 1] + x[b, t], z[t, b])
        let last[b] = h[b, T - 1]
        (h, last)
    }"""

    def reference(a, x, z):
        h = [a]
        for t in range(len(z)):
            h.append(np.minimum(a * h[-1] + x[:, t], z[t]))
        return np.array(h[1:]).T, h[-1]

    cases = [(noise(B), noise(B, 21), noise(21, B)) for B in (1, 17, 31, 33, 47, 61, 64, 64 + 35)]
    check(source, reference, cases, "lanes outermost", widths=[64])


def test_a_step_through_a_function_is_not_copied():
    source = """pub fn f(start: [float; N], steps: int) {
        let u[0] = start
        let u[t in 1..=steps] = smooth(u[t - 1])
        u[steps]
    }
    fn smooth(u: [float; N]) {
        let next[i] = u[i]
        let next[i in 1..N - 1] = 0.5 * (u[i - 1] + u[i + 1])
        next
    }"""

    def reference(u, steps):
        for _ in range(steps):
            u = np.concatenate([u[:1], (u[:-2] + u[2:]) / 2, u[1:][-1:]])
        return u

    check(source, reference, [(noise(N), 19) for N in (1, 2, 3, 90)], "tiled in time")
    assert not any(
        isinstance(s, Store) and "next" in s.array for s in planned_statements(source, noise(3), 1)
    )


def test_a_scaled_state_is_not_stored():
    source = """pub fn f(fade: [float; T], x: [float; T, N]) {
        let h[-1, i in 0..N] = 0.0
        let faded[t in 0..T, i in 0..N] = fade[t] * h[t - 1, i]
        let total[t in 0..T] = sum[i](faded[t, i])
        let h[t in 0..T, i] = faded[t, i] + x[t, i] * total[t]
        h
    }"""
    found = planned_statements(source, noise(2), noise(2, 2))
    assert not any(isinstance(s, Store) and s.array == "faded" for s in found)


def test_the_half_of_a_table_that_nothing_reads_is_not_filled():
    source = """pub fn f(x: [float; N + 1]) {
        let v[N, j in 0..=N] = x[j]
        let v[t in rev(0..N), j in 0..=t] = 0.5 * (v[t + 1, j + 1] + v[t + 1, j])
        v[0, 0]
    }"""

    def reference(v):
        while len(v) > 1:
            v = (v[1:] + v[:-1]) / 2
        return v[0]

    check(source, reference, [(noise(N),) for N in (1, 2, 40)], "lanes over j")
    rows = [s for s in planned_statements(source, noise(3)) if isinstance(s, For) and s.index == "j"]
    assert all(len(list(walk(s.value))) > 1 for s in statements(rows) if isinstance(s, Store))


def test_a_short_delay_line_goes_cell_by_cell():
    source = """pub fn f(b: [float; K + 1], a: [float; K + 1], x: [float; T]) {
        let z[t in -1..T, k in 0..=K] = 0.0
        let y[t in 0..T] = b[0] * x[t] + z[t - 1, 0]
        let z[t in 0..T, k in 0..K] = z[t - 1, k + 1] + b[k + 1] * x[t] - a[k + 1] * y[t]
        y
    }"""
    cases = [(noise(K + 1), np.r_[1, noise(K) / 20].astype("f4"), noise(50)) for K in (0, 1, 6, 7, 19)]
    check(source, lfilter, cases, "lanes over k")


@pytest.mark.parametrize("fits", ["c + w[i] < C", "C - w[i] > c", "c <= C - 1 - w[i]"])
def test_a_stretch_ends_where_its_condition_does(fits):
    source = f"""pub fn f(w: [int; N], x: [float; N, C]) {{
        let v[-1, c in 0..C] = 0.0
        let v[i in 0..N, c in 0..C] = x[i, c] + if {fits} {{ v[i - 1, c + w[i]] }} else {{ 7.0 }}
        v[N - 1] }}"""

    def reference(weights, x):
        v = np.zeros(x.shape[1])
        for weight, row in zip(weights, x, strict=True):
            v = row + np.r_[v[weight:], np.full(weight, 7.0)][: len(v)]
        return v

    check(source, reference, [([0, 1, 19, 3, 50, 2], noise(6, C)) for C in (1, 16, 37, 130)])
