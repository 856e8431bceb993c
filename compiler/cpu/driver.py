"""The part of a kernel that Numba compiles: the order of the nests, and the loops and choices around them."""

from collections.abc import Iterator
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from einc.compiler.cpu.frame import Frame
from einc.compiler.ir.expressions import Affine, Expr
from einc.compiler.ir.loop_printer import show_nest
from einc.compiler.ir.loops import Block, For, If, Nest, Routine, statements
from einc.compiler.ir.printer import show
from einc.runtime.abi import Slot

_INDENT = "    "


def nests(routine: Routine) -> list[Nest]:
    return [statement for statement in statements(routine.body) if isinstance(statement, Nest)]


def driver_source(routine: Routine, frame: Frame) -> str:
    """Users' names appear in comments only."""
    numbers = {nest: number for number, nest in enumerate(nests(routine))}
    lines = [
        *_comment(
            f"Kernel {routine.program.name}. `frame` holds the arguments, the sizes and the addresses."
        ),
        "# `run` calls a nest, native vector code for the loops shown above it, and gives its status.",
        "def kernel(frame, nests):",
        *(_INDENT + line if line else "" for line in _lines(routine.body, frame, numbers, 0)),
        f"{_INDENT}return 0",
    ]
    return "\n".join(lines) + "\n"


def _lines(block: Block, frame: Frame, numbers: dict[Nest, int], depth: int) -> Iterator[str]:
    for statement in block:
        match statement:
            case Nest():
                yield from _comment(show_nest(statement))
                yield from (f"if run(nests, {numbers[statement]}, frame):", f"{_INDENT}return 1", "")
                continue
            case If(domain):
                yield from _comment(" and ".join(f"{show(member)} >= 0" for member in domain))
                yield f"if {' and '.join(f'{_python(member, frame)} >= 0' for member in domain)}:"
            case For(name, start, stop):
                first, end = _python(start, frame), _python(stop, frame)
                span = f"{end} - 1, {first} - 1, -1" if statement.order == "reverse" else f"{first}, {end}"
                span += f", {_python(statement.tile, frame)}" if statement.tile else ""
                yield from _comment(f"for {name} in {show(start)}..{show(stop)}")
                yield from (
                    f"for step{depth} in range({span}):",
                    f"{_INDENT}frame[{frame.index(name)}] = step{depth}",
                )
            case _:
                raise AssertionError(f"{statement} stands outside all nests")
        yield from (
            _INDENT + line if line else "" for line in _lines(statement.body, frame, numbers, depth + 1)
        )


def _comment(text: str) -> list[str]:
    return [f"# {line}".rstrip() for line in text.splitlines()]


def _python(expr: Expr, frame: Frame) -> str:
    assert isinstance(expr, Affine)
    parts = [
        f"{'' if factor == 1 else f'{factor} * '}frame[{(frame.value if v.is_size else frame.index)(v.name)}]"
        for v, factor in expr.terms
    ]
    return " + ".join([*parts, str(expr.constant)] if expr.constant or not parts else parts)


_SLOTS = numba.types.CPointer(numba.types.int64)  # type: ignore[no-untyped-call]


@intrinsic
def _run(typing: Any, table: Any, number: Any, frame: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        address = builder.load(builder.gep(arguments[0], [arguments[1]]))
        nest = builder.inttoptr(address, ir.FunctionType(ir.VoidType(), [arguments[2].type]).as_pointer())
        builder.call(nest, [arguments[2]])
        return builder.load(builder.gep(arguments[2], [ir.IntType(64)(int(Slot.FAULT))]))

    return numba.types.int64(_SLOTS, numba.types.int64, _SLOTS), emit


def compile_driver(source: str) -> tuple[str, str]:
    """LLVM text, and the name in it of `int64 kernel(int64 *frame, int64 *nests)`."""
    namespace: dict[str, Any] = {"run": _run, "__name__": "einc_kernel"}
    exec(compile(source, "<einc kernel>", "exec"), namespace)
    compiled = numba.cfunc(numba.types.int64(_SLOTS, _SLOTS), error_model="numpy")(namespace["kernel"])
    return compiled.inspect_llvm(), compiled.native_name
