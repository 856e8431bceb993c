"""A seeded sample of generated programs. `python -m tests.differential --check backward` runs many more."""

from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis.strategies import sampled_from

from tests.differential.backward import check_backward
from tests.differential.generator import generate
from tests.differential.transformed import check_derivatives


# Hypothesis's other strategies draw on the constants in whatever modules have been loaded.
@settings(max_examples=15, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
@given(sampled_from(range(2000, 2030)))
def test_both_modes_agree_with_finite_differences(seed):
    check_derivatives(generate(Random(seed)))


@pytest.mark.parametrize("seed", range(4))
def test_compiled_backward_passes_agree_with_the_evaluator(seed):
    check_backward(generate(Random(seed)))
