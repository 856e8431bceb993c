"""Programs that must be accepted, with the checks that they need and no others."""

import numpy as np
import pytest

from tests.analysis.sources import analysed, checks_before_run, checks_in_place, fault, run

CHOLESKY = """
pub fn f(A: [float; N, N]) {
    let L[i in 0..N, j in 0..N] = 0.0
    let L[i in 0..N, j in 0..=i] = {
        let rest = A[i, j] - sum[k in 0..j](L[i, k] * L[j, k])
        if i == j { sqrt(rest) } else { rest / L[j, j] }
    }
    L
}
"""
CHAIN = """
pub fn f(d: [int; N]) {
    let c[i in 0..N - 1, j in 0..N - 1] = 0
    let c[i in rev(0..N - 1), j in i + 1..N - 1] =
        min[k in i..j](c[i, k] + c[k + 1, j] + d[i] * d[k + 1] * d[j + 1])
    c
}
"""
SPANS = """
pub fn f(w: [int; N]) {
    let c[n in 0..=N, i in 0..N] = if n == 1 { w[i] } else { 0 }
    let c[n in 2..=N, i in 0..=N - n] = sum[k in 1..n](c[k, i] * c[n - k, i + k])
    c
}
"""
FLOYD = """
pub fn f(w: [float; N, N]) {
    let d[-1, i, j] = w[i, j]
    let d[k in 0..N, i in 0..N, j in 0..N] = min(d[k - 1, i, j], d[k - 1, i, k] + d[k - 1, k, j])
    d[N - 1]
}
"""
COINS = """
pub fn f(coin: [int; K], total: int) {
    let c[0] = 0
    let c[n in 1..=total] = min[k](if coin[k] <= n { c[n - coin[k]] + 1 } else { 99 })
    c
}
"""
BAND = """
pub fn f(x: [float; N], y: [float; M], w: int) {
    let D[i in -1..N, j in -1..M] = if i == -1 && j == -1 { 0.0 } else { inf }
    let D[i in 0..N, j in max(0, i - w)..min(M, i + w + 1)] =
        abs(x[i] - y[j]) + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    D[N - 1, M - 1]
}
"""
AUTOREGRESSION = """
pub fn f(a: [float; P], x: [float; T]) {
    let y[t in -P..0] = 0.0
    let y[t in 0..T] = x[t] + sum[k](a[k] * y[t - 1 - k])
    y
}
"""
GAUSS_SEIDEL = """
pub fn f(A: [float; N, N], b: [float; N]) {
    let x[-1, i in 0..N] = 0.0
    let x[k in 0..2, i in 0..N] = {
        let rest = sum[j in 0..N](A[i, j] * if j < i { x[k, j] } else if j > i { x[k - 1, j] } else { 0.0 })
        (b[i] - rest) / A[i, i]
    }
    x[1]
}
"""
TRIDIAGONAL = """
pub fn f(a: [float; N], b: [float; N], c: [float; N], d: [float; N]) {
    let p[-1] = 0.0
    let q[-1] = 0.0
    let m[i in 0..N] = b[i] - a[i] * p[i - 1]
    let p[i in 0..N] = c[i] / m[i]
    let q[i in 0..N] = (d[i] - a[i] * q[i - 1]) / m[i]
    let x[N] = 0.0
    let x[i in rev(0..N)]: [float; N] = q[i] - p[i] * x[i + 1]
    x
}
"""
RING = """
pub fn f(x: [float; N]) {
    let u[0, i] = x[i]
    let u[t in 1..3, i in 0..N] = u[t - 1, mod(i + 1, N)] + u[t - 1, mod(i - 1, N)]
    u[2]
}
"""
MIRRORED_EDGE = """
pub fn f(x: [float; N]) {
    let u[0, i in 0..4] = i
    let u[t in 1..3, i in 1..3] = u[t - 1, i - 1] + u[t - 1, i + 1]
    let u[t in 1..3, 0] = u[t, 1]
    let u[t in 1..3, 3] = u[t, 2]
    u[2]
}
"""
HALVING = """
pub fn f(x: [float; N]) {
    let bits[0] = 0
    let bits[n in 1..N] = bits[n / 2] + n % 2
    bits
}
"""
HEAP = """
pub fn f(x: [float; N]) {
    let s[i in N..2 * N] = x[i - N]
    let s[i in rev(1..N)] = s[2 * i] + s[2 * i + 1]
    s
}
"""
WINDOW = """
pub fn f(x: [float; T]) {
    let y[t in 0..T] = x[t] + sum[k in max(0, t - 2)..t](y[k]) + x[clamp(t - 5, 0, T - 1)]
    y
}
"""
SHARED = """
pub fn f(x: [float; T]) {
    let y[t in 0..T] = {
        let before = x[t - 1]
        (if t == 1 { before } else { 0.0 }) + (if t > 2 && x[t] > 0.0 { 10.0 * before } else { 0.0 })
    }
    y
}
"""
SPD = [[4.0, 2.0], [2.0, 10.0]]


