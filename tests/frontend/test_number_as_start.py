"""A recurrence that starts from a number takes its shape from its step, whatever functions that calls."""

import numpy as np
import pytest

from tests.frontend.programs import assert_same, run

LINEAR = """
fn linear(x: [float; ..batch, I], w: [float; O, I]) { let y[..b, o] = sum[i](w[o, i] * x[..b, i]); y }
fn both(h: [float; ..batch, H], x: [float; ..batch, I], w: [float; H, I], r: [float; H, H]) {
    let y[..b, j] = sum[k](r[j, k] * h[..b, k]) + sum[i](w[j, i] * x[..b, i])
    y
}
"""


@pytest.mark.parametrize(
    "step",
    [
        "both(h[t - 1], x[t], w, r)",
        "{ let (a, c) = (linear(h[t - 1], r), linear(x[t], w)); let y[b, j] = a[b, j] + c[b, j]; y }",
    ],
)
def test_a_step_over_any_leading_axes(step):
    generator = np.random.default_rng(0)
    x, w, r = (generator.normal(size=shape) for shape in [(2, 4, 5), (3, 5), (3, 3)])
    source = f"{LINEAR}\nlet h[-1] = 0.0\nlet h[t in 0..2] = {step}"
    assert_same(run(source, x=x, w=w, r=r), {"h": np.stack([x[0] @ w.T, x[0] @ w.T @ r.T + x[1] @ w.T])})


def test_a_step_over_no_axes_at_all():
    source = "fn next(x) { let y[..i] = x[..i] + 1.0; y }\nlet h[-1] = 0.0\nlet h[t in 0..3] = next(h[t - 1])"
    assert_same(run(source), {"h": [1.0, 2.0, 3.0]})
