"""The programs that speed is judged on, with their inputs and right answers. This needs only NumPy.

workload = WORKLOADS["lstm"]
arguments = workload.inputs(*workload.small)
assert agrees(einc.load(workload.path).lstm(*arguments), workload.answer(*arguments))
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from benchmarks import references
from benchmarks.references import Array

PROGRAMS = Path(__file__).parent / "programs"

# What we count for one exp, sigmoid or tanh: eight multiply-adds. Any other operation counts as one.
_EXP = 16

Arguments = tuple[Any, ...]


class _Draw:
    """Random f32 arrays."""

    def __init__(self) -> None:
        self.generator = np.random.default_rng(0)

    def normal(self, *shape: int, scale: float = 1.0) -> Array:
        return self.generator.standard_normal(shape, np.float32) * np.float32(scale)

    def between(self, low: float, high: float, *shape: int) -> Array:
        return self.generator.uniform(low, high, shape).astype(np.float32)


@dataclass(frozen=True)
class Workload:
    """`small` is sizes for a test. `operations` counts the arithmetic in the equations, from the sizes."""

    file: str
    make: Callable[..., Arguments]
    answer: Callable[..., Array]
    small: tuple[int, ...]
    operations: Callable[..., int]

    @property
    def path(self) -> Path:
        return PROGRAMS / self.file

    def inputs(self, *sizes: int) -> Arguments:
        """The kernel's arguments: always the same for the same sizes."""
        return self.make(_Draw(), *sizes)


def agrees(result: ArrayLike, answer: Array) -> bool:
    """Integers match, and floats are within 1e-4 (f32) or 1e-10 (f64) of the finite answer's scale."""
    result = np.asarray(result)
    if result.shape != answer.shape or result.dtype.kind != answer.dtype.kind:
        return False
    tolerance = {"float32": 1e-4, "float64": 1e-10}.get(result.dtype.name, 0)
    return bool(np.all(np.abs(result - answer) <= tolerance * np.abs(answer).max(initial=0)))


def _gated(draw: _Draw, rows: int, columns: int) -> Arguments:
    return draw.between(0, 1, rows, columns), draw.normal(rows, columns)


def _series(draw: _Draw, T: int) -> Arguments:
    return draw.normal(T), 0.9


def _sections(draw: _Draw, S: int, C: int, T: int) -> Arguments:
    poles = draw.between(0.5, 0.9, S) * np.exp(1j * draw.between(0.3, 2, S))
    sos = np.column_stack([draw.normal(S, 3, scale=0.4), np.ones(S), -2 * poles.real, np.abs(poles) ** 2])
    return sos.astype(np.float32), draw.normal(C, T)


def _tracks(draw: _Draw, T: int, B: int) -> Arguments:
    model = np.diag([0.9] * 4) + np.diag([0.1] * 3, 1), np.diag([0.1] * 4), np.array([1, 0, 0.5, 0])
    return *(part.astype(np.float32) for part in model), draw.between(0.5, 1, B), draw.normal(T, B)


def _network(gates: int, draw: _Draw, T: int, B: int, features: int, H: int) -> Arguments:
    W, R = (draw.normal(gates * H, columns, scale=0.5 / np.sqrt(H)) for columns in (features, H))
    return draw.normal(T, B, features), W, R, draw.normal(gates * H, scale=0.1)


def _network_operations(gates: int, each_unit: int, T: int, B: int, features: int, H: int) -> int:
    return T * B * H * (2 * gates * (features + H) + each_unit)


def _state_space(draw: _Draw, B: int, T: int, D: int, N: int) -> Arguments:
    dt, A = draw.between(0, 0.2, B, T, D), draw.between(-4, 0, D, N)
    return draw.normal(B, T, D), dt, A, draw.normal(B, T, N), draw.normal(B, T, N)


def _heads(draw: _Draw, B: int, T: int, K: int, V: int) -> Arguments:
    q, k, v = (draw.normal(B, T, width) for width in (K, K, V))
    unit_keys = k / np.sqrt(np.sum(k * k, axis=2, keepdims=True))
    return q, unit_keys, v, draw.between(0.9, 1, B, T), draw.between(0, 1, B, T)


def _pairs(draw: _Draw, P: int, N: int, M: int) -> Arguments:
    return draw.normal(P, N), draw.normal(P, M)


def _strands(draw: _Draw, N: int, M: int) -> Arguments:
    return *(draw.generator.integers(4, size=length, dtype=np.uint8) for length in (N, M)), 2, -3, 5, 2


def _markov(draw: _Draw, B: int, T: int, S: int) -> Arguments:
    return draw.normal(S), draw.normal(S, S), draw.normal(B, T, S)


def _plate(draw: _Draw, N: int, M: int, steps: int) -> Arguments:
    return draw.normal(N, M), 0.2, steps


def _cell(answer: Callable[..., Array], gates: int, each_unit: int) -> Workload:
    operations = partial(_network_operations, gates, each_unit)
    return Workload("cells.ein", partial(_network, gates), answer, (5, 3, 7, 19), operations)


WORKLOADS = {
    "linear_scan": Workload("filters.ein", _gated, references.linear_scan, (9, 19), lambda T, B: 2 * T * B),
    "linear_scan_rows": Workload(
        "filters.ein", _gated, references.linear_scan_rows, (19, 21), lambda B, T: 2 * B * T
    ),
    "long_filter": Workload("filters.ein", _series, references.long_filter, (131,), lambda T: 2 * T),
    "biquads": Workload(
        "filters.ein", _sections, references.biquads, (3, 5, 23), lambda S, C, T: 9 * S * C * T
    ),
    # Two products of 4 x 4 matrices, three passes over one, and three over a vector.
    "kalman": Workload(
        "filters.ein", _tracks, references.kalman, (7, 3), lambda T, B: 2 * (2 * 64 + 3 * 16 + 3 * 4) * T * B
    ),
    "lstm": _cell(references.lstm, gates=4, each_unit=5 * _EXP + 4),
    "gru": _cell(references.gru, gates=3, each_unit=3 * _EXP + 8),
    "norm_lstm": _cell(references.norm_lstm, gates=4, each_unit=5 * _EXP + 4 + 4 * 6),
    "selective_scan": Workload(
        "cells.ein",
        _state_space,
        references.selective_scan,
        (2, 7, 19, 5),
        lambda B, T, D, N: (_EXP + 6) * B * T * D * N,
    ),
    "gated_delta": Workload(
        "cells.ein", _heads, references.gated_delta, (2, 7, 5, 19), lambda B, T, K, V: 7 * B * T * K * V
    ),
    "dtw": Workload("tables.ein", _pairs, references.dtw, (19, 7, 9), lambda P, N, M: 5 * P * N * M),
    "align": Workload("tables.ein", _strands, references.align, (37, 53), lambda N, M: 13 * N * M),
    "viterbi": Workload(
        "tables.ein", _markov, references.viterbi, (3, 11, 5), lambda B, T, S: 2 * B * T * S * S
    ),
    "heat": Workload(
        "tables.ein", _plate, references.heat, (7, 21, 5), lambda N, M, steps: 7 * (N - 2) * (M - 2) * steps
    ),
}
