"""Packed copies that outlast a call, for a caller who promises that some inputs do not change.

The caller owns their memory. `Program.lasting` names an input that holds an address for each: 0 until the
caller has found memory, which the fault `NEEDS_KEPT` asks for, and odd for as long as it is to be filled.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Affine, Read, integer, size
from einc.compiler.ir.loops import Block, Buffer, For, Statement, Store, expressions, statements
from einc.compiler.ir.traversal import reads, sizes_in
from einc.runtime.abi import MOST_KEPT, NEEDS_KEPT
from einc.runtime.errors import Diagnostic

_NO_MEMORY_YET = Diagnostic(NEEDS_KEPT, "copy {0} needs {1} bytes")


@dataclass(frozen=True)
class LastingCopy:
    """`finding` points the buffer at the caller's memory. `filling` must run where `is_empty >= 0`."""

    finding: Block
    is_empty: Affine
    filling: Block


def steady_copies(program: Program, block: Block, buffers: Mapping[str, Buffer]) -> dict[str, Block]:
    """The buffers of a variant that would be the same in every call, and the statements that fill each."""
    if program.lasting is None:
        return {}
    steady, found = program.lasting.steady, {}
    for name, buffer in buffers.items():
        if name not in program.arrays and buffer.home == "heap":
            filling = tuple(statement for statement in block if name in _written(statement))
            exprs = [*buffer.extents, *(expr for part in statements(filling) for expr in expressions(part))]
            is_alone = all(isinstance(each, For) and _written(each) == {name} for each in filling)
            if is_alone and steady.issuperset([*sizes_in(*exprs), *(read.array for read in reads(*exprs))]):
                found[name] = filling
    return found


def lasting_copies(
    program: Program, block: Block, buffers: Mapping[str, Buffer], numbers: Iterator[int]
) -> dict[str, LastingCopy]:
    found = {}
    for (name, filling), number in zip(steady_copies(program, block, buffers).items(), numbers, strict=False):
        assert program.lasting
        address = Read(program.lasting.addresses, (integer(number),), "i64")
        quoted = integer(number), build.cast(buffers[name].bytes, "i64")
        address_checked = build.check(build.op("ne", address, integer(0)), address, _NO_MEMORY_YET, quoted)
        finding = (
            Store(name, (), build.op("bitand", address_checked, integer(-2))),
            Store(f"#{name}.empty", (), build.op("bitand", address, integer(1))),
        )
        found[name] = LastingCopy(finding, size(finding[1].array) - 1, filling)
    return found


def copy_numbers() -> Iterator[int]:
    """Copies beyond these are made in each call."""
    return iter(range(MOST_KEPT))


def _written(statement: Statement) -> set[str]:
    return {part.array for part in statements([statement]) if isinstance(part, Store)}
