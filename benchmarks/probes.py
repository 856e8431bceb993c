"""Measurements that each need a fresh process: `python -m benchmarks.probes NAME ARGUMENT...` prints one.

einc is imported inside each, since its import is part of what some of them measure.
"""

import ctypes
import re
import sys
import time
import timeit
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.references import Array
from benchmarks.rows import ROWS
from benchmarks.workloads import PROGRAMS, WORKLOADS, agrees

_STEPS, _SERIES, _LENGTH = 1_000_000, 1000, 20_000


def _require(condition: bool, fault: str) -> None:
    if not condition:
        sys.exit(fault)


def _added_memory(call: Callable[[], Array]) -> tuple[Array, float]:
    """A call's result, and by how many bytes the resident memory rose during it. This needs Linux."""

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    # Forgets the peak so far, which would hide anything smaller than the compiler.
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    return call(), peak() - before


def last_step_memory() -> float:
    import einc

    kernel = einc.load(PROGRAMS / "last_step.ein").last_step
    level = np.linspace(1, 2, _SERIES, dtype=np.float32)
    kernel(level, 100)
    result, added = _added_memory(lambda: kernel(level, _STEPS))
    unit = sum(0.5**age * ((_STEPS - 1 - age) % 7) for age in range(60))
    _require(agrees(result, unit * level), "the answer is wrong")
    return added


def dtw_memory() -> float:
    import einc

    workload = WORKLOADS["dtw"]
    kernel = einc.load(workload.path).dtw
    kernel(*workload.inputs(1, 100, 100))
    # Against a constant series of the same length, the best path is the diagonal.
    x, y = workload.inputs(1, _LENGTH, 1)[0], np.ones((1, _LENGTH), np.float32)
    result, added = _added_memory(lambda: kernel(x, y))
    _require(agrees(result, ((x.astype(np.float64) - 1) ** 2).sum(axis=1)), "the answer is wrong")
    return added


def gradient_memory(framework: str) -> float:
    """Of `selective_scan`, beyond its arguments, its result and the gradients of both."""
    import einc
    from benchmarks.peers import jax_scans, torch_layers

    workload, sizes = WORKLOADS["selective_scan"], next(r.sizes for r in ROWS if r.name == "selective_scan")
    kernel, arguments = einc.load(workload.path).selective_scan, workload.inputs(*sizes)
    entry = {"PyTorch": torch_layers.with_gradients, "JAX": jax_scans.with_gradients}[framework]
    run = entry(kernel, *arguments)
    # XLA compiles for each size, and its compiler's memory is not the kernel's.
    (run if framework == "JAX" else entry(kernel, *workload.inputs(*workload.small)))()
    ctypes.CDLL(None).malloc_trim(0)
    gradients, added = _added_memory(run)
    answers = jax_scans.GRADIENTS["selective_scan"](*arguments)()
    _require(all(map(agrees, gradients, map(np.asarray, answers))), "the answer is wrong")
    return float(added - sum(array.nbytes for array in arguments) - 2 * arguments[0].nbytes)


def first_call(folder: str, name: str) -> float:
    """Seconds from the import of a built package to its first answer."""
    workload = WORKLOADS[name]
    arguments = workload.inputs(*workload.small)
    sys.path.insert(0, folder)
    start = time.perf_counter()
    result = getattr(import_module(workload.path.stem), name)(*arguments)
    seconds = time.perf_counter() - start
    _require(agrees(result, workload.answer(*arguments)), "the answer is wrong")
    _require(not {"numba", "einc.compiler"} & set(sys.modules), "it imported Numba or the compiler")
    return seconds


def tiny_call() -> float:
    import einc

    workload = WORKLOADS["linear_scan"]
    kernel, (a, x) = einc.load(workload.path).linear_scan, workload.inputs(4, 4)
    _require(agrees(kernel(a, x), workload.answer(a, x)), "the answer is wrong")
    calls = 2000
    return min(timeit.repeat(lambda: kernel(a, x), number=calls, repeat=20)) / calls


def cold_compile(name: str) -> float:
    """Seconds from source to first answer, after Numba's own start. The caller provides an empty cache."""
    import numba

    numba.cfunc("int64(int64)")(lambda n: n + 1)
    workload = WORKLOADS[name]
    arguments = workload.inputs(*workload.small)
    start = time.perf_counter()
    result = getattr(import_module("einc").load(workload.path), name)(*arguments)
    seconds = time.perf_counter() - start
    _require(agrees(result, workload.answer(*arguments)), "the answer is wrong")
    return seconds


_PROBES: tuple[Callable[..., float], ...] = (
    last_step_memory,
    dtw_memory,
    gradient_memory,
    first_call,
    tiny_call,
    cold_compile,
)

if __name__ == "__main__":
    print({probe.__name__: probe for probe in _PROBES}[sys.argv[1]](*sys.argv[2:]))
