"""What the tests of the numeric modules share."""

import numpy as np
import pytest

import einc
from tests.stdlib.interpreting import LIBRARY, interpreted


def library(name):
    """A module of the library, run by the evaluator."""
    return interpreted(LIBRARY / f"{name}.ein")


def assert_agree(got, expected, tolerance=1e-10):
    """The same structure, shapes and gaps, and values within `tolerance`."""
    if isinstance(expected, tuple):
        assert isinstance(got, tuple)
        for one, other in zip(got, expected, strict=True):
            assert_agree(one, other, tolerance)
    else:
        assert np.shape(got) == np.shape(expected)
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def refused(words, kernel, /, *args, **kwargs):
    with pytest.raises(einc.AssertError, match=words):
        kernel(*args, **kwargs)
