import pytest

from tests.derivatives.numerically import analysed, assert_gradients_match_differences, pulled_back
from tests.derivatives.programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_first_and_second_derivatives_match_differences(name):
    source, arguments = PROGRAMS[name]
    program, inputs = analysed(source, **arguments)
    assert_gradients_match_differences(program, inputs)
    assert_gradients_match_differences(*pulled_back(program, inputs), tolerance=1e-5)
