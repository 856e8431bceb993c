"""Tables run by anti-diagonals, in strips of up to 64 rows, which threads share from 512 columns on."""

import numpy as np
import pytest

from tests.backend.trials import check, noise, whole

WAVE = "by anti-diagonals"
SHAPES = [(1, 1), (2, 3), (3, 70), (8, 8), (17, 2), (32, 33), (64, 65), (65, 140), (131, 67), (140, 1100)]
PAIRS = [(noise(N), noise(M, low=-2)) for N, M in SHAPES]


def warped(x, y, inside=lambda i, j: True):
    D = np.full((len(x) + 1, len(y) + 1), np.inf)
    D[0, 0] = 0
    for i, j in np.ndindex(len(x), len(y)):
        if inside(i, j):
            D[i + 1, j + 1] = abs(x[i] - y[j]) + min(D[i, j], D[i, j + 1], D[i + 1, j])
    return D[1:, 1:]


WARPING = """pub fn f(x: [float; N], y: [float; M]) {
    let D[-1, j in -1..M] = if j == -1 { 0.0 } else { inf }
    let D[i in 0..N, -1] = inf
    let D[i in 0..N, j in 0..M] = abs(x[i] - y[j]) + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    RESULT }"""
RESULTS = {
    "D": lambda D: D,
    "D[N - 1, M - 1]": lambda D: D[-1, -1],
    "D[N - 1]": lambda D: D[-1],
    "let c[i in 0..N] = D[i, M - 1] - D[i, 0]; c": lambda D: D[:, -1] - D[:, 0],
    "(sum[i, j](D[i, j]), max[i, j](D[i, j]))": lambda D: (D.sum(), D.max()),
    "let r[i in 0..N] = argmin[j](D[i, j]); r": lambda D: D.argmin(1),
    "let c[j in 0..M] = min[i](D[i, j]); (c, min[i](D[i, M - 1]))": lambda D: (D.min(0), D[:, -1].min()),
}


@pytest.mark.parametrize("result", RESULTS)
def test_what_is_read_from_a_table(result):
    pairs = [(np.round(x * 64), np.round(y * 64)) for x, y in PAIRS]
    schedule = "" if "argmin" in result else WAVE
    check(WARPING.replace("RESULT", result), lambda x, y: RESULTS[result](warped(x, y)), pairs, schedule)


@pytest.mark.parametrize(("down", "across"), [(1, -1), (-1, 1), (-1, -1)])
def test_each_direction_reaching_two_cells(down, across):
    rows, columns = (f"0..{n}" if way > 0 else f"rev(0..{n})" for n, way in (("N", down), ("M", across)))
    i, j = ("i -" if down > 0 else "i +"), ("j -" if across > 0 else "j +")
    source = f"""pub fn f(x: [i32; N, M]) {{
        let D[i in -2..N + 2, j in -2..M + 2]: i32 = (i - j) as i32
        let D[i in {rows}, j in {columns}] =
            x[i, j] + D[{i} 2, {j} 1] - D[i, {j} 2] + 3 * D[{i} 1, {j} 2] + D[{i} 1, j] + D[{i} 2, {j} 2]
        let y[i in 0..N, j in 0..M] = D[i, j]
        y }}"""

    def reference(x):
        N, M = x.shape
        D = np.subtract.outer(np.arange(N + 4), np.arange(M + 4))
        for i in range(2, N + 2)[::down]:
            for j in range(2, M + 2)[::across]:
                above = D[i - 2 * down, j - across] + D[i - down, j] + D[i - 2 * down, j - 2 * across]
                left = 3 * D[i - down, j - 2 * across] - D[i, j - 2 * across]
                D[i, j] = (x[i - 2, j - 2] + above + left) % 2**32
        return D[2:-2, 2:-2]

    check(source, reference, [(whole(*shape),) for shape in [(0, 3), (3, 0), *SHAPES]], WAVE)


