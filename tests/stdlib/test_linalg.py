"""Linear algebra against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg

import einc
from einc.stdlib import linalg as compiled
from tests.stdlib.interpreting import normal
from tests.stdlib.numeric import assert_agree, library, refused

linalg = library("linalg")


def test_products_and_rearrangements_agree_with_numpy():
    kernel = einc.compile("""
        use std::linalg::*
        pub fn f(a, b) { (matmul(a, b), transpose(a), moveaxis(a, 0, -1), eye(ndim(a))) }
    """).f
    for inner in 21, 0:
        a, b = normal((2, 13, inner), (2, inner, 35))
        assert_agree(kernel(a, b), (a @ b, a.mT, np.moveaxis(a, 0, -1), np.eye(3)))


@pytest.mark.parametrize("left", [(3,), (2, 3), (4, 2, 3)])
@pytest.mark.parametrize("right", [(3,), (3, 5), (4, 3, 5)])
def test_matmul_takes_vectors_matrices_and_stacks(left, right):
    a, b = normal(left, right)
    assert_agree(linalg.matmul(a, b), a @ b)


@pytest.mark.parametrize(("source", "destination"), [(0, 1), (1, 2), (2, -2), (-2, -1), (-1, 0), (3, -2)])
def test_moveaxis_agrees_with_numpy(source, destination):
    x = np.arange(48).reshape(2, 1, 3, 4, 2)
    assert_agree(linalg.moveaxis(x, source, destination), np.moveaxis(x, source, destination))


@pytest.mark.parametrize(("batch", "n"), [(1, 37), (19, 4), (2, 1), (2, 0), (0, 3)])
def test_solvers_agree_with_numpy(batch, n):
    a, b = normal((batch, n, n), (batch, n, 3))
    if n > 1:
        a[:, 0, 0] = 0
    assert_agree(compiled.solve(a, b), np.linalg.solve(a, b))

    positive = a @ a.mT + np.eye(n)
    L = compiled.cholesky(np.tril(positive))
    assert_agree(L, np.linalg.cholesky(positive))
    assert_agree(compiled.cho_solve(L, b), np.linalg.solve(positive, b))
    assert_agree(compiled.solve_triangular(positive, b), np.linalg.solve(np.triu(positive), b))


def test_solvers_take_one_vector_for_each_matrix():
    a, b = normal((2, 3, 3), (2, 3))
    assert_agree(linalg.solve(a, b), np.linalg.solve(a, b[..., None])[..., 0])
    assert_agree(
        linalg.solve_triangular(a[0], b[0], True), scipy.linalg.solve_triangular(a[0], b[0], lower=True)
    )
    assert_agree(linalg.solve([[1e-20, 1], [1, 1]], [1, 2]), [1, 1])


@pytest.mark.parametrize("n", [0, 1, 2, 50])
def test_the_tridiagonal_solver_agrees_with_scipy(n):
    bands, b = normal((19, 3, n), (19, n))
    bands[:, 1] += 8
    expected = [scipy.linalg.solve_banded((1, 1), *each) for each in zip(bands, b, strict=True)]
    assert_agree(compiled.solve_tridiagonal(bands[:, 2, :-1], bands[:, 1], bands[:, 0, 1:], b), expected)


def test_matrices_without_an_answer_are_refused():
    singular, b = np.array([[[1.0, 2], [2, 4]]]), np.ones((1, 2, 1))
    refused("singular", compiled.solve, singular, b)
    refused("singular", compiled.solve, np.zeros((1, 2, 2)), b)
    refused("singular", compiled.solve_triangular, singular - np.eye(2), b)
    refused("not positive definite", compiled.cholesky, singular)
    refused("a pivot is zero", compiled.solve_tridiagonal, [[2]], [[1, 4]], [[2]], [[1, 1]])
    refused("first three or the last two", linalg.moveaxis, np.ones((1,) * 6), 3, 0)
