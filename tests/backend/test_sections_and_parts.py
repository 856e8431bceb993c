"""Cascades run a section at a time, and long scans whose parts start from a guess."""

import numpy as np
import pytest
from scipy.signal import lfilter, sosfilt

from einc.compiler.ir.loops import For, statements
from einc.compiler.pipeline import Settings, plan
from tests.backend.trials import check, noise, program_for

CASCADE = """pub fn f(sos: [float; S, 6], x: [float; C, T]) {
    let v[-1, c, t] = x[c, t]
    let p[s in 0..S, c in 0..C, -1] = 0.0
    let q[s in 0..S, c in 0..C, -1] = 0.0
    let v[s in 0..S, c in 0..C, t in 0..T] = sos[s, 0] * v[s - 1, c, t] + p[s, c, t - 1]
    let p[s in 0..S, c in 0..C, t in 0..T] =
        sos[s, 1] * v[s - 1, c, t] - sos[s, 4] * v[s, c, t] + q[s, c, t - 1]
    let q[s in 0..S, c in 0..C, t in 0..T] = sos[s, 2] * v[s - 1, c, t] - sos[s, 5] * v[s, c, t]
    v[S - 1]
}"""


def sections(count):
    sos = noise(count, 6, low=-0.45, high=0.45)
    sos[:, (0, 3)] = 1
    return sos


@pytest.mark.parametrize("way", ["a linear scan along t", "lanes outermost"])
def test_a_cascade(way):
    def reference(sos, x):
        return sosfilt(sos, x) if sos.size and x.size else x

    shapes = [(3, 2, 2100), (0, 3, 40), (1, 1, 0), (2, 70, 1), (5, 37, 83)]
    check(CASCADE, reference, [(sections(S), noise(C, T)) for S, C, T in shapes], way)


def test_a_cascade_has_its_steps_innermost():
    (stage,) = plan(program_for(CASCADE, (sections(2), noise(2, 9))), Settings()).stages
    by_sections = [variant for variant in stage.variants if variant.strategy.by_sections]
    assert {variant.strategy.lanes for variant in by_sections} == {None, "c"}
    for variant in by_sections:
        around = [s for s in statements(variant.block) if isinstance(s, For) and s.index == "s"]
        assert any(isinstance(inner, For) and inner.index == "t" for s in around for inner in s.body)


def test_a_scan_that_copies_out_its_last_row():
    source = """pub fn f(a: [float; S], x: [float; T]) {
        let v[-1, t] = x[t]
        let z[s in 0..S, T] = 1.0
        let z[s in 0..S, t in rev(0..T)]: [float; S, T] = a[s] * z[s, t + 1] + v[s - 1, t]
        let v[s in 0..S, t in rev(0..T)] = 0.5 * z[s, t]
        let last[s in 0..S] = z[s, 0]
        (v[S - 1], last)
    }"""

    def reference(a, x):
        last = []
        for gain in a:
            z = lfilter([1], [1, -gain], x[::-1], zi=[gain])[0][::-1]
            x, last = z / 2, [*last, z[0]]
        return x, np.array(last)

    check(source, reference, [(noise(3), noise(T)) for T in (1, 50, 1024, 2077)], "a linear scan along t")


@pytest.mark.parametrize(("steps", "before", "start"), [("0..T", "t - 1", "-1"), ("rev(0..T)", "t + 1", "T")])
def test_parts_are_done_again_when_the_start_is_not_forgotten(steps, before, start):
    source = f"""pub fn f(a: [float; T], x: [float; T]) {{
        let h[{start}] = 3.0
        let h[t in {steps}]: [float; T] = a[t] * h[{before}] + x[t]
        h
    }}"""
    order = slice(None, None, 1 if start == "-1" else -1)

    def reference(a, x):
        gain = a[0] if len(a) else 0
        return lfilter([1], [1, -gain], x[order], zi=[3 * gain])[0][order] if len(x) else x

    long = noise(3 * 65536 + 5, dtype="f8")
    with_nan = np.where(np.arange(len(long)) == 70000, np.nan, long)
    cases = [(0.9, long), (1.0, long), (0.5, with_nan), (1.0, long[: 65536 + 1]), (0.5, long[:0])]
    check(source, reference, [(np.full(len(x), gain), x) for gain, x in cases], "a linear scan along t")


def test_sections_that_start_from_a_row_of_each_step():
    source = """pub fn f(x: [float; C, T, S]) {
        let v[c in 0..C, -1, t in 0..T] = sum[j](x[c, t, j])
        let z[c in 0..C, s in 0..S, -1] = 1.0
        let v[c in 0..C, s in 0..S, t in 0..T] = 0.5 * v[c, s - 1, t] + z[c, s, t - 1]
        let z[c in 0..C, s in 0..S, t in 0..T] = 0.25 * (v[c, s - 1, t] - z[c, s, t - 1])
        let y[c, t] = v[c, S - 1, t]
        y
    }"""

    def reference(x):
        y, z = x.sum(axis=2), np.ones((x.shape[2], len(x)))
        for t, s in np.ndindex(x.shape[1:]):
            y[:, t], z[s] = 0.5 * y[:, t] + z[s], 0.25 * (y[:, t] - z[s])
        return y

    check(source, reference, [[noise(9, 20, 3)], [noise(33, 2, 17)]], "x in transposed tiles")