@pytest.mark.parametrize("spelling", ["range", "condition"])
def test_a_band(spelling):
    cell = "abs(x[i] - y[j]) + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])"
    clause = {
        "range": f"D[i in 0..N, j in max(0, i - w)..min(M, i + w + 1)] = {cell}",
        "condition": f"D[i in 0..N, j in 0..M] = if abs(i - j) <= w {{ {cell} }} else {{ inf }}",
    }[spelling]
    source = f"""pub fn f(x: [float; N], y: [float; M], w: int) {{
        let D[i in -1..N, j in -1..M] = inf; let D[-1, -1] = 0.0
        let {clause}
        D[N - 1, M - 1] }}"""
    shapes = [
        (1, 1, 0),
        (9, 9, 0),
        (70, 66, 5),
        (66, 70, 3),
        (140, 150, 70),
        (200, 199, 1),
        (5, 9, -1),
        (9, 80, 99),
    ]
    cases = [(noise(N), noise(M, low=-2), w) for N, M, w in shapes]
    check(source, lambda x, y, w: warped(x, y, lambda i, j: abs(i - j) <= w)[-1, -1], cases)


@pytest.mark.parametrize("columns", ["1..=i", "i..N"])
def test_a_triangle(columns):
    source = f"""pub fn f(x: [float; N]) {{
        let D[i in 0..N, j in 0..N] = x[j]
        let D[i in 1..N, j in {columns}] = x[i] + 0.5 * D[i - 1, j] - 0.4 * D[i, j - 1]
        D[N - 1] }}"""

    def reference(x):
        N = len(x)
        D = np.tile(x, (N, 1))
        for i in range(1, N):
            for j in {"1..=i": range(1, i + 1), "i..N": range(i, N)}[columns]:
                D[i, j] = x[i] + 0.5 * D[i - 1, j] - 0.4 * D[i, j - 1]
        return D[-1]

    check(source, reference, [(noise(N),) for N in (1, 2, 9, 34, 65, 66, 130)])


def test_a_batch_of_edit_distances_with_a_table_of_costs():
    source = """pub fn f(a: [u8; P, N], b: [u8; P, M], cost: [i32; 4, 4]) {
        let gap[p in 0..P, 0] = 0; let gap[p, i in 1..=N] = gap[p, i - 1] + 1 + a[p, i - 1]
        let D[p in 0..P, 0, j in 0..=M]: i32 = j as i32
        let D[p in 0..P, i in 1..=N, 0] = gap[p, i] as i32
        let D[p, i in 1..=N, j in 1..=M] =
            min(D[p, i - 1, j] + 1, D[p, i, j - 1] + 2, D[p, i - 1, j - 1] + cost[a[p, i - 1], b[p, j - 1]])
        let d[p] = D[p, N, M]
        d }"""

    def reference(a, b, cost):
        (P, N), M = a.shape, b.shape[1]
        D = np.zeros((N + 1, M + 1, P), int)
        D[0], D[1:, 0] = np.arange(M + 1)[:, None], np.cumsum(1 + a.T, 0)
        for i, j in np.ndindex(N, M):
            D[i + 1, j + 1] = np.min([D[i, j + 1] + 1, D[i + 1, j] + 2, D[i, j] + cost[a[:, i], b[:, j]]], 0)
        return D[N, M]

    shapes = [(1, 0, 0), (2, 0, 5), (3, 5, 0), (1, 64, 70), (5, 66, 9), (70, 13, 66)]
    cases = [(whole(P, N, dtype="u1"), whole(P, M, low=1, dtype="u1"), whole(4, 4)) for P, N, M in shapes]
    check(source, reference, cases, WAVE)


