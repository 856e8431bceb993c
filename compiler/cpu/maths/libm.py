"""The C library's functions, called in f64 for one lane after another."""

from collections.abc import Sequence

from llvmlite import ir

from einc.compiler.cpu.instructions import call_shared, constant, intrinsic, lanes_of, llvm_type
from einc.compiler.cpu.maths.floats import Floats


def libm(name: str, *operands: Floats) -> Floats:
    def body(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        # lgamma_r writes a sign through a pointer, where lgamma would write to a global.
        extra = [builder.alloca(llvm_type("i32"))] if name == "lgamma_r" else []
        if lanes_of(arguments[0]) == 1:
            return intrinsic(builder, name, llvm_type("f64"), [*arguments, *extra])
        return _each_lane(builder, name, arguments, extra)

    x = operands[0]
    wide = [operand.converted("f64") for operand in operands]
    result = call_shared(x.builder, f"libm.{name}", [operand.value for operand in wide], body, inline=False)
    return wide[0].holding(result).converted(x.dtype)


def _each_lane(
    builder: ir.IRBuilder, name: str, vectors: Sequence[ir.Value], extra: Sequence[ir.Value]
) -> ir.Value:
    cell = llvm_type("f64")
    arrays = [builder.alloca(vector.type) for vector in vectors]
    for vector, array in zip(vectors, arrays, strict=True):
        builder.store(vector, array)
    starts = [builder.bitcast(array, cell.as_pointer()) for array in arrays]
    entry, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)

    builder.position_at_end(loop)
    lane = builder.phi(llvm_type("i64"))
    cells = [builder.gep(start, [lane]) for start in starts]
    builder.store(intrinsic(builder, name, cell, [*map(builder.load, cells), *extra]), cells[0])
    following = builder.add(lane, constant(1, "i64"))
    lane.add_incoming(constant(0, "i64"), entry)
    lane.add_incoming(following, loop)
    builder.cbranch(builder.icmp_unsigned("<", following, constant(lanes_of(vectors[0]), "i64")), loop, done)

    builder.position_at_end(done)
    return builder.load(arrays[0])
