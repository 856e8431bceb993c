"""The clock that a profile reads."""

from llvmlite import ir

from einc.compiler.cpu.code import POINTER
from einc.compiler.cpu.instructions import intrinsic

# The one steady clock that has the same number on Linux and on macOS.
_CLOCK_MONOTONIC_RAW = 4


def read_clock(builder: ir.IRBuilder, cells: ir.Value) -> None:
    """Two i64 cells are a `struct timespec`."""
    int32 = ir.IntType(32)
    intrinsic(builder, "clock_gettime", int32, [int32(_CLOCK_MONOTONIC_RAW), builder.bitcast(cells, POINTER)])
