"""Start the loads of later steps early, since a step is far shorter than the wait for device memory."""

from collections.abc import Iterator
from dataclasses import replace

from einc.compiler.cuda.code import (
    Code,
    Jointly,
    Let,
    Loop,
    Prefetch,
    Spread,
    Statement,
    When,
    assign,
    statements,
    written_out,
)
from einc.compiler.cuda.drafts import Draft, Site
from einc.compiler.cuda.formulas import length, minus, plus, remainder
from einc.compiler.cuda.sums import always_needed, is_shared
from einc.compiler.cuda.translation import written_out_size
from einc.compiler.ir.expressions import Affine, Expr, Read, Variable, index, integer
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Store
from einc.compiler.ir.traversal import free_indices, replaced, substitute
from einc.runtime.signature import ITEM_BYTES

_MOST_STEPS, _REGISTER_BYTES, _LARGEST_BATCH = 32, 256, 1500
_STEPS_AHEAD = 4


def loads_ahead(draft: Draft, code: Code) -> Code:
    """For a thread alone: the loads of a batch of steps go to registers before the first is taken."""
    result: list[Statement] = []
    for statement in code:
        if isinstance(statement, When):
            result.append(replace(statement, body=loads_ahead(draft, statement.body)))
        elif isinstance(statement, Loop) and not statement.unrolled and statement.step == integer(1):
            result += _in_batches(draft, statement)
        else:
            result.append(statement)
    return tuple(result)


def _in_batches(draft: Draft, loop: Loop) -> Code:
    name, start, stop = loop.span
    needed = always_needed(*(store.value for store in loop.body if isinstance(store, Store)))
    cells = [node for node in needed if isinstance(node, Read) and streams(draft.site, node, name)]
    is_straight = all(inner.unrolled for inner in statements(loop.body) if isinstance(inner, Loop))
    if not cells or not is_straight:
        return prefetches(draft.site, (loop,))
    room = _REGISTER_BYTES // sum(max(ITEM_BYTES[cell.dtype], 4) for cell in cells)
    count = min(_MOST_STEPS, room, _LARGEST_BATCH // written_out_size(loop.body))
    if count < 2:
        return prefetches(draft.site, (loop,))
    first, offset = f"{name}#first", index(f"{name}#ahead")
    held = {cell: draft.registers(cell.array, cell.dtype, count)(offset) for cell in cells}
    step = Let(name, index(first) + offset * (-1 if loop.reverse else 1))
    loads = [assign(register, cell) for cell, register in held.items()]
    body = [
        replace(s, value=replaced(s.value, dict[Expr, Expr](held.items()))) if isinstance(s, Store) else s
        for s in loop.body
    ]
    batch = tuple(written_out(f"{name}#ahead", count, step, *part) for part in (loads, body))
    left = remainder(length(loop.span), count)
    middle = plus(start, left) if loop.reverse else minus(stop, left)
    most, rest = ((middle, stop), (start, middle)) if loop.reverse else ((start, middle), (middle, stop))
    return Loop(Range(first, *most), batch, integer(count), loop.reverse), replace(
        loop, span=Range(name, *rest)
    )


def prefetches(site: Site, code: Code, time: Loop | None = None) -> Code:
    """Beside each load of a step, a prefetch for a later step."""
    result: list[Statement] = []
    for statement in code:
        match statement:
            case Loop(_, body, unrolled=False) if time is None:
                statement = replace(statement, body=prefetches(site, body, statement))
            case When(_, body) | Spread(_, body) | Loop(_, body, unrolled=True):
                statement = replace(statement, body=prefetches(site, body, time))
            case Store(_, _, value) if time:
                result += _ahead(site, time, value)
            case Jointly(store, exact) if time:
                result += _ahead(site, time, store.value)
                for node in always_needed(store.value):
                    if (
                        is_shared(node, exact)
                        and isinstance(node.start, Affine)
                        and isinstance(node.stop, Affine)
                    ):
                        cells = tuple(_ahead(site, time, node.body))
                        result += (
                            [Spread((Range(node.index, node.start, node.stop),), cells)] if cells else []
                        )
        result.append(statement)
    return tuple(result)


def _ahead(site: Site, time: Loop, value: Expr) -> Iterator[Prefetch]:
    """Where steps lie side by side, the line of a later one is there already."""
    now = index(time.span.name)
    later = {Variable(time.span.name): now + (-_STEPS_AHEAD if time.reverse else _STEPS_AHEAD)}
    for node in always_needed(value):
        if isinstance(node, Read) and streams(site, node, time.span.name) and node.subscripts[-1] != now:
            yield Prefetch(replace(node, subscripts=tuple(substitute(at, later) for at in node.subscripts)))


def streams(site: Site, cell: Read, time: str) -> bool:
    plain = all(isinstance(position, Affine) for position in cell.subscripts)
    return plain and site.is_given(cell) and time in free_indices(cell)
