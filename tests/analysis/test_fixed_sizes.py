"""A size that a caller fixes neither causes an error of the source nor hides one."""

import numpy as np
import pytest

from tests.frontend.programs import assert_same, failure, run

FIRST = "fn first(a: [float; N]) { y[i in 0..N] = 0.0; y[0] = a[0]; y }\n"


def test_a_clause_that_is_hidden_only_at_the_given_size_is_legal():
    assert_same(run(FIRST + "let y = first([2.0])"), {"y": [2.0]})
    assert_same(run("pub " + FIRST.replace("first", "f"), a=np.array([2.0]), sizes={"N": 1}), [2.0])
    assert_same(run("pub fn f(const n: int) { y[i in 0..n] = 0; y[0] = 1; y }", n=1), [1])
    over = "fn over(a, b) { y[i] = a[i]; y[i] = b[i]; y }\nlet y = over(x, 2 * x)"
    assert_same(run(over, x=np.array([2.0])), {"y": [4.0]})


@pytest.mark.parametrize("sizes", [{}, {"N": 3}])
def test_a_clause_that_is_always_hidden_is_not(sizes):
    hidden = "fn g(a: [float; N]) { y[i in 1..N] = 0.0; y[i in 0..N] = a[i]; y }\n"
    for source in ("pub " + hidden.replace("g(", "f("), hidden + "pub fn f(a: [float; N]) { g(a) }"):
        assert failure(source, a=np.ones(3), sizes=sizes).code == "hidden-clause"


def test_a_batch_of_fixed_size_is_checked():
    source = "#[batch(B)]\npub fn f(x: [float; T, B]) {{ y[t in 0..T, b in 0..B] = {}; y }}"
    x, sizes = np.eye(2), {"B": 2, "T": 2}
    assert failure(source.format("x[t, 0]"), x=x, sizes=sizes).code == "batch-mixing"
    assert_same(run(source.format("x[0, b]"), x=x, sizes=sizes), x[[0, 0]])


def test_shapes_that_fit_only_when_empty_are_blamed_for_it():
    source = """
    pub fn f(x: [float; T, N]) {
        h[t in 0..3, b] = x[0, b] + (if t >= 1 { h[t - 1, b] } else { 1.0 })
        h[t in 0..3, b in 1..N - 1] = 2.0
        h[0, N - 1]
    }
    """
    assert failure(source, x=np.ones((2, 3))).code == "shape-mismatch"


@pytest.mark.parametrize("axis", ["count(way)", 'if way == "both" { 2 } else { 1 }'])
def test_a_size_may_be_worked_out_from_a_string(axis):
    source = f"""
    fn count(way) {{ if way == "both" {{ 2 }} else {{ 1 }} }}
    pub fn f(w: [float; {axis}, H], way = "both") {{ H }}
    """
    assert run(source, w=np.ones((2, 3))) == 3
    assert failure(source, w=np.ones((2, 3)), way="one").code == "shape-mismatch"
