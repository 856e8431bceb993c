"""The benchmark's programs give NumPy's answers, at sizes that reach masked tails and threads."""

from functools import cache

import numpy as np
import pytest

import einc
from benchmarks.workloads import WORKLOADS, agrees

# Milliseconds of work, well past the point at which a call is spread over threads.
THREADED = {
    "linear_scan": (1201, 2051),
    "linear_scan_rows": (1027, 2053),
    "long_filter": (1_000_003,),
    "biquads": (3, 131, 4099),
    "kalman": (130, 1027),
    "lstm": (33, 37, 65, 97),
    "gru": (33, 37, 65, 97),
    "norm_lstm": (33, 37, 65, 97),
    "selective_scan": (3, 130, 259, 17),
    "gated_delta": (7, 130, 47, 65),
    "dtw": (517, 65, 97),
    "align": (1501, 2053),
    "viterbi": (37, 130, 33),
    "heat": (259, 321, 43),
}


@cache
def kernel(name):
    return getattr(einc.load(WORKLOADS[name].path), name)


def assert_right(name, sizes, kernels):
    arguments = WORKLOADS[name].inputs(*sizes)
    answer = WORKLOADS[name].answer(*arguments)
    for each in kernels:
        result = each(*arguments)
        assert agrees(result, answer), f"{name} at {sizes}"
        assert answer.dtype.kind != "f" or result.dtype == np.float32


@pytest.mark.parametrize("name", WORKLOADS)
def test_small(name):
    assert_right(name, WORKLOADS[name].small, [kernel(name)])


@pytest.mark.parametrize("name", WORKLOADS)
def test_either_side_of_a_vector(name):
    small = WORKLOADS[name].small
    for length in (1, 7, 8, 9, 15, 16, 17, 31, 32, 33):
        assert_right(name, [length] * len(small), [kernel(name)])
        for axis in range(len(small)):
            assert_right(name, (*small[:axis], length, *small[axis + 1 :]), [kernel(name)])


@pytest.mark.parametrize("name", WORKLOADS)
def test_on_threads(name):
    assert_right(name, THREADED[name], [kernel(name).options(threads=threads) for threads in (1, 2, 3)])
