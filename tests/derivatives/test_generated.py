"""A seeded sample of generated programs. `python -m tests.differential --check backward` runs many more."""

from random import Random

import pytest
from hypothesis import HealthCheck, given, settings

from tests.differential.backward import check_backward
from tests.differential.generator import cases, generate
from tests.differential.transformed import check_derivatives


@settings(max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
@given(cases())
def test_both_modes_agree_with_finite_differences(case):
    check_derivatives(case)


@pytest.mark.parametrize("seed", range(4))
def test_compiled_backward_passes_agree_with_the_evaluator(seed):
    check_backward(generate(Random(seed)))
