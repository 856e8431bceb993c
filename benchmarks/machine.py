"""The processor's name and its limits: peak arithmetic, and the speed of a plain copy."""

import ctypes
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir

from benchmarks.timing import best_times

THREADS: int = numba.get_num_threads()

_FEATURES = llvm.get_host_cpu_features()
# Independent sums: enough to hide the latency of a multiply-add, and few enough to stay in registers.
_VECTORS, _LANES, _SUMS = next(
    (name, lanes, sums)
    for name, lanes, sums, present in (
        ("AVX-512", 16, 24, _FEATURES.get("avx512f")),
        ("AVX2", 8, 12, _FEATURES.get("avx2")),
        ("NEON", 4, 24, platform.machine() in ("arm64", "aarch64")),
        ("SSE", 4, 12, True),
    )
    if present
)
_PEAK_STEPS = 4_000_000

_POOL = ThreadPoolExecutor(THREADS)


def processor() -> str:
    return f"{llvm.get_host_cpu_name()} ({platform.machine()}, {_VECTORS}), {THREADS} threads"


def _on_all_threads(job: Callable[[int], object]) -> None:
    others = [_POOL.submit(job, thread) for thread in range(1, THREADS)]
    job(0)
    for other in others:
        other.result()


def plain_copy(traffic: int, fresh: bool) -> Callable[[], None]:
    """A copy on all threads that reads and writes `traffic` bytes in all; `fresh` allocates its target."""
    source = np.ones((THREADS, traffic // (2 * THREADS)), np.uint8)
    kept = np.empty_like(source)

    def run() -> None:
        target = np.empty_like(source) if fresh else kept
        _on_all_threads(lambda thread: np.copyto(target[thread], source[thread]))

    return run


def peak_operations(rounds: int) -> float:
    """f32 operations a second on all threads, in a loop of nothing but multiply-adds."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=_FEATURES.flatten()
    )
    with llvm.create_mcjit_compiler(llvm.parse_assembly(str(_multiply_adds())), host) as engine:
        engine.finalize_object()
        spin = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(engine.get_function_address("spin"))
        seconds = best_times({"spin": lambda: _on_all_threads(lambda _: spin(0.5))}, rounds)["spin"]
    return 2 * _LANES * _SUMS * _PEAK_STEPS * THREADS / seconds


def _multiply_adds() -> ir.Module:
    """`spin(gain)` repeats `s = s * gain + gain` on each sum, and returns a value that needs them all."""
    module, scalar, counter = ir.Module(), ir.FloatType(), ir.IntType(32)
    vector = ir.VectorType(scalar, _LANES)
    fmuladd = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{_LANES}f32")
    spin = ir.Function(module, ir.FunctionType(scalar, [scalar]), "spin")
    entry, loop, done = (spin.append_basic_block() for _ in range(3))

    builder = ir.IRBuilder(entry)
    gain = builder.insert_element(vector([0.5] * _LANES), spin.args[0], counter(0))
    builder.branch(loop)

    builder.position_at_end(loop)
    step, sums = builder.phi(counter), [builder.phi(vector) for _ in range(_SUMS)]
    updated = [builder.call(fmuladd, [total, gain, gain]) for total in sums]
    for start, (total, new) in enumerate(zip(sums, updated, strict=True)):
        total.add_incoming(vector([float(start)] * _LANES), entry)
        total.add_incoming(new, loop)
    next_step = builder.add(step, counter(1))
    step.add_incoming(counter(0), entry)
    step.add_incoming(next_step, loop)
    builder.cbranch(builder.icmp_signed("<", next_step, counter(_PEAK_STEPS)), loop, done)

    builder.position_at_end(done)
    everything = reduce(builder.fadd, updated)
    builder.ret(
        reduce(builder.fadd, (builder.extract_element(everything, counter(i)) for i in range(_LANES)))
    )
    return module
