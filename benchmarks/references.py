"""The right answer to each workload, in plain NumPy and in f64. Each takes its kernel's arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _wide(*arrays: Array) -> list[Array]:
    return [array.astype(np.float64) for array in arrays]


def _sigmoid(v: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * v))


def linear_scan(a: Array, x: Array) -> Array:
    h = x.astype(np.float64)
    for t in range(1, len(h)):
        h[t] += a[t] * h[t - 1]
    return h


def linear_scan_rows(a: Array, x: Array) -> Array:
    return linear_scan(a.T, x.T).T


def long_filter(x: Array, pole: float) -> Array:
    # Each pass doubles the number of past inputs that a cell has summed.
    y, reach, gain = x.astype(np.float64), 1, pole
    while reach < len(y) and gain != 0:
        y[reach:] += gain * y[:-reach]
        reach, gain = 2 * reach, gain * gain
    return y


def biquads(sos: Array, x: Array) -> Array:
    # In direct form I, so that the kernel's form is checked against another.
    signal = np.vstack([np.zeros((2, len(x))), x.T])
    for section in sos.astype(np.float64):
        signal[2:] = section[0] * signal[2:] + section[1] * signal[1:-1] + section[2] * signal[:-2]
        feedback = section[[5, 4]]
        for t in range(2, len(signal)):
            signal[t] -= feedback @ signal[t - 2 : t]
    return signal[2:].T


def kalman(F: Array, Q: Array, H: Array, r: Array, z: Array) -> Array:
    F, Q, H, r, z = _wide(F, Q, H, r, z)
    means = np.zeros((len(z) + 1, len(r), 4))
    covariance = np.broadcast_to(np.eye(4), (len(r), 4, 4))
    for t, measured in enumerate(z):
        predicted, spread = means[t] @ F.T, F @ covariance @ F.T + Q
        cross = spread @ H
        gain = cross / (cross @ H + r)[:, None]
        means[t + 1] = predicted + gain * (measured - predicted @ H)[:, None]
        covariance = spread - np.einsum("bi,bj->bij", gain, cross)
    return means[1:]


def _lstm(x: Array, W: Array, R: Array, bias: Array, prepare: Callable[[Array], Array]) -> Array:
    x, W, R = _wide(x, W, R)
    h = np.zeros((len(x) + 1, x.shape[1], R.shape[1]))
    cell = h[0].copy()
    for t in range(len(x)):
        admit, keep, candidate, show = np.hsplit(prepare(x[t] @ W.T + h[t] @ R.T) + bias, 4)
        cell = _sigmoid(keep) * cell + _sigmoid(admit) * np.tanh(candidate)
        h[t + 1] = _sigmoid(show) * np.tanh(cell)
    return h[1:]


def lstm(x: Array, W: Array, R: Array, bias: Array) -> Array:
    return _lstm(x, W, R, bias, lambda gates: gates)


def norm_lstm(x: Array, W: Array, R: Array, bias: Array) -> Array:
    def standardise(gates: Array) -> Array:
        centred = gates - gates.mean(axis=1, keepdims=True)
        return np.asarray(centred / np.sqrt(np.mean(centred**2, axis=1, keepdims=True) + 1e-5))

    return _lstm(x, W, R, bias, standardise)


def gru(x: Array, W: Array, R: Array, bias: Array) -> Array:
    x, W, R = _wide(x, W, R)
    h = np.zeros((len(x) + 1, x.shape[1], R.shape[1]))
    for t in range(len(x)):
        given, recalled = np.hsplit(x[t] @ W.T + bias, 3), np.hsplit(h[t] @ R.T, 3)
        candidate = np.tanh(given[2] + _sigmoid(given[0] + recalled[0]) * recalled[2])
        h[t + 1] = candidate + _sigmoid(given[1] + recalled[1]) * (h[t] - candidate)
    return h[1:]


def selective_scan(u: Array, dt: Array, A: Array, Bm: Array, Cm: Array) -> Array:
    u, dt = _wide(u, dt)
    y, state = np.zeros_like(u), np.zeros((len(u), *A.shape))
    for t in range(u.shape[1]):
        state *= np.exp(np.einsum("bd,dn->bdn", dt[:, t], A))
        state += np.einsum("bd,bn->bdn", dt[:, t] * u[:, t], Bm[:, t])
        y[:, t] = np.einsum("bdn,bn->bd", state, Cm[:, t])
    return y


def gated_delta(q: Array, k: Array, v: Array, decay: Array, beta: Array) -> Array:
    q, k, v = _wide(q, k, v)
    y, memory = np.zeros_like(v), np.zeros((len(v), k.shape[2], v.shape[2]))
    for t in range(v.shape[1]):
        memory *= decay[:, t, None, None]
        surprise = v[:, t, None] - k[:, t, None] @ memory
        memory += (beta[:, t, None] * k[:, t])[:, :, None] * surprise
        y[:, t] = (q[:, t, None] @ memory)[:, 0]
    return y


def dtw(x: Array, y: Array) -> Array:
    x, y = _wide(x.T, y.T)
    row = np.full((len(y) + 1, x.shape[1]), np.inf)
    row[0] = 0
    for point in x:
        from_above, distance = np.minimum(row[:-1], row[1:]), (y - point) ** 2
        row[0] = np.inf
        for j in range(len(y)):
            row[j + 1] = distance[j] + np.minimum(from_above[j], row[j])
    return np.asarray(row[-1])


def align(a: Array, b: Array, same: int, differ: int, open: int, extend: int) -> Array:
    # By anti-diagonals. Row i of the table is at place i + 1, and the border is zero.
    older, last, across, down = np.zeros((4, len(a) + 1), np.int64)
    best = 0
    for diagonal in range(len(a) + len(b) - 1):
        i = np.arange(max(0, diagonal - len(b) + 1), min(len(a), diagonal + 1))
        across[i + 1] = np.maximum(across[i + 1] - extend, last[i + 1] - open)
        down[i + 1] = np.maximum(down[i] - extend, last[i] - open)
        paired = older[i] + np.where(a[i] == b[diagonal - i], same, differ)
        older, last = last, np.zeros_like(last)
        last[i + 1] = np.max([across[i + 1], down[i + 1], paired], axis=0, initial=0)
        best = max(best, last.max())
    return np.asarray(best)


def viterbi(start: Array, step: Array, emit: Array) -> Array:
    # In the inputs' own precision: in f64, a near tie would fall the other way and change the path.
    sequences, steps, _ = emit.shape
    score, came_from = start + emit[:, 0], np.zeros(emit.shape, np.int32)
    for t in range(1, steps):
        moves = score[:, :, None] + step
        score, came_from[:, t] = emit[:, t] + moves.max(axis=1), moves.argmax(axis=1)
    path = np.zeros((sequences, steps), np.int64)
    path[:, -1] = score.argmax(axis=1)
    for t in range(steps - 1, 0, -1):
        path[:, t - 1] = came_from[np.arange(sequences), t, path[:, t]]
    return path


def heat(start: Array, rate: float, steps: int) -> Array:
    plate = start.astype(np.float64)
    for _ in range(steps):
        plate[1:-1, 1:-1] += rate * (np.diff(plate[:, 1:-1], 2, axis=0) + np.diff(plate[1:-1], 2, axis=1))
    return plate
