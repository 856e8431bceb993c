"""Each transformation on each kind of equation, alone and on top of another."""

from functools import cache

import numpy as np
import pytest

from tests.derivatives.numerically import (
    analysed,
    assert_batch_matches_loop,
    assert_gradients_match_differences,
    assert_tangents_match_differences,
    float_inputs,
    pulled_back,
)
from tests.derivatives.programs import PROGRAMS

pytestmark = pytest.mark.parametrize("name", PROGRAMS)


@cache
def kernel(name):
    source, arguments = PROGRAMS[name]
    return analysed(source, **arguments)


@cache
def backward(name):
    return pulled_back(*kernel(name))


def test_gradients(name):
    assert_gradients_match_differences(*kernel(name))


def test_tangents(name):
    assert_tangents_match_differences(*kernel(name))


def test_gradients_of_gradients(name):
    assert_gradients_match_differences(*backward(name), tolerance=1e-5)


def test_tangents_of_gradients(name):
    assert_tangents_match_differences(*backward(name), tolerance=1e-5)


@pytest.mark.parametrize("form", [kernel, backward])
def test_a_batch_along_the_last_axis_of_one_input(name, form):
    program, inputs = form(name)
    mapped = float_inputs(program)[0]
    other = [1.25 * x if n == mapped else x for n, x in enumerate(inputs)]
    axes = [np.ndim(x) if n == mapped else None for n, x in enumerate(inputs)]
    assert_batch_matches_loop(program, [inputs, other], axes)
