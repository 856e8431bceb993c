"""How one thread tells another how far it has come."""

from llvmlite import ir

from einc.compiler.cpu.code import I64, POINTER
from einc.compiler.cpu.instructions import intrinsic, rounds_while

_WAIT = "einc.wait"
_SPINS = 2000


def report(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value) -> None:
    pointer.type = I64.as_pointer()
    builder.store_atomic(value, pointer, "release", 8)


def wait_for(builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value) -> None:
    """Until the cell holds at least `value`."""
    builder.call(builder.module.globals.get(_WAIT) or _define(builder.module), [pointer, value])


def _define(module: ir.Module) -> ir.Function:
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER, I64]), _WAIT)
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    pointer, value = function.args

    def is_behind(_: ir.Value) -> ir.Value:
        return builder.icmp_signed("<", builder.load_atomic(pointer, "acquire", 8, typ=I64), value)

    # The other thread may be waiting for this very core.
    with (
        rounds_while(builder, is_behind) as spins,
        builder.if_then(builder.icmp_signed(">", spins, I64(_SPINS))),
    ):
        intrinsic(builder, "sched_yield", ir.IntType(32), [])
    builder.ret_void()
    return function
