"""Scratch memory, and the caller's outputs."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from einc.compiler.cpu.code import I64, POINTER, Code
from einc.compiler.cpu.instructions import intrinsic
from einc.compiler.cpu.values import Emitter
from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import integer
from einc.compiler.ir.loops import Allocate, Buffer
from einc.runtime.abi import NEEDS_OUTPUTS, Slot

# Each worker's share is a multiple of this, which is two cache lines, since those are fetched in pairs.
_ALIGNMENT = 128
# A whole vector may be loaded and stored from any cell on.
_SLACK = 128
_MOST_BYTES = 2.0**46
# From this size on, one fault for a huge page is cheaper than one for each small page.
_LARGE = 512 * 1024
HUGE_PAGE = 2 * 1024 * 1024
MADV_HUGEPAGE = 14


def allocate(code: Code, emitter: Emitter, statement: Allocate) -> None:
    builder, buffer = code.builder, statement.buffer
    share = build.cast(build.op("min", buffer.bytes, build.const(_MOST_BYTES, "f64")), "i64")
    share = build.op("bitand", build.op("add", share, integer(_ALIGNMENT + _SLACK)), integer(-_ALIGNMENT))
    each, total, wanted = emitter.values(
        [share, build.op("mul", share, statement.copies), build.cast(buffer.bytes, "i64")]
    )
    code.fail_where(
        builder.icmp_signed(">=", wanted, I64(int(_MOST_BYTES))), statement.fault, lambda: [wanted]
    )
    is_large = builder.icmp_signed(">=", total, I64(_LARGE))
    slack = builder.select(is_large, I64(HUGE_PAGE - 1), I64(_ALIGNMENT - 1))
    length = builder.and_(builder.add(total, slack), builder.not_(slack))
    with _uninterrupted(code):
        block = intrinsic(builder, "malloc", POINTER, [builder.add(length, slack)])
        builder.store(block, code.slot(code.frame.allocation(buffer.name)))
    address = builder.ptrtoint(block, I64)
    code.fail_where(builder.icmp_unsigned("==", address, I64(0)), statement.fault, lambda: [wanted])
    aligned = builder.and_(builder.add(address, slack), builder.not_(slack))
    if "linux" in code.processor.triple:
        with builder.if_then(is_large):
            intrinsic(builder, "madvise", ir.IntType(32), [aligned, length, ir.IntType(32)(MADV_HUGEPAGE)])
    builder.store(aligned, code.slot(code.frame.value(buffer.name)))
    builder.store(each, code.slot(code.frame.share(buffer.name)))


def release(code: Code, buffer: Buffer) -> None:
    with _uninterrupted(code):
        free(code.builder, code.slot(code.frame.allocation(buffer.name)))


@contextmanager
def _uninterrupted(code: Code) -> Iterator[None]:
    held = code.typed_slot(Slot.HELD)
    code.builder.atomic_rmw("xchg", held, I64(1), "acq_rel")
    yield
    code.builder.atomic_rmw("xchg", held, I64(0), "acq_rel")


def free(builder: ir.IRBuilder, slot: ir.Value) -> None:
    intrinsic(builder, "free", ir.VoidType(), [builder.load(slot, typ=POINTER)])
    builder.store(I64(0), slot)


def claim_outputs(code: Code, emitter: Emitter, program: Program) -> None:
    builder = code.builder
    wrong = ir.IntType(1)(0)
    for name, port in zip(program.outputs, code.frame.outputs, strict=True):
        wrong = builder.or_(
            wrong, builder.icmp_unsigned("==", builder.load(code.slot(port.slot), typ=I64), I64(0))
        )
        for axis, length in enumerate(emitter.values(program.arrays[name].shape)):
            slot = code.slot(port.slot + 1 + axis)
            wrong = builder.or_(wrong, builder.icmp_signed("!=", builder.load(slot, typ=I64), length))
            builder.store(length, slot)
    with builder.if_then(wrong):
        builder.store(I64(NEEDS_OUTPUTS), code.slot(Slot.FAULT))
        builder.ret_void()