def test_mixed_types_and_a_reduction_in_each_cell():
    source = """pub fn f(x: [float; N, K], y: [float; M, K]) {
        let D[i in -1..N, j in -1..M]: f64 = 0.0; let up[i in -1..N, j in -1..M] = false
        let D[i in 0..N, j in 0..M] = sum[k](x[i, k] * y[j, k])
            + 0.5 * if up[i, j - 1] { D[i - 1, j] } else { D[i, j - 1] }
        let up[i in 0..N, j in 0..M] = (D[i, j] > D[i - 1, j - 1]) != up[i - 1, j]
        (D[N - 1, M - 1], up) }"""

    def reference(x, y):
        D, dots = np.zeros((len(x) + 1, len(y) + 1)), x @ y.T
        up = D > 0
        for i, j in np.ndindex(dots.shape):
            D[i, j] = dots[i, j] + 0.5 * (D[i - 1, j] if up[i, j - 1] else D[i, j - 1])
            up[i, j] = (D[i, j] > D[i - 1, j - 1]) != up[i - 1, j]
        return D[-2, -2], up[:-1, :-1]

    check(
        source, reference, [(np.round(noise(N, 5) * 8), np.round(noise(M, 5, low=-2) * 8)) for N, M in SHAPES]
    )


def test_a_table_in_each_step_of_an_outer_recurrence():
    source = """pub fn f(x: [float; N], y: [float; M], S: int) {
        let v[-1, j in 0..M] = y[j]
        let D[s in 0..S, -1, j in -1..M] = 0.0; let D[s in 0..S, i in 0..N, -1] = 0.0
        let D[s in 0..S, i in 0..N, j in 0..M] =
            x[i] * v[s - 1, j] + 0.4 * (D[s, i - 1, j] + D[s, i, j - 1])
        let v[s in 0..S, j in 0..M] = D[s, N - 1, M - 1 - j]
        v[S - 1] }"""

    def reference(x, v, S):
        D = np.zeros((len(x) + 1, len(v) + 1))
        for _ in range(S):
            for i, j in np.ndindex(len(x), len(v)):
                D[i, j] = x[i] * v[j] + 0.4 * (D[i - 1, j] + D[i, j - 1])
            v = D[-2, -2::-1].copy()
        return v

    check(source, reference, [(x, y, 3) for x, y in PAIRS[:-1]], WAVE)


def test_recurrences_down_the_rows_before_and_after_the_table():
    source = """pub fn f(x: [float; N], y: [float; M]) {
        let r[i in 0..N] = max(if i > 0 { 0.5 * r[i - 1] } else { 0.0 }, x[i])
        let D[-1, j in -1..M] = 0.0; let D[i in 0..N, -1] = 0.0
        let D[i in 0..N, j in 0..M] = r[i] * y[j] + 0.4 * (D[i - 1, j] + D[i, j - 1])
        let total[i in 0..N] = D[i, M - 1] + r[i] + if i > 0 { 0.5 * total[i - 1] } else { 0.0 }
        total }"""

    def reference(x, y):
        D, r, total = np.zeros((len(x) + 1, len(y) + 1)), 0, np.zeros(len(x) + 1)
        for i in range(len(x)):
            r = max(0.5 * r, x[i])
            for j in range(len(y)):
                D[i, j] = r * y[j] + 0.4 * (D[i - 1, j] + D[i, j - 1])
            total[i] = 0.5 * total[i - 1] + D[i, -2] + r
        return total[:-1]

    check(source, reference, PAIRS, WAVE)


def test_the_last_columns_of_a_table_that_an_earlier_stage_began():
    source = """pub fn f(cost: [i32; N]) {
        let D[i in -1..N, j in -1..N] = 7
        let D[i in 0..N, j in 0..N] = min(D[i, j - 1], D[i - 1, j]) + cost[min(j + 2, N - 1)]
        let last[j in 0..N] = D[N - 1, j]
        last }"""

    def by_hand(cost):
        D = np.full((len(cost) + 1,) * 2, 7)
        for i, j in np.ndindex(len(cost), len(cost)):
            D[i + 1, j + 1] = min(D[i + 1, j], D[i, j + 1]) + cost[min(j + 2, len(cost) - 1)]
        return D[-1, 1:]

    check(source, by_hand, [(whole(N, low=-3),) for N in (1, 3, 70)])
