"""Integrators, Newton's method and elementary functions against SciPy, NumPy and closed forms."""

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize

import einc
from einc.stdlib import math, ode
from tests.frontend.programs import run
from tests.stdlib.interpreting import interpreted
from tests.stdlib.numeric import assert_agree, refused

given = einc.compile("""
    pub fn pendulum(t, y, drive) { [y[1], drive * cos(t) - sin(y[0])] }
    pub fn spring(t, x) { -x }
    pub fn growth(t, y, args) { args.0 * y }
    pub fn volatility(t, y, args) { args.1 * y }
    pub fn kepler(E, args) { E - args.0 * sin(E) - args.1 }
    pub fn kepler_slope(E, args) { 1 - args.0 * cos(E) }
""")
calls = interpreted("""
    use std::ode::*
    pub fn steps(y0, t) { (euler(|t, y| y + t, y0, t), rk4(|t, y| y, y0, t)) }
    pub fn wiener(y0, t, seed, first) { euler_maruyama(|t, y| 0, |t, y| 1, y0, t, seed, first) }
    pub fn root(x0, a) { newton(|x| x * x - a, x0, |x| 2 * x, maxiter = 20, full_output = true) }
    pub fn secant(x0, a) { newton(|x, a| x * x - a, x0, args = a) }
""")


@pytest.mark.parametrize(("method", "order", "error"), [(ode.euler, 1, 0.1), (ode.rk4, 4, 1e-7)])
def test_an_integrator_nears_scipys_answer_at_its_order(method, order, error):
    def worst(steps):
        t = 3 * np.linspace(0, 1, steps + 1) ** 1.5
        exact = scipy.integrate.solve_ivp(
            lambda t, y: [y[1], 0.5 * np.cos(t) - np.sin(y[0])],
            (0, 3),
            [1, 0],
            "DOP853",
            t,
            rtol=1e-13,
            atol=1e-13,
        )
        return np.abs(method(given.pendulum, [1, 0], t, args=0.5) - exact.y.T).max()

    assert worst(200) < error
    assert np.log2(worst(100) / worst(200)) == pytest.approx(order, abs=0.1)
    assert_agree(method(given.pendulum, [1, 0], [], args=0.5), np.zeros((0, 2)))
    assert_agree(method(given.pendulum, [1, 0], [7], args=0.5), [[1, 0]])


def test_steps_worked_by_hand_keep_f32():
    by_euler, by_rk4 = calls.steps(np.float32(1), np.float32([1, 2, 1.5]))
    assert by_euler.dtype == by_rk4.dtype == np.float32
    assert_agree((by_euler, by_rk4[1]), ([1, 3, 0.5], 1 + 1 + 1 / 2 + 1 / 6 + 1 / 24), 1e-6)


def test_verlet_keeps_its_invariant_for_a_thousand_periods():
    h, x0 = 0.125, np.arange(1.0, 20)
    x, v = ode.verlet(given.spring, x0, 0 * x0, h * np.arange(50_000))
    # For a spring the method is a rotation by this angle, in coordinates scaled by the root below.
    angle = np.arccos(1 - h**2 / 2) * np.arange(50_000)[:, None]
    assert_agree((x, v), (x0 * np.cos(angle), -x0 * np.sin(angle) * np.sqrt(1 - h**2 / 4)), 1e-8)
    assert_agree(ode.verlet(given.spring, x0, x0, []), (x[:0], v[:0]))


def test_euler_maruyama_has_the_moments_of_geometric_brownian_motion():
    paths, t = 100_000, np.linspace(0, 1, 21)
    y = ode.euler_maruyama(given.growth, given.volatility, np.ones(paths), t, args=(0.1, 0.3))[-1]
    mean, square = (1 + 0.1 / 20) ** 20, ((1 + 0.1 / 20) ** 2 + 0.3**2 / 20) ** 20
    assert y.mean() == pytest.approx(mean, abs=4 * y.std() / paths**0.5)
    assert (y**2).mean() == pytest.approx(square, abs=4 * (y**2).std() / paths**0.5)
    assert ode.euler_maruyama(given.growth, given.volatility, y, [], args=(0.1, 0.3)).shape == (0, paths)


