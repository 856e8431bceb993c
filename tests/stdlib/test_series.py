"""Running totals, smoothers, ARMA and GARCH against pandas, statsmodels and NumPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from statsmodels.tsa.arima_process import arma_generate_sample
from statsmodels.tsa.holtwinters import ExponentialSmoothing

import einc
from einc.stdlib import series as compiled
from tests.stdlib.interpreting import interpreted, normal
from tests.stdlib.numeric import assert_agree, library, refused

series = library("series")
KIN = ["cumsum", "cumprod", "cummax", "cummin"]


def with_gaps(shape):
    x, chance = normal(shape, shape)
    x[chance > 0.7] = np.nan
    x[:2, 0] = np.nan
    return x


def test_running_totals_agree_with_pandas():
    calls = ", ".join(f"{name}(x)" for name in [*KIN, "logcumsumexp"])
    kernel = einc.compile(f"use std::series::*\npub fn f(x) {{ ({calls}) }}").f
    x = with_gaps((40, 19))
    frame = pd.DataFrame(x)
    expected = [getattr(frame, name)() for name in KIN] + [np.log(np.exp(frame).cumsum())]
    assert_agree(kernel(x), tuple(each.to_numpy() for each in expected))
    assert_agree(kernel(x[:0]), (x[:0],) * 5)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int32, bool])
def test_running_totals_have_numpys_values_in_types_that_hold_them(dtype):
    x = np.array([[200, 0, 250], [3, 255, 1]]).astype(dtype)
    wide = np.float32 if dtype is np.float32 else np.int64
    for name, function, result in zip(
        KIN, [np.add, np.multiply, np.maximum, np.minimum], [wide, wide, dtype, dtype], strict=True
    ):
        got = getattr(series, name)(x, axis=-1)
        assert got.dtype == result
        assert got.tolist() == function.accumulate(x, axis=-1, dtype=result).tolist()


def test_running_totals_start_from_a_value_and_may_pass_nan_on():
    assert_agree(series.cumsum([1, np.nan, 2], skipna=False, initial=10), [11, np.nan, np.nan])
    assert_agree(series.cummax([[1, 5], [4, 2]], initial=np.array([3, 0])), [[3, 5], [4, 5]])
    huge = series.logcumsumexp(np.float32([-np.inf, 1000, 1000]))
    assert huge.dtype == np.float32
    assert_agree(huge, [-np.inf, 1000, 1000 + np.log(2)], 1e-6)


@pytest.mark.parametrize("adjust", [False, True])
@pytest.mark.parametrize("ignore_na", [False, True])
@pytest.mark.parametrize(("alpha", "min_periods"), [(0.3, 0), (0.05, 4), (1, 1)])
def test_ewm_agrees_with_pandas(alpha, min_periods, adjust, ignore_na):
    x = with_gaps((40, 19))
    options = {"alpha": alpha, "min_periods": min_periods, "adjust": adjust, "ignore_na": ignore_na}
    assert_agree(compiled.ewm(x, **options), pd.DataFrame(x).ewm(**options).mean().to_numpy())


@pytest.mark.parametrize("decay", ["com", "span", "halflife"])
def test_ewm_takes_each_measure_of_decay(decay):
    x = with_gaps((9, 1))[:, 0]
    assert_agree(series.ewm(x, **{decay: 2.5}), pd.Series(x).ewm(**{decay: 2.5}).mean().to_numpy())


def test_ewm_weighs_a_gap():
    x = [0, 1, 2, np.nan, 4]
    assert series.ewm(x, alpha=2 / 3, adjust=False)[-1] == pytest.approx(3.650794)
    assert series.ewm(x, alpha=2 / 3, adjust=False, ignore_na=True)[-1] == pytest.approx(3.185185)


def test_ewm_in_chunks_is_ewm_of_the_whole():
    x, state, pieces = with_gaps((12, 2)), None, []
    for chunk in np.split(x, [0, 1, 5, 5]):
        y, state = series.ewm(chunk, span=4, min_periods=3, state=state, return_state=True)
        pieces.append(y)
    assert_agree(np.concatenate(pieces), pd.DataFrame(x).ewm(span=4, min_periods=3).mean().to_numpy())


@pytest.mark.parametrize(
    ("seasonal", "kernel"), [("add", series.holt_winters), ("mul", compiled.holt_winters)]
)
def test_holt_winters_fits_and_forecasts_as_statsmodels(seasonal, kernel):
    y = 20 + np.arange(18) / 4 + normal(18)[0]
    start = {"initial_level": 19.0, "initial_trend": 0.2, "initial_seasonal": [1.1, 0.8, 1.0, 1.2]}
    rates = {"smoothing_level": 0.4, "smoothing_trend": 0.2, "smoothing_seasonal": 0.3, "damping_trend": 0.9}
    model = ExponentialSmoothing(
        y, "add", True, seasonal, seasonal_periods=4, initialization_method="known", **start
    ).fit(optimized=False, **rates)

    fitted, state = kernel(y, **rates, **start, seasonal=seasonal)
    assert_agree((fitted, state), (model.fittedvalues, (model.level[-1], model.trend[-1], model.season[-4:])))
    later = dict(zip(start, state, strict=True))
    assert_agree(kernel([np.nan] * 3, **rates, **later, seasonal=seasonal)[0], model.forecast(3))
    assert_agree(kernel([], **rates, **later, seasonal=seasonal), ([], state))


def test_holt_winters_keeps_series_apart():
    y, level, trend, season = normal((7, 2), 2, 2, (3, 2))
    both, _ = series.holt_winters(y, 0.4, 0.2, 0.3, level, trend, season)
    one, _ = series.holt_winters(y[:, 1], 0.4, 0.2, 0.3, level[1], trend[1], season[:, 1])
    assert_agree(both[:, 1], one)


@pytest.mark.parametrize(("ar", "ma"), [([0.6, -0.2, 0.1], [0.4, 0.3]), ([], [0.5]), ([0.9], []), ([], [])])
def test_arma_agrees_with_statsmodels_and_its_residuals_undo_it(ar, ma):
    (e,) = normal((60, 19))
    y = arma_generate_sample(np.r_[1, -np.array(ar)], np.r_[1, ma], e.shape, distrvs=lambda size: e)
    assert_agree(compiled.arma(e, ar, ma), y)
    assert_agree(compiled.arma_residuals(y, ar, ma), e)
    assert_agree(compiled.arma(e[:0], ar, ma), e[:0])


def test_arma_goes_on_from_the_state_of_its_residuals():
    (e,), ar, ma = normal(9), [0.6, -0.2, 0.1], [0.4, 0.3]
    y, last = series.arma(e, ar, ma, return_state=True)
    assert_agree(last, (y[-3:], e[-2:]))
    state = None
    for chunk in y[:1], y[:0], y[1:5]:
        _, state = series.arma_residuals(chunk, ar, ma, state, return_state=True)
    assert_agree(series.arma(e[5:], ar, ma, state), y[5:])


def test_garch_follows_its_equation_from_any_state():
    e, alpha, beta = normal((50, 19))[0], [0.1, 0.05], [0.5, 0.1, 0.2]
    start = np.abs(e[:2]), np.abs(e[2:5])
    squares, h = list(start[0]), list(start[1])
    for shock in e:
        h.append(0.2 + np.dot(alpha, squares[:-3:-1]) + np.dot(beta, h[:-4:-1]))
        squares.append(shock**2)
    loglike = scipy.stats.norm.logpdf(e, scale=np.sqrt(h[3:])).sum(0)
    assert_agree(compiled.garch(e, 0.2, alpha, beta, start), (h[3:], loglike, (squares[-2:], h[-3:])))
    assert_agree(compiled.garch(e[:0], 0.2, alpha, beta, start), (e[:0], np.zeros(19), start))


def test_garch_starts_at_the_long_run_variance_and_forecasts_a_return_to_it():
    h, loglike, _ = series.garch([3, np.nan, np.nan, np.nan], 0.2, 0.1, 0.8)
    assert_agree(h, [2, 2.7, 2 + 0.7 * 0.9, 2 + 0.7 * 0.9**2])
    assert_agree(loglike, scipy.stats.norm.logpdf(3, scale=2**0.5))


def test_meaningless_parameters_are_refused():
    refused("exactly one of", series.ewm, [1.0])
    refused("exactly one of", series.ewm, [1.0], span=2, alpha=0.5)
    for decay in {"alpha": 0}, {"alpha": 1.5}, {"span": 0.5}, {"com": -3}, {"halflife": -1}:
        refused("out of range", series.ewm, [1.0], **decay)
    refused("`seasonal` must be", series.holt_winters, [1.0], 0.1, 0.1, 0.1, 0, 0, [0], seasonal="sum")
    refused("needs a row", series.holt_winters, [1.0], 0.1, 0.1, 0.1, 0, 0, [])
    refused("`state` must be given", series.garch, [1.0], 0.1, 0.5, 0.5)


def test_a_running_total_may_be_a_step_of_a_recurrence():
    source = "pub fn f(x) { h[0] = x; h[t in 1..=2] = std::series::cumsum(h[t - 1]); h[2] }"
    assert_agree(interpreted(source).f(np.ones(4)), [1, 3, 6, 10])
