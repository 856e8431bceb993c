"""Run a cell of our own over sequences of unequal lengths, and check it against a NumPy loop."""

from pathlib import Path

import numpy as np

import einc

T, B, INPUTS, H = 200, 16, 8, 32
random = np.random.default_rng(0)
x, gaps = random.normal(size=(T, B, INPUTS)), random.exponential(size=(T, B))
counts = random.integers(T // 2, T + 1, B)
pitch, damping = np.geomspace(0.1, 10, H // 2), np.geomspace(0.05, 1, H // 2)
W, R = random.normal(size=(2 * H, INPUTS)), random.normal(size=(2 * H, H)) / H**0.5

states, last = einc.load(Path(__file__).with_suffix(".ein")).bells(x, gaps, counts, pitch, damping, W, R)

expected = np.zeros((T, B, H))
for b, count in enumerate(counts):
    h = np.zeros(H)
    for t in range(count):
        turned = (h[: H // 2] + 1j * h[H // 2 :]) * np.exp((1j * pitch - damping) * gaps[t, b])
        rung = np.concatenate([turned.real, turned.imag])
        z = W @ x[t, b] + R @ rung
        gate, content = np.split((z - z.mean()) / np.sqrt(z.var() + 1e-5), 2)
        h = expected[t, b] = rung + (np.tanh(content) - rung) / (1 + np.exp(-gate))
np.testing.assert_allclose(states, expected, atol=1e-10)
np.testing.assert_allclose(last, expected[counts - 1, np.arange(B)], atol=1e-10)

print(f"{counts.sum()} events in {B} sequences; largest difference: {np.abs(states - expected).max():.1e}")
