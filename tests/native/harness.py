"""Compiles small loops over arrays, and calls them."""

import ctypes

import numpy as np
from llvmlite import ir

from einc.compiler.cpu.objects import object_code
from einc.compiler.cpu.operations import Operations, constant, enter_float_mode, leave_float_mode, llvm_type
from einc.compiler.cpu.processor import host
from einc.compiler.ir.operators import OPERATORS
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.loading import load

POINTER = ir.PointerType()
WORD = ir.IntType(64)


class Loops:
    """One module of elementwise loops, compiled at the first call."""

    def __init__(self, processor=None, exact=True):
        self.processor = processor or host()
        self.exact = exact
        self.module = ir.Module()
        self.types = {}
        self.library = None

    def add(self, symbol, sources, target, lanes, body):
        """`body(operations, operands)` gives `lanes` results from `lanes` cells of each source."""
        self.types[symbol] = (sources, target)
        signature = ir.FunctionType(ir.VoidType(), [WORD, *[POINTER] * (1 + len(sources))])
        function = ir.Function(self.module, signature, symbol)
        count, output, *inputs = function.args
        entry, loop, done = (function.append_basic_block() for _ in range(3))
        builder = ir.IRBuilder(entry)
        saved = None if self.exact else enter_float_mode(builder)
        builder.branch(loop)
        builder.position_at_end(loop)
        position = builder.phi(WORD)

        def stored(dtype):
            return "u8" if dtype == "bool" else dtype

        def cell(array, dtype):
            return builder.gep(array, [position], source_etype=llvm_type(stored(dtype)))

        operands = []
        for array, dtype in zip(inputs, sources, strict=True):
            value = builder.load(cell(array, dtype), typ=llvm_type(stored(dtype), lanes), align=1)
            operands.append(builder.trunc(value, llvm_type(dtype, lanes)) if dtype == "bool" else value)
        result = body(Operations(builder, self.processor, self.exact), operands)
        assert result.type == llvm_type(target, lanes)
        result = builder.zext(result, llvm_type("u8", lanes)) if target == "bool" else result
        builder.store(result, cell(output, target), align=1)
        following = builder.add(position, constant(lanes, "i64"))
        position.add_incoming(constant(0, "i64"), entry)
        position.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, count), loop, done)
        builder.position_at_end(done)
        if saved is not None:
            leave_float_mode(builder, saved)
        builder.ret_void()
        return symbol

    def add_operator(self, name, dtype, lanes):
        operator = OPERATORS[name]
        return self.add(
            f"{name}_{dtype}_{lanes}",
            [dtype] * operator.arity,
            "bool" if operator.predicate else dtype,
            lanes,
            lambda operations, operands: operations.apply(name, dtype, operands),
        )

    def __call__(self, symbol, *arrays):
        self.library = self.library or load(object_code([self.module], self.processor, self.types))
        sources, target = self.types[symbol]
        count = len(arrays[0])
        padded = -(-count // 64) * 64
        inputs = [
            np.resize(np.asarray(a, NUMPY_TYPES[t]), padded) for a, t in zip(arrays, sources, strict=True)
        ]
        output = np.empty(padded, NUMPY_TYPES[target])
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (2 + len(inputs)))(self.library[symbol])
        function(padded, output.ctypes.data, *(array.ctypes.data for array in inputs))
        return output[:count]
