"""Which algorithm serves each elementary function."""

from collections.abc import Callable, Sequence
from functools import partial

from llvmlite import ir

from einc.compiler.cpu.instructions import call_shared
from einc.compiler.cpu.maths import exponentials, logarithms, special
from einc.compiler.cpu.maths.floats import Floats
from einc.compiler.cpu.maths.libm import libm
from einc.compiler.cpu.processor import Processor
from einc.runtime.signature import DType

_ALGORITHMS: dict[str, Callable[..., Floats]] = {
    "exp": exponentials.exp,
    "expm1": exponentials.expm1,
    "tanh": exponentials.tanh,
    "sigmoid": exponentials.sigmoid,
    "log": logarithms.log,
    "log2": logarithms.log2,
    "log1p": logarithms.log1p,
    "softplus": logarithms.softplus,
    "logaddexp": logarithms.logaddexp,
    "sin": special.sin,
    "cos": special.cos,
    "erf": special.erf,
    "pow": special.power,
    "tan": partial(libm, "tan"),
    "atan2": partial(libm, "atan2"),
    "lgamma": partial(libm, "lgamma_r"),
    "rem": partial(libm, "fmod"),
}

# A call spills every live vector register, which only these are long enough to make up for.
_OUT_OF_LINE = ("pow",)


def call_function(
    builder: ir.IRBuilder,
    processor: Processor,
    exact: bool,
    name: str,
    dtype: DType,
    operands: Sequence[ir.Value],
) -> ir.Value:
    def body(inner: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        return _ALGORITHMS[name](
            *(Floats(inner, processor, exact, dtype, value) for value in arguments)
        ).value

    variant = f"{name}.{dtype}.exact" if exact else f"{name}.{dtype}"
    return call_shared(builder, variant, operands, body, inline=name not in _OUT_OF_LINE)
