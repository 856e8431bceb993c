"""A call that converts its arrays gives the same the second time, when it takes a shorter way."""

import numpy as np
import pytest

import einc

SOURCE = "pub fn f(x: [float; N], k: [u8; N], scale = 1.0) { scale * (x + k) }"


def test_each_call_converts_its_own_values(monkeypatch):
    kernel = einc.compile(SOURCE).f
    x, k = np.arange(6, dtype=">f4"), np.arange(3)
    np.testing.assert_array_equal(kernel(x[::2], k), np.float32([0, 3, 6]), strict=True)
    with monkeypatch.context() as patch:
        patch.delattr("einc.calls.convert")
        np.testing.assert_array_equal(kernel(x[::-2], 2 * k), np.float32([5, 5, 5]), strict=True)
        with pytest.raises(einc.EincError, match="`k` holds 400"):
            kernel(x[::2], 200 * k)
    np.testing.assert_array_equal(kernel(k, k), np.float64([0, 2, 4]), strict=True)