@pytest.mark.parametrize(
    ("source", "arguments", "expected"),
    [
        (CHOLESKY, [SPD], [[2, 0], [1, 3]]),
        (CHAIN, [[10, 30, 5, 60]], [[0, 1500, 4500], [0, 0, 9000], [0, 0, 0]]),
        (SPANS, [[1, 2, 3]], [[0, 0, 0], [1, 2, 3], [2, 6, 0], [12, 0, 0]]),
        (FLOYD, [[[0, 1, 9], [9, 0, 1], [1, 9, 0]]], [[0, 1, 2], [2, 0, 1], [1, 2, 0]]),
        (BAND, [[1, 2, 3], [1, 3, 3], 1], 1),
        (AUTOREGRESSION, [[1, 1], [1, 0, 0, 0, 0]], [1, 1, 2, 3, 5]),
        (AUTOREGRESSION, [[], [1, 2]], [1, 2]),
        (GAUSS_SEIDEL, [SPD, [4, 12]], [0.5, 1.1]),
        (TRIDIAGONAL, [[0, 1], [2, 2], [1, 0], [4, 5]], [1, 2]),
        (RING, [[1, 0, 0]], [2, 1, 1]),
        (MIRRORED_EDGE, [[]], [6, 6, 6, 6]),
        (HALVING, [[0] * 8], [0, 1, 1, 2, 1, 2, 2, 3]),
        (HEAP, [[1, 2, 3, 4]], [0, 10, 3, 7, 1, 2, 3, 4]),
        (WINDOW, [[1, 0, 0, 0]], [2, 3, 6, 10]),
        (SHARED, [[1, 2, 3, 4]], [0, 1, 0, 30]),
    ],
    ids=lambda value: next((name for name, text in globals().items() if text is value), ""),
)
def test_all_is_proved(source, arguments, expected):
    program = analysed(source)
    assert checks_before_run(program) == []
    assert set(checks_in_place(program)) <= {"division-by-zero"}
    assert program.warnings == ()
    np.testing.assert_allclose(run(source, *arguments), expected)


def test_an_offset_from_data_must_be_an_earlier_step():
    assert run(COINS, [1, 3, 4], 6) == [0, 1, 2, 1, 1, 2, 2]
    assert fault(COINS, [1, 0], 6).code == "forward-read"
    assert fault(COINS, [-9], 6).code == "forward-read"


def test_a_guard_on_the_offset_leaves_nothing_to_check():
    source = COINS.replace("coin[k] <= n", "0 < coin[k] && coin[k] <= n")
    assert checks_in_place(analysed(source)) == []
    assert run(source, [0, 2, -1], 2) == [0, 99, 1]


def test_knapsack_needs_only_a_bounds_check():
    source = """
    pub fn f(weight: [int; N], room: int) {
        let best[-1, w in 0..=room] = 0
        let best[i in 0..N, w in 0..=room] =
            if weight[i] <= w { max(best[i - 1, w], best[i - 1, w - weight[i]] + 1) } else { best[i - 1, w] }
        best[N - 1, room]
    }
    """
    assert checks_in_place(analysed(source)) == ["out-of-bounds"]
    assert run(source, [3, 1, 2], 4) == 2
    assert fault(source, [-1], 4).code == "out-of-bounds"
    # The difference wraps to a negative number, though the guard holds.
    assert fault(source, [-(2**63)], 4).code == "out-of-bounds"


