"""Rings, storage in place, reductions that run with the steps, copies of single steps, and early stops."""

import numpy as np
import pytest

import einc
from tests.backend.trials import check, noise

SERIES = [(1, 1), (2, 17), (9, 64), (33, 65), (70, 3), (5, 1030)]


def smoothed(x, backward=False):
    h, last = np.empty_like(x), 0
    for t in range(len(x))[:: -1 if backward else 1]:
        h[t] = last = np.maximum(np.floor(0.5 * last), -3) + x[t]
    return h


def smoothing(result, backward=False):
    steps, base, last = ("rev(0..T)", "(T)", "t + 1") if backward else ("0..T", "-1", "t - 1")
    return f"""pub fn f(x: [float; T, B]) {{
        let h[{base}, b in 0..B] = 0.0
        let h[t in {steps}, b in 0..B]: [float; T, B] = max(floor(0.5 * h[{last}, b]), -3.0) + x[t, b]
        {result} }}"""


@pytest.mark.parametrize("backward", [False, True])
def test_a_ring_as_long_as_two_sizes(backward):
    steps, base, sign = ("rev(0..T)", "T..T + P + Q", "+") if backward else ("0..T", "-P - Q..0", "-")
    source = f"""pub fn f(x: [float; T, B], P: int, Q: int) {{
        let h[t in {base}, b in 0..B] = 0.5
        let h[t in {steps}, b in 0..B] = x[t, b] + 0.5 * h[t {sign} P, b]
            - 0.1 * sum[k in 1..=Q](h[t {sign} k, b]) / (Q + 1.0)
        let y[t in 0..T, b] = h[t, b] - h[t {sign} P {sign} Q, b]
        y }}"""

    def reference(x, P, Q):
        way = -1 if backward else 1
        h = np.r_[np.full((P + Q, x.shape[1]), 0.5), x[::way]]
        for t in range(P + Q, len(h)):
            h[t] += 0.5 * h[t - P] - 0.1 * h[t - Q : t].sum(0) / (Q + 1)
        return (h[P + Q :] - h[: len(x)])[::way]

    lags = [(1, 0), (3, 0), (3, 1), (4, 4), (2, 13), (40, 30)]
    check(source, reference, [(noise(T, B), P, Q) for T, B in SERIES[1:] for P, Q in lags])


@pytest.mark.parametrize("read", ["c - w", "c + w", "C - 1 - c"])
def test_a_row_that_reads_other_cells_of_the_last(read):
    source = f"""pub fn f(x: [float; T, C], w: int) {{
        let v[-1, c in 0..C] = 0.0
        let v[t in 0..T, c in 0..C] = if {read} >= 0 && {read} < C {{
            max(v[t - 1, c], v[t - 1, {read}] + x[t, c])
        }} else {{ v[t - 1, c] }}
        v[T - 1] }}"""

    def reference(x, w):
        C = x.shape[1]
        v, c = np.zeros(C), np.arange(C)
        at = {"c - w": c - w, "c + w": c + w, "C - 1 - c": C - 1 - c}[read]
        for row in x:
            v = np.where((at >= 0) & (at < C), np.maximum(v, v[at % C] + row), v)
        return v

    check(source, reference, [(noise(T, C), w) for T, C in SERIES for w in (0, 1, 19)])


def test_two_states_that_swap():
    source = """pub fn f(x: [float; T, B]) {
        let p[-1, b in 0..B] = 1.0; let q[-1, b in 0..B] = 2.0
        let p[t in 0..T, b in 0..B] = 0.9 * q[t - 1, b] + x[t, b]
        let q[t in 0..T, b in 0..B] = p[t - 1, b] - sum[k](p[t, k]) / (4.0 * B)
        (p[T - 1], q[T - 1]) }"""

    def reference(x):
        p, q = 1, 2
        for row in x:
            p, q = 0.9 * q + row, p - (0.9 * q + row).mean() / 4 + 0 * row
        return p, q

    check(source, reference, [(noise(T, B),) for T, B in SERIES])


