"""Transposing, and records to fields and back."""

import ctypes

import numpy as np
import pytest
from llvmlite import ir

from einc.compiler.cpu.objects import assembly, object_code
from einc.compiler.cpu.operations import constant, llvm_type
from einc.compiler.cpu.processor import AVX2, AVX512, NEON, host
from einc.compiler.cpu.shuffles import deinterleave, interleave, transpose
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.loading import load

from .harness import POINTER


def in_place(module, rearrange, dtype, count, lanes):
    name = f"{rearrange.__name__}{count}"
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER]), name)
    builder, vector = ir.IRBuilder(function.append_basic_block()), llvm_type(dtype, lanes)
    cells = [builder.gep(function.args[0], [constant(n, "i64")], source_etype=vector) for n in range(count)]
    results = rearrange(builder, [builder.load(cell, typ=vector, align=1) for cell in cells])
    for result, cell in zip(results, cells, strict=True):
        builder.store(result, cell, align=1)
    builder.ret_void()
    return name


def run(library, name, array):
    array = array.copy(order="C")
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library[name])(array.ctypes.data)
    return array.ravel().tolist()


@pytest.mark.parametrize(
    ("dtype", "lanes"),
    [("f32", 1), ("f32", 2), ("f32", 8), ("f32", 16), ("f64", 2), ("i64", 16), ("i16", 32), ("u8", 16)],
)
def test_transpose(dtype, lanes):
    module = ir.Module()
    name = in_place(module, transpose, dtype, lanes, lanes)
    square = np.arange(lanes * lanes).astype(NUMPY_TYPES[dtype]).reshape(lanes, lanes)
    assert run(load(object_code([module], host(), [name])), name, square) == square.T.ravel().tolist()


@pytest.mark.parametrize(("dtype", "lanes"), [("f32", 16), ("f64", 4), ("u8", 8), ("i32", 2)])
def test_records_and_fields(dtype, lanes):
    module, counts = ir.Module(), range(1, lanes + 2)
    names = [in_place(module, way, dtype, k, lanes) for k in counts for way in (deinterleave, interleave)]
    library = load(object_code([module], host(), names))
    for k in counts:
        records = np.arange(lanes * k).astype(NUMPY_TYPES[dtype]).reshape(lanes, k)
        assert run(library, f"deinterleave{k}", records) == records.T.ravel().tolist()
        assert run(library, f"interleave{k}", records.T) == records.ravel().tolist()


@pytest.mark.parametrize("processor", [AVX512, AVX2, NEON])
@pytest.mark.parametrize(("dtype", "size"), [("f32", 4), ("f64", 8)])
def test_transpose_takes_n_log_n_instructions(processor, dtype, size):
    module, lanes = ir.Module(), processor.vector_bytes // size
    text = assembly([module], processor, [in_place(module, transpose, dtype, lanes, lanes)])
    instructions = [line.split()[0] for line in text.splitlines() if line[:1] == "\t" and line[1] != "."]
    work = [name for name in instructions if not name.startswith(("vmov", "ld", "st", "ret", "vzero"))]
    assert 0 < len(work) <= lanes * (lanes.bit_length() - 1)
