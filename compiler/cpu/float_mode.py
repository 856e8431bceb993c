"""Treating subnormal numbers as zero for the length of a call: they are many times slower otherwise."""

from llvmlite import ir

from einc.compiler.cpu.instructions import intrinsic, llvm_type
from einc.compiler.cpu.processor import Processor

# Flush-to-zero and denormals-are-zero in MXCSR.
_X86_FLUSH = 0x8040
_X86 = """
define i64 @einc.get_float_mode() alwaysinline {
  %cell = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %cell)
  %register = load i32, ptr %cell
  %mode = zext i32 %register to i64
  ret i64 %mode
}
define void @einc.set_float_mode(i64 %mode) alwaysinline {
  %cell = alloca i32
  %register = trunc i64 %mode to i32
  store i32 %register, ptr %cell
  call void @llvm.x86.sse.ldmxcsr(ptr %cell)
  ret void
}
"""

# One bit of FPCR flushes both operands and results.
_AARCH64_FLUSH = 1 << 24
_AARCH64 = """
define i64 @einc.get_float_mode() alwaysinline {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}
define void @einc.set_float_mode(i64 %mode) alwaysinline {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
"""

_ENTER = """
define i64 @einc.enter_float_mode() alwaysinline {{
  %saved = call i64 @einc.get_float_mode()
  %flushing = or i64 %saved, {flush}
  call void @einc.set_float_mode(i64 %flushing)
  ret i64 %saved
}}
"""


def get_float_mode(builder: ir.IRBuilder) -> ir.Value:
    """The mode of this thread, as an i64."""
    return intrinsic(builder, "einc.get_float_mode", llvm_type("i64"), [])


def set_float_mode(builder: ir.IRBuilder, mode: ir.Value) -> None:
    intrinsic(builder, "einc.set_float_mode", ir.VoidType(), [mode])


def enter_float_mode(builder: ir.IRBuilder) -> ir.Value:
    """Flushes subnormals on this thread and in the tasks that it spreads, and gives the earlier mode."""
    return intrinsic(builder, "einc.enter_float_mode", llvm_type("i64"), [])


def leave_float_mode(builder: ir.IRBuilder, saved: ir.Value) -> None:
    set_float_mode(builder, saved)


def float_mode_module(processor: Processor) -> str:
    """The definitions behind these calls, which are linked into every object."""
    accessors, flush = (_X86, _X86_FLUSH) if processor.is_x86 else (_AARCH64, _AARCH64_FLUSH)
    return accessors + _ENTER.format(flush=flush)
