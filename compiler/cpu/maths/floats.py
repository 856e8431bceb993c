"""Floats in LLVM IR with Python's operators, so that an algorithm reads like its formula."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from einc.compiler.cpu.instructions import constant, intrinsic, joined, lanes_of, llvm_type, shuffle
from einc.compiler.cpu.processor import Processor
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import DType

Operand: TypeAlias = "Floats | float"


@dataclass(frozen=True)
class Floats:
    """A scalar or vector, and where to emit what is computed from it. Comparisons give LLVM masks."""

    builder: ir.IRBuilder
    processor: Processor
    exact: bool
    dtype: DType
    value: ir.Value

    @property
    def lanes(self) -> int:
        return lanes_of(self.value)

    @property
    def limits(self) -> "np.finfo[Any]":
        return np.finfo(NUMPY_TYPES[self.dtype])

    def holding(self, value: ir.Value) -> "Floats":
        return replace(self, value=value)

    def like(self, operand: Operand) -> "Floats":
        if isinstance(operand, Floats):
            return operand
        return self.holding(constant(operand, self.dtype, self.lanes))

    def __add__(self, other: Operand) -> "Floats":
        return self.holding(self.builder.fadd(self.value, self.like(other).value))

    def __sub__(self, other: Operand) -> "Floats":
        return self.holding(self.builder.fsub(self.value, self.like(other).value))

    def __rsub__(self, other: float) -> "Floats":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Floats":
        return self.holding(self.builder.fmul(self.value, self.like(other).value))

    def __truediv__(self, other: Operand) -> "Floats":
        return self.holding(self.builder.fdiv(self.value, self.like(other).value))

    def __rtruediv__(self, other: float) -> "Floats":
        return self.like(other) / self

    def __neg__(self) -> "Floats":
        return self.holding(self.builder.fneg(self.value))

    def __abs__(self) -> "Floats":
        return self.call("llvm.fabs")

    def __lt__(self, other: Operand) -> ir.Value:
        return self.builder.fcmp_ordered("<", self.value, self.like(other).value)

    def __gt__(self, other: Operand) -> ir.Value:
        return self.builder.fcmp_ordered(">", self.value, self.like(other).value)

    def equals(self, other: Operand) -> ir.Value:
        return self.builder.fcmp_ordered("==", self.value, self.like(other).value)

    def is_nan(self) -> ir.Value:
        return self.builder.fcmp_unordered("uno", self.value, self.value)

    def call(self, name: str, *others: Operand) -> "Floats":
        operands = [self.value, *(self.like(other).value for other in others)]
        return self.holding(intrinsic(self.builder, name, self.value.type, operands))

    def fma(self, factor: Operand, term: Operand) -> "Floats":
        """`self * factor + term`, rounded once where the processor can."""
        return self.call("llvm.fma", factor, term) if self.processor.has_fma else self * factor + term

    def polynomial(self, coefficients: Sequence[float]) -> "Floats":
        """Horner's rule; the constant term comes first."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.fma(self, coefficient)
        return total

    def polynomial_in_pairs(self, coefficients: Sequence[float]) -> "Floats":
        """Estrin's scheme, which takes a few more operations and about half the time from first to last."""
        terms, power = [self.like(coefficient) for coefficient in coefficients], self
        while len(terms) > 1:
            pairs = [high.fma(power, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
            terms, power = pairs + terms[2 * len(pairs) :], power * power
        return terms[0]

    def unless(self, mask: ir.Value, replacement: Operand) -> "Floats":
        return self.holding(self.builder.select(mask, self.like(replacement).value, self.value))

    def at_most(self, limit: Operand) -> "Floats":
        """One instruction, which keeps a NaN in `self`."""
        return self.unless(self > limit, limit) if self.processor.is_x86 else self.call("llvm.minimum", limit)

    def at_least(self, limit: Operand) -> "Floats":
        return self.unless(self < limit, limit) if self.processor.is_x86 else self.call("llvm.maximum", limit)

    def converted(self, dtype: DType) -> "Floats":
        convert = self.builder.fpext if dtype == "f64" else self.builder.fptrunc
        return replace(self, dtype=dtype, value=convert(self.value, llvm_type(dtype, self.lanes)))

    def integer(self, number: int) -> ir.Value:
        """A constant of the type of `bits`."""
        return constant(number, "i32" if self.dtype == "f32" else "i64", self.lanes)

    def bits(self) -> ir.Value:
        return self.builder.bitcast(self.value, self.integer(0).type)

    def from_bits(self, bits: ir.Value) -> "Floats":
        return self.holding(self.builder.bitcast(bits, self.value.type))

    def scaled(self, exponent: "Floats") -> "Floats":
        """`self * 2 ** floor(exponent)`, over the whole range. Needs AVX-512, as do the next three."""
        return self._avx512("scalef", [self.value, exponent.value])

    def exponent(self) -> "Floats":
        """`floor(log2(abs(self)))`, also at 0 and infinity."""
        return self._avx512("getexp", [self.value])

    def mantissa(self) -> "Floats":
        """`self` scaled by a power of two into [0.75, 1.5); 1 for 0 and infinity, and NaN below 0."""
        return self._avx512("getmant", [self.value], constant(0b1111, "i32"))

    def look_up(self, table: Sequence[float]) -> "Floats":
        """The entry that the lowest bits of `self` pick from a table that fills two registers."""
        width = len(table) // 2
        register = llvm_type(self.dtype, width)
        low, high = ir.Constant(register, list(table[:width])), ir.Constant(register, list(table[width:]))
        name = f"llvm.x86.avx512.vpermi2var.{self._suffix}.512"
        pieces = self._split(self.bits(), width)
        return self._joined([intrinsic(self.builder, name, register, [low, piece, high]) for piece in pieces])

    @property
    def _suffix(self) -> str:
        return "ps" if self.dtype == "f32" else "pd"

    def _avx512(self, instruction: str, operands: Sequence[ir.Value], *immediates: ir.Value) -> "Floats":
        register_bits = min(max(self.lanes * self.limits.bits, 128), 512)
        width = register_bits // self.limits.bits
        register = llvm_type(self.dtype, width)
        unmasked = [ir.Constant(register, None), ir.Constant(ir.IntType(max(width, 8)), -1)]
        current_rounding = [constant(4, "i32")] if register_bits == 512 else []
        name = f"llvm.x86.avx512.mask.{instruction}.{self._suffix}.{register_bits}"
        return self._joined(
            [
                intrinsic(self.builder, name, register, [*pieces, *immediates, *unmasked, *current_rounding])
                for pieces in zip(*(self._split(operand, width) for operand in operands), strict=True)
            ]
        )

    def _split(self, value: ir.Value, width: int) -> list[ir.Value]:
        """`value` as vectors of `width` lanes, padded if it has fewer."""
        if self.lanes == 1:
            undefined = ir.Constant(ir.VectorType(value.type, width), ir.Undefined)
            return [self.builder.insert_element(undefined, value, constant(0, "i32"))]
        return [
            shuffle(self.builder, value, value, (lane % self.lanes for lane in range(start, start + width)))
            for start in range(0, self.lanes, width)
        ]

    def _joined(self, pieces: Sequence[ir.Value]) -> "Floats":
        builder = self.builder
        if self.lanes == 1:
            return self.holding(builder.extract_element(pieces[0], constant(0, "i32")))
        whole = joined(builder, pieces)
        return self.holding(shuffle(builder, whole, whole, range(self.lanes)))
