"""Fit a GARCH model of volatility by maximum likelihood, with exact gradients for `scipy.optimize`."""

from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import einc

garch = einc.load(Path(__file__).with_suffix(".ein"))
truth = np.array([0.05, 0.1, 0.85])
returns = garch.simulate(truth, days=50_000, seed=1)

surprise = einc.value_and_grad(garch.surprise, wrt="p")


def objective(p: np.ndarray) -> tuple[float, np.ndarray]:
    value, gradients = surprise(p, returns)
    return value, gradients["p"]


fit = minimize(
    objective, [0.5, 0.3, 0.3], jac=True, method="L-BFGS-B", bounds=[(1e-6, 10), (0, 1), (0, 0.999)]
)

for name, found, true in zip(("omega", "alpha", "beta"), fit.x, truth, strict=True):
    print(f"{name}: {found:.3f}, drawn with {true}")
print(f"{fit.nfev} evaluations of {len(returns):,} days")
