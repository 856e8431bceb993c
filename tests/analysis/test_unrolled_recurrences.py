"""A clause that picks from a list of functions is unrolled, and must still mean what it says."""

import pytest

from tests.analysis.sources import run

STEPS = "let steps = [|v| v + 1, |v| v * 2]"
LAYERS = """
fn smooth(x, a) { let h[0] = x[0]; let h[t in 1..len(x)] = a * h[t - 1] + x[t]; h }
fn square(x) { let z[t] = x[t] * x[t]; z }
fn layers() { [|v| smooth(v, 0.5), |v| square(v), |v| smooth(v, 0.25)] }
"""


@pytest.mark.parametrize("condition", ["k >= 3", "h[k] > 4", "steps[k % 2](h[k]) > 5 && k > 1"])
def test_until_stops_at_the_step_where_it_holds(condition):
    source = f"""
    pub fn f(x: float) {{
        {STEPS}
        let h[0] = x
        let h[k in 1..6] = steps[k % 2](h[k - 1]) until {condition}
        h
    }}
    """
    assert run(source, 1) == [1, 2, 3, 6, 6, 6]


def test_until_stops_each_position_of_an_unrolled_axis_separately():
    source = f"""
    pub fn f(x: float) {{
        {STEPS}
        let h[0, b in 0..2] = x
        let h[k in 1..300, b in 0..2] = steps[b](h[k - 1, b]) until h[k, b] > 4
        h[299]
    }}
    """
    assert run(source, 1) == [5, 8]


def test_a_step_that_is_not_taken_is_not_checked():
    source = """
    fn at(x, k) { let row[i in 0..2] = x[k] + i; row[0] }
    pub fn f(x: [float; N], keys: [int; 4]) {
        let steps = [|v, k| v + at(x, keys[k]), |v, k| v * at(x, keys[k])]
        let h[-1] = 1.0
        let h[k in 0..4] = steps[k % 2](h[k - 1], k) until h[k] > 5
        h
    }
    """
    assert run(source, [2, 3], [0, 1, 7, 7]) == [3, 9, 9, 9]


def test_until_stops_a_stack_of_unlike_layers():
    source = f"""{LAYERS}
    pub fn f(x: [float; T]) {{
        let s[-1] = x
        let s[l] = layers()[l](s[l - 1]) until sum[t](square(s[l])[t]) > 20
        s
    }}
    """
    assert run(source, [1, 2]) == [[1, 2.5], [1, 6.25], [1, 6.25]]


def test_unlike_layers_add_to_a_residual_that_is_not_unrolled():
    source = f"""{LAYERS}
    pub fn f(x: [float; T]) {{
        let s[-1, t] = x[t]
        let y[l in 0..3] = layers()[l](s[l - 1])
        let s[l in 0..3, t in 0..T] = s[l - 1, t] + y[l, t]
        s[2]
    }}
    """
    assert run(source, [1, 2]) == [12, 51]


@pytest.mark.parametrize(
    "step",
    [
        "steps[k % 2](last) where last = h[k - 1] until last > 2",
        "steps[n % 2](h[n - 1]) where n = k until n >= 3",
    ],
)
def test_until_sees_a_bound_name_as_it_is_at_the_step_tested(step):
    source = f"pub fn f(x: float) {{ {STEPS}; let h[0] = x; let h[k in 1..6] = {step}; h }}"
    assert run(source, 1) == [1, 2, 3, 6, 6, 6]


@pytest.mark.parametrize(
    ("clause", "y"),
    [
        ("y[b in 0..3] = sum[j in 0..min(2, n[b])](steps[j](10))", [0, 11, 31]),
        ("y[b in 0..3, j in 0..min(2, n[b])] = steps[j](10)", [[0, 0], [11, 0], [11, 20]]),
    ],
)
def test_data_may_cut_a_literal_range_short(clause, y):
    assert run(f"pub fn f(n: [int; 3]) {{ {STEPS}; {clause}; y }}", [0, 1, 2]) == y


def test_a_later_clause_may_take_one_step():
    assert run(f"pub fn f() {{ {STEPS}; let y[k] = steps[k](10); let y[0] = 7; y }}") == [7, 20]


def test_a_family_of_tuples_that_hold_functions_is_a_list():
    assert run("pub fn f() { let g[k in 0..2] = (|v| v + k, k * 2); g[1].0(g[1].1) }") == 3
