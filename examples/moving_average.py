"""Smooth 64 noisy series, check the answer against a NumPy loop, and show the plan."""

from pathlib import Path

import numpy as np

import einc

filters = einc.load(Path(__file__).with_suffix(".ein"))

steps = np.arange(10_000)[:, None]
truth = np.sin(steps / np.linspace(300, 600, 64))
noisy = (truth + np.random.default_rng(0).normal(scale=0.5, size=truth.shape)).astype(np.float32)
smooth = filters.ema(noisy, alpha=0.05)

expected = noisy.copy()
for t in range(1, len(noisy)):
    expected[t] = 0.05 * noisy[t] + 0.95 * expected[t - 1]
np.testing.assert_allclose(smooth, expected, atol=1e-5)
np.testing.assert_allclose(filters.latest(noisy, alpha=0.05), expected[-1], atol=1e-5)

print(f"error before smoothing: {np.std(noisy - truth):.3f}, after: {np.std(smooth - truth):.3f}\n")
print(filters.latest.explain(noisy))