def test_an_offset_from_data_inside_a_step():
    source = """
    pub fn f(coin: [int; K], total: int) {
        let ways[-1, n in 0..=total] = if n == 0 { 1 } else { 0 }
        let ways[k in 0..K, n in 0..=total] =
            ways[k - 1, n] + if coin[k] <= n { ways[k, n - coin[k]] } else { 0 }
        ways[K - 1, total]
    }
    """
    assert run(source, [1, 2, 5], 5) == 4
    assert fault(source, [1, 0], 5).code == "forward-read"


def test_the_offset_says_which_axis_is_time():
    source = """
    pub fn f(other: [int; B], lag: [int; B]) {
        let h[b in 0..B, t in -2..0] = b + 1
        let h[b in 0..B, t in 0..2] = 10 * h[other[b], t - lag[b]]
        h
    }
    """
    assert run(source, [1, 0], [1, 2]) == [[20, 100], [10, 10]]


def test_a_graph_in_topological_order():
    source = """
    pub fn f(edge: [bool; N, N]) {
        let paths[i in 0..N] =
            (if i == 0 { 1 } else { 0 }) + sum[j in 0..N](if edge[j, i] { paths[j] } else { 0 })
        paths
    }
    """
    assert run(source, np.triu(np.ones((4, 4), bool), 1)) == [1, 1, 2, 4]
    assert fault(source, np.tril(np.ones((4, 4), bool), -1)).code == "forward-read"
    assert fault(source, np.eye(4, dtype=bool)).code == "cycle"


def test_a_traceback_follows_positions_that_are_data():
    source = """
    pub fn f(back: [int; T, S], last: int) {
        let path[T - 1] = last
        let path[t in rev(0..T - 1)] = back[t + 1, path[t + 1]]
        path
    }
    """
    assert checks_in_place(analysed(source)) == ["out-of-bounds"]
    assert run(source, [[0, 0], [1, 0], [0, 0]], 1) == [1, 0, 1]
    assert fault(source, [[0, 0], [1, 0], [0, 2]], 1).code == "out-of-bounds"


@pytest.mark.parametrize("declared", ["P: int", "p: [float; P]"])
def test_a_lag_that_is_a_size_is_checked_before_the_run(declared):
    source = f"""
    pub fn f(x: [float; T], {declared}) {{
        let y[t in -P..0] = 0.0
        let y[t in 0..T] = x[t] + y[t - P]
        y
    }}
    """
    lag = int if "int" in declared else np.zeros
    assert checks_in_place(analysed(source)) == []
    assert run(source, [1, 2, 3, 4], lag(2)) == [1, 2, 4, 6]
    assert run(source, [], lag(0)) == []
    assert fault(source, [1, 2], lag(0)).code == "cycle"
    if lag is int:
        assert fault(source, [1, 2], -1).code == "forward-read"


def test_a_lag_of_zero_is_fine_where_it_closes_no_circle():
    source = """
    pub fn f(P: int) {
        let a[t in -P..0] = 0
        let b[-1] = 1
        let a[t in 0..3] = b[t - 1] + 1
        let b[t in 0..3] = 2 * a[t - P]
        b
    }
    """
    assert run(source, 0) == [4, 10, 22]
    assert run(source, 1) == [0, 4, 2]
    assert fault(source, -1).code == "forward-read"


def test_rev_on_one_clause_turns_the_whole_recurrence():
    source = """
    pub fn f() {
        let a[3] = 1
        let b[t in 0..3] = 2 * a[t + 1]
        let a[t in rev(0..3)] = b[t] + 1
        a
    }
    """
    assert run(source) == [15, 7, 3, 1]


def test_a_scalar_from_the_base_case_may_feed_the_steps():
    source = """
    pub fn f() {
        let a[0] = 3
        let a[t in 1..3] = a[t - 1] + a[0]
        a
    }
    """
    assert run(source) == [3, 6, 9]


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [("1", "N - 2", [2, 2, 4, 4]), ("N - 2", "1", [4, 2, 4, 2]), ("N - 1", "N - 2", [4, 2, 4, 4])],
)
def test_ends_that_meet_only_in_a_short_row(left, right, expected):
    source = f"""
    pub fn f(x: [float; N]) {{
        let u[0, i] = x[i]
        let u[t in 1..3, i in 1..N - 1] = u[t - 1, i - 1] + u[t - 1, i + 1]
        let u[t in 1..3, 0] = u[t, {left}]
        let u[t in 1..3, N - 1] = u[t, {right}]
        u
    }}
    """
    assert run(source, [0, 1, 2, 3])[1] == expected
    assert run(source, [1, 5, 2])[1] == [3, 3, 3]
    assert fault(source, [1, 2]).code in ("cycle", "forward-read")


