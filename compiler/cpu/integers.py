"""The integer operators that LLVM leaves undefined on some inputs, made total."""

from collections.abc import Sequence

from llvmlite import ir

from einc.compiler.cpu.instructions import any_lane, call_shared, constant, intrinsic, llvm_type
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import DType


class Integers:
    """Emits operators on `lanes` integers of one type. AVX-512 `converts_i64` vectors to floats."""

    def __init__(self, builder: ir.IRBuilder, dtype: DType, lanes: int, converts_i64: bool) -> None:
        self.converts_i64 = converts_i64
        self.builder = builder
        self.dtype = dtype
        self.lanes = lanes
        self.signed = dtype not in ("u8", "bool")
        self.bits = 8 * NUMPY_TYPES[dtype].itemsize

    def constant(self, value: int) -> ir.Value:
        return constant(value, self.dtype, self.lanes)

    def compare(self, relation: str, a: ir.Value, b: ir.Value) -> ir.Value:
        return (self.builder.icmp_signed if self.signed else self.builder.icmp_unsigned)(relation, a, b)

    def extreme(self, name: str, a: ir.Value, b: ir.Value) -> ir.Value:
        return intrinsic(self.builder, f"llvm.{'s' if self.signed else 'u'}{name}", a.type, [a, b])

    def absolute(self, a: ir.Value) -> ir.Value:
        if not self.signed:
            return a
        return intrinsic(self.builder, "llvm.abs", a.type, [a, constant(False, "bool")])

    def sign(self, a: ir.Value) -> ir.Value:
        at_most_one = self.extreme("min", a, self.constant(1))
        return self.extreme("max", at_most_one, self.constant(-1)) if self.signed else at_most_one

    def quotient(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """Dividing by 0 gives 0 and dividing by -1 wraps, so both are products."""
        trivial, divisor = self._safe_divisor(b)
        return self.builder.select(trivial, self.builder.mul(a, b), self._divide(a, divisor))

    def remainder(self, a: ir.Value, b: ir.Value) -> ir.Value:
        _, divisor = self._safe_divisor(b)
        return self.builder.sub(a, self.builder.mul(self._divide(a, divisor), divisor))

    def modulo(self, a: ir.Value, b: ir.Value) -> ir.Value:
        remainder = self.remainder(a, b)
        negative = self.compare("<", remainder, self.constant(0))
        return self.builder.select(negative, self.builder.add(remainder, self.absolute(b)), remainder)

    def shift_left(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.select(self._is_shift(b), self.builder.shl(a, b), self.constant(0))

    def shift_right(self, a: ir.Value, b: ir.Value) -> ir.Value:
        if self.signed:
            return self.builder.ashr(
                a, self.builder.select(self._is_shift(b), b, self.constant(self.bits - 1))
            )
        return self.builder.select(self._is_shift(b), self.builder.lshr(a, b), self.constant(0))

    def power(self, a: ir.Value, b: ir.Value) -> ir.Value:
        operands = [a, self.extreme("max", b, self.constant(0))]
        return call_shared(
            self.builder, f"pow.{self.dtype}", operands, self._square_and_multiply, inline=True
        )

    def _square_and_multiply(self, builder: ir.IRBuilder, operands: Sequence[ir.Value]) -> ir.Value:
        one = self.constant(1)
        entry, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        product, base, exponent = carried = [builder.phi(one.type) for _ in range(3)]
        odd = builder.trunc(exponent, llvm_type("bool", self.lanes))
        next_product = builder.select(odd, builder.mul(product, base), product)
        next_exponent = builder.lshr(exponent, one)
        following = (next_product, builder.mul(base, base), next_exponent)
        for phi, first, later in zip(carried, (one, *operands), following, strict=True):
            phi.add_incoming(first, entry)
            phi.add_incoming(later, loop)
        unfinished = builder.icmp_unsigned("!=", next_exponent, self.constant(0))
        builder.cbranch(any_lane(builder, unfinished), loop, done)
        builder.position_at_end(done)
        return next_product

    def _is_shift(self, amount: ir.Value) -> ir.Value:
        return self.builder.icmp_unsigned("<", amount, self.constant(self.bits))

    def _safe_divisor(self, b: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Where dividing by `b` could trap, and `b` with 1 in those lanes."""
        traps = self.compare("==", b, self.constant(0))
        if self.signed:
            traps = self.builder.or_(traps, self.compare("==", b, self.constant(-1)))
        return traps, self.builder.select(traps, self.constant(1), b)

    def _divide(self, a: ir.Value, b: ir.Value) -> ir.Value:
        builder = self.builder
        if self.bits == 64 and self.lanes > 1 and self.converts_i64:
            return call_shared(builder, "quot.i64", [a, b], self._through_floats, inline=True)
        direct = builder.sdiv(a, b) if self.signed else builder.udiv(a, b)
        if self.lanes == 1 or self.bits == 64:
            return direct
        # No processor divides vectors of integers, but f64 division is exact enough for 32 bits. A divisor
        # that turns out to be constant is left to LLVM, which multiplies instead.
        to_float = builder.sitofp if self.signed else builder.uitofp
        floats = llvm_type("f64", self.lanes)
        ratio = builder.fdiv(to_float(a, floats), to_float(b, floats))
        truncated = (builder.fptosi if self.signed else builder.fptoui)(ratio, a.type)
        return builder.select(
            intrinsic(builder, "llvm.is.constant", llvm_type("bool"), [b]), direct, truncated
        )

    def _through_floats(self, builder: ir.IRBuilder, operands: Sequence[ir.Value]) -> ir.Value:
        """The quotient in f64 is at most one off, unless it is huge. A power of two is left to a shift."""
        a, b = operands
        own, floats = Integers(builder, self.dtype, self.lanes, True), llvm_type("f64", self.lanes)
        top, bottom = own.absolute(a), own.absolute(b)
        ratio = builder.fdiv(builder.uitofp(top, floats), builder.uitofp(bottom, floats))
        huge = builder.or_(
            builder.fcmp_ordered(">=", ratio, constant(2.0**50, "f64", self.lanes)),
            builder.icmp_unsigned(">=", bottom, self.constant(2**62)),
        )
        is_shift = builder.and_(
            intrinsic(builder, "llvm.is.constant", llvm_type("bool"), [b]),
            builder.not_(any_lane(builder, own.compare("!=", builder.and_(b, builder.neg(b)), bottom))),
        )
        with builder.if_then(builder.or_(is_shift, any_lane(builder, huge)), likely=False):
            builder.ret(builder.sdiv(a, b))
        guess = builder.fptosi(ratio, a.type)
        rest = builder.sub(top, builder.mul(guess, bottom))
        guess = builder.add(guess, builder.zext(own.compare(">=", rest, bottom), a.type))
        guess = builder.sub(guess, builder.zext(own.compare("<", rest, self.constant(0)), a.type))
        return builder.select(
            own.compare("<", builder.xor(a, b), self.constant(0)), builder.neg(guess), guess
        )
