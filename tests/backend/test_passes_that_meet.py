"""Programs in which one pass leaves what a later one could misread."""

import numpy as np
import pytest

import einc
from einc.compiler.ir.evaluator import evaluate
from einc.compiler.pipeline import optimise
from tests.analysis.sources import analysed
from tests.backend.trials import check, noise

X = np.array([1.0, 2, 4])


def optimised_result(source, *arguments):
    program = optimise(analysed(source), within_recurrences=True)
    return np.asarray(evaluate(program, arguments, analysed=True)).tolist()


@pytest.mark.parametrize(
    ("definitions", "expected"),
    [
        (
            """let y[0, i in 0..N] = x[i]
            let next[t in 1..3, j in 0..N] = y[t - 1, j] + sum[i in 0..N](y[t - 1, mod(i - 1, N)])
            let y[t in 1..3, i in 0..N] = next[t, i]""",
            [[1, 2, 4], [8, 9, 11], [36, 37, 39]],
        ),
        (
            """let table[t in 0..N, s in 0..N] = x[s] * sum[i in 0..N](x[mod(i - 1, N)])
            let y[i in 0..N] = table[i, order[i]]""",
            [28, 7, 14],
        ),
    ],
    ids=["copied", "looked up"],
)
def test_a_sum_that_moves_to_a_family_with_its_index_keeps_its_own(definitions, expected):
    source = f"pub fn f(x: [float; N], order: [int; N]) {{\n{definitions}\ny }}"
    assert optimised_result(source, X, np.array([2, 0, 1])) == expected


def test_a_term_without_the_index_is_not_taken_for_the_best():
    source = "pub fn f(c: float, n: int) { c + (if n > 0 { argmax[k in 0..n](c) } else { 0 }) }"
    assert optimised_result(source, np.float64(2), np.int64(0)) == 2


def test_a_diagonal_is_read_before_its_matrix_is_defined():
    source = """pub fn f(x: [float; N, N]) {
        let d[0, i in 0..N] = 1.0
        let d[t in 1..4, i in 0..N] = 0.5 * A[t, i, i]
        let A[t in 1..4, i in 0..N, j in 0..N] = sum[k](x[i, k] * x[k, j] * d[t - 1, k])
        d[3]
    }"""

    def reference(x):
        return np.linalg.matrix_power(0.5 * x * x.T, 3).sum(axis=1)

    check(source, reference, [(noise(n, n),) for n in (1, 3, 19)], reaches="time along t")


def test_a_sum_over_the_first_step_keeps_its_index_in_a_stream():
    source = """pub fn f(x: [float; T, N]) {
        let first[j in 0..N] = x[0, j] * sum[i in 0..N](x[0, mod(i - 1, N)])
        let y[t in 0..T, i in 0..N] = x[t, i] + first[i]
        y
    }"""
    stream = einc.compile(source).f.stream("T")
    assert [stream(step[None]).tolist() for step in (X, 2 * X)] == [[[8, 16, 32]], [[9, 18, 36]]]
