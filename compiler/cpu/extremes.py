"""A tile of `max` or `min` reductions that expects no NaN, and so need not test each term for it.

`a + b` is NaN only if an operand is NaN, or is the infinity that would win. Any sum that has that operand
is then one of those two as well. So it is enough to add up a few of the terms, and test that afterwards.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from einc.compiler.cpu.code import I64, LANE, Code, Values, repeat
from einc.compiler.cpu.instructions import constant
from einc.compiler.ir.expressions import TRUE, Expr, Op, Reduce, Variable, index
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import children, substitute, variables, walk

_FEWEST_TOTALS = 4
_LARGEST_TERM = 16
# Each sum waits for its last update, and there are few registers for them.
_SUMS = 2


def may_expect_no_nan(code: Code, nodes: Sequence[Reduce]) -> bool:
    """Other processors pass NaN on for nothing."""
    return (
        code.processor.is_x86
        and len(nodes) >= _FEWEST_TOTALS
        and all(
            node.reducer in ("max", "min")
            and (node.reducer, node.dtype) == (nodes[0].reducer, nodes[0].dtype)
            and is_float(node.dtype)
            and node.where == TRUE
            and LANE in variables(node.body)
            and sum(1 for _ in walk(node.body)) <= _LARGEST_TERM
            for node in nodes
        )
    )


def unless_nan(
    code: Code,
    values: Callable[[Sequence[Expr]], Values],
    nodes: Sequence[Reduce],
    name: str,
    first: Values,
    careful: Callable[[], Values],
) -> Values:
    """The totals from `first` on, in a loop over `name`; or those of `careful` if a term may be NaN."""
    builder, operations, dtype, width = code.builder, code.operations, nodes[0].dtype, code.lanes.width
    start, stop = values([nodes[0].start, nodes[0].stop])
    terms = [substitute(node.body, {Variable(node.index): index(name)}) for node in nodes]
    watched = _witnesses(terms)

    def step(carried: Values) -> Values:
        totals, sums = carried[1 : 1 + len(nodes)], list(carried[1 + len(nodes) :])
        with code.scope():
            code.bind(name, carried[0])
            made = dict(zip(terms, values(terms), strict=True))
        for number in range(0, len(watched), 2):
            own, pair = number // 2 % _SUMS, reduce(builder.fadd, map(made.get, watched[number : number + 2]))
            # The factor only moves the work from the adders, which the terms keep busy.
            sums[own] = operations.multiply_add(pair, constant(0.5, dtype, width), sums[own])
        totals = [
            operations.unless_nan(node.reducer, total, made[term])
            for node, total, term in zip(nodes, totals, terms, strict=True)
        ]
        return [builder.add(carried[0], I64(1)), *totals, *sums]

    zeros = [constant(0, dtype, width)] * _SUMS
    _, *results = repeat(
        builder, [start, *first, *zeros], lambda c: builder.icmp_signed("<", c[0], stop), step
    )
    winning = constant(math.inf if nodes[0].reducer == "max" else -math.inf, dtype, width)
    suspect = builder.fcmp_unordered("==", reduce(builder.fadd, results[len(nodes) :]), winning)
    return code.branch(code.any_active(suspect), careful, lambda: results[: len(nodes)])


def _witnesses(terms: Sequence[Expr]) -> list[Expr]:
    """A few terms that have all the operands between them, where each term is a sum of two."""
    if not all(isinstance(term, Op) and term.name == "add" for term in terms):
        return list(terms)
    chosen, unseen = [], {operand for term in terms for operand in children(term)}
    while unseen:
        chosen.append(max(terms, key=lambda term: len(unseen.intersection(children(term)))))
        unseen -= set(children(chosen[-1]))
    return chosen
