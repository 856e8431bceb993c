"""Treating subnormal numbers as zero for the length of a call: they are many times slower otherwise."""

from llvmlite import ir

from einc.compiler.cpu.instructions import intrinsic, llvm_type
from einc.compiler.cpu.processor import Processor

# 0x8040 is flush-to-zero and denormals-are-zero in MXCSR.
_X86 = """
define i64 @einc.enter_float_mode() alwaysinline {
  %cell = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %cell)
  %mode = load i32, ptr %cell
  %flushing = or i32 %mode, u0x8040
  store i32 %flushing, ptr %cell
  call void @llvm.x86.sse.ldmxcsr(ptr %cell)
  %saved = zext i32 %mode to i64
  ret i64 %saved
}
define void @einc.leave_float_mode(i64 %saved) alwaysinline {
  %cell = alloca i32
  %mode = trunc i64 %saved to i32
  store i32 %mode, ptr %cell
  call void @llvm.x86.sse.ldmxcsr(ptr %cell)
  ret void
}
"""

# Bit 24 of FPCR flushes both operands and results.
_AARCH64 = """
define i64 @einc.enter_float_mode() alwaysinline {
  %saved = call i64 @llvm.aarch64.get.fpcr()
  %flushing = or i64 %saved, u0x1000000
  call void @llvm.aarch64.set.fpcr(i64 %flushing)
  ret i64 %saved
}
define void @einc.leave_float_mode(i64 %saved) alwaysinline {
  call void @llvm.aarch64.set.fpcr(i64 %saved)
  ret void
}
"""


def enter_float_mode(builder: ir.IRBuilder) -> ir.Value:
    """Flushes subnormals on this thread, and gives the earlier mode as an i64."""
    return intrinsic(builder, "einc.enter_float_mode", llvm_type("i64"), [])


def leave_float_mode(builder: ir.IRBuilder, saved: ir.Value) -> None:
    intrinsic(builder, "einc.leave_float_mode", ir.VoidType(), [saved])


def float_mode_module(processor: Processor) -> str:
    """The definitions behind the two calls, which are linked into every object."""
    return _X86 if processor.is_x86 else _AARCH64
