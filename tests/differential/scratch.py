"""Gives kernels fenced scratch memory, so that a stray access, or a read of a cell never written, shows."""

import ctypes
from contextlib import contextmanager
from unittest import mock

import numpy as np
from llvmlite import ir

from einc.compiler.cpu import allocation
from einc.compiler.cpu.instructions import intrinsic
from einc.compiler.ir import build
from tests.differential.fences import CANARY, Fenced

_LARGEST = 2**31
_I64 = ir.IntType(64)
_allocate = allocation.allocate


class _Heap:
    """`at_end` says which end of each block meets its guard page."""

    def __init__(self):
        self.at_end, self.overrun, self.blocks, self.used = True, False, {}, {}
        self.functions = {
            "malloc": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(self._malloc),
            "free": ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._free),
            "note": ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(self._note),
        }

    def _malloc(self, length):
        if length > _LARGEST:
            return None
        block = Fenced(np.full(length, CANARY, np.uint8), self.at_end)
        self.blocks[block.array.ctypes.data] = block
        return block.array.ctypes.data

    def _note(self, address, first, share, length, copies):
        """The rest of a block is there for alignment, and keeps its canaries."""
        starts = (first - address + share * copy for copy in range(copies))
        self.used[address] = [slice(start, start + length) for start in starts]

    def _free(self, address):
        if address:
            block = self.blocks.pop(address)
            for part in self.used.pop(address, [slice(None)]):
                block.array[part] = CANARY
            self.overrun |= not block.is_untouched()

    def call(self, builder, name, result, operands):
        if name not in self.functions:
            return intrinsic(builder, name, result, operands)
        address = _I64(ctypes.cast(self.functions[name], ctypes.c_void_p).value)
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        return builder.call(builder.inttoptr(address, signature.as_pointer()), operands)

    def allocate(self, code, emitter, statement):
        _allocate(code, emitter, statement)
        name, frame = statement.buffer.name, code.frame
        slots = frame.allocation(name), frame.value(name), frame.share(name)
        places = [code.builder.load(code.slot(slot), typ=_I64) for slot in slots]
        sizes = emitter.values([build.cast(statement.buffer.bytes, "i64"), statement.copies])
        self.call(code.builder, "note", ir.VoidType(), [*places, *sizes])


_HEAP = _Heap()


def fenced_scratch():
    """Kernels compiled inside this take their scratch from here. They run in this process only."""
    return mock.patch.multiple(allocation, intrinsic=_HEAP.call, allocate=_HEAP.allocate)


@contextmanager
def watching_scratch(at_end):
    _HEAP.at_end, _HEAP.overrun = at_end, False
    _HEAP.blocks.clear()
    yield
    assert not _HEAP.overrun, "wrote outside its scratch memory"
    assert not _HEAP.blocks, "did not free its scratch memory"
