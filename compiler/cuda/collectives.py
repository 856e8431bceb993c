"""What the members of a team do together: wait for each other, and combine their values."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir

from einc.compiler.cuda.code import WARP
from einc.compiler.cuda.instructions import BIT, I8, I32, I64, Instructions

SHARED_SPACE = 3
Values: TypeAlias = Sequence[ir.Value]
Combiner: TypeAlias = Callable[[Values, Values], Values]

_VOID = ir.VoidType()
_WHOLE_WARP = I32(-1)


class Collectives:
    """A grid meets at `meeting`: a count of arrivals, then two cells for each block."""

    def __init__(self, code: Instructions, kind: str, meeting: ir.Value | None) -> None:
        self.code, self.kind, self.meeting = code, kind, meeting
        builder = self.builder = code.builder
        self.thread, self.block, self.threads, self.blocks = (
            builder.zext(code.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32), I64)
            for name in ("tid", "ctaid", "ntid", "nctaid")
        )
        memory = ir.GlobalVariable(builder.module, ir.ArrayType(I8, 0), "shared", SHARED_SPACE)
        memory.linkage, memory.align = "external", 16
        self.shared = builder.gep(memory, [I32(0), I32(0)])
        self.lane = builder.and_(self.thread, I64(WARP - 1))
        self.arrivals = code.variable(I64, I64(0))
        self.size, self.is_in_a_warp, self.mask = I64(1), BIT(0), _WHOLE_WARP

    def form(self, size: ir.Value) -> None:
        builder, code, self.size = self.builder, self.code, size
        if self.kind == "any":
            self.is_in_a_warp = builder.icmp_signed("<=", size, I64(WARP))
            width = code.apply("min", "i64", size, I64(WARP))
            bits = builder.sub(builder.shl(I64(1), width), I64(1))
            self.mask = builder.trunc(builder.shl(bits, builder.and_(self.lane, builder.neg(width))), I32)

    def thread_again(self) -> ir.Value:
        """`thread`, read in a way that cannot be moved out of a loop."""
        number = self.builder.asm(ir.FunctionType(I32, []), "mov.u32 $0, %tid.x;", "=r", [], True)
        return self.builder.zext(number, I64)

    def barrier(self) -> None:
        if self.kind == "grid":
            self._meet()
        elif self.kind == "block":
            self._block_barrier()
        elif self.kind == "any":
            with self.builder.if_else(self.is_in_a_warp) as (in_a_warp, in_a_block):
                with in_a_warp:
                    self.code.call("llvm.nvvm.bar.warp.sync", _VOID, self.mask)
                with in_a_block:
                    self._block_barrier()

    def shuffled(self, value: ir.Value, source: ir.Value, mask: ir.Value = _WHOLE_WARP) -> ir.Value:
        builder, bits = self.builder, self._bits(value)
        halves = [bits, builder.lshr(bits, I64(32))] if _width(value.type) == 64 else [bits]
        result = I64(0)
        for number, half in enumerate(halves):
            # Mode 0 names the source lane, and 31 makes the warp one segment.
            operands = mask, I32(0), builder.trunc(half, I32), builder.trunc(source, I32), I32(WARP - 1)
            pair = self.code.call("llvm.nvvm.shfl.sync.i32", ir.LiteralStructType((I32, BIT)), *operands)
            moved = builder.zext(builder.extract_value(pair, 0), I64)
            result = builder.or_(result, builder.shl(moved, I64(32 * number)))
        return self._from_bits(result, value.type)

    def combined(self, values: Values, combine: Combiner, nothing: Values) -> Values:
        """The same result in every member, from an order that only the size of the team decides."""
        builder, code = self.builder, self.code
        slots = [code.variable(value.type, value) for value in values]
        self._within_a_warp(slots, combine, self.size if self.kind == "any" else I64(WARP))
        with code.when(builder.not_(self.is_in_a_warp)):
            cells = builder.bitcast(self.shared, ir.PointerType(I64, SHARED_SPACE))
            self._publish(slots, cells, builder.lshr(self.thread, I64(5)), self.lane)
            self._block_barrier()
            self._gather(slots, cells, builder.lshr(self.threads, I64(5)), combine, nothing)
            self._block_barrier()
        if self.meeting:
            cells = builder.gep(self.meeting, [I64(1)])
            self._publish(slots, cells, self.block, self.thread)
            self._meet()
            self._gather(slots, cells, self.blocks, combine, nothing)
            self._meet()
        return [builder.load(slot) for slot in slots]

    def _within_a_warp(self, slots: Values, combine: Combiner, size: ir.Value) -> None:
        builder = self.builder
        for distance in map(I64, (1, 2, 4, 8, 16)):
            with self.code.when(builder.icmp_signed("<", distance, size)):
                own = [builder.load(slot) for slot in slots]
                other = [self.shuffled(value, builder.xor(self.lane, distance), self.mask) for value in own]
                self._store(slots, combine(own, other))

    def _publish(self, slots: Values, cells: ir.Value, number: ir.Value, rank: ir.Value) -> None:
        builder = self.builder
        with builder.if_then(builder.icmp_signed("==", rank, I64(0))):
            for offset, slot in enumerate(slots):
                builder.store(self._bits(builder.load(slot)), self._cell(cells, number, offset))

    def _gather(
        self, slots: Values, cells: ir.Value, count: ir.Value, combine: Combiner, nothing: Values
    ) -> None:
        builder = self.builder

        def take(number: ir.Value) -> ir.Value:
            other = [
                self._from_bits(builder.load(self._cell(cells, number, offset)), value.type)
                for offset, value in enumerate(nothing)
            ]
            self._store(slots, combine([builder.load(slot) for slot in slots], other))
            return builder.add(number, I64(WARP))

        self._store(slots, nothing)
        self.code.loop(self.lane, lambda number: builder.icmp_signed("<", number, count), take, "disable")
        self._within_a_warp(slots, combine, I64(WARP))

    def _meet(self) -> None:
        """The fences carry the whole block's writes out, and the other blocks' writes in."""
        builder, code = self.builder, self.code
        self._block_barrier()
        with builder.if_then(builder.icmp_signed("==", self.thread, I64(0))):
            wanted = builder.add(builder.load(self.arrivals), self.blocks)
            builder.store(wanted, self.arrivals)
            code.call("llvm.nvvm.membar.gl", _VOID)
            builder.atomic_rmw("add", self.meeting, I64(1), "monotonic")
            reading = ir.FunctionType(I64, [I64])

            def arrived(_: object) -> ir.Value:
                address = builder.ptrtoint(self.meeting, I64)
                return builder.asm(reading, "ld.acquire.gpu.u64 $0, [$1];", "=l,l,~{memory}", [address], True)

            code.loop(
                arrived(None), lambda count: builder.icmp_signed("<", count, wanted), arrived, "disable"
            )
            code.call("llvm.nvvm.membar.gl", _VOID)
        self._block_barrier()

    def _block_barrier(self) -> None:
        self.code.call("llvm.nvvm.barrier0", _VOID)

    def _cell(self, cells: ir.Value, number: ir.Value, offset: int) -> ir.Value:
        return self.builder.gep(cells, [self.builder.add(self.builder.shl(number, I64(1)), I64(offset))])

    def _store(self, slots: Values, values: Values) -> None:
        for slot, value in zip(slots, values, strict=True):
            self.builder.store(value, slot)

    def _bits(self, value: ir.Value) -> ir.Value:
        return self.builder.zext(self.builder.bitcast(value, ir.IntType(_width(value.type))), I64)

    def _from_bits(self, bits: ir.Value, of: ir.Type) -> ir.Value:
        return self.builder.bitcast(self.builder.trunc(bits, ir.IntType(_width(of))), of)


def _width(of: ir.Type) -> int:
    return int(of.width) if isinstance(of, ir.IntType) else 32 if isinstance(of, ir.FloatType) else 64
