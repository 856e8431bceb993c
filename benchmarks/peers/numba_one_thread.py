"""Numba on one thread, where whole rows in order can beat threads that each stride through half a row."""

from benchmarks.peers import Entry
from benchmarks.peers.numba_loops import filling, serial
from benchmarks.references import Array


@serial
def _linear_scan(a: Array, x: Array, h: Array) -> None:
    for b in range(x.shape[1]):
        h[0, b] = x[0, b]
    for t in range(1, len(x)):
        for b in range(x.shape[1]):
            h[t, b] = a[t, b] * h[t - 1, b] + x[t, b]


ENTRIES: dict[str, Entry] = {"linear_scan": filling(_linear_scan, lambda a, x: x.shape)}
