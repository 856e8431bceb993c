"""A family inside a step, whose length depends on the indices around it."""

import pytest

from tests.frontend.programs import assert_same, failure, run

FUNCTIONS = """
fn dot(a: [int; N], b: [int; N]) { N + sum[i](a[i] * b[i]) }
fn total(a: [int; N]) { let h[-1] = 0; let h[i in 0..N] = h[i - 1] + a[i]; h[N - 1] }
"""


def source(end, body):
    """Up to `t`, `w` is [], [1], [2, 1] and [3, 2, 1]. Up to `min(t, 2)`, the last is [3, 2]."""
    return f"{FUNCTIONS}let y[t in 0..4] = {{ let w[i in 0..{end}] = x[t - 1 - i]; {body} }}"


@pytest.mark.parametrize(
    ("body", "first", "last", "last_of_two"),
    [
        ("len(w)", [0, 1, 2], 3, 2),
        ("prod[i](w[i])", [1, 1, 2], 6, 6),
        ("let z = w * 2 + 1; sum[i](z[i])", [0, 3, 8], 15, 12),
        ("let z[i] = { assert(w[i] > 0); 6 / w[i] }; sum[i](z[i])", [0, 6, 9], 11, 5),
        ("let z[i in 0..len(w)] = w[i] + 1; prod[i](z[i])", [1, 2, 6], 24, 12),
        ("assert(w > 0); 1", [1, 1, 1], 1, 1),
        ("sum[i](w[2 * i])", [0, 1, 2], 4, 3),
        ("let z[i] = w[i + 1]; len(z)", [0, 0, 1], 2, 1),
        ("dot(w, w + 1)", [0, 3, 10], 23, 20),
        ("total(w)", [0, 1, 3], 6, 5),
    ],
)
def test_it_has_its_own_length_at_each_step(body, first, last, last_of_two):
    assert_same(run(source("t", body), x=[1, 2, 3])["y"], [*first, last])
    assert_same(run(source("min(t, 2)", body), x=[1, 2, 3])["y"], [*first, last_of_two])


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("w[1]", "out-of-bounds"),
        ("sum[i](w[i] * [1, 2][i])", "shape-mismatch"),
        ("dot(w, [1, 2])", "shape-mismatch"),
    ],
)
def test_its_greatest_length_hides_no_fault(body, code):
    assert failure(source("min(t, 2)", body), x=[1, 2, 3]).code == code


def test_a_length_that_might_vary_agrees_with_one_that_it_equals():
    text = "let y[t] = { let w[i in 0..3] = 1; let w[i in 0..t] = x[t]; dot(w, z) + dot(z, w) }"
    assert_same(run(FUNCTIONS + text, x=[4, 5], z=[1, 2, 3])["y"], [18, 26])


def test_rows_are_padded_with_zeros():
    assert_same(run(source("min(t, 2)", "w + 1"), x=[1, 2, 3])["y"], [[0, 0], [2, 0], [3, 2], [4, 3]])


def test_the_clause_that_ends_last_may_differ_from_step_to_step():
    text = "let y[t in 0..4] = { let h[0] = 1; let h[k in 1..t] = 2 * h[k - 1]; h[len(h) - 1] }"
    assert_same(run(text)["y"], [1, 1, 2, 4])
