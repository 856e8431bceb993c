"""Filters against SciPy, and against their equations as NumPy loops."""

import numpy as np
import pytest
import scipy.signal

import einc
from einc.stdlib import signal as compiled
from tests.stdlib.interpreting import normal
from tests.stdlib.numeric import assert_agree, library, refused

signal = library("signal")
SOS = scipy.signal.cheby1(5, 1, 0.3, output="sos")


@pytest.mark.parametrize("channels", [1, 19])
def test_lfilter_agrees_with_scipy(channels):
    b, a = scipy.signal.butter(4, 0.2)
    x, zi = normal((channels, 301), (channels, 4))
    assert_agree(compiled.lfilter(b, 2 * a, x, zi=zi), scipy.signal.lfilter(b, 2 * a, x, zi=zi))
    assert_agree(compiled.lfilter(b, a, x[:, :0], zi=zi), (x[:, :0], zi))


@pytest.mark.parametrize(
    ("b", "a"), [([1, 2, 3], [2]), ([3], [2, 1, 0.5]), ([3], [2]), ([1, 2], 4), (2, [1, 0.5])]
)
def test_lfilter_takes_coefficients_of_any_lengths(b, a):
    (x,) = normal(6)
    assert_agree(signal.lfilter(b, a, x), scipy.signal.lfilter(b, a, x))


@pytest.mark.parametrize("axis", [0, -2])
def test_filters_run_along_any_axis(axis):
    shape = [2, 3, 4]
    (x,) = normal(shape)
    shape[axis] = 2
    zi, sections = normal(shape, (3, *shape))
    b, a = scipy.signal.butter(2, 0.2)
    assert_agree(signal.lfilter(b, a, x, axis, zi), scipy.signal.lfilter(b, a, x, axis, zi))
    assert_agree(signal.sosfilt(SOS, x, axis, sections), scipy.signal.sosfilt(SOS, x, axis, sections))


def test_an_empty_chunk_keeps_the_state():
    state, outputs = [0.0], []
    for chunk in [1.0], [], [0.0, 0.0, 0.0]:
        y, state = signal.lfilter([1], [1, -0.5], chunk, zi=state)
        outputs += y.tolist()
    assert outputs == [1, 0.5, 0.25, 0.125]


def test_sosfilt_agrees_with_scipy():
    x, zi = normal((19, 301), (3, 19, 2))
    assert_agree(compiled.sosfilt(SOS, x, zi=zi), scipy.signal.sosfilt(SOS, x, zi=zi))
    assert_agree(compiled.sosfilt(SOS, x[:, :0], zi=zi), (x[:, :0], zi))
    assert_agree(signal.sosfilt(SOS, x[0, :9]), scipy.signal.sosfilt(SOS, x[0, :9]))


def test_filters_store_little_but_their_result():
    x = np.zeros((16, 100_000), np.float32)
    for plan in compiled.sosfilt.explain(SOS, x), compiled.lfilter.explain([1, 2], [1, 0.5, 0.1], x):
        assert sum(family.bytes for family in plan.families.values()) < 2.01 * x.nbytes


def test_envelope_rises_and_falls_at_its_own_rates():
    half_life = 1 / np.log(2)
    assert_agree(signal.envelope([-8, 0, 0, 3], 0, half_life), [8, 4, 2, 3])
    assert_agree(signal.envelope([8, -8, 1], half_life, 0), [4, 6, 1])


def test_envelope_goes_on_from_a_state():
    x, level = normal((19, 50), 19)
    y, last = compiled.envelope(x, 2, 30, zi=level)
    for t in range(50):
        keep = np.exp(-1 / np.where(abs(x[:, t]) > level, 2, 30))
        level = keep * level + (1 - keep) * abs(x[:, t])
        assert_agree(y[:, t], level)
    assert_agree(last, level)
    assert_agree(compiled.envelope(x[:, :0], 2, 30, zi=level), (x[:, :0], level))


def test_lms_learns_an_unknown_filter_in_chunks():
    x, unknown = normal((3, 2000), 5)
    d = scipy.signal.lfilter(unknown, 1, x)
    start = np.zeros((3, 5)), np.zeros((3, 4))
    y, e, last = compiled.lms(x, d, 5, 0.05, zi=start)
    assert_agree((y + e, last), (d, (np.tile(unknown, (3, 1)), x[:, :-5:-1])))

    state = start
    for chunk in np.split(np.arange(2000), [2, 2, 40]):
        _, errors, state = compiled.lms(x[:, chunk], d[:, chunk], 5, 0.05, zi=state)
        assert_agree(errors, e[:, chunk])


@pytest.mark.parametrize("normalized", [False, True])
def test_lms_follows_its_update_rule(normalized):
    x, d = normal(8, 8)
    y, _, (last, _) = signal.lms(x, d, 3, 0.3, normalized)
    w, u = np.zeros(3), np.zeros(3)
    for t in range(8):
        u = np.r_[x[t], u[:-1]]
        assert_agree(y[t], w @ u)
        w = w + 0.3 / (1e-6 + u @ u if normalized else 1) * (d[t] - w @ u) * u
    assert_agree(last, w)


def test_meaningless_filters_are_refused():
    refused(r"`a\[0\]` must not be zero", signal.lfilter, [1], [0, 1], [1.0])
    refused("each need a coefficient", signal.lfilter, [], [1], [1.0])
    refused("no such axis", signal.lfilter, [1], [1], [1.0], axis=1)
    refused("must be all ones", signal.sosfilt, 2 * SOS, [1.0])
    refused("must not be negative", signal.envelope, [1.0], -1, 1)
    refused("`taps` must be positive", signal.lms, [1.0], [1.0], 0, 0.1)


def test_a_decay_never_becomes_subnormal_and_numpy_keeps_its_subnormals():
    impulse = np.zeros((1, 1_000_001))
    impulse[0, 0] = 1
    y, _ = compiled.lfilter([1.0], [1, -0.99], impulse, zi=[[0.0]])
    limits = np.finfo(float)
    np.testing.assert_allclose(y[0, :60_000], 0.99 ** np.arange(60_000), rtol=1e-9)
    # Arithmetic on subnormals is what is slow, and with them the decay would stall above zero for ever.
    assert np.all((y == 0) | (y >= limits.smallest_normal))
    assert y[0, -1] == 0
    assert (np.full(3, limits.smallest_normal) / 4).view(np.int64).tolist() == [2**50] * 3


def test_exact_keeps_subnormals():
    decay = einc.compile(
        "pub fn f(x: [float; T]) { y[-1] = 0.0; y[t in 0..T] = 0.5 * y[t - 1] + x[t]; y }"
    ).f.options(exact=True)
    assert decay(np.r_[1.0, np.zeros(1074)])[-1] == np.finfo(float).smallest_subnormal


@pytest.mark.parametrize(("taps", "poles"), [(6, 2), (2, 6)])
def test_lfilter_passes_its_state_through_pieces_shorter_than_its_order(taps, poles):
    b, a, x, zi = normal(taps, poles, 3, 5)
    assert_agree(signal.lfilter(b, a, x, zi=zi), scipy.signal.lfilter(b, a, x, zi=zi))
