"""The Kalman filter and smoother against statsmodels."""

import numpy as np
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from einc.stdlib import series as compiled
from tests.stdlib.interpreting import normal
from tests.stdlib.numeric import assert_agree, library

series = library("series")


def model(states, measured):
    F, H, q, r, m0 = normal((states, states), (measured, states), (states, 1), (measured, measured), states)
    return {"F": F / 2, "H": H, "Q": q @ q.T, "R": r @ r.T + np.eye(measured), "m0": m0, "P0": np.eye(states)}


def measurements(steps, tracks):
    (z,) = normal((steps, tracks, 2), seed=1)
    z[1, 0] = z[2, :, 1] = z[3, 1, 0] = np.nan
    return z


def reference(z, F, H, Q, R, m0, P0):
    """A function from the name of one of statsmodels' results to its value for all tracks."""
    results = []
    for track in np.moveaxis(z, 1, 0):
        matrices = {"transition": F, "design": H, "state_cov": Q, "obs_cov": R, "selection": np.eye(len(F))}
        smoother = KalmanSmoother(len(H), len(F), tolerance=0, **matrices)
        smoother.bind(track.copy())
        smoother.initialize_known(m0, P0)
        results.append(smoother.smooth())
    return lambda name: np.stack([np.moveaxis(getattr(each, name), -1, 0) for each in results], 1)


def test_the_filter_agrees_with_statsmodels_across_gaps():
    z, given = measurements(30, 19), model(3, 2)
    of = reference(z, **given)
    following = of("predicted_state")[-1], of("predicted_state_cov")[-1]
    expected = of("filtered_state"), of("filtered_state_cov"), of("llf_obs").sum(0), following
    assert_agree(compiled.kalman_filter(z, **given), expected)

    m, P, loglike, (m0, P0) = compiled.kalman_filter(z[:0], **given)
    assert_agree((m, P, loglike), (np.zeros((0, 19, 3)), np.zeros((0, 19, 3, 3)), np.zeros(19)))
    assert_agree((m0[7], P0[7]), (given["m0"], given["P0"]))


def test_the_filter_goes_on_from_each_tracks_own_state():
    z, given = measurements(5, 2), model(2, 2)
    of = reference(z, **given)
    given |= {"m0": of("predicted_state")[3], "P0": of("predicted_state_cov")[3]}
    assert_agree(series.kalman_filter(z[3:], **given)[0], of("filtered_state")[3:])


def test_the_smoother_agrees_with_statsmodels_when_covariances_are_singular():
    z, given = measurements(5, 2), model(3, 2) | {"P0": np.zeros((3, 3))}
    of = reference(z, **given)
    assert_agree(series.kalman_smoother(z, **given), (of("smoothed_state"), of("smoothed_state_cov")))
    assert_agree(series.kalman_smoother(z[:0], **given), (np.zeros((0, 2, 3)), np.zeros((0, 2, 3, 3))))


def test_a_vague_prior_does_not_cancel_in_f32():
    z, one = np.float32([[2], [4], [9]]), np.ones((1, 1), np.float32)
    scalar = compiled.kalman_filter.options(sizes={"N": 1, "M": 1})
    m, P, _, _ = scalar(z, F=one, H=one, Q=0 * one, R=one, m0=0 * one[0], P0=1e8 * one)
    assert P.dtype == np.float32
    assert_agree((m.ravel(), P.ravel()), ([2, 3, 5], [1, 1 / 2, 1 / 3]), 1e-5)
