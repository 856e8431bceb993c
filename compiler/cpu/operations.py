"""The scalar operators in LLVM IR, on any number of lanes.

Inactive lanes hold garbage, so nothing here traps or gives poison, whatever the input.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from llvmlite import ir

from einc.compiler.cpu.builder import Builder
from einc.compiler.cpu.float_mode import enter_float_mode, leave_float_mode
from einc.compiler.cpu.instructions import any_lane, constant, intrinsic, lanes_of, llvm_type, shuffle, splat
from einc.compiler.cpu.integers import Integers
from einc.compiler.cpu.maths.functions import call_function
from einc.compiler.cpu.processor import Processor
from einc.compiler.ir.operators import is_float
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import DType

__all__ = [
    "Operations",
    "constant",
    "enter_float_mode",
    "intrinsic",
    "leave_float_mode",
    "llvm_type",
    "splat",
]

_RELATIONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}

_FLOAT_INSTRUCTIONS: dict[str, Callable[..., ir.Value]] = {
    "add": Builder.fadd,
    "sub": Builder.fsub,
    "mul": Builder.fmul,
    "div": Builder.fdiv,
    "neg": Builder.fneg,
}

_FLOAT_INTRINSICS = {
    "abs": "llvm.fabs",
    "floor": "llvm.floor",
    "ceil": "llvm.ceil",
    "trunc": "llvm.trunc",
    "round": "llvm.rint",
    "sqrt": "llvm.sqrt",
}

_INTEGER_INSTRUCTIONS: dict[str, Callable[..., ir.Value]] = {
    "add": Builder.add,
    "sub": Builder.sub,
    "mul": Builder.mul,
    "neg": Builder.neg,
    "not": Builder.not_,
    "bitand": Builder.and_,
    "bitor": Builder.or_,
    "bitxor": Builder.xor,
}

_INTEGER_SEQUENCES: dict[str, Callable[..., ir.Value]] = {
    "abs": Integers.absolute,
    "sign": Integers.sign,
    "quot": Integers.quotient,
    "rem": Integers.remainder,
    "mod": Integers.modulo,
    "pow": Integers.power,
    "shl": Integers.shift_left,
    "shr": Integers.shift_right,
}


class Operations:
    """Emits operators at the builder's position, without leaving its block.

    Unless `exact`, the code may assume that it runs between `enter_float_mode` and `leave_float_mode`.
    """

    def __init__(self, builder: ir.IRBuilder, processor: Processor, exact: bool) -> None:
        self.builder = builder
        self.processor = processor
        self.exact = exact
        self._pairs: dict[tuple[str, ir.Value], tuple[ir.Value, ir.Value]] = {}

    def apply(self, name: str, dtype: DType, operands: Sequence[ir.Value]) -> ir.Value:
        """The entry `name` of `OPERATORS`, on operands of type `dtype` with equal numbers of lanes."""
        if is_float(dtype):
            return self._on_floats(name, dtype, operands)
        if name in _INTEGER_INSTRUCTIONS:
            return _INTEGER_INSTRUCTIONS[name](self.builder, *operands)
        integers = Integers(self.builder, dtype, lanes_of(operands[0]), self.processor.has_avx512)
        if name in _RELATIONS:
            return integers.compare(_RELATIONS[name], *operands)
        if name in ("min", "max"):
            return integers.extreme(name, *operands)
        return _INTEGER_SEQUENCES[name](integers, *operands)

    def cast(self, value: ir.Value, source: DType, target: DType) -> ir.Value:
        builder, lanes = self.builder, lanes_of(value)
        result_type = llvm_type(target, lanes)
        if value.type == result_type:
            return value
        if target == "bool":
            return self.apply("ne", source, [value, constant(0, source, lanes)])
        if is_float(source) and is_float(target):
            return (builder.fpext if target == "f64" else builder.fptrunc)(value, result_type)
        if is_float(source):
            return self._saturate(value, source, target)
        signed = source not in ("u8", "bool")
        if is_float(target):
            return (builder.sitofp if signed else builder.uitofp)(value, result_type)
        if llvm_type(target).width < llvm_type(source).width:
            return builder.trunc(value, result_type)
        return (builder.sext if signed else builder.zext)(value, result_type)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """`a * b + c` on floats."""
        if self.exact:
            return self.builder.fadd(self.builder.fmul(a, b), c)
        return intrinsic(self.builder, "llvm.fmuladd", a.type, [a, b, c])

    def divide_by_shared(self, dtype: DType, a: ir.Value, divisor: ir.Value) -> ir.Value:
        """`a / divisor`, with no division but that of a reciprocal, which other quotients can share.

        One correction by the residual rounds it as division does (Brisebarre, Muller and Raina, 2004), unless
        the residual is subnormal. The scale keeps the reciprocal normal and the sign of a zero right.
        """
        builder, lanes = self.builder, lanes_of(a)
        one, quarter = (constant(value, dtype, lanes) for value in (1, 0.25))
        huge = constant(float(np.finfo(NUMPY_TYPES[dtype]).max) / 8, dtype, lanes)
        is_huge = builder.fcmp_ordered(">", self.apply("abs", dtype, [divisor]), huge)
        scale = intrinsic(builder, "llvm.copysign", a.type, [builder.select(is_huge, quarter, one), divisor])
        a, divisor = builder.fmul(a, scale), builder.fmul(divisor, scale)
        reciprocal = builder.fdiv(one, divisor)
        rough = builder.fmul(a, reciprocal)
        excess = intrinsic(builder, "llvm.fma", a.type, [rough, divisor, builder.fneg(a)])
        rounded = intrinsic(builder, "llvm.fma", a.type, [builder.fneg(excess), reciprocal, rough])
        return builder.select(self.apply("isnan", dtype, [rounded]), rough, rounded)

    def unless_nan(self, name: str, a: ir.Value, b: ir.Value) -> ir.Value:
        """`min` or `max` of floats as x86 has it, which gives `b` when either is NaN."""
        return self.builder.select(self.builder.fcmp_ordered("<" if name == "min" else ">", a, b), a, b)

    def horizontal(self, operator_name: str, dtype: DType, vector: ir.Value) -> ir.Value:
        """Combines all lanes into a scalar."""
        if operator_name in ("min", "max") and is_float(dtype) and self.processor.is_x86:
            total = self._by_halves(vector, partial(self.unless_nan, operator_name))
            has_nan = self.any_lane(self.apply("isnan", dtype, [vector]))
            return self.builder.select(has_nan, constant(math.nan, dtype), total)
        return self._by_halves(vector, lambda *halves: self.apply(operator_name, dtype, halves))

    def _by_halves(self, vector: ir.Value, combine: Callable[..., ir.Value]) -> ir.Value:
        builder, lanes = self.builder, lanes_of(vector)
        if lanes == 1:
            return vector
        if lanes == 2:
            halves = [builder.extract_element(vector, constant(lane, "i32")) for lane in range(2)]
        else:
            halves = [shuffle(builder, vector, vector, range(n, n + lanes // 2)) for n in (0, lanes // 2)]
        return self._by_halves(combine(*halves), combine)

    def any_lane(self, mask: ir.Value) -> ir.Value:
        return any_lane(self.builder, mask)

    def all_lanes(self, mask: ir.Value) -> ir.Value:
        return self.builder.not_(self.any_lane(self.builder.not_(mask)))

    def _on_floats(self, name: str, dtype: DType, operands: Sequence[ir.Value]) -> ir.Value:
        builder, x = self.builder, operands[0]
        if name in _FLOAT_INSTRUCTIONS:
            return _FLOAT_INSTRUCTIONS[name](builder, *operands)
        if name in _FLOAT_INTRINSICS:
            return intrinsic(builder, _FLOAT_INTRINSICS[name], x.type, operands)
        lanes = lanes_of(x)
        match name:
            case "lt" | "le" | "eq":
                return builder.fcmp_ordered(_RELATIONS[name], *operands)
            case "ne":
                return builder.fcmp_unordered("!=", *operands)
            case "isnan":
                return builder.fcmp_unordered("uno", x, x)
            case "isinf":
                return builder.fcmp_ordered(
                    "==", self.apply("abs", dtype, [x]), constant(math.inf, dtype, lanes)
                )
            case "min" | "max":
                return self._extreme(name, dtype, *operands)
            case "sign":
                unit = intrinsic(builder, "llvm.copysign", x.type, [constant(1, dtype, lanes), x])
                nonzero = builder.fcmp_ordered("!=", x, constant(0, dtype, lanes))
                return builder.select(nonzero, unit, self.apply("abs", dtype, [x]))
            case "mod":
                remainder, zero = self.apply("rem", dtype, operands), constant(0, dtype, lanes)
                negative = builder.fcmp_ordered("<", remainder, zero)
                period = self.apply("abs", dtype, operands[1:])
                return builder.fadd(remainder, builder.select(negative, period, zero))
        return call_function(builder, self.processor, self.exact, name, dtype, operands)

    def _extreme(self, name: str, dtype: DType, a: ir.Value, b: ir.Value) -> ir.Value:
        """`min` or `max` that passes NaN on. The path from `b` to the result is the shorter.

        x86's instruction gives its second operand when either is NaN, so only the first needs a test. One
        comparison can test two values, so `min(min(a, b), c)` needs only one as well.
        """
        builder = self.builder
        if not self.processor.is_x86:
            return intrinsic(builder, f"llvm.{name}imum", a.type, [a, b])

        untested = partial(self.unless_nan, name)
        if _is_number(a) or _is_number(b):
            return untested(a, b) if _is_number(a) else untested(b, a)
        if (name, b) in self._pairs and (name, a) not in self._pairs:
            a, b = b, a
        pair = self._pairs.get((name, a))
        result = untested(untested(*pair) if pair else a, b)
        ordered = builder.fcmp_ordered("ord", *(pair or (a, a)))
        if self.processor.has_avx512:
            nan = constant(math.nan, dtype, lanes_of(a)) if pair else a
        else:
            # Selecting a NaN with every bit set takes an `or`, which is cheaper than a blend.
            nan = builder.bitcast(constant(-1, "i32" if dtype == "f32" else "i64", lanes_of(a)), a.type)
        result = builder.select(ordered, result, nan)
        if pair is None:
            self._pairs[name, result] = (a, b)
        return result

    def _saturate(self, value: ir.Value, source: DType, target: DType) -> ir.Value:
        """Float to integer. LLVM's saturating intrinsic goes lane by lane on x86."""
        builder, lanes = self.builder, lanes_of(value)
        limits = np.iinfo(NUMPY_TYPES[target])
        result = (builder.fptoui if target == "u8" else builder.fptosi)(value, llvm_type(target, lanes))
        for relation, limit in (("<=", limits.min), (">=", limits.max)):
            beyond = builder.fcmp_ordered(relation, value, constant(limit, source, lanes))
            result = builder.select(beyond, constant(limit, target, lanes), result)
        return builder.select(self.apply("isnan", source, [value]), constant(0, target, lanes), result)


def _is_number(value: ir.Value) -> bool:
    """Whether a float is a constant other than NaN in every lane."""
    if not isinstance(value, ir.Constant):
        return False
    if isinstance(value.constant, list | tuple):
        return all(map(_is_number, value.constant))
    return isinstance(value.constant, float) and not math.isnan(value.constant)
