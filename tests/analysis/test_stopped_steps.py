"""Nothing inside a step runs once `until` has stopped the recurrence."""

import numpy as np
import pytest

import einc
from tests.frontend.programs import assert_same, failure, run

STEPS = {
    "assert": '{ assert(x[t] > 0, "not positive"); h[t - 1, b] + x[t] }',
    "assert in a function": "h[t - 1, b] + positive(x[t])",
    "assert of an array": "{ let v[j in 0..2] = x[t]; assert(v > 0); h[t - 1, b] + v[1] }",
    "assert of the state": "{ assert(x[t] > 0 || h[t - 1, b] < 0); h[t - 1, b] + x[t] }",
    "gather": "{ let v[j in 0..2] = table[x[t], j]; h[t - 1, b] + sum[j](v[j]) }",
    "inner recurrence": "{ let v[0] = table[x[t], 0]; let v[j in 1..3] = v[j - 1]; h[t - 1, b] + 2 * v[2] }",
}
SOURCE = """
fn positive(v) {{ assert(v > 0); v }}
pub fn f(start: [float; B], x: [int; T], table: [float; N, 2], steps: int) {{
    let h[0, b] = start[b]
    let h[t in 1..steps, b] = {step} until {test}
    h[steps - 1]
}}
"""
TESTS = {"h[t, b] > 2": [3.0, 3.0], "all[c](h[t, c] > 2)": [3.0, 5.0]}
ARGUMENTS = {
    "start": np.array([0.0, 2.0]),
    "x": np.array([9, 1, 2, -1]),
    "table": np.array([[0, 0], [0.5, 0.5], [1, 1]]),
}


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("step", STEPS)
def test_a_fault_counts_only_in_a_step_that_is_taken(step, test):
    source = SOURCE.format(step=STEPS[step], test=test)
    assert_same(run(source, **ARGUMENTS, steps=7), TESTS[test])
    late = ARGUMENTS | {"start": np.array([-1.0, 2.0])}
    assert failure(source, **late, steps=4).code == ("assertion" if "assert" in step else "out-of-bounds")


@pytest.mark.parametrize(("step", "test"), list(zip(("assert", "gather"), TESTS, strict=True)))
def test_compiled_code_skips_the_steps_after_the_stop(step, test):
    kernel = einc.compile(SOURCE.format(step=STEPS[step], test=test)).f
    assert_same(kernel(**ARGUMENTS, steps=10**12), TESTS[test])


def test_a_step_of_another_family_of_the_recurrence_stops_too():
    source = """
    h[0] = 0; g[0] = 0
    g[t in 1..4] = { assert(x[t] > 0); h[t - 1] + x[t] }
    h[t in 1..4] = g[t] until h[t] > 2
    """
    assert_same(run(source, x=ARGUMENTS["x"]), {"h": [0, 1, 3, 3], "g": [0, 1, 3, 3]})


def test_an_assert_that_reads_no_index_waits_for_the_first_step():
    source = "h[0] = a; h[t in 1..3] = { assert(a < 2); h[t - 1] + 1 } until h[t] > 2"
    assert_same(run(source, a=5), {"h": [5, 5, 5]})
    assert failure(source, a=2).code == "assertion"


def test_steps_stop_along_packs_and_along_the_indices_around_them():
    step = "{ assert(x[t] > 0); h[t - 1%s] + x[t] }"
    packed = f"h[0, ..b] = a[..b]; h[t in 1..9, ..b] = {step % ', ..b'} until h[t, ..b] > 2; let y = h[8]"
    nested = f"y[b] = {{ h[0] = a[b]; h[t in 1..9] = {step % ''} until h[t] > 2; h[8] }}"
    for source in (packed, nested):
        assert_same(run(source, a=ARGUMENTS["start"], x=ARGUMENTS["x"]), {"y": [3.0, 3.0]})
