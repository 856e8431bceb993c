"""The loop over the segments of a phase.

What does not change from one segment to the next stands outside it: choices, memory and packed weights.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, index
from einc.compiler.ir.loops import (
    Allocate,
    Block,
    For,
    If,
    Nest,
    Release,
    Statement,
    Store,
    expressions,
    statements,
)
from einc.compiler.ir.phases import FIRST_STEP, SEGMENT, Phase
from einc.compiler.ir.traversal import reads, sizes_in

_CHANGING = frozenset({SEGMENT, FIRST_STEP})


def repeated(phase: Phase, body: Sequence[Statement], choices: frozenset[str]) -> Block:
    """`choices` names the sizes that only tune the stages. They are set once, as for the first segment."""
    segments = phase.segments
    assert segments
    allocations = (s for s in statements(body) if isinstance(s, Allocate))
    held = {s.buffer.name for s in allocations if not _CHANGING.isdisjoint(sizes_in(*s.buffer.extents))}

    def is_before(statement: Statement) -> bool:
        match statement:
            case Allocate(buffer):
                return buffer.name not in held
            case Nest(inner):
                return all(is_the_same_copy(phase, part) for part in inner)
        return isinstance(statement, Store) and statement.array in choices

    def is_after(statement: Statement) -> bool:
        return isinstance(statement, Release) and statement.buffer.name not in held

    def entering(number: Affine) -> tuple[Store, Store]:
        first = build.op("add", build.op("mul", number, segments.length), segments.first)
        return Store(SEGMENT, (), number), Store(FIRST_STEP, (), first)

    inside = _only(body, lambda statement: not is_before(statement) and not is_after(statement))
    order: Literal["forward", "reverse"] = "reverse" if segments.reverse else "forward"
    loop = For("#number", segments.start, segments.stop, (*entering(index("#number")), *inside), order)
    return *entering(Affine()), *_only(body, is_before), loop, *_only(body, is_after)


def is_the_same_copy(phase: Phase, statement: Statement) -> bool:
    """Whether a statement only fills a buffer of its variant, in the same way for every segment."""
    families = phase.program.families
    changing = {name for name, family in families.items() if family.equations and family.indices}
    changing |= {slot.family for slot in phase.slots}
    parts = list(statements([statement]))
    exprs = [expr for part in parts for expr in expressions(part)]
    return (
        phase.segments is not None
        and isinstance(statement, For)
        and all(part.array not in families for part in parts if isinstance(part, Store))
        and all(read.array in phase.program.arrays and read.array not in changing for read in reads(*exprs))
        and _CHANGING.isdisjoint(sizes_in(*exprs))
    )


def _only(block: Sequence[Statement], is_wanted: Callable[[Statement], bool]) -> Iterator[Statement]:
    for statement in block:
        if not isinstance(statement, If):
            yield from [statement] if is_wanted(statement) else []
        elif inner := tuple(_only(statement.body, is_wanted)):
            yield replace(statement, body=inner)
