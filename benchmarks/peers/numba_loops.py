"""Loops written by hand in Numba: f32 throughout, fast-math, `prange` where it helps, rolling rows.

Results are allocated by NumPy, which asks for huge pages; Numba's allocator does not.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, prange

from benchmarks.machine import THREADS
from benchmarks.peers import Entry, Run
from benchmarks.references import Array

_Loop = Callable[..., None]

serial: Callable[[_Loop], _Loop] = njit(fastmath=True, error_model="numpy")
_parallel: Callable[[_Loop], _Loop] = njit(fastmath=True, error_model="numpy", parallel=True)

_ZERO = np.float32(0)
# Fast-math assumes that no value is infinite.
_FAR = np.float32(1e30)


@_parallel
def _linear_scan(a: Array, x: Array, h: Array) -> None:
    T, B = x.shape
    for part in prange(THREADS):
        low, high = B * part // THREADS, B * (part + 1) // THREADS
        last = np.zeros(high - low, np.float32)
        for t in range(T):
            gate, drive, out = a[t, low:high], x[t, low:high], h[t, low:high]
            for b in range(high - low):
                out[b] = gate[b] * last[b] + drive[b]
            last = out


@_parallel
def _linear_scan_rows(a: Array, x: Array, h: Array) -> None:
    for b in prange(len(x)):
        state = _ZERO
        for t in range(x.shape[1]):
            state = a[b, t] * state + x[b, t]
            h[b, t] = state


@serial
def _long_filter(x: Array, pole: np.float32, y: Array) -> None:
    state = _ZERO
    for t in range(len(x)):
        state = pole * state + x[t]
        y[t] = state


@_parallel
def _biquads(sos: Array, x: Array, y: Array) -> None:
    for c in prange(len(x)):
        z = np.zeros((len(sos), 2), np.float32)
        for t in range(x.shape[1]):
            value = x[c, t]
            for s in range(len(sos)):
                out = sos[s, 0] * value + z[s, 0]
                z[s, 0] = sos[s, 1] * value - sos[s, 4] * out + z[s, 1]
                z[s, 1] = sos[s, 2] * value - sos[s, 5] * out
                value = out
            y[c, t] = value


@_parallel
def _kalman(F: Array, Q: Array, H: Array, r: Array, z: Array, means: Array) -> None:
    T, B = z.shape
    for part in prange(THREADS):
        low, high = B * part // THREADS, B * (part + 1) // THREADS
        states, covariances = np.zeros((high - low, 4), np.float32), np.zeros((high - low, 4, 4), np.float32)
        for b in range(high - low):
            for i in range(4):
                covariances[b, i, i] = 1
        FP, predicted, PH = np.empty((4, 4), np.float32), np.empty(4, np.float32), np.empty(4, np.float32)
        for t in range(T):
            for b in range(low, high):
                m, P = states[b - low], covariances[b - low]
                s, miss = r[b], z[t, b]
                for i in range(4):
                    f0, f1, f2, f3 = F[i, 0], F[i, 1], F[i, 2], F[i, 3]
                    predicted[i] = f0 * m[0] + f1 * m[1] + f2 * m[2] + f3 * m[3]
                    for j in range(4):
                        FP[i, j] = f0 * P[0, j] + f1 * P[1, j] + f2 * P[2, j] + f3 * P[3, j]
                for i in range(4):
                    f0, f1, f2, f3 = FP[i, 0], FP[i, 1], FP[i, 2], FP[i, 3]
                    cross = _ZERO
                    for j in range(4):
                        P[i, j] = Q[i, j] + f0 * F[j, 0] + f1 * F[j, 1] + f2 * F[j, 2] + f3 * F[j, 3]
                        cross += P[i, j] * H[j]
                    PH[i] = cross
                    s += H[i] * cross
                    miss -= H[i] * predicted[i]
                for i in range(4):
                    gain = PH[i] / s
                    means[t, b, i] = m[i] = predicted[i] + gain * miss
                    for j in range(4):
                        P[i, j] -= gain * PH[j]


@_parallel
def _gated_delta(q: Array, k: Array, v: Array, decay: Array, beta: Array, y: Array) -> None:
    B, T, K = k.shape
    V = v.shape[2]
    for b in prange(B):
        S, change, out = np.zeros((K, V), np.float32), np.empty(V, np.float32), np.empty(V, np.float32)
        for t in range(T):
            fade = decay[b, t]
            change[:] = 0
            for i in range(K):
                key = k[b, t, i]
                for j in range(V):
                    change[j] += key * S[i, j]
            for j in range(V):
                change[j] = beta[b, t] * (v[b, t, j] - fade * change[j])
                out[j] = 0
            for i in range(K):
                key, query = k[b, t, i], q[b, t, i]
                for j in range(V):
                    cell = fade * S[i, j] + key * change[j]
                    S[i, j] = cell
                    out[j] += query * cell
            for j in range(V):
                y[b, t, j] = out[j]


@_parallel
def _dtw(x: Array, y: Array, cost: Array) -> None:
    M = y.shape[1]
    for p in prange(len(x)):
        row = np.full(M, _FAR, np.float32)
        for i in range(x.shape[1]):
            point, left, corner = x[p, i], _FAR, _ZERO if i == 0 else _FAR
            for j in range(M):
                above, gap = row[j], point - y[p, j]
                left = gap * gap + min(min(above, corner), left)
                row[j], corner = left, above
        cost[p] = row[M - 1]


@_parallel
def _viterbi(start: Array, step: Array, emit: Array, path: Array) -> None:
    B, T, S = emit.shape
    for b in prange(B):
        best, top = np.empty((T, S), np.float32), np.empty(S, np.float32)
        for s in range(S):
            best[0, s] = start[s] + emit[b, 0, s]
        for t in range(1, T):
            top[:] = -_FAR
            for r in range(S):
                score = best[t - 1, r]
                for s in range(S):
                    move = score + step[r, s]
                    top[s] = move if move > top[s] else top[s]
            for s in range(S):
                best[t, s] = emit[b, t, s] + top[s]
        state = int(np.argmax(best[T - 1]))
        path[b, T - 1] = state
        for t in range(T - 2, -1, -1):
            later, highest = state, -_FAR
            for s in range(S):
                move = best[t, s] + step[s, later]
                if move > highest:
                    highest, state = move, s
            path[b, t] = state


@_parallel
def _heat_step(old: Array, rate: np.float32, new: Array) -> None:
    for i in prange(len(old) - 2):
        above, row, below, out = old[i], old[i + 1], old[i + 2], new[i + 1]
        for j in range(len(row) - 2):
            around = above[j + 1] + below[j + 1] + row[j] + row[j + 2]
            out[j + 1] = row[j + 1] + rate * (around - np.float32(4) * row[j + 1])


def _heat(start: Array, rate: float, steps: int) -> Run:
    def run() -> Array:
        old, new, narrow_rate = start.copy(), start.copy(), np.float32(rate)
        for _ in range(steps):
            _heat_step(old, narrow_rate, new)
            old, new = new, old
        return old

    return run


def filling(loop: _Loop, shape: Callable[..., tuple[int, ...]], dtype: type = np.float32) -> Entry:
    """The entry for a loop whose last parameter is its result, of a shape that the others give."""

    def prepare(*arguments: Any) -> Run:
        narrow = [np.float32(value) if isinstance(value, float) else value for value in arguments]

        def run() -> Array:
            result: Array = np.empty(shape(*arguments), dtype)
            loop(*narrow, result)
            return result

        return run

    return prepare


ENTRIES: dict[str, Entry] = {
    "linear_scan": filling(_linear_scan, lambda a, x: x.shape),
    "linear_scan_rows": filling(_linear_scan_rows, lambda a, x: x.shape),
    "long_filter": filling(_long_filter, lambda x, pole: x.shape),
    "biquads": filling(_biquads, lambda sos, x: x.shape),
    "kalman": filling(_kalman, lambda F, Q, H, r, z: (*z.shape, 4)),
    "gated_delta": filling(_gated_delta, lambda q, k, v, decay, beta: v.shape),
    "dtw": filling(_dtw, lambda x, y: x.shape[:1]),
    "viterbi": filling(_viterbi, lambda start, step, emit: emit.shape[:2], np.int64),
    "heat": _heat,
}