REDUCTIONS = {
    "let a[b] = argmax[t](h[t, b]); let i[b] = argmin[t](h[t, b]); (a, i)": lambda h: (
        h.argmax(0),
        h.argmin(0),
    ),
    "let n[b] = any[t](h[t, b] > 4.0); (n, max[t, b](h[t, b]), sum[t, b](h[t, b]))": lambda h: (
        (h > 4).any(0),
        h.max(),
        h.sum(),
    ),
    "let d[b] = sum[t in 0..T - 1](abs(h[t + 1, b] - h[t, b])); d": lambda h: abs(np.diff(h, axis=0)).sum(0),
    "let r[b] = max[t](h[t, b] - h[0, b]); r": lambda h: (h - h[0]).max(0),
    "argmax[t, b](h[t, b])": lambda h: np.unravel_index(h.argmax(), h.shape),
    "let y[t, b] = h[t, b] - h[0, b]; (y, h[T - 1], h[div(T, 2), B - 1])": lambda h: (
        h - h[0],
        h[-1],
        h[len(h) // 2, -1],
    ),
}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("result", REDUCTIONS)
def test_what_is_read_from_the_steps(result, backward):
    cases = [(np.round(noise(T, B) * 3),) for T, B in SERIES]
    cases.append((np.where(noise(40, 19, low=0) < 0.02, np.nan, np.round(noise(40, 19) * 3)).astype("f4"),))
    check(smoothing(result, backward), lambda x: REDUCTIONS[result](smoothed(x, backward)), cases)


def halved(x, limit=1.0):
    """Each value halved until it is at most the limit, and the number of steps."""
    counts = np.ceil(np.log2(np.maximum(x / limit, 1)))
    return x / 2**counts, counts


STARTS = [(2 ** noise(B, low=-3, high=40, dtype="f8"), 10**12) for B in (0, 1, 7, 16, 67, 1030)]


def test_each_of_a_batch_stops_by_itself():
    source = """pub fn f(x: [float; B], S: int) {
        let v[0, b] = x[b]; let n[0, b in 0..B] = 0
        let v[t in 1..=S, b in 0..B] = 0.5 * v[t - 1, b] until v[t, b] <= 1.0 && n[t, b] >= 0
        let n[t in 1..=S, b in 0..B] = n[t - 1, b] + (v[t - 1, b] > 0.0)
        (v[S], n[S], v[S - 5], v[3]) }"""

    def reference(x, S):
        v, n = halved(x)
        return v, n, v, np.maximum(v, x / 8)

    check(source, reference, STARTS)


def test_all_of_a_vector_stops_together():
    source = """pub fn f(x: [float; B], S: int) {
        let v[0, b] = x[b]
        let v[t in 1..=S, b in 0..B] = 0.5 * v[t - 1, B - 1 - b] until all[k](v[t, k] <= 1.0)
        v[S] }"""

    def reference(x, S):
        while not all(x <= 1):
            x = 0.5 * x[::-1]
        return x

    check(source, reference, STARTS)


def test_a_stop_inside_each_step_of_another():
    source = """pub fn f(x: [float; B], S: int) {
        let v[0, b] = x[b]
        let v[t in 1..=S, b in 0..B] = {
            let u[0] = 3.0 * v[t - 1, b]
            let u[k in 1..=S] = 0.5 * u[k - 1] until u[k] <= 0.8 * v[t - 1, b]
            u[S]
        } until v[t, b] <= 1.0
        v[S] }"""

    def reference(x, S):
        while any(x > 1):
            x = np.where(x > 1, 3 * x / 4, x)
        return x

    check(source, reference, STARTS)


def test_a_stop_in_reverse_that_reaches_two_steps():
    source = """pub fn f(x: [float; B], S: int) {
        let v[t in S..S + 2, b in 0..B] = x[b]
        let v[t in rev(0..S), b in 0..B] = 0.25 * (v[t + 1, b] + v[t + 2, b]) until v[t, b] <= 1.0
        v[0] }"""

    def reference(x, S):
        before = x
        while any(x > 1):
            before, x = x, np.where(x > 1, 0.25 * (x + before), x)
        return x

    check(source, reference, STARTS)


def test_one_cell_of_an_iteration_that_runs_at_each_step_of_a_filter():
    source = """pub fn f(x: [float; T], S: int) {
        let h[0] = x[0]
        let h[t in 1..T] = 0.5 * h[t - 1] + x[t]
        let r[0, t] = h[t]
        let r[k in 1..=S, t in 0..T] = 0.125 * r[k - 1, t] until r[k, t] < 0.5
        r[S, T - 1] }"""
    assert einc.compile(source).f(np.array([1.0, 2.0]), 10**12) == 2.5 / 8


def test_a_stopped_stencil():
    source = """pub fn f(x: [float; N, M], S: int) {
        let u[0, i, j] = x[i, j]
        let u[t in 1..=S, i in 0..N, j in 0..M] =
            0.25 * (u[t - 1, max(i - 1, 0), j] + u[t - 1, i, min(j + 1, M - 1)])
            until max[p, q](abs(u[t, p, q] - u[t - 1, p, q])) < 1e-6
        u[S] }"""

    def reference(u, S):
        while True:
            wide = np.pad(u, 1, "edge")
            before, u = u, 0.25 * (wide[:-2, 1:-1] + wide[1:-1, 2:])
            if abs(u - before).max() < 1e-6:
                return u

    check(source, reference, [(noise(N, M, dtype="f8"), 10**12) for N, M in [(1, 1), (70, 19), (5, 130)]])


def test_a_constant_background_that_spreads_with_the_steps():
    source = """pub fn f(x: [float; B, B]) {
        let d[t in -1..B, b in -1..B] = 0.5
        let d[t in 0..B, b in t..B] = x[t, b] + 0.5 * max(d[t - 1, b], e[t, b - 1])
        let e[t in -1..B, b in -1..B] = 0.25
        let e[t in 0..B, b in 0..B] = d[t, b - 1] - d[t - 1, b]
            + if b + 1 < B { d[t - 1, b + 1] } else { 0.0 }
        let y[t in 0..B, b in 0..B] = e[t, b]
        y }"""

    def reference(x):
        B = len(x)
        d, e = np.full((B + 1, B + 1), 0.5), np.full((B + 1, B + 1), 0.25)
        for t, b in np.ndindex(B, B):
            e[t, b] = d[t, b - 1] - d[t - 1, b] + (d[t - 1, b + 1] if b + 1 < B else 0)
            if b >= t:
                d[t, b] = x[t, b] + 0.5 * max(d[t - 1, b], e[t, b - 1])
        return e[:-1, :-1]

    check(source, reference, [(noise(B, B),) for B in (1, 8, 19)])
