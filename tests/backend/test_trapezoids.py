"""Stencils tiled in time: blocks of 16 steps, over bands of at least 32 rows."""

import numpy as np
import pytest

from tests.backend.trials import check, noise

TILED = "tiled in time"
LINES = [(3, 2), (5, 0), (33, 1), (64, 16), (65, 17), (131, 33), (400, 50), (1001, 35)]
PLATES = [(3, 3, 2), (5, 40, 0), (33, 5, 17), (70, 19, 16), (200, 70, 35), (301, 33, 18)]


@pytest.mark.parametrize("result", ["u[S]", "u"])
def test_a_line_with_fixed_ends(result):
    source = f"""pub fn f(x: [float; N], S: int) {{
        let u[t in 0..=S, i] = x[i]
        let u[t in 1..=S, i in 1..N - 1] = 0.6 * u[t - 1, i - 1] - 0.4 * u[t - 1, i + 1] + x[i]
        {result} }}"""

    def reference(x, S):
        u = np.tile(x, (S + 1, 1))
        for t in range(1, S + 1):
            u[t, 1:-1] += 0.6 * u[t - 1, :-2] - 0.4 * u[t - 1, 2:]
        return u if result == "u" else u[S]

    check(source, reference, [(noise(N), S) for N, S in LINES], TILED)


@pytest.mark.parametrize("taps", [3, 11])
def test_a_line_with_weights_for_each_cell(taps):
    half = taps // 2
    source = f"""pub fn f(x: [float; N], w: [float; N, {taps}], S: int) {{
        let u[t in 0..=S, i] = x[i]
        let u[t in 1..=S, i in {half}..N - {half}] = x[i] + sum[k](w[i, k] * u[t - 1, i + k - {half}])
        u[S] }}"""

    def reference(x, w, S):
        u = x.copy()
        for _ in range(S):
            windows = np.lib.stride_tricks.sliding_window_view(u, taps)
            u[half:-half] = x[half:-half] + (w[half:-half] * windows).sum(1)
        return u

    check(source, reference, [(noise(N), noise(N, taps) / taps, S) for N, S in LINES[2:]])


def test_a_wave_reads_two_steps_back():
    source = """pub fn f(x: [float; N, M], S: int) {
        let u[t in -1..=S, i, j] = x[i, j]
        let u[t in 1..=S, i in 1..N - 1, j in 1..M - 1] = 1.2 * u[t - 1, i, j] - u[t - 2, i, j]
            + 0.2 * (u[t - 1, i - 1, j] + u[t - 1, i + 1, j] + u[t - 1, i, j - 1] + u[t - 1, i, j + 1])
        u[S] }"""

    def reference(x, S):
        old, u = x, x
        for _ in range(S):
            new = x.copy()
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            new[1:-1, 1:-1] = (1.2 * u - old)[1:-1, 1:-1] + 0.2 * around
            old, u = u, new
        return u

    check(source, reference, [(noise(N, M, dtype="f8"), S) for N, M, S in PLATES], TILED)


def test_two_fields_that_leap_over_each_other():
    source = """pub fn f(x: [float; N], S: int) {
        let e[0, i] = x[i]; let h[0, i in 0..N - 1] = 0.0
        let h[t in 1..=S, i in 0..N - 1] = h[t - 1, i] + 0.5 * (e[t - 1, i + 1] - e[t - 1, i])
        let e[t in 1..=S, i in 0..N] = 0.0
        let e[t in 1..=S, i in 1..N - 1] = e[t - 1, i] + 0.5 * (h[t, i] - h[t, i - 1])
        (e[S], h[S]) }"""

    def reference(e, S):
        h = np.zeros(len(e) - 1)
        for _ in range(S):
            h = h + 0.5 * np.diff(e)
            e = np.r_[0, e[1:-1] + 0.5 * np.diff(h), 0]
        return e, h

    check(source, reference, [(noise(N), S) for N, S in LINES], TILED)


def test_three_fields_on_a_plate():
    source = """pub fn f(x: [float; N, M], S: int) {
        let e[0, i, j] = x[i, j]; let p[0, i in 0..N - 1, j in 0..M] = 0.0
        let q[0, i in 0..N, j in 0..M - 1] = 0.0
        let p[t in 1..=S, i in 0..N - 1, j in 0..M] =
            p[t - 1, i, j] + 0.5 * (e[t - 1, i + 1, j] - e[t - 1, i, j])
        let q[t in 1..=S, i in 0..N, j in 0..M - 1] =
            q[t - 1, i, j] + 0.5 * (e[t - 1, i, j + 1] - e[t - 1, i, j])
        let e[t in 1..=S, i in 0..N, j in 0..M] = e[t - 1, i, j]
        let e[t in 1..=S, i in 1..N - 1, j in 1..M - 1] =
            e[t - 1, i, j] + 0.5 * (p[t, i, j] - p[t, i - 1, j] + q[t, i, j] - q[t, i, j - 1])
        e[S] }"""

    def reference(e, S):
        p = q = 0
        for _ in range(S):
            p, q = p + 0.5 * np.diff(e, axis=0), q + 0.5 * np.diff(e, axis=1)
            e[1:-1, 1:-1] += 0.5 * (np.diff(p, axis=0)[:, 1:-1] + np.diff(q, axis=1)[1:-1])
        return e

    check(source, reference, [(noise(N, M), S) for N, M, S in PLATES], TILED)


