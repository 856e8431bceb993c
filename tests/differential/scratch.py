"""Gives kernels fenced scratch memory, so that a stray access, or a read of a cell never written, shows."""

import ctypes
from contextlib import contextmanager
from unittest import mock

import numpy as np
from llvmlite import ir

from einc.compiler.cpu import allocation
from einc.compiler.cpu.instructions import intrinsic
from tests.differential.fences import Fenced

_LARGEST = 2**31


class _Heap:
    """`at_end` says which end of each block meets its guard page."""

    def __init__(self):
        self.at_end, self.overrun, self.blocks = True, False, {}
        self.functions = {
            "malloc": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(self._malloc),
            "free": ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._free),
        }

    def _malloc(self, length):
        if length > _LARGEST:
            return None
        block = Fenced(np.full(length, 0xFF, np.uint8), self.at_end)
        self.blocks[block.array.ctypes.data] = block
        return block.array.ctypes.data

    def _free(self, address):
        if address:
            block = self.blocks.pop(address)
            block.array[:] = 0xFF
            self.overrun |= not block.is_untouched()

    def call(self, builder, name, result, operands):
        if name not in self.functions:
            return intrinsic(builder, name, result, operands)
        address = ir.IntType(64)(ctypes.cast(self.functions[name], ctypes.c_void_p).value)
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        return builder.call(builder.inttoptr(address, signature.as_pointer()), operands)


_HEAP = _Heap()


def fenced_scratch():
    """Kernels compiled inside this take their scratch from here. They run in this process only."""
    return mock.patch.object(allocation, "intrinsic", _HEAP.call)


@contextmanager
def watching_scratch(at_end):
    _HEAP.at_end, _HEAP.overrun = at_end, False
    _HEAP.blocks.clear()
    yield
    assert not _HEAP.overrun, "wrote outside its scratch memory"
    assert not _HEAP.blocks, "did not free its scratch memory"
