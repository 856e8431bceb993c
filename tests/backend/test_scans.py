"""Linear recurrences taken a vector of steps at a time, and one long one shared among threads."""

from itertools import accumulate

import numpy as np
import pytest

from tests.backend.trials import check, noise, whole

SCAN = "a linear scan along t"
LENGTHS = (0, 1, 2, 3, 5, 8, 9, 16, 17, 18, 19, 33, 67, 1100)
# A thread's part is at least 65,536 steps.
SHARED = (65537, 2 * 65536 + 21)


def steps(step, first, *series):
    return np.array(
        list(
            accumulate(
                zip(*(s.tolist() for s in series), strict=True), lambda h, v: step(h, *v), initial=first
            )
        )[1:]
    )


def spoiled(x, value):
    x = x.copy()
    x[len(x) // 2] = value
    return x


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_varying_gains_with_nan_and_infinities(dtype):
    source = """pub fn f(a: [float; T], x: [float; T]) {
        let h[-1] = 0.5; let h[t in 0..T] = a[t] * h[t - 1] + x[t]; h }"""
    cases = [(noise(T, low=0, dtype=dtype), noise(T, dtype=dtype)) for T in LENGTHS + SHARED]
    a, x = noise(2500, low=0.5, dtype=dtype), noise(2500, dtype=dtype)
    cases += [(a, spoiled(x, value)) for value in (np.nan, np.inf, -np.inf)]
    cases += [(spoiled(a, value), x) for value in (np.nan, np.inf, 0, 3)]
    check(source, lambda a, x: steps(lambda h, a, x: a * h + x, 0.5, a, x), cases, SCAN)


def test_a_gain_above_one_keeps_its_fixed_point():
    source = """pub fn f(x: [float; T], gain: float) {
        let h[-1] = 1.0; let h[t in 0..T] = gain * h[t - 1] - x[t]; h }"""
    cases = [(np.full(T, gain - 1, "f4"), gain) for T in (40, 3000, 140000) for gain in (2, 3, -7, 1025)]
    check(source, lambda x, gain: np.ones(len(x)), cases, SCAN)


def test_reversed_with_resets():
    source = """pub fn f(r: [float; T], done: [bool; T]) {
        let g[T] = 2.0
        let g[t in rev(0..T)]: [float; T] = if done[t] { r[t] } else { r[t] + 0.99 * g[t + 1] }
        g }"""

    def reference(r, done):
        return steps(lambda g, r, done: r if done else r + 0.99 * g, 2.0, r[::-1], done[::-1])[::-1]

    cases = [(noise(T), noise(T) > 0.9) for T in LENGTHS + SHARED]
    cases += [(spoiled(noise(300), value), noise(300) > 0.9) for value in (np.nan, np.inf)]
    check(source, reference, cases, SCAN)


def test_a_guard_in_place_of_a_base_case():
    source = """pub fn f(x: [float; T]) {
        let h[t in 0..T] = x[t] + if t > 0 { 0.9 * h[t - 1] } else { 0.0 }; h }"""
    check(source, lambda x: steps(lambda h, x: x + 0.9 * h, 0.0, x), [(noise(T),) for T in LENGTHS + SHARED])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_second_order(dtype):
    source = """pub fn f(x: [float; T], p: float, q: float) {
        let y[t in -2..0] = 0.25 * t; let y[t in 0..T] = x[t] + p * y[t - 1] + q * y[t - 2]; y }"""

    def reference(x, p, q):
        return steps(lambda y, x: (x + p * y[0] + q * y[1], y[0]), (-0.25, -0.5), x).reshape(-1, 2)[:, 0]

    cases = [(noise(T, dtype=dtype), 1.2, -0.6) for T in LENGTHS + SHARED]
    cases += [(noise(400, dtype=dtype), p, q) for p, q in [(1.8, -0.95), (0, 1), (0, 0), (-1, -1)]]
    check(source, reference, cases, SCAN)


def test_a_cascade_with_work_between_and_fixed_steps_read_afterwards():
    source = """pub fn f(x: [float; T]) {
        let a[-1] = 0.0; let a[t in 0..T] = 0.9 * a[t - 1] + x[t]
        let b[-1] = 1.0; let b[t in 0..T] = 0.5 * b[t - 1] + a[t] * a[t - 1]
        let y[t in 0..T] = b[t] - a[t]
        (y, a[T - 3], b[T - 1], sum[t](b[t])) }"""

    def reference(x):
        a = steps(lambda a, x: 0.9 * a + x, 0.0, x)
        b = steps(lambda b, v: 0.5 * b + v, 1.0, a * np.r_[0, a[:-1]])
        return b - a, a[-3], b[-1], b.sum()

    check(source, reference, [(noise(T, dtype="f8"),) for T in LENGTHS[3:] + SHARED])


@pytest.mark.parametrize("place", ["T - 1", "T - 20", "7"])
def test_all_steps_and_one_of_them(place):
    source = f"""pub fn f(x: [float; T]) {{
        let h[-1] = 0.0; let h[t in 0..T] = 0.9 * h[t - 1] + x[t]
        let y[t in 0..T] = 2.0 * h[t]
        (y, h[{place}]) }}"""

    def reference(x):
        h = steps(lambda h, x: 0.9 * h + x, 0.0, x)
        return 2 * h, h[int(place.removeprefix("T").replace(" ", ""))]

    check(source, reference, [(noise(T),) for T in (20, 21, 37, 52, 1100, *SHARED)], SCAN)


def test_integers_wrap():
    source = """pub fn f(a: [i32; T], x: [i32; T]) {
        let h[t in -2..0]: i32 = 1; let h[t in 0..T] = a[t] * h[t - 1] - h[t - 2] + x[t]; h }"""

    def reference(a, x):
        states = steps(lambda h, a, x: ((a * h[0] - h[1] + x) % 2**32, h[0]), (1, 1), a, x)
        return states.reshape(-1, 2)[:, 0]

    check(source, reference, [(whole(T, high=99), whole(T, low=-5)) for T in LENGTHS + SHARED], SCAN)


def test_a_running_maximum_and_the_drawdown_from_it():
    source = """pub fn f(x: [float; T]) {
        let top[-1] = -inf; let top[t in 0..T] = max(top[t - 1], x[t])
        let fall[t in 0..T] = top[t] - x[t]
        fall }"""
    cases = [(np.cumsum(noise(T)),) for T in LENGTHS + SHARED]
    cases += [(spoiled(noise(100), value),) for value in (np.nan, np.inf, -np.inf)]
    check(source, lambda x: np.maximum.accumulate(x) - x, cases, SCAN)


def test_two_states_that_turn_about_each_other():
    source = """pub fn f(x: [float; B, T]) {
        let u[b in 0..B, -1] = 1.0; let v[b in 0..B, -1] = 0.0
        let u[b, t in 0..T] = 0.8 * u[b, t - 1] - 0.5 * v[b, t - 1] + x[b, t]
        let v[b in 0..B, t in 0..T] = 0.5 * u[b, t] + 0.7 * v[b, t - 1]
        v }"""

    def reference(x):
        u, v, result = 1.0, 0.0, np.empty_like(x)
        for t in range(x.shape[1]):
            u = 0.8 * u - 0.5 * v + x[:, t]
            result[:, t] = v = 0.5 * u + 0.7 * v
        return result

    check(
        source, reference, [(noise(B, T),) for B, T in [(1, 0), (1, 300), (3, 64), (17, 65), (70, 130)]], SCAN
    )


@pytest.mark.parametrize("length", ["T", "100"])
def test_a_scan_in_each_step_of_an_outer_recurrence(length):
    source = f"""pub fn f(x: [float; {length}], S: int) {{
        let v[-1, t in 0..{length}] = x[t]
        let w[s in -1..S, -1] = 0.0
        let w[-1, t in 0..{length}] = 0.0
        let w[s in 0..S, t in 0..{length}] = 0.5 * w[s, t - 1] + 0.4 * v[s - 1, t]
        let v[s in 0..S, t in 0..{length}] = w[s, {length} - 1 - t] + 0.1 * w[s - 1, {length} - 1 - t]
        v[S - 1] }}"""

    def reference(v, S):
        w = np.zeros_like(v)
        for _ in range(S):
            before, w = w, steps(lambda w, v: 0.5 * w + 0.4 * v, 0.0, v)
            v = (w + 0.1 * before)[::-1]
        return v

    check(source, reference, [(noise(100), S) for S in (1, 2, 5)])


def test_a_difference_of_steps_far_apart():
    source = """pub fn f(x: [float; T]) {
        let c[t in -3..0] = 0.0; let c[t in 0..T] = c[t - 1] + x[t]
        let y[t in 0..T] = c[t] - c[t - 3]
        y }"""

    def reference(x):
        c = np.r_[0, 0, 0, np.cumsum(x)]
        return c[3:] - c[:-3]

    check(source, reference, [(noise(T, dtype="f8"),) for T in LENGTHS + SHARED])


def test_first_steps_given_and_a_later_reader():
    source = """pub fn f(x: [float; T]) {
        let h[0] = x[0]; let h[t in 1..T] = 0.75 * h[t - 1] + x[t]
        let y[t in 0..T] = h[t] - h[0]
        let z[t in 5..T] = h[t - 5]
        (y, z) }"""

    def reference(x):
        h = steps(lambda h, x: 0.75 * h + x, 0.0, x)
        return h - h[0], np.r_[np.zeros(5), h[:-5]]

    check(source, reference, [(noise(T),) for T in LENGTHS[5:] + SHARED])


def test_a_likelihood_that_begins_a_step_before_its_recurrence():
    source = """pub fn f(r: [float; T]) {
        let v[0] = 1.0; let v[t in 1..T] = 0.1 + 0.1 * r[t - 1] ** 2 + 0.8 * v[t - 1]
        sum[t](log(v[t]) + r[t] ** 2 / v[t]) }"""

    def reference(r):
        v = np.append(1, steps(lambda v, last: 0.1 + 0.1 * last**2 + 0.8 * v, 1.0, r[:-1]))
        return np.sum(np.log(v) + r**2 / v)

    check(source, reference, [(noise(T),) for T in LENGTHS[1:]], SCAN)


def test_dear_work_on_every_step_of_a_reversed_recurrence():
    source = """pub fn f(x: [float; T]) {
        let p[T - 1] = 0.0; let p[t in rev(0..T - 1)] = p[t + 1] + 0.01 * x[t]
        let y[t] = sin(p[t])
        y }"""

    def reference(x):
        return np.sin(np.append(0.01 * np.cumsum(x[-2::-1])[::-1], 0) if len(x) > 1 else np.zeros(1))

    check(source, reference, [(noise(T),) for T in LENGTHS[1:]], SCAN)


@pytest.mark.parametrize(("reducer", "fold"), [("sum", np.sum), ("max", np.max)])
def test_a_total_over_the_steps_with_huge_and_missing_terms(reducer, fold):
    source = f"""pub fn f(x: [float; T]) {{
        let h[-1] = 0.0; let h[t in 0..T] = 0.5 * h[t - 1] + x[t]
        {reducer}[t](h[t]) }}"""
    cases = [(noise(T, low=0),) for T in LENGTHS[1:]]
    cases += [(spoiled(noise(2100), value),) for value in (np.nan, np.inf, 3e37)]
    check(source, lambda x: fold(steps(lambda h, v: 0.5 * h + v, 0.0, x)), cases, SCAN)


def test_terms_that_cancel_at_once_do_not_overflow_in_the_lanes():
    source = "pub fn f(x: [float; T]) { let s[-1] = 0.0; let s[t in 0..T] = s[t - 1] + x[t]; s[T - 1] }"
    check(source, np.sum, [(np.tile(np.float32([1e38, -1e38]), 600),)], SCAN)
