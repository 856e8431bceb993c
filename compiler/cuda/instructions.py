"""Control flow, calls and operators in the LLVM IR that NVVM takes, which has typed pointers."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Literal, cast

import numpy as np
from llvmlite import ir

from einc.compiler.ir.operators import convert, is_float
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import ITEM_BYTES, DType

BIT, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
Unrolling = Literal["full", "disable"] | None

_RELATIONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_B = ir.IRBuilder
_INTEGER = {"add": _B.add, "sub": _B.sub, "mul": _B.mul, "bitand": _B.and_, "bitor": _B.or_, "bitxor": _B.xor}
_FLOAT = {"add": _B.fadd, "sub": _B.fsub, "mul": _B.fmul, "div": _B.fdiv}
# libdevice has every other function of floats under its own name.
_RENAMED = {"abs": "fabs", "round": "rint", "rem": "fmod"}


def llvm_type(dtype: DType) -> ir.Type:
    if is_float(dtype):
        return ir.FloatType() if dtype == "f32" else ir.DoubleType()
    return BIT if dtype == "bool" else ir.IntType(8 * ITEM_BYTES[dtype])


def constant(value: float, dtype: DType) -> ir.Constant:
    number = convert(value, dtype).item()
    return ir.Constant(llvm_type(dtype), int(number) if dtype == "bool" else number)


class Instructions:
    """With `exact`, no product is fused with a sum."""

    def __init__(self, builder: ir.IRBuilder, exact: bool) -> None:
        self.builder, self.exact = builder, exact

    def call(self, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        module = self.builder.module
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), operands)

    def variable(self, of: ir.Type, first: ir.Value | None = None) -> ir.Value:
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(of)
        if first is not None:
            self.builder.store(first, slot)
        return slot

    def when(self, condition: ir.Value) -> AbstractContextManager[object]:
        always = isinstance(condition, ir.Constant) and condition.constant
        return (
            nullcontext() if always else cast(AbstractContextManager[object], self.builder.if_then(condition))
        )

    def either(
        self, condition: ir.Value, then: Callable[[], ir.Value], otherwise: Callable[[], ir.Value]
    ) -> ir.Value:
        builder, results = self.builder, []
        with builder.if_else(condition) as branches:
            for branch, value in zip(branches, (then, otherwise), strict=True):
                with branch:
                    results.append((value(), builder.block))
        merged = builder.phi(results[0][0].type)
        for result in results:
            merged.add_incoming(*result)
        return merged

    def loop(
        self,
        first: ir.Value,
        goes_on: Callable[[ir.Value], ir.Value],
        body: Callable[[ir.Value], ir.Value],
        unrolling: Unrolling = None,
    ) -> None:
        """`body` gives the next value."""
        builder = self.builder
        before, test, inside, after = builder.block, *(builder.append_basic_block("loop") for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        here = builder.phi(first.type)
        here.add_incoming(first, before)
        builder.cbranch(goes_on(here), inside, after)
        builder.position_at_end(inside)
        here.add_incoming(body(here), builder.block)
        back = builder.branch(test)
        if unrolling:
            module = builder.module
            # A loop's metadata begins with itself.
            own = module.add_metadata(
                [I64(len(module.metadata)), module.add_metadata([f"llvm.loop.unroll.{unrolling}"])]
            )
            own.operands = (own, own.operands[1])
            back.set_metadata("llvm.loop", own)
        builder.position_at_end(after)

    def apply(self, name: str, dtype: DType, *operands: ir.Value) -> ir.Value:
        """An entry of `OPERATORS`, on operands of type `dtype`."""
        return (self._on_floats if is_float(dtype) else self._on_integers)(name, dtype, operands)

    def cast(self, value: ir.Value, source: DType, target: DType) -> ir.Value:
        builder, result = self.builder, llvm_type(target)
        if value.type == result:
            return value
        if target == "bool":
            return self.apply("ne", source, value, constant(0, source))
        if is_float(source) and is_float(target):
            return (builder.fpext if target == "f64" else builder.fptrunc)(value, result)
        if is_float(source):
            limits = np.iinfo(NUMPY_TYPES[target])
            whole = (builder.fptoui if target == "u8" else builder.fptosi)(value, result)
            for relation, limit in (("<=", limits.min), (">=", limits.max)):
                beyond = builder.fcmp_ordered(relation, value, constant(limit, source))
                whole = builder.select(beyond, constant(limit, target), whole)
            return builder.select(self.apply("isnan", source, value), constant(0, target), whole)
        signed = source not in ("u8", "bool")
        if is_float(target):
            return (builder.sitofp if signed else builder.uitofp)(value, result)
        if result.width < value.type.width:
            return builder.trunc(value, result)
        return (builder.sext if signed else builder.zext)(value, result)

    def _on_floats(self, name: str, dtype: DType, operands: Sequence[ir.Value]) -> ir.Value:
        builder, x, y = self.builder, operands[0], operands[-1]
        zero, one = constant(0, dtype), constant(1, dtype)

        def op(name: str, *operands: ir.Value) -> ir.Value:
            return self._on_floats(name, dtype, operands)

        match name:
            case "mul" if self.exact:
                return self.call("__nv_fmul_rn" if dtype == "f32" else "__nv_dmul_rn", x.type, x, y)
            case "add" | "sub" | "mul" | "div":
                return _FLOAT[name](builder, x, y)
            case "neg":
                return builder.fsub(constant(-0.0, dtype), x)
            case "lt" | "le" | "eq":
                return builder.fcmp_ordered(_RELATIONS[name], x, y)
            case "ne" | "isnan":
                return builder.fcmp_unordered("!=", x, y)
            case "isinf":
                return op("eq", op("abs", x), constant(math.inf, dtype))
            case "min" | "max":
                wins = op("lt", x, y) if name == "min" else op("lt", y, x)
                return builder.select(builder.or_(wins, op("isnan", x)), x, y)
            case "sign":
                return builder.select(
                    builder.fcmp_ordered("!=", x, zero), op("copysign", one, x), op("abs", x)
                )
            case "mod":
                rest = op("rem", x, y)
                return op("add", rest, builder.select(op("lt", rest, zero), op("abs", y), zero))
            case "sigmoid":
                divisor = op("add", one, op("exp", op("neg", x)))
                if self.exact or dtype == "f64":
                    return op("div", one, divisor)
                # Within 1 ulp. A division has a branch, which makes the gates of a cell wait for each other.
                reciprocal = ir.FunctionType(x.type, [x.type])
                return builder.asm(reciprocal, "rcp.approx.f32 $0, $1;", "=f,f", [divisor], False)
            case "softplus":
                return op("logaddexp", zero, x)
            case "logaddexp":
                # Equal infinities have no difference.
                gap = builder.select(op("eq", x, y), zero, op("neg", op("abs", op("sub", x, y))))
                return op("add", op("max", x, y), op("log1p", op("exp", gap)))
        return self.call(f"__nv_{_RENAMED.get(name, name)}{'f' * (dtype == 'f32')}", x.type, *operands)

    def _on_integers(self, name: str, dtype: DType, operands: Sequence[ir.Value]) -> ir.Value:
        builder, x, y = self.builder, operands[0], operands[-1]
        zero, one, signed = constant(0, dtype), constant(1, dtype), dtype not in ("u8", "bool")

        def op(name: str, *operands: ir.Value) -> ir.Value:
            return self._on_integers(name, dtype, operands)

        if name in _INTEGER:
            return _INTEGER[name](builder, x, y)
        if name in _RELATIONS:
            return (builder.icmp_signed if signed else builder.icmp_unsigned)(_RELATIONS[name], x, y)
        match name:
            case "not":
                return builder.not_(x)
            case "neg":
                return builder.sub(zero, x)
            case "min" | "max":
                return builder.select(op("lt", x, y), *(operands if name == "min" else (y, x)))
            case "abs":
                return builder.select(op("lt", x, zero), op("neg", x), x)
            case "sign":
                return builder.select(op("lt", x, zero), op("neg", one), op("min", x, one))
            case "quot" | "rem":
                # Dividing by 0 gives 0 and dividing by -1 wraps, so both are products.
                trivial = builder.or_(op("eq", y, zero), op("eq", y, op("neg", one) if signed else zero))
                divisor = builder.select(trivial, one, y)
                if name == "rem":
                    return (builder.srem if signed else builder.urem)(x, divisor)
                return builder.select(
                    trivial, op("mul", x, y), (builder.sdiv if signed else builder.udiv)(x, divisor)
                )
            case "mod":
                rest = op("rem", x, y)
                return builder.select(op("lt", rest, zero), op("add", rest, op("abs", y)), rest)
            case "shl" | "shr":
                is_shift = builder.icmp_unsigned("<", y, constant(x.type.width, dtype))
                if name == "shr" and signed:
                    return builder.ashr(x, builder.select(is_shift, y, constant(x.type.width - 1, dtype)))
                return builder.select(is_shift, (builder.shl if name == "shl" else builder.lshr)(x, y), zero)
        assert name == "pow", name
        product, base = self.variable(x.type, one), self.variable(x.type, x)

        def square_and_multiply(exponent: ir.Value) -> ir.Value:
            so_far, factor = builder.load(product), builder.load(base)
            builder.store(
                builder.select(builder.trunc(exponent, BIT), op("mul", so_far, factor), so_far), product
            )
            builder.store(op("mul", factor, factor), base)
            return builder.lshr(exponent, one)

        self.loop(y, lambda exponent: op("lt", zero, exponent), square_and_multiply)
        return builder.load(product)
