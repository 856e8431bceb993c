"""Types, constants and calls in LLVM IR, alike for scalars and vectors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import count

from llvmlite import ir

from einc.compiler.cpu.builder import Builder
from einc.compiler.ir.operators import convert
from einc.runtime.signature import DType

_SCALAR_TYPES: dict[DType, ir.Type] = {
    "f32": ir.FloatType(),
    "f64": ir.DoubleType(),
    "i8": ir.IntType(8),
    "u8": ir.IntType(8),
    "i16": ir.IntType(16),
    "i32": ir.IntType(32),
    "i64": ir.IntType(64),
    "bool": ir.IntType(1),
}


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> ir.Type:
    return _SCALAR_TYPES[dtype] if lanes == 1 else ir.VectorType(_SCALAR_TYPES[dtype], lanes)


def lanes_of(value: ir.Value) -> int:
    return int(value.type.count) if isinstance(value.type, ir.VectorType) else 1


def constant(value: float, dtype: DType, lanes: int = 1) -> ir.Constant:
    return _constant(value, repr(value), dtype, lanes)


@lru_cache(maxsize=1024)
def _constant(value: float, text: str, dtype: DType, lanes: int) -> ir.Constant:
    """A constant keeps its text, which is slow to make. `text` tells -0.0 from 0.0."""
    scalar = ir.Constant(_SCALAR_TYPES[dtype], convert(value, dtype).item())
    return scalar if lanes == 1 else ir.Constant(llvm_type(dtype, lanes), scalar)


def splat(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    """The scalar `value` in every lane."""
    if lanes == 1:
        return value
    vector_type = ir.VectorType(value.type, lanes)
    if isinstance(value, ir.Constant):
        return ir.Constant(vector_type, value)
    undefined = ir.Constant(vector_type, ir.Undefined)
    first = builder.insert_element(undefined, value, constant(0, "i32"))
    return builder.shuffle_vector(first, undefined, constant(0, "i32", lanes))


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, picks: Iterable[int]) -> ir.Value:
    """The picked lanes of `first` followed by `second`."""
    return builder.shuffle_vector(first, second, integers(tuple(picks), "i32"))


def joined(builder: ir.IRBuilder, pieces: Sequence[ir.Value]) -> ir.Value:
    """One vector of the lanes of all the pieces, which are a power of two in number."""
    while len(pieces) > 1:
        both = range(2 * lanes_of(pieces[0]))
        pieces = [shuffle(builder, a, b, both) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


@lru_cache(maxsize=1024)
def integers(values: tuple[int, ...], dtype: DType) -> ir.Constant:
    return ir.Constant(ir.VectorType(_SCALAR_TYPES[dtype], len(values)), values)


def any_lane(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    if lanes_of(mask) == 1:
        return mask
    return intrinsic(builder, "llvm.vector.reduce.or", llvm_type("bool"), [mask])


def intrinsic(
    builder: ir.IRBuilder, name: str, return_type: ir.Type, operands: Sequence[ir.Value]
) -> ir.Value:
    """Calls `name`, such as "llvm.sqrt" or a C function, and declares it on first use.

    An overloaded intrinsic needs no type suffix: LLVM works that out from the declaration when it parses.
    """
    module, types = builder.module, tuple([operand.type for operand in operands])
    for overload in count():
        symbol = f"{name}.{overload}" if overload else name
        function = module.globals.get(symbol) or ir.Function(
            module, ir.FunctionType(return_type, types), symbol
        )
        if function.ftype.args == types and function.ftype.return_type == return_type:
            break
    return builder.call(function, operands)


@contextmanager
def rounds_while(builder: ir.IRBuilder, condition: Callable[[ir.Value], ir.Value]) -> Iterator[ir.Value]:
    """Repeats its body while `condition(round)` holds, counting rounds from 0."""
    before = builder.block
    test, body, done = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    number = builder.phi(llvm_type("i64"))
    number.add_incoming(constant(0, "i64"), before)
    builder.cbranch(condition(number), body, done)
    builder.position_at_end(body)
    yield number
    number.add_incoming(builder.add(number, constant(1, "i64")), builder.block)
    builder.branch(test)
    builder.position_at_end(done)


def call_shared(
    builder: ir.IRBuilder,
    name: str,
    operands: Sequence[ir.Value],
    body: Callable[[ir.IRBuilder, Sequence[ir.Value]], ir.Value],
    inline: bool,
) -> ir.Value:
    """Calls a pure function whose result has the type of its first operand.

    `body` runs once for each module, name and number of lanes, since LLVM copies code far faster than
    llvmlite builds it.
    """
    symbol = f"einc.{name}.x{lanes_of(operands[0])}"
    function = builder.module.globals.get(symbol)
    if function is None:
        signature = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
        function = ir.Function(builder.module, signature, symbol)
        function.linkage = "internal"
        for attribute in ("alwaysinline" if inline else "noinline", "nounwind", "readnone"):
            function.attributes.add(attribute)
        inner = Builder(function.append_basic_block())
        inner.ret(body(inner, function.args))
    return builder.call(function, operands)
