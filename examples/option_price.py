"""Price two options from 100,000 paths of a stochastic equation, and check one against its formula."""

from math import exp, log, sqrt
from pathlib import Path
from statistics import NormalDist

import einc

pricing = einc.load(Path(__file__).with_suffix(".ein"))

spot, strike, rate, volatility, years = 100.0, 105.0, 0.03, 0.2, 1.0
european, asian = pricing.calls(spot, strike, rate, volatility, years, steps=250, paths=100_000)

cdf, spread = NormalDist().cdf, volatility * sqrt(years)
d = (log(spot / strike) + rate * years) / spread
black_scholes = spot * cdf(d + spread / 2) - strike * exp(-rate * years) * cdf(d - spread / 2)

print(f"on the last price: {european[0]:.3f} ± {european[1]:.3f} (Black-Scholes: {black_scholes:.3f})")
print(f"on the mean price: {asian[0]:.3f} ± {asian[1]:.3f}")
