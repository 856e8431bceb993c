"""Recurrences that read a step which data choose: PyTorch's gradients, with each term taken once."""

import numpy as np
import pytest
import torch

import einc

m = einc.compile("""
pub fn lagged(x: [float; T, B], w: [float; B, B], lag: [int; T, B]) {
    let h[t in 0..T, b] = x[t, b] + if lag[t, b] <= t { w[b, b] * tanh(h[t - lag[t, b], b]) } else { 0.0 }
    h
}
pub fn tree(x: [float; T, B], w: [float; B, B], lag: [int; T, B]) {
    let below[t in 0..T, b in 0..B] = sum[c in 0..2](h[t - lag[t, c], b]) where lag[t, c] <= t
    let h[t in 0..T, b] = tanh(x[t, b] + sum[k](w[b, k] * below[t, k]))
    h
}
""")


def lagged(h, x, w, lag):
    t = len(h)
    return x + torch.stack([w[b, b] * h[t - n][b].tanh() if n <= t else 0 * x[b] for b, n in enumerate(lag)])


def tree(h, x, w, lag):
    return torch.tanh(x + w @ sum((h[-n] for n in lag[:2] if n <= len(h)), 0 * x))


@pytest.mark.parametrize("step", [lagged, tree])
def test_gradients(step):
    kernel, random = getattr(m, step.__name__), np.random.default_rng(0)
    for steps, width in ((1, 2), (9, 11), (23, 19)):
        x, w = (torch.tensor(random.normal(size=(n, width)) / 3, requires_grad=True) for n in (steps, width))
        lag, h = random.integers(1, 9, (steps, width)), []
        for row, lags in zip(x, lag.tolist(), strict=True):
            h.append(step(h, row, w, lags))
        losses = (y.square().sum() + 0 * w.sum() for y in (kernel(x, w, lag), torch.stack(h)))
        torch.testing.assert_close(*(torch.autograd.grad(loss, (x, w)) for loss in losses))
