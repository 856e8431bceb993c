"""The programs of `plain.ein` as the loops that one would first write for Numba: one thread, no flags."""

import math

import numpy as np

from benchmarks.references import Array


def edit_distance(a: Array, b: Array) -> int:
    row = np.arange(len(b) + 1)
    for i in range(len(a)):
        corner, row[0] = row[0], i + 1
        for j in range(len(b)):
            corner, row[j + 1] = row[j + 1], min(row[j + 1] + 1, row[j] + 1, corner + (a[i] != b[j]))
    return int(row[-1])


def knapsack(weight: Array, value: Array, capacity: int) -> float:
    best = np.zeros(capacity + 1)
    for i in range(len(weight)):
        for c in range(capacity, weight[i] - 1, -1):
            best[c] = max(best[c], best[c - weight[i]] + value[i])
    return float(best[capacity])


def fewest_coins(coins: Array, amount: int) -> int:
    fewest = np.zeros(amount + 1, np.int64)
    for n in range(1, amount + 1):
        least = 1_000_000_000
        for coin in coins:
            if coin <= n:
                least = min(least, fewest[n - coin] + 1)
        fewest[n] = least
    return int(fewest[amount])


def ways_to_pay(coins: Array, amount: int) -> int:
    ways = np.zeros(amount + 1, np.int64)
    ways[0] = 1
    for coin in coins:
        for n in range(coin, amount + 1):
            ways[n] += ways[n - coin]
    return int(ways[amount])


def binomial(count: int) -> int:
    row = np.zeros(count + 1, np.int64)
    row[0] = 1
    for _ in range(count):
        for k in range(count, 0, -1):
            row[k] = (row[k] + row[k - 1]) % 1_000_000_007
    return int(row[count // 2])


def palindrome(text: Array) -> int:
    row = np.zeros(len(text), np.int64)
    for i in range(len(text) - 1, -1, -1):
        row[i], corner = 1, 0
        for j in range(i + 1, len(text)):
            corner, row[j] = row[j], corner + 2 if text[i] == text[j] else max(row[j], row[j - 1])
    return int(row[-1])


def shortest_paths(lengths: Array) -> Array:
    d = lengths.copy()
    for k in range(len(d)):
        for i in range(len(d)):
            for j in range(len(d)):
                d[i, j] = min(d[i, j], d[i, k] + d[k, j])
    return d


def garch(returns: Array, omega: float, alpha: float, beta: float) -> float:
    variance, total = omega / (1 - alpha - beta), 0.0
    for r in returns:
        total += math.log(variance) + r**2 / variance
        variance = omega + alpha * r**2 + beta * variance
    return total


def holt_winters(x: Array, period: int, a: float, b: float, g: float) -> Array:
    level, trend, season, fit = x[0], 0.0, np.zeros(len(x) + period), np.empty(len(x))
    for t in range(len(x)):
        fit[t] = level + trend + season[t]
        before, level = level, a * (x[t] - season[t]) + (1 - a) * (level + trend)
        trend = b * (level - before) + (1 - b) * trend
        season[t + period] = g * (x[t] - level) + (1 - g) * season[t]
    return fit


def drawdown(x: Array) -> Array:
    fall, peak = np.empty_like(x), x[0]
    for t in range(len(x)):
        peak = max(peak, x[t])
        fall[t] = peak - x[t]
    return fall


def best_run(x: Array) -> float:
    run, best = 0.0, -math.inf
    for value in x:
        run = max(0.0, run + value)
        best = max(best, run)
    return best


def pendulum(angle: float, dt: float, steps: int) -> Array:
    angles, speed = np.empty(steps), 0.0
    for t in range(steps):
        angles[t] = angle
        speed -= dt * math.sin(angle)
        angle += dt * speed
    return angles


def tridiagonal(a: Array, b: Array, c: Array, d: Array) -> Array:
    ratios, x, p, q = np.empty(len(a)), np.empty(len(a)), 0.0, 0.0
    for i in range(len(a)):
        pivot = b[i] - a[i] * p
        p, q = c[i] / pivot, (d[i] - a[i] * q) / pivot
        ratios[i], x[i] = p, q
    for i in range(len(a) - 2, -1, -1):
        x[i] -= ratios[i] * x[i + 1]
    return x


def option_tree(price: float, strike: float, up: float, p: float, steps: int) -> float:
    v = np.empty(steps + 1)
    for j in range(steps + 1):
        v[j] = max(strike - price * up ** float(2 * j - steps), 0.0)
    for t in range(steps - 1, -1, -1):
        for j in range(t + 1):
            v[j] = p * v[j + 1] + (1 - p) * v[j]
    return float(v[0])


def gauss_seidel(start: Array, steps: int) -> Array:
    u = start.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i, j - 1] + u[i + 1, j] + u[i, j + 1])
    return u


def summed_area(x: Array) -> Array:
    sums = np.zeros((x.shape[0] + 1, x.shape[1] + 1))
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            sums[i + 1, j + 1] = x[i, j] + sums[i, j + 1] + sums[i + 1, j] - sums[i, j]
    return sums[1:, 1:]


def mandelbrot(real: Array, imaginary: Array, steps: int) -> Array:
    last = np.empty(len(real))
    for n in range(len(real)):
        x = y = 0.0
        for _ in range(steps):
            x, y = x * x - y * y + real[n], 2 * x * y + imaginary[n]
            if x * x + y * y > 4:
                break
        last[n] = x
    return last


def sections(sos: Array, x: Array) -> Array:
    z, y = np.zeros((len(sos), 2)), np.empty_like(x)
    for t in range(len(x)):
        value = x[t]
        for s in range(len(sos)):
            out = sos[s, 0] * value + z[s, 0]
            z[s, 0] = sos[s, 1] * value - sos[s, 4] * out + z[s, 1]
            z[s, 1] = sos[s, 2] * value - sos[s, 5] * out
            value = out
        y[t] = value
    return y


def direct_form(b: Array, a: Array, x: Array) -> Array:
    z, y = np.zeros(len(a)), np.empty_like(x)
    for t in range(len(x)):
        y[t] = out = b[0] * x[t] + z[0]
        for k in range(len(a) - 1):
            z[k] = z[k + 1] + b[k + 1] * x[t] - a[k + 1] * out
    return y


def hmm_likelihood(start: Array, step: Array, emit: Array, seen: Array) -> float:
    old, new = start * emit[:, seen[0]], np.empty(len(start))
    total = old.sum()
    likelihood = math.log(total)
    for t in range(1, len(seen)):
        scale, total = total, 0.0
        for s in range(len(start)):
            mass = 0.0
            for r in range(len(start)):
                mass += old[r] * step[r, s]
            new[s] = emit[s, seen[t]] * mass / scale
            total += new[s]
        old, new = new, old
        likelihood += math.log(total)
    return likelihood
