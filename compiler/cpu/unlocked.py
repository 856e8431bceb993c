"""LLVM's two long steps, without the lock that llvmlite puts round every call.

LLVM lets threads work at once when each has its own context and target machine. Callers must see to that.
"""

import ctypes

import llvmlite.binding as llvm
from llvmlite.binding import ffi


def run_passes(passes: llvm.FunctionPassManager, function: llvm.ValueRef, builder: llvm.PassBuilder) -> None:
    ffi.lib.LLVMPY_RunNewFunctionPassManager._cfn(passes, function, builder)


def emit(machine: llvm.TargetMachine, module: llvm.ModuleRef, as_object: bool) -> bytes:
    """Object code, or else assembly."""
    with ffi.OutputString() as complaint:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, int(as_object), complaint)
        if not buffer:
            raise RuntimeError(str(complaint))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
