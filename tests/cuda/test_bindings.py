"""The launch code through the real `cuda.bindings`, which finds libcuda.c in place of NVIDIA's driver.

The stand-in shows that the right functions are called. This shows that their arguments arrive.
"""

import ctypes
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import einc
from benchmarks.workloads import WORKLOADS, agrees
from einc.runtime.cuda.simulation.programs import Program

HEADERS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/include"
STREAM = 2**40 + 8
LAUNCHES = []


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int] * 3, *[ctypes.c_void_p] * 2, ctypes.c_int)
def launched(ptx, blocks, threads, shared_bytes, stream, parameters, together):
    program = Program(ptx.decode())
    LAUNCHES.append((stream, together))
    values = program.values_at(parameters)
    program.run((blocks, threads, shared_bytes), values, [(0, 2**63)], together)


def calls():
    hook = ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "launched")
    hook.value = ctypes.cast(launched, ctypes.c_void_p).value
    heat = WORKLOADS["heat"]
    kernel, (plate, *scalars) = einc.load(heat.path).heat, heat.inputs(200, 300, 2)
    assert agrees(kernel.options(target="cuda")(plate, *scalars), heat.answer(plate, *scalars))
    assert (1, True) in LAUNCHES
    small = plate[:5, :7].copy()
    lent = SimpleNamespace(__cuda_array_interface__={**small.__array_interface__, "stream": STREAM})
    assert agrees(np.asarray(kernel(lent, *scalars)), heat.answer(small, *scalars))
    assert LAUNCHES[-1] == (STREAM, False)
    lent.__cuda_array_interface__["shape"] = 2**15, 2**15
    with pytest.raises(einc.AllocationError, match="the GPU has no memory"):
        kernel(lent, *scalars)


@pytest.mark.skipif(not (HEADERS / "cuda.h").exists(), reason="it needs NVIDIA's header")
def test_the_real_bindings_pass_on_every_argument(tmp_path):
    source, name = Path(__file__).with_name("libcuda.c"), "libcuda.so.1"
    options = ["-shared", "-fPIC", f"-Wl,-soname,{name}", f"-I{HEADERS}"]
    subprocess.run(["cc", *options, source, "-o", tmp_path / name], check=True)
    done = subprocess.run(
        [sys.executable, "-c", f"import {__name__}; {__name__}.calls()"],
        env={**os.environ, "LD_LIBRARY_PATH": str(tmp_path)},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
