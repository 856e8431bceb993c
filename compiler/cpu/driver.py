"""The part of a kernel that Numba compiles: the order of the nests, and the loops and choices around them."""

from collections.abc import Iterator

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
    """Users' names appear in comments only. Branches are few: Numba's time grows with their square."""
    numbers = {nest: number for number, nest in enumerate(nests(routine))}
    lines = [
        *_comment(
            f"Kernel {routine.program.name}. `frame` holds the arguments, the sizes and the addresses."
        ),
        "# `run` calls a nest, native vector code for the loops shown above it.",
        f"# Once a nest has set the status, frame[{Slot.FAULT:d}], no other runs.",
        "def kernel(frame, nests):",
        *(_INDENT + line if line else "" for line in _lines(routine.body, frame, numbers, 0)),
    ]
    return "\n".join(lines).rstrip() + "\n"


def _lines(block: Block, frame: Frame, numbers: dict[Nest, int], depth: int) -> Iterator[str]:
    for statement in block:
        match statement:
            case Nest():
                yield from _comment(show_nest(statement))
                yield from (f"run(nests, {numbers[statement]}, frame)", "")
                continue
            case If((Affine(terms, constant), opposite)) if opposite == -Affine(terms, constant):
                yield from _comment(f"{show(Affine(terms))} == {-constant}")
                yield f"if {_python(Affine(terms), frame)} == {-constant}:"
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
                    f"{_INDENT}if frame[{Slot.FAULT:d}]:",
                    f"{_INDENT * 2}return",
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