def test_a_circle_that_needs_a_small_size_and_has_no_time_axis():
    source = "pub fn f(x: [float; N]) { let u[i] = x[i]; let u[0] = u[N - 1] + 1.0; u }"
    assert run(source, [1, 2, 3]) == [4, 2, 3]
    assert fault(source, [1]).code == "cycle"


def test_a_lag_of_zero_leaves_a_forward_read():
    source = """
    pub fn f(P: int) {
        let a[i in 0..3, j in -P..2] = 1
        let a[i in 0..2, j in 0..2] = 1 + a[i + 1, j - P]
        a
    }
    """
    assert run(source, 1) == [[2, 3], [2, 2], [1, 1]]
    assert fault(source, 0).code == "forward-read"


def test_a_mirrored_subscript_is_not_taken_for_time():
    source = """
    pub fn f(x: [float; T], P: int) {
        let h[t in 3..3 + P, b] = x[b]
        let h[t in rev(0..3), b in 0..T] = h[t + P, b] + 2 * h[t + P, T - 1 - b]
        h[0]
    }
    """
    assert run(source, [1, 0], 1) == [13, 14]


def test_a_lag_is_demanded_before_an_order_within_the_step():
    source = """
    pub fn f(x: [float; N], P: int, shift: int) {
        let a[t in 0..P, i] = x[i]
        let s[t in 0..P, i] = x[i]
        let a[t in P..3, i in 0..N] = s[t - P, i]
        let s[t in P..3, i in 0..N] = if 0 <= i - shift && i - shift < N { a[t, i - shift] } else { 0.0 }
        s[2]
    }
    """
    assert run(source, [1, 2, 3], 1, -1) == [3, 0, 0]
    assert run(source, [1, 2, 3], 1, 1) == [0, 0, 1]


def test_a_lag_is_demanded_of_all_the_pieces_of_a_clause():
    source = """
    pub fn f(x: [float; T, N], on: [bool; T], P: int, shift: int) {
        let h[t, i] = x[t, i]
        let h[t in P..T, i in 0..N] = {
            let beside = if 0 <= i - shift && i - shift < N { h[t - 1, i - shift] } else { 0.0 }
            beside + (if i >= 1 { h[t - P, i - 1] } else { 0.0 })
        } where on[t]
        h
    }
    """
    assert run(source, [[1, 2], [0, 0]], [True, True], 1, -1) == [[1, 2], [2, 1]]


def test_the_axis_that_asks_least_of_the_arguments_is_time():
    source = """
    pub fn f(x: [float; N], P: int, shift: u8) {
        let a[t in -P..0, i] = x[i]
        let s[t in -P..0, i] = x[i]
        let s[t in 0..2, i in 0..N] = a[t - P, i]
        let a[t in 0..2, i in 0..N] = if i - shift >= 0 { s[t - 1, i - shift] + 1.0 } else { 0.0 }
        a[1]
    }
    """
    assert run(source, [1, 2], 1, 0) == [2, 3]


def test_an_axis_that_wraps_round_is_not_taken_for_time():
    source = """
    pub fn f(x: [float; N], P: int) {
        let g[t in -P..0, i] = x[i]
        let h[t in -P..0, i] = x[i]
        let g[t in 0..2, i in 0..N] = if i >= 1 { h[t - P, i - 1] } else { 0.0 }
        let h[t in 0..2, i in 0..N] = g[t, i] + h[t - P, mod(i - 1, N)]
        h[1]
    }
    """
    assert run(source, [1, 2], 1) == [2, 4]


def test_a_lag_that_wraps_round_is_still_an_offset():
    source = """
    pub fn f(lag: [int; T], P: int) {
        let h[i in 0..2, t in 0..T] = {
            let back = 1 + mod(lag[t], P)
            sum[k in 0..2](if t >= back { h[k, t - back] } else { 1.0 })
        }
        h[0]
    }
    """
    assert run(source, [0, 0, 1], 2) == [2, 4, 4]
