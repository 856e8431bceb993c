"""Blocks of steps, packed operands, and rows that reach the lanes through transposed tiles."""

import numpy as np
import pytest

from tests.backend.trials import check, noise, whole

BLOCKS = "in blocks of steps"
TRANSPOSED = "in transposed tiles"
# A block has 32 steps, a transposed tile 64, and a register tile up to 64 lanes by 4 rows.
CELLS = [(0, 2, 3), (1, 1, 1), (31, 3, 17), (32, 4, 16), (33, 5, 65), (70, 1, 70), (5, 37, 33)]
ROWS = [(1, 0), (0, 5), (1, 1), (3, 63), (16, 64), (17, 65), (65, 130), (131, 17)]


@pytest.mark.parametrize("backward", [False, True])
def test_projections_before_and_after_a_cell(backward):
    steps, base, last = ("rev(0..T)", "(T)", "t + 1") if backward else ("0..T", "-1", "t - 1")
    source = f"""pub fn f(x: [float; T, B, H], W: [float; H, H], R: [float; H, H]) {{
        let h[{base}, b in 0..B, i in 0..H] = 0.1
        let h[t in {steps}, b in 0..B, i in 0..H] =
            tanh(sum[k](W[i, k] * x[t, b, k]) + sum[k](R[i, k] * h[{last}, b, k]))
        let y[t in 0..T, b, i] = sum[k](W[k, i] * (h[t, b, k] - h[{last}, b, k]))
        y }}"""

    def reference(x, W, R):
        h, y = 0.1 + np.zeros(x.shape[1:]), np.empty_like(x)
        for t in range(len(x))[:: -1 if backward else 1]:
            before, h = h, np.tanh(x[t] @ W.T + h @ R.T)
            y[t] = (h - before) @ W
        return y

    cases = [(noise(T, B, H), noise(H, H), noise(H, H, low=-2) / H / 2) for T, B, H in CELLS]
    check(source, reference, cases, BLOCKS)


def test_dear_work_round_one_scalar_state():
    source = """pub fn f(x: [float; T]) {
        let drive[t in 0..T] = exp(x[t]) * sin(x[t]); let h[t in -2..0] = 0.0
        let h[t in 0..T] = min(0.5 * h[t - 1], 0.3) + drive[t]
        let y[t in 0..T] = tanh(h[t] * h[t - 2]) + drive[t]
        (y, sum[t](exp(-abs(h[t])))) }"""

    def reference(x):
        drive, h = np.exp(x) * np.sin(x), [0, 0]
        for value in drive:
            h.append(min(0.5 * h[-1], 0.3) + value)
        h = np.array(h)
        return np.tanh(h[2:] * h[:-2]) + drive, np.exp(-abs(h[2:])).sum()

    check(source, reference, [(noise(T),) for T in (0, 1, 31, 32, 33, 64, 65, 200)], BLOCKS)


def test_gates_at_offsets_into_one_matrix():
    source = """pub fn f(x: [float; T, B, H], R: [float; 3 * H, H]) {
        let h[-1, b in 0..B, i in 0..H] = 0.5
        let h[t in 0..T, b in 0..B, i in 0..H] = x[t, b, i] + sum[k](R[H + i, k] * h[t - 1, b, k])
            - sum[k in 1..H](R[i + 1, k] * h[t - 1, b, k - 1])
            + if i >= 2 { sum[k](R[i - 2, k] * h[t - 1, b, k]) } else { sum[k](R[3 * H - 1 - i, k]) }
        h }"""

    def reference(x, R):
        H = x.shape[2]
        h, result = 0.5 + np.zeros(x.shape[1:]), np.empty_like(x)
        for t in range(len(x)):
            last = np.where(np.arange(H) >= 2, h @ R[np.arange(H) - 2].T, R[::-1][:H].sum(1))
            result[t] = h = x[t] + h @ R[H : 2 * H].T - h[:, :-1] @ R[1 : H + 1, 1:].T + last
        return result

    check(source, reference, [(noise(T, B, H), noise(3 * H, H) / H / 2) for T, B, H in CELLS], "R packed")


@pytest.mark.parametrize("columns", ["3..M", "0..=i", "i..M"])
def test_part_of_a_product_of_matrices(columns):
    source = f"""pub fn f(a: [float; M, K], b: [float; M, K]) {{
        let y[i in 0..M, j in 0..M] = 7.0
        let y[i in 0..M, j in {columns}] = sum[k](a[i, k] * b[j, k])
        y }}"""

    def reference(a, b):
        i, j = np.indices((len(a), len(a)))
        return np.where({"3..M": j >= 3, "0..=i": j <= i, "i..M": j >= i}[columns], a @ b.T, 7)

    shapes = [(0, 3), (3, 0), (4, 7), (17, 33), (67, 9), (131, 70)]
    check(source, reference, [(noise(M, K), noise(M, K, low=-2)) for M, K in shapes])


def test_a_reduction_down_columns_with_a_guard():
    source = """pub fn f(w: [float; S, S], x: [float; T, S]) {
        let v[-1, s in 0..S] = 0.0
        let v[t in 0..T, s in 0..S] =
            x[t, s] + max[r in 0..S + 2](if r >= 2 { w[r - 2, s] + v[t - 1, r - 2] } else { -1.0 })
        let at[t in 0..T, s in 0..S] = argmax[r in s..S](w[r, s] + v[t, r])
        (v, at) }"""

    def reference(w, x):
        v, at, last = np.empty_like(x), np.empty(x.shape), np.zeros(len(w))
        for t in range(len(x)):
            v[t] = last = x[t] + (w + last[:, None]).max(0, initial=-1)
            at[t] = np.where(np.tri(len(w)), w + last[:, None], -np.inf).argmax(0)
        return v, at

    shapes = [(1, 1), (3, 7), (5, 17), (35, 33), (4, 70)]
    check(source, reference, [(np.round(noise(S, S) * 9), np.round(noise(T, S) * 9)) for T, S in shapes])


