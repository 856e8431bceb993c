"""Chunked against whole, for generated programs and for the library."""

from functools import cache
from importlib import import_module
from random import Random

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings, strategies

from einc.compiler.ir.evaluator import evaluate
from einc.runtime.structures import leaves
from einc.streams.binding import bound
from einc.streams.forms import program_of
from tests.differential.generator import cases, generate
from tests.streams.evaluated import EvaluatedStream
from tests.streams.generated import check_compiled_streams, check_streams
from tests.streams.programs import normal

# Shrinking a program would take minutes.
QUICK = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck, phases=[Phase.generate]
)
T = 7


def n(*shape):
    return 0.5 * normal(*shape)


def unit(*shape):
    return 1 / (1 + np.exp(normal(*shape)))


# What to stream over, the arguments that come in chunks, and the others.
LIBRARY = {
    "ml.lstm": ({"X": 0}, {"X": n(T, 1, 2)}, {"W": n(1, 8, 2), "R": n(1, 8, 2), "initial_h": n(1, 1, 2)}),
    "ml.gru": ({"X": 1}, {"X": n(2, T, 1)}, {"W": n(1, 3, 1), "R": n(1, 3, 1), "layout": 1}),
    "ml.rnn": ({"X": 0}, {"X": n(T, 2, 1)}, {"W": n(1, 2, 1), "R": n(1, 2, 2), "sequence_lens": [3, T]}),
    "ml.min_gru": ("T", {"x": n(T, 2)}, {"weight_z": n(3, 2), "weight_h": unit(3, 2)}),
    "ml.slstm": ("T", {"x": n(T, 2)}, {"W": n(4, 2), "R": n(4, 1)}),
    "ml.causal_conv": ("T", {"x": n(T, 2)}, {"weight": n(1, 2, 3), "dilation": 2, "start": n(4, 2)}),
    "ml.tcn_block": (
        "T",
        {"x": n(T, 1)},
        {"weight1": unit(1, 1, 2), "bias1": [1], "weight2": n(1, 1, 2), "bias2": [1]},
    ),
    "ml.linear_attention": ("T", {"q": n(T, 2), "k": unit(T, 2), "v": n(T, 1)}, {}),
    "ml.gated_delta": (
        "T",
        {"q": n(T, 2), "k": unit(T, 2), "v": n(T, 1), "alpha": unit(T), "beta": n(T)},
        {},
    ),
    "ml.rwkv4": ("T", {"k": n(T, 2), "v": unit(T, 2)}, {"w": unit(2), "u": n(2)}),
    "ml.selective_scan": (
        "T",
        {"u": n(T, 2), "delta": unit(T, 2), "B": n(T, 1), "C": unit(T, 1)},
        {"A": -unit(2, 1)},
    ),
    "series.cumsum": ({"x": 1}, {"x": n(2, T)}, {"axis": 1}),
    "series.ewm": ("T", {"x": np.where(n(T) > 0.3, np.nan, n(T))}, {"span": 3, "return_state": True}),
    "series.holt_winters": (
        "T",
        {"y": n(T)},
        {
            **dict.fromkeys(["smoothing_level", "smoothing_trend", "smoothing_seasonal"], 0.3),
            "initial_level": 1.0,
            "initial_trend": 0.1,
            "initial_seasonal": n(3),
        },
    ),
    "series.arma": ("T", {"e": n(T)}, {"ar": n(2), "ma": n(3), "return_state": True}),
    "series.garch": ("T", {"e": n(T)}, {"omega": 0.1, "alpha": [0.1, 0.2], "beta": 0.5}),
    "series.kalman_filter": (
        "T",
        {"z": n(T, 1)},
        {"F": n(2, 2), "H": n(1, 2), "Q": np.eye(2), "R": [[1]], "m0": n(2), "P0": np.eye(2)},
    ),
    "signal.lfilter": ({"x": -1}, {"x": n(2, T)}, {"b": n(3), "a": [2, 0.5], "zi": n(2, 2)}),
    "signal.sosfilt": ({"x": -1}, {"x": n(T)}, {"sos": [[1, 2, 1, 1, 0.2, 0.1]] * 2}),
    "signal.envelope": ("T", {"x": n(T)}, {"attack": 1, "release": 5}),
    "signal.lms": ("T", {"x": n(T), "d": unit(T)}, {"taps": 3, "mu": 0.1}),
    "dp.edit_distance": ("N", {"a": np.arange(T) % 3}, {"b": [0, 2, 1]}),
    "dp.dtw": ("N", {"x": n(T)}, {"y": n(3)}),
    "dp.hmm_forward": ("T", {"emission": n(T, 2)}, {"start": n(2), "transition": n(2, 2)}),
}


@cache
def library_stream(name):
    (module, function), (over, streamed, fixed) = name.split("."), LIBRARY[name]
    binding, call = bound(getattr(import_module(f"einc.stdlib.{module}"), function), over, fixed, streamed)
    program = program_of(call.code)
    stream = EvaluatedStream(program, call.arrays(), binding.request)
    return stream, stream.state, leaves(evaluate(program, call.arrays(), analysed=True))


@pytest.mark.parametrize("name", LIBRARY)
@settings(QUICK, max_examples=3)
@given(cuts=strategies.lists(strategies.integers(0, T), min_size=1, max_size=5))
def test_the_library_in_chunks_gives_what_one_call_gives(name, cuts):
    stream, stream.state, expected = library_stream(name)
    for got, wanted in zip(stream.in_chunks([*cuts, 3]), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-12, strict=True)


@settings(QUICK, max_examples=15)
@given(cases(), strategies.randoms(use_true_random=False))
def test_a_generated_program_in_chunks_gives_what_one_call_gives(case, random):
    check_streams(case, random)


def test_generated_programs_do_stream():
    assert sum(check_streams(generate(Random(seed)), Random(seed))["with state"] for seed in range(8)) > 2


@pytest.mark.long
def test_compiled_streams_have_the_bits_of_one_call():
    assert sum(check_compiled_streams(generate(Random(seed)), Random(seed)) for seed in range(150)) > 20
