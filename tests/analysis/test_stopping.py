"""`until`, held to the same loops in Python."""

import numpy as np
import pytest

from einc.compiler.ir.equations import Settling
from tests.analysis.sources import analysed, checks_before_run, checks_in_place, fault, refusal, run

HALVE = """
pub fn f(start: [float; B]) {
    let x[0, b] = start[b]
    let x[k in 1..=4, b] = 0.5 * x[k - 1, b] until x[k, b] < 3.0
    x
}
"""


def test_independent_positions_stop_separately_from_the_base_case_on():
    assert run(HALVE, [1, 8, 99]) == [[1, 8, 99], [1, 4, 49.5], [1, 2, 24.75], [1, 2, 12.375], [1, 2, 6.1875]]


def test_the_flag_is_an_ordinary_family_and_nothing_needs_a_check():
    program = analysed(HALVE)
    settling = program.families["x"].settling
    assert settling == Settling(settling.flag, 0) == program.families[settling.flag].settling
    assert len(program.families[settling.flag].indices) == 2
    assert all(equation.until is None for equation in program.equations)
    assert checks_before_run(program) == checks_in_place(program) == []


def test_all_stops_the_positions_together():
    source = HALVE.replace("until x[k, b] < 3.0", "until all[c](x[k, c] < 3.0)")
    assert run(source, [1, 8])[-1] == [0.25, 2]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("x[k] > 0", 1),
        ("x[k] > x[k - 1]", 2),
        ("x[k] > x[k - 3]", 8),
        ("all[j in 0..2](x[k - j] > x[k - j - 1])", 4),
        ("k >= 3", 8),
        ("k < 0", 32),
        ("a[k - 2] > 0", 4),
        ("if k > 0 { x[k - 1] > 99 } else { true }", 1),
    ],
)
def test_the_condition_waits_for_all_that_it_reads(condition, expected):
    source = f"""
    pub fn f(a: [int; 4]) {{
        let x[0] = 1
        let x[k in 1..=5] = 2 * x[k - 1] until {condition}
        x[5]
    }}
    """
    assert run(source, [1, 1, 1, 1]) == expected


def test_the_first_test_is_at_the_last_base_case():
    source = """
    pub fn f() {
        let x[k in 0..6] = x[k - 1] + x[k - 2] until x[k] > 0
        let x[0] = 1
        let x[1] = 2
        x
    }
    """
    assert run(source) == [1, 2, 2, 2, 2, 2]


def test_every_family_of_the_recurrence_keeps_its_value():
    source = """
    pub fn f(start: int) {
        let x[0] = start
        let step[k in 1..5] = x[k - 1] + 1
        let x[k in 1..5] = x[k - 1] + step[k] until twice[k] > 10
        let twice[k in 0..5] = 2 * x[k]
        let count[0] = 0
        let count[k in 1..5] = count[k - 1] + 1
        (x, step, twice, count)
    }
    """
    assert run(source, 1) == [[1, 3, 7, 7, 7], [0, 2, 4, 4, 4], [2, 6, 14, 14, 14], [0, 1, 2, 3, 4]]
    assert run(source, 6)[:2] == [[6] * 5, [0] * 5]


def test_a_family_that_outlasts_the_stop_keeps_its_value_too():
    source = """
    pub fn f() {
        let x[0] = 1
        let x[k in 1..4] = y[k - 1] + 1 until x[k] > 2
        let y[k in 0..6] = if k < 4 { 2 * x[k] } else { -1 }
        y
    }
    """
    assert run(source) == [2, 6, 6, 6, 6, 6]


def test_the_fields_of_a_tuple_stop_together():
    source = """
    pub fn f() {
        let s[0] = (1, 0)
        let s[k in 1..=1000000000000] = (2 * s[k - 1].0, s[k - 1].1 + 1) until s[k].0 > 100
        s[1000000000000]
    }
    """
    assert run(source) == [128, 7]
    assert len({family.settling for family in analysed(source).families.values() if family.settling}) == 1


def test_under_rev():
    source = """
    pub fn f(r: [int; T]) {
        let g[T] = 0
        let g[t in rev(0..T)] = g[t + 1] + r[t] until g[t] > 4
        g
    }
    """
    assert run(source, [1, 2, 3, 4]) == [7, 7, 7, 4, 0]
    assert run(source, []) == [0]