@pytest.mark.parametrize(("backward", "dtype"), [(False, "f4"), (True, "f8")])
def test_rows_read_at_neighbouring_steps(backward, dtype):
    steps, base, last = ("rev(0..T)", "(T)", "t + 1") if backward else ("0..T", "-1", "t - 1")
    source = f"""pub fn f(x: [float; B, T], on: [bool; B, T], n: [u8; B, T]) {{
        let h[b in 0..B, {base}] = 0.0
        let h[b in 0..B, t in {steps}]: [float; B, T] = abs(0.5 * h[b, {last}] - x[b, T - 1 - t])
            + (if t >= 3 && on[b, t] {{ x[b, t - 3] }} else {{ x[b, t] }}) + n[b, t]
        let big[b, t in 2..T] = h[b, t] > 2.0
        (h, big) }}"""

    def reference(x, on, n):
        h, last = np.empty_like(x), 0
        for t in range(x.shape[1])[:: -1 if backward else 1]:
            chosen = np.where(on[:, t], x[:, t - 3], x[:, t]) if t >= 3 else x[:, t]
            h[:, t] = last = abs(0.5 * last - x[:, -1 - t]) + chosen + n[:, t]
        return h, (h > 2) & (np.arange(x.shape[1]) >= 2)

    cases = [
        (noise(B, T, dtype=dtype), noise(B, T, low=-2) > 0, whole(B, T, dtype="u1")) for B, T in ROWS[3:]
    ]
    check(source, reference, cases, TRANSPOSED)


@pytest.mark.parametrize("fields", ["3", "K"])
def test_records_in_rows(fields):
    source = f"""pub fn f(x: [float; B, T, {fields}], w: [float; B, {fields}]) {{
        let h[b in 0..B, -1, k in 0..{fields}] = w[b, k]
        let h[b in 0..B, t in 0..T, k in 0..{fields}] =
            x[b, t, k] + 0.3 * sum[j](w[b, j] * abs(h[b, t - 1, j]))
        let y[t in 0..T, b in 1..B, k in 1..{fields}] = h[b, t, k]
        (h, y) }}"""

    def reference(x, w):
        h, last = np.empty_like(x), w
        for t in range(x.shape[1]):
            h[:, t] = last = x[:, t] + 0.3 * (w * abs(last)).sum(1, keepdims=True)
        y = h.swapaxes(0, 1).copy()
        y[:, 0] = y[:, :, 0] = 0
        return h, y

    check(source, reference, [(noise(B, T, 3), noise(B, 3)) for B, T in ROWS[2:]])


def test_a_window_of_taps_and_a_stride_along_rows():
    source = """pub fn f(x: [float; B, 2 * T], w: [float; K]) {
        let h[b in 0..B, -1] = 0.0
        let h[b in 0..B, t in 0..T] = 0.5 * abs(h[b, t - 1]) + x[b, 2 * t + 1]
            + sum[k](if t >= k { w[k] * x[b, t - k] } else { 0.0 })
        h }"""

    def reference(x, w):
        h, last = np.empty_like(x[:, ::2]), 0
        for t in range(h.shape[1]):
            h[:, t] = last = 0.5 * abs(last) + x[:, 2 * t + 1] + x[:, t::-1][:, : len(w)] @ w[: t + 1]
        return h

    check(source, reference, [(noise(B, 2 * T), noise(K)) for B, T in ROWS for K in (0, 5, 70)], TRANSPOSED)


def test_a_small_nest_with_lanes_along_the_rows_of_a_large_one():
    source = """pub fn f(x: [float; N, K], R: [float; H, H], S: int) {
        let h[-1, n in 0..N, i in 0..H] = 0.5
        let drive[t in 0..S, n in 0..N] = sum[k in 0..K](x[n, k] * cos(1.0 * t * k))
        let h[t in 0..S, n in 0..N, i in 0..H] = drive[t, n] + sum[j](R[i, j] * h[t - 1, n, j])
        h[S - 1] }"""

    def reference(x, R, S):
        h = np.full((len(x), len(R)), 0.5)
        for t in range(S):
            h = (x @ np.cos(t * np.arange(x.shape[1])))[:, None] + h @ R.T
        return h

    check(source, reference, [(noise(N, 9), noise(33, 33) / 33, 3) for N in (18, 37, 70, 150)])


def test_nested_functions_that_go_in_step():
    source = """pub fn f(x: [float; T, B]) {
        let h[-1, b in 0..B] = 0.0
        let h[t in 0..T, b] =
            tanh(exp(x[t, b]) - exp(tanh(h[t - 1, b]))) + if x[t, b] > 0 { log(x[t, b]) } else { 0.0 }
        h }"""

    def reference(x):
        h = np.zeros((len(x) + 1, x.shape[1]))
        for t, row in enumerate(x):
            h[t] = np.tanh(np.exp(row) - np.exp(np.tanh(h[t - 1]))) + np.where(row > 0, np.log(row), 0)
        return h[:-1]

    check(source, reference, [[noise(5, batch)] for batch in (3, 32, 75)], widths=[32])
