"""Short calls on tensors run on PyTorch's own threads.

After each of its operators those spin for milliseconds, and would take cores from threads of ours. But Ctrl-C
cannot stop a kernel on them, so a call goes there only when it is about as large as one that proved short.
"""

import ctypes
import os
import sys
from collections.abc import Sequence
from functools import cache
from time import perf_counter

import numpy as np
import torch

from einc.operations import Operation
from einc.runtime.abi import Slot
from einc.runtime.calls import Executable
from einc.runtime.loading import load
from einc.runtime.threads import SPREAD
from einc.support import team_spread

_SHORT_SECONDS = 0.25
_MOST_GROWTH = 2


class _Team:
    """`is_alive` unless PyTorch has no GNU OpenMP, or this is a forked child, in which that would hang."""

    def __init__(self) -> None:
        self.is_alive = sys.platform == "linux" and torch.backends.openmp.is_available()  # type: ignore[no-untyped-call]
        self.short_calls: dict[Operation, list[int]] = {}

    def end(self) -> None:
        self.is_alive = False


_team = _Team()
os.register_at_fork(after_in_child=_team.end)


def outputs_among_tensors(operation: Operation, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    executable, threads = operation.executable, operation.threads
    if not (_team.is_alive and isinstance(executable, Executable) and 1 < threads <= torch.get_num_threads()):
        return executable.outputs(arrays, threads)
    # An integer may be a number of steps.
    sizes = [x.size if x.ndim or x.dtype.kind == "f" else abs(x.item()) for x in arrays]
    short = _team.short_calls.pop(operation, None)
    if short and (sizes == short or all(a <= _MOST_GROWTH * b for a, b in zip(sizes, short, strict=True))):
        executable = _on_team(executable)
    start = perf_counter()
    outputs = executable.outputs(arrays, threads)
    if perf_counter() - start < _SHORT_SECONDS:
        _team.short_calls[operation] = sizes
    return outputs


@cache
def _on_team(executable: Executable) -> Executable:
    return executable.on_pool(
        {Slot.POOL: ctypes.addressof(_openmp()), Slot.SPREAD: load(team_spread())[SPREAD]}
    )


@cache
def _openmp() -> ctypes.Array[ctypes.c_void_p]:
    """The process may hold several OpenMP libraries, so the names are looked up among PyTorch's."""
    library = ctypes.CDLL(torch._C.__file__)
    functions = (library.GOMP_parallel, library.omp_get_thread_num)
    return (ctypes.c_void_p * 2)(*(ctypes.cast(function, ctypes.c_void_p) for function in functions))