@pytest.mark.parametrize("shape", [(), (2, 3), (2, 2, 2)])
def test_each_cell_step_and_seed_has_its_own_noise_and_a_path_can_go_on(shape):
    t = np.arange(5.0)
    w, other = (calls.wiener(np.zeros(shape), t, seed, 0) for seed in (1, 2))
    increments = np.diff([w, other], axis=1)
    assert len(np.unique(increments.round(9))) == increments.size
    assert_agree(calls.wiener(w[2], t[2:], 1, 2), w[2:])
    refused("must not fall", calls.wiener, w[0], -t, 1, 0)


def test_newton_solves_keplers_equation_as_scipy_does():
    anomaly = np.linspace(0, 6, 19)
    roots, converged, iterations = ode.newton(
        given.kepler, anomaly, given.kepler_slope, args=(0.7, anomaly), full_output=True
    )
    assert converged.all()
    for m, root, count in zip(anomaly, roots, iterations, strict=True):
        expected, report = scipy.optimize.newton(
            lambda E, m: E - 0.7 * np.sin(E) - m, m, lambda E, m: 1 - 0.7 * np.cos(E), (m,), full_output=True
        )
        assert root == pytest.approx(expected, abs=1e-12)
        # Whether a residual rounds to exactly zero decides the last step.
        assert abs(count - report.iterations) <= 1


def test_newton_reports_what_does_not_converge():
    roots, converged, iterations = calls.root([1.0, 0.0, 2.0], 4)
    assert_agree((roots[[0, 2]], converged, iterations[2]), ([2, 2], [True, False, True], 0))
    assert_agree(calls.root(0.5, -1)[1:], (False, 20))
    refused("did not converge", calls.secant, 0.5, -1)


def test_the_secant_method_converges_in_either_precision():
    assert_agree(calls.secant([1.0, -1.0], np.array([2.0, 9.0])), [2**0.5, -3])
    assert_agree(calls.secant(np.zeros(0), 2), [])
    squares = np.arange(2, 12, dtype=np.float32)
    roots = calls.secant(squares / 2, squares)
    assert roots.dtype == np.float32
    assert_agree(roots, np.sqrt(squares), 1e-6)


def test_elementary_functions_agree_with_numpy():
    names = ["sinh", "cosh", "asin", "acos", "atan", "log10"]
    results = ", ".join([*(f"{name}(x)" for name in names), "pow(x, 3)", "polyval([2, -1, 3], x)"])
    kernel = einc.compile(f"use std::math::*\npub fn f(x) {{ ({results}) }}").f
    x = np.r_[0, 1e-20, 1e-5, 0.3, 1 - 1e-12, 1, 7, 710, 1e4, np.inf, np.nan]
    x = np.r_[x, -x]
    with np.errstate(all="ignore"):
        expected = [*(getattr(np, name)(x) for name in names), x**3, np.polyval([2, -1, 3], x)]
    for got, wanted in zip(kernel(x), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-14)
    assert math.polyval([1, 0, 2], 3) == 11
    assert math.polyval([], 3) == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vector_maths_is_right_at_the_extremes_in_the_body_and_in_the_tail(dtype):
    kernel = einc.compile(
        "use std::math::{sigmoid, exp, tanh}\npub fn f(x) { (sigmoid(x), exp(x), tanh(x)) }"
    ).f
    inf, nan = np.inf, np.nan
    rows = [
        (1000, 1, inf, 1),
        (-1000, 0, 0, -1),
        (-inf, 0, 0, -1),
        (1e-20, 0.5, 1, 1e-20),
        (nan, nan, nan, nan),
    ]
    for length, shift in np.ndindex(140, len(rows)):
        x, *expected = np.array(rows, dtype)[(np.arange(length) + shift) % len(rows)].T
        np.testing.assert_array_equal(kernel(x), expected)


@pytest.mark.parametrize(("name", "slopes"), [("sinh", (1.0, 0.0)), ("cosh", (0.0, 1.0))])
def test_hyperbolic_functions_are_smooth_at_zero(name, slopes):
    source = f"use std::math::*\npub fn f(x: float) {{ let slope = @{name}(x) / @x; (slope, @slope / @x) }}"
    assert run(source, x=0.0) == slopes
