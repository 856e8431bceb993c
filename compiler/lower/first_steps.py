"""Turn an `if` on the first steps of a light time loop into two statements, which `partition` then parts.

h[t] = if t > 0 { a * h[t - 1] } else { x }

if t <= 0: h[t] = x;  if t > 0: h[t] = a * h[t - 1]
"""

from dataclasses import replace

from einc.compiler.ir.expressions import Affine, Select, index
from einc.compiler.ir.intervals import as_constraints
from einc.compiler.ir.loops import Block, For, If, Statement, Store, rebuild, statements
from einc.compiler.ir.traversal import free_indices, replaced, walk
from einc.compiler.lower.access import UNROLLED

_LIGHT_STEP = 40


def part_first_steps(block: Block) -> Block:
    def rule(loop: Statement) -> list[Statement]:
        if not isinstance(loop, For) or not loop.in_order or loop.tile or loop.settled:
            return [loop]
        inner = list(statements(loop.body))
        values = (statement.value for statement in inner if isinstance(statement, Store))
        if any(isinstance(statement, For) for statement in inner) or len(list(walk(*values))) > _LIGHT_STEP:
            return [loop]
        return [replace(loop, body=tuple(part for each in loop.body for part in _parted(each, loop)))]

    return rebuild(block, rule)


def _parted(store: Statement, loop: For) -> Block:
    if isinstance(store, Store):
        for node in walk(store.value):
            if isinstance(node, Select) and (found := _later_steps(node, loop)):
                later, holds = found
                usual, first = (node.then, node.otherwise) if holds else (node.otherwise, node.then)
                return tuple(
                    If((steps,), (replace(store, value=replaced(store.value, {node: branch})),))
                    for steps, branch in ((-later - 1, first), (later, usual))
                )
    return (store,)


def _later_steps(choice: Select, loop: For) -> tuple[Affine, bool] | None:
    """All steps but the first few, and the value of the condition at them, if it is the other at those."""
    if free_indices(choice.condition) != {loop.index}:
        return None
    here, backward = index(loop.index), loop.order == "reverse"
    end = loop.stop if backward else loop.start
    if not isinstance(end, Affine):
        return None
    first = end - 1 - here if backward else here - end
    for holds in (True, False):
        match as_constraints(choice.condition, holds):
            case (later,) if later.terms == first.terms and 0 < (first - later).constant <= UNROLLED:
                return later, holds
            case (a, b) if a == -b and first in (a, b):
                return first - 1, not holds
    return None
