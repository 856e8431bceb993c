"""The addresses of cells, and loads and stores, in LLVM IR."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

from llvmlite import ir

from einc.compiler.cuda.code import Memory
from einc.compiler.cuda.collectives import SHARED_SPACE
from einc.compiler.cuda.drafts import cells
from einc.compiler.cuda.formulas import plus, times
from einc.compiler.cuda.instructions import BIT, I8, I64, Instructions, llvm_type
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Expr, Read, integer
from einc.compiler.ir.loops import subscript
from einc.compiler.ir.traversal import substitute
from einc.runtime.signature import ITEM_BYTES

Evaluator: TypeAlias = Callable[[Expr], ir.Value]


class Memories:
    """`pointers` are the device arrays. Only those that are `written` change while the kernel runs."""

    def __init__(
        self,
        code: Instructions,
        memories: Mapping[str, Memory],
        pointers: Mapping[str, ir.Value],
        written: Collection[str],
        shared: ir.Value,
    ) -> None:
        self.code, self.builder, self.memories = code, code.builder, memories
        self.pointers, self.written, self.shared = dict(pointers), written, shared
        for name, memory in memories.items():
            if memory.in_registers:
                array = code.variable(ir.ArrayType(_cell_type(memory), max(self._count(name), 1)))
                self.pointers[name] = self.builder.gep(array, [I64(0), I64(0)])

    def is_at_hand(self, cell: Read) -> bool:
        """Whether reading it costs nothing and is always safe."""
        memory = self.memories.get(cell.array)
        return memory is None or (
            memory.in_registers and all(build.literal(at) is not None for at in cell.subscripts)
        )

    def load(self, cell: Read, value: Evaluator) -> ir.Value:
        loaded = self.builder.load(
            self._address(cell.array, self._offset(cell), value), align=ITEM_BYTES[cell.dtype]
        )
        if cell.array not in self.written:
            loaded.set_metadata("invariant.load", self.builder.module.add_metadata([]))
        return self.builder.trunc(loaded, llvm_type(cell.dtype)) if cell.dtype == "bool" else loaded

    def store(self, cell: Read, new: ir.Value, value: Evaluator) -> None:
        new = self.builder.zext(new, _cell_type(self.memories[cell.array])) if cell.dtype == "bool" else new
        self.builder.store(new, self._address(cell.array, self._offset(cell), value), ITEM_BYTES[cell.dtype])

    def prefetch(self, cell: Read, far_ahead: bool, value: Evaluator) -> None:
        builder, offset = self.builder, value(self._offset(cell))
        count = value(cells(self.memories[cell.array].buffer))
        with self.code.when(BIT(1) if far_ahead else builder.icmp_unsigned("<", offset, count)):
            address = builder.ptrtoint(builder.gep(self.pointers[cell.array], [offset]), I64)
            text = f"prefetch.{'L2' if far_ahead else 'L1'} [$0];"
            builder.asm(ir.FunctionType(ir.VoidType(), [I64]), text, "l", [address], True)

    def advance(self, array: str, value: Evaluator) -> None:
        count = self._count(array)
        row = count // max(int(build.literal(self.memories[array].buffer.extents[0]) or 0), 1)
        for target in reversed(range(row, count)):
            source, destination = (self._address(array, integer(at), value) for at in (target - row, target))
            self.builder.store(self.builder.load(source), destination)

    def _count(self, array: str) -> int:
        return math.prod(max(int(build.literal(n) or 0), 0) for n in self.memories[array].buffer.extents)

    def _offset(self, cell: Read) -> Expr:
        buffer = self.memories[cell.array].buffer
        subscripts = {subscript(axis): at for axis, at in enumerate(cell.subscripts)}
        offset: Expr = integer(0)
        for extent, position in zip(buffer.extents, buffer.position, strict=True):
            offset = plus(times(offset, extent), substitute(position, subscripts))
        return offset

    def _address(self, array: str, offset: Expr, value: Evaluator) -> ir.Value:
        builder, memory = self.builder, self.memories[array]
        of = _cell_type(memory)
        base = self.pointers.get(array)
        if memory.far is not None:
            base = builder.gep(base, [value(memory.far)])
        if memory.near is not None:
            start = value(memory.near)
            near = builder.bitcast(builder.gep(self.shared, [start]), ir.PointerType(of, SHARED_SPACE))
            if base is None:
                return builder.gep(near, [value(offset)], inbounds=True)
            is_near = builder.icmp_signed(">=", start, I64(0))
            base = builder.select(is_near, builder.addrspacecast(near, ir.PointerType(of)), base)
        return builder.gep(base, [value(times(offset, memory.spacing))], inbounds=True)


def _cell_type(memory: Memory) -> ir.Type:
    return I8 if memory.buffer.dtype == "bool" and not memory.in_registers else llvm_type(memory.buffer.dtype)
