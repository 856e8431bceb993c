"""A plan says why a faster schedule was declined, and doing what it says brings that schedule."""

import numpy as np
import pytest

import einc

SERIES = """pub fn f(x: [float; T], z: [float; T, 3], a: float, k: [int; T], P: int) {{
    let h[t in -8..0] = 0.0
    let h[t in 0..T] = {}
    h[T - 1]
}}"""
TABLE = """pub fn f(x: [float; N], y: [float; N], w: int) {{
    let D[i in -3..N, j in -3..N] = 0.0
    let D[i in 0..N, j in 0..N] = x[i] * y[j] + {}
    D[N - 1, N - 1]
}}"""
TOTALS = """pub fn f(x: [float; N], y: [float; N]) {{
    let D[i in -1..N, j in -1..N] = 0.0
    let D[i in 0..N, j in 0..N] = x[i] * y[j] + max(D[i - 1, j], D[i, j - 1])
    let total[n in 0..N] = sum[k in 0..N]({})
    total
}}"""
PLATE = """pub fn f(x: [float; N, M], S: int) {{
    let u[t in 0..S, i, j] = x[i, j]
    let u[t in 1..S, i in 1..N - 1, j in 1..M - 1] = u[t - 1, i, j - 1] + u[t - 1, {}, j]
    u[S - 1]
}}"""
BATCH = """pub fn f(x: [float; T, B]) {{
    let h[-1, b in 0..B] = 0.0
    let h[t in 0..T, b] = tanh(x[t, b] - {})
    h
}}"""
LINEAR = "a * h[t - 1] + x[t]"
NEAR = "max(D[i - 1, j], D[i, j - 1])"


def said(plan):
    """The schedules that some sizes get, and the advice."""
    declined = [why for stage in plan.stages for why in stage.declined]
    others = [why for why in declined if why.endswith(" sizes")]
    chosen = [*(stage.schedule for stage in plan.stages), *others]
    return " | ".join(chosen), " | ".join(why for why in declined if why not in others)


@pytest.mark.parametrize(
    ("program", "slow", "reason", "fast", "schedule"),
    [
        (SERIES, f"tanh({LINEAR})", "`h[t - 1]` at line 3 goes through `tanh`", LINEAR, "linear scan"),
        (
            SERIES,
            "h[t - 1] * h[t - 2] + x[t]",
            "a product of two",
            "h[t - 1] - h[t - 2] + x[t]",
            "linear scan",
        ),
        (SERIES, "a * h[t - 7] + h[t - 1]", "at most 4 numbers", "a * h[t - 2] + h[t - 1]", "linear scan"),
        (SERIES, "a * h[t - P] + x[t]", "`h[t - P]` at line 3 must go back", LINEAR, "linear scan"),
        (SERIES, f"{LINEAR} until h[t] > 3", "`until` tests each step", LINEAR, "linear scan"),
        (SERIES, "h[t - 1] + x[k[t]]", "`clamp`", "h[t - 1] + x[clamp(k[t], 0, T - 1)]", "linear scan"),
        (SERIES, "h[t - 1] + z[t, 1]", "`z[t, 1]` at line 3 are not neighbours", LINEAR, "linear scan"),
        (SERIES, "x[t] * h[t - 1] + h[t - 2]", "factor `x[t]`", "x[t] * h[t - 1] + a", "linear scan"),
        (TABLE, "max(D[i - 3, j], D[i, j - 1])", "`D[i - 3, j]` at line 3", NEAR, "anti-diagonals"),
        (TABLE, f"{NEAR} where abs(i - j) <= w", "a band", NEAR, "anti-diagonals"),
        (TOTALS, "D[n, k]", "at line 4 is summed along its row", "D[k, n]", "anti-diagonals"),
        (PLATE, "N - 1 - i", "may read any row", "i + 1", "tiled in time"),
        (BATCH, "sum[c](h[t - 1, c])", "`h[t - 1, c]` at line 3 mixes", "h[t - 1, b]", "threads"),
    ],
)
def test_following_the_advice_gives_the_schedule(program, slow, reason, fast, schedule):
    before, advice = said(einc.compile(program.format(slow)).f.explain())
    after, more_advice = said(einc.compile(program.format(fast)).f.explain())
    assert reason in advice and (schedule not in before or schedule == "threads")
    assert schedule in after and not more_advice


def test_exact_is_named_where_it_forbids_a_scan_or_lanes():
    for source in (SERIES.format(LINEAR), "pub fn f(x: [float; T]) { sum[t](x[t]) }"):
        kernel = einc.compile(source).f
        assert "`exact`" in said(kernel.options(exact=True).explain())[1]
        assert not said(kernel.explain())[1]


def test_small_sizes_are_worth_fixing():
    kernel = einc.compile("""pub fn f(x: [float; T, B, N], A: [float; N, N]) {
        let h[-1, b in 0..B, i in 0..N] = 0.0
        let h[t in 0..T, b, i] = tanh(sum[j](A[i, j] * h[t - 1, b, j]) + x[t, b, i])
        h
    }""").f
    small, large = ((np.zeros((100, 64, n)), np.zeros((n, n))) for n in (3, 64))
    assert 'options(sizes={"N": 3})' in said(kernel.explain(*small))[1]
    assert not said(kernel.options(sizes={"N": 3}).explain(*small))[1]
    assert not said(kernel.explain(*large))[1]


def test_a_range_that_grows_is_no_small_size():
    kernel = einc.compile("let h[t in 0..T] = 1 + sum[k in 0..t](h[k])").main
    assert "sizes" not in said(kernel.explain(T=3))[1]
