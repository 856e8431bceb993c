"""einc against its peers on one row, with every answer checked."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import einc
from benchmarks import machine, peers
from benchmarks.references import Array
from benchmarks.rows import Row
from benchmarks.timing import best_times
from benchmarks.workloads import Arguments, agrees

_OURS, _COPY = "einc", "copy"


@dataclass(frozen=True)
class Result:
    """Times are in seconds. `limit` is the least that the machine allows for the row's work.

    That is the larger of its operations at the peak rate and a plain copy of its bytes. `wrong` names
    each contender whose answer does not agree with the reference.
    """

    name: str
    sizes: tuple[int, ...]
    target: float
    ours: float
    peers: dict[str, float]
    operations: int
    bytes: int
    limit: float
    wrong: tuple[str, ...]

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.ours


def traffic(arguments: Arguments, result: Array) -> int:
    """The bytes that any method must move: each argument read once, and the result written once."""
    return sum(np.asarray(value).nbytes for value in (*arguments, result))


def race(row: Row, peak: float, rounds: int) -> Result:
    workload = row.workload
    arguments = workload.inputs(*row.sizes)
    runs: dict[str, peers.Run] = {_OURS: partial(getattr(einc.load(workload.path), row.kernel), *arguments)}
    runs |= {peer: peers.entry(peer, row.kernel)(*arguments) for peer in row.peers}

    # These first calls also compile.
    answer = workload.answer(*arguments)
    wrong = tuple(name for name, run in runs.items() if not agrees(run(), answer))

    moved, operations = traffic(arguments, runs[_OURS]()), workload.operations(*row.sizes)
    times = best_times(runs | {_COPY: machine.plain_copy(moved, fresh=False)}, rounds)
    ours, limit = times.pop(_OURS), max(operations / peak, times.pop(_COPY))
    return Result(row.name, row.sizes, row.target, ours, times, operations, moved, limit, wrong)
