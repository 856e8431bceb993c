"""The loop over the segments of a phase.

What does not change from one segment to the next stands outside it: the choice of variants, and memory.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from einc.compiler.ir.expressions import Affine, index
from einc.compiler.ir.loops import (
    Allocate,
    Block,
    For,
    If,
    Release,
    Statement,
    Store,
    statements,
)
from einc.compiler.ir.phases import Segments
from einc.compiler.ir.traversal import sizes_in


def repeated(segments: Segments, body: Sequence[Statement], choices: frozenset[str]) -> Block:
    """`choices` names the sizes that only tune the stages. They are set once, as for the first segment."""
    start = next(s for s in body if isinstance(s, Store) and s.array == segments.first_step)
    changing = {segments.number, segments.first_step}
    held = {
        s.buffer.name
        for s in statements(body)
        if isinstance(s, Allocate) and not changing.isdisjoint(sizes_in(*s.buffer.extents))
    }

    def is_before(statement: Statement) -> bool:
        if isinstance(statement, Allocate):
            return statement.buffer.name not in held
        return isinstance(statement, Store) and statement.array in choices

    def is_after(statement: Statement) -> bool:
        return isinstance(statement, Release) and statement.buffer.name not in held

    name = f"{segments.number}.index"
    inside = _only(body, lambda statement: not is_before(statement) and not is_after(statement))
    loop = For(
        name,
        segments.start,
        segments.stop,
        (Store(segments.number, (), index(name)), *inside),
        "reverse" if segments.reverse else "forward",
    )
    return Store(segments.number, (), Affine()), start, *_only(body, is_before), loop, *_only(body, is_after)


def _only(block: Sequence[Statement], is_wanted: Callable[[Statement], bool]) -> Iterator[Statement]:
    for statement in block:
        if not isinstance(statement, If):
            yield from [statement] if is_wanted(statement) else []
        elif inner := tuple(_only(statement.body, is_wanted)):
            yield replace(statement, body=inner)