def test_edges_that_copy_their_neighbours():
    source = """pub fn f(x: [float; N, M], S: int) {
        let u[0, i, j] = x[i, j]
        let u[t in 1..=S, i in 1..N - 1, j in 1..M - 1] =
            0.3 * (u[t - 1, i - 1, j] + u[t - 1, i + 1, j] - u[t - 1, i, j - 1]) + x[i, j]
        let u[t in 1..=S, i in 1..N - 1, 0] = u[t, i, 1]
        let u[t in 1..=S, i in 1..N - 1, M - 1] = u[t, i, M - 2]
        let u[t in 1..=S, 0, j in 0..M] = u[t, 1, j]
        let u[t in 1..=S, N - 1, j in 0..M] = u[t, N - 2, j]
        u[S] }"""

    def reference(x, S):
        u = x
        for _ in range(S):
            u = np.pad(0.3 * (u[:-2, 1:-1] + u[2:, 1:-1] - u[1:-1, :-2]) + x[1:-1, 1:-1], 1, "edge")
        return u

    check(source, reference, [(noise(N, M), S) for N, M, S in PLATES])


def test_a_block_with_clamped_reads_two_rows_away():
    source = """pub fn f(x: [float; N, M, K], S: int) {
        let u[0, i, j, k] = x[i, j, k]
        let u[t in 1..=S, i in 0..N, j in 0..M, k in 0..K] = x[i, j, k] + 0.3 * (u[t - 1, max(i - 2, 0), j, k]
            - u[t - 1, min(i + 1, N - 1), j, max(k - 1, 0)] + if j > 0 { u[t - 1, i, j - 1, k] } else { 0.0 })
        u[S] }"""

    def reference(x, S):
        u = x
        for _ in range(S):
            wide = np.pad(u, [(2, 1), (0, 0), (1, 0)], "edge")
            u = x + 0.3 * (wide[:-3, :, 1:] - wide[3:, :, :-1] + np.pad(u, [(0, 0), (1, 0), (0, 0)])[:, :-1])
        return u

    check(
        source,
        reference,
        [(noise(*shape), S) for *shape, S in [(1, 1, 1, 2), (150, 3, 18, 35), (300, 2, 5, 17)]],
    )


def test_a_ring_of_cells_is_not_cut_into_bands():
    source = """pub fn f(x: [float; N], S: int) {
        let u[0, i] = x[i]
        let u[t in 1..=S, i in 0..N] = 0.9 * u[t - 1, mod(i - 1, N)] + 0.1 * u[t - 1, mod(i + 1, N)]
        u[S] }"""

    def reference(u, S):
        for _ in range(S):
            u = 0.9 * np.roll(u, 1) + 0.1 * np.roll(u, -1)
        return u

    check(source, reference, [(noise(N), S) for N, S in LINES])


def test_a_value_shared_within_a_row_and_a_total_over_the_steps():
    source = """pub fn f(x: [float; N], S: int) {
        let u[0, i] = x[i]; let v[0, i] = -x[i]
        let r[t in 1..=S, i in 0..N] = tanh(u[t - 1, i] * v[t - 1, i])
        let u[t in 1..=S, i in 0..N] = x[i] + 0.2 * r[t, i] + if i >= 2 { 0.4 * v[t - 1, i - 2] } else { 0.0 }
        let v[t in 1..=S, i in 0..N] = 0.1 * r[t, i] + if i < N - 1 { 0.5 * u[t - 1, i + 1] } else { 0.0 }
        let total[i] = sum[t](u[t, i])
        (total, v[S]) }"""

    def reference(x, S):
        u, v, total = x, -x, x
        for _ in range(S):
            r = np.tanh(u * v)
            u, v = x + 0.2 * r + 0.4 * np.r_[0, 0, v[:-2]], 0.1 * r + 0.5 * np.r_[u[1:], 0]
            total = total + u
        return total, v

    check(source, reference, [(noise(N), S) for N, S in LINES], TILED)


def test_a_contraction_in_each_row():
    source = """pub fn f(x: [float; N, M], w: [float; M, M], S: int) {
        let u[t in 0..=S, i, j] = x[i, j]
        let u[t in 1..=S, i in 1..N - 1, j in 0..M] =
            x[i, j] + sum[k](w[j, k] * (u[t - 1, i - 1, k] - u[t - 1, i + 1, k]))
        u[S] }"""

    def reference(x, w, S):
        u = x.copy()
        for _ in range(S):
            u[1:-1] = x[1:-1] + (u[:-2] - u[2:]) @ w.T
        return u

    check(source, reference, [(noise(N, M), noise(M, M) / M, S) for N, M, S in PLATES])


def test_edges_that_repeat_their_last_cell():
    source = """pub fn f(start: [float; N, M], steps: int) {
        let u[0, i, j] = start[i, j]
        let u[t in 1..=steps, i in 0..N, j in 0..M] =
            0.4 * u[t - 1, max(i - 1, 0), j] + 0.3 * u[t - 1, min(i + 2, N - 1), j]
            + 0.3 * u[t - 1, i, max(j - 1, 0)]
        u[steps]
    }"""

    def reference(u, steps):
        for _ in range(steps):
            wide = np.pad(u, 2, "edge")
            u = 0.4 * wide[1:-3, 2:-2] + 0.3 * wide[4:, 2:-2] + 0.3 * wide[2:-2, 1:-3]
        return u

    cases = [(noise(N, M), steps) for N, M, steps in ((1, 1, 3), (2, 5, 2), (3, 40, 17), (300, 19, 35))]
    check(source, reference, cases, "tiled in time")
