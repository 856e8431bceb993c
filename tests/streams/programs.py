"""Kernels that several tests share, so that each compiles once."""

from functools import cache
from itertools import pairwise

import numpy as np

import einc

SOURCE = """
pub fn ema(x: [float; T, B], alpha: float = 0.1) {
    let h[0, b] = x[0, b]
    let h[t in 1..T, b] = alpha * x[t, b] + (1 - alpha) * h[t - 1, b]
    h
}

pub fn echo(x: [float; T], delay: int) {
    let y[t in -delay..0] = 0.0
    let y[t in 0..T] = {
        assert(x[t] < 100, "too loud")
        x[t] + 0.5 * y[t - delay] + 0.01 * t
    }
    (y, sum[t](y[t]), x[0])
}

pub fn rnn(x: [float; T, B, H], W: [float; H, H], h0: [float; H]) {
    let V[i, j] = W[i, j] / sum[k](abs(W[i, k]))
    let h[-1, b in 0..B, i] = h0[i]
    let h[t in 0..T, b, i] = tanh(x[t, b, i] + sum[j](V[i, j] * h[t - 1, b, j]))
    (h, sum[t, b, i](h[t, b, i] ** 2))
}

pub fn returns(r: [float; T, B]) {
    let g[T, b in 0..B] = 0.0
    let g[t in rev(0..T), b]: [float; T, B] = r[t, b] + 0.9 * g[t + 1, b]
    g
}
"""


@cache
def module():
    return einc.compile(SOURCE)


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def chunks(array, *cuts):
    return [array[start:stop] for start, stop in pairwise([0, *cuts, len(array)])]


def ema_by_hand(x, alpha=0.1):
    h = x.astype(np.float64)
    for t in range(1, len(x)):
        h[t] = alpha * h[t] + (1 - alpha) * h[t - 1]
    return h
