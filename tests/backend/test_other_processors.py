"""Kernels compiled for processors that this machine may not have."""

import re
from dataclasses import replace

import pytest

from benchmarks.workloads import WORKLOADS
from einc.compiler.cpu.kernel import llvm_modules
from einc.compiler.cpu.objects import assembly
from einc.compiler.cpu.processor import AVX2, AVX512, NEON
from einc.compiler.pipeline import Settings, plan
from einc.runtime.abi import ENTRY
from tests.backend.trials import program_for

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