def test_time_need_not_be_the_first_axis():
    source = """
    pub fn f(start: [int; B]) {
        let x[b, -1] = start[b]
        let x[b, k in 0..3] = 2 * x[b, k - 1] until x[b, k] > 3
        x
    }
    """
    assert run(source, [1, 5]) == [[2, 4, 4], [5, 5, 5]]


@pytest.mark.parametrize(
    ("condition", "start", "expected"),
    [
        ("norm(x[k]) < 1.0", [0.3, 0.4], [0.3, 0.4]),
        ("norm(x[k]) < 1.0", [3, 4], [0.375, 0.5]),
        ("norm(x[k] - x[k - 1]) < 1.0", [0.3, 0.4], [0.15, 0.2]),
    ],
)
def test_a_condition_with_families_of_its_own(condition, start, expected):
    source = f"""
    fn norm(v) {{
        let squares[i] = v[i] * v[i]
        sqrt(sum[i](squares[i]))
    }}
    pub fn f(start: [float; N], steps: int) {{
        let x[0] = start
        let x[k in 1..=steps] = 0.5 * x[k - 1] until {condition}
        x[steps]
    }}
    """
    np.testing.assert_allclose(run(source, start, 9), expected)
    np.testing.assert_allclose(run(source, start, 0), start)


def test_nested_in_a_step_of_another():
    source = """
    fn shrink(v: int) {
        let y[0] = v
        let y[j in 1..=1000000000000] = y[j - 1] / 2 until y[j] < 10
        y[1000000000000]
    }
    pub fn f(start: [int; B]) {
        let x[0, b] = start[b]
        let x[k in 1..=3, b] = x[k - 1, b] + 7 * shrink(x[k - 1, b]) until x[k, b] > 60
        x
    }
    """
    assert run(source, [1, 30, 61]) == [[1, 30, 61], [8, 79, 61], [64, 79, 61], [64, 79, 61]]


def test_steps_after_the_stop_cause_no_errors():
    source = """
    pub fn f(a: [int; N]) {
        let x[-1] = 0
        let x[k in 0..100] = x[k - 1] + a[k] until x[k] > 5
        x[99]
    }
    """
    assert run(source, [3, 4]) == 7
    assert fault(source, [3, 1]).code == "out-of-bounds"


@pytest.mark.parametrize(
    ("clause", "code"),
    [
        ("x[k - 1] until x[k + 1] > 0", "forward-read"),
        ("x[k - 1] until sum[j in 0..5](x[j]) > 0", "forward-read"),
        ("x[k + 1] until x[k] > 0", "forward-read"),
        ("x[k - 2] until x[k] > 0", "missing-base-case"),
    ],
)
def test_the_rules_of_time_still_hold(clause, code):
    assert refusal(f"pub fn f() {{ let x[0] = 1; let x[k in 1..5] = {clause}; x }}").code == code


def test_with_no_earlier_step_read_the_axis_must_be_evident():
    assert run("pub fn f(x: [int; N]) { let y[t] = x[t] until y[t] > 2; y }", [1, 3, 2]) == [1, 3, 3]
    source = "pub fn f(x: [int; B, N]) { let y[b, t] = x[b, t] until y[b, t] > 2; y }"
    assert refusal(source).code == "unsupported"


@pytest.mark.parametrize(
    ("step", "h"),
    [
        ("h[t - 1] + 1 where t != 2, d = x * t until d[0] == 2", [1, 2, 1, 1, 1]),
        ("h[t - 1] + 1 where d = x * h[t] until d[0] == 1", [1, 1, 1, 1, 1]),
        ("sum[j in 0..2](last) where last = h[t - 1] until last > 1", [1, 2, 4, 4, 4]),
    ],
)
def test_the_condition_sees_bound_names_and_no_filter(step, h):
    assert run(f"pub fn f(x: [int; 2]) {{ h[t in 0..5] = 1; h[t in 1..5] = {step}; h }}", [1, 2]) == h


def test_a_division_by_zero_at_the_base_case_is_an_error():
    source = "pub fn f(n: int) { h[0] = 1; h[t in 1..5] = h[t - 1] + 1 until n / t < 3; h }"
    assert fault(source, 6).code == "division-by-zero"


def test_fields_of_different_ranks_stop_together():
    source = """
    pub fn f(x: [float; N]) {
        let s[0] = (x, 8.0)
        let s[k in 1..4] = (x * k, s[k - 1].1 * 0.5) until all[i in 0..2](s[k].1 < 3 + i)
        s.0
    }
    """
    assert run(source, [1, 2]) == [[1, 2], [1, 2], [2, 4], [2, 4]]
