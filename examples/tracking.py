"""Track 200 targets through noisy position fixes, a fifth of them missing, with a Kalman smoother."""

from pathlib import Path

import numpy as np

import einc

tracking = einc.load(Path(__file__).with_suffix(".ein"))

dt, drift, noise = 0.5, 0.2, 5.0
random = np.random.default_rng(0)
pushes = random.normal(scale=drift, size=(400, 200, 2))
velocity = np.cumsum(pushes * dt, axis=0)
truth = np.cumsum(velocity * dt - pushes * dt**2 / 2, axis=0)
fixes = truth + random.normal(scale=noise, size=truth.shape)
fixes[random.random(fixes.shape[:2]) < 0.2] = np.nan

positions, spread = tracking.track(fixes, dt, drift, noise)

print(f"error of the fixes: {np.nanstd(fixes - truth):.2f}, of the tracks: {np.std(positions - truth):.2f}")
print(f"within two standard deviations of the truth: {np.mean(abs(positions - truth) < 2 * spread):.1%}")
