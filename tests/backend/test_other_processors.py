"""Kernels compiled for processors that this machine may not have."""

import math
import re
from dataclasses import replace

import pytest

from benchmarks.workloads import WORKLOADS
from einc.compiler.cpu.kernel import llvm_modules
from einc.compiler.cpu.objects import assembly
from einc.compiler.cpu.processor import AVX2, AVX512, NEON
from einc.compiler.ir.loops import For, statements
from einc.compiler.lower.access import accesses
from einc.compiler.pipeline import Settings, plan
from einc.runtime.abi import ENTRY
from tests.backend.trials import noise, program_for

MULTIPLY_ADDS = {
    "avx512": (AVX512, r"vfn?m(add|sub)\d+ps\s.*%zmm"),
    "avx2": (AVX2, r"vfn?m(add|sub)\d+ps\s.*%ymm"),
    "neon": (NEON, r"fml[as]\s+v\d+\.4s"),
}


def assembly_of(name, processor):
    workload, settings = WORKLOADS[name], Settings(processor=processor)
    lowered = plan(program_for(workload.path.read_text(), workload.inputs(*workload.small), name), settings)
    modules, _, _ = llvm_modules(lowered.routine, processor, settings.machine)
    return assembly(modules, processor, [ENTRY])


@pytest.mark.parametrize("target", MULTIPLY_ADDS)
@pytest.mark.parametrize("name", ["linear_scan", "long_filter", "selective_scan"])
def test_the_work_is_in_vector_multiply_adds(name, target):
    processor, instruction = MULTIPLY_ADDS[target]
    text = assembly_of(name, processor)
    assert re.search(instruction, text)
    assert ("%zmm" in text) == (processor is AVX512)


def test_cells_with_one_divisor_share_a_reciprocal_where_division_is_slow():
    slow, quick = (assembly_of("kalman", each) for each in (AVX512, replace(AVX512, name="znver4")))
    assert 0 < 2 * slow.count("vdivps") < quick.count("vdivps")


def test_sixteen_registers_hold_a_tile_of_twelve_totals():
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1$", assembly_of("gru", AVX2), re.MULTILINE)
    tiles = [body for _, body in loops if body.count("vfmadd") == 12 and body.count("vbroadcastss") == 6]
    assert tiles and not any("%rsp" in body for body in tiles)


def test_the_exponentials_of_a_tile_go_in_step_without_avx512():
    steps = re.findall(r"vroundps|vpslld", assembly_of("selective_scan", AVX2))
    assert " ".join(["vroundps"] * 4 + ["vpslld"] * 4) in " ".join(steps)


@pytest.mark.parametrize("processor", [AVX512, AVX2])
def test_work_in_the_last_row_alone_does_not_count_against_antidiagonals(processor):
    source = """pub fn f(x: [float; N]) {
        let D[i in -1..N, j in -1..N] = 0.0
        let D[i in 0..N, j in 0..N] = x[i] * x[j] + max(D[i - 1, j], D[i, j - 1])
        let total[n in 0..N] = sum[k in 0..N](D[k, n])
        total }"""
    table = plan(program_for(source, [[0.0]]), Settings(processor=processor)).stages[0]
    assert any(variant.strategy.antidiagonals for variant in table.variants)


def _wide_loops(source, arguments, processor):
    lowered = plan(program_for(source, arguments), Settings(processor=processor, choice=0))
    loops = (s for s in statements(lowered.stages[0].variants[0].block) if isinstance(s, For))
    return {(loop.index, loop.lanes, loop.copies) for loop in loops if loop.width > 1}


def test_a_step_with_one_exponential_takes_two_rows_of_two_vectors_without_avx512():
    source = """pub fn f(x: [float; T, D], A: [float; D, N]) {
        let h[-1, d in 0..D, n in 0..N] = 1.0
        let h[t in 0..T, d, n] = exp(x[t, d] * A[d, n]) * h[t - 1, d, n] + x[t, d]
        h[T - 1] }"""
    arguments = noise(2, 2), noise(2, 2)
    assert {("n", 8, 2), ("d", 1, 2)} <= _wide_loops(source, arguments, AVX2)
    assert ("d", 1, 2) not in _wide_loops(source, arguments, AVX512)


@pytest.mark.parametrize("processor", [AVX512, AVX2])
def test_the_totals_of_a_product_fit_in_the_registers_wherever_its_lanes_are(processor):
    source = """pub fn f(a: [float; T, G], b: [float; T, J]) {
        let h[t, j] = tanh(b[t, j])
        let r[g, j] = sum[t](a[t, g] * h[t, j])
        r }"""
    program = program_for(source, (noise(2, 2), noise(2, 2)))
    for choice in range(3):
        for stage in plan(program, Settings(processor=processor, choice=choice)).stages:
            for store in accesses(stage.variants[0].block):
                if store.reductions:
                    assert math.prod(loop.copies for loop in store.loops) <= processor.registers * 3 // 4
