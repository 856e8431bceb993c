"""A tile of `max` or `min` reductions that expects no NaN, and so can test two terms at a time for it."""

from collections.abc import Callable, Sequence
from functools import reduce

from einc.compiler.cpu.code import I64, LANE, Code, Values, repeat
from einc.compiler.cpu.instructions import constant
from einc.compiler.ir.expressions import TRUE, Expr, Reduce, Variable, index
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import substitute, variables, walk

_FEWEST_TOTALS = 4
_LARGEST_TERM = 16
# Each flag waits for its last update, and there are few registers for them.
_REGISTERS_FOR_A_FLAG = 8


def gains_from_pairs(code: Code, nodes: Sequence[Reduce]) -> bool:
    """Other processors pass NaN on for nothing."""
    return (
        code.processor.is_x86
        and len(nodes) >= _FEWEST_TOTALS
        and all(
            node.reducer in ("max", "min")
            and node.dtype == nodes[0].dtype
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
    """The totals from `first` on, in a loop over `name`; or those of `careful` if a term was NaN."""
    builder = code.builder
    start, stop = values([nodes[0].start, nodes[0].stop])

    def step(carried: Values) -> Values:
        totals, flags = carried[1 : 1 + len(nodes)], list(carried[1 + len(nodes) :])
        with code.scope():
            code.bind(name, carried[0])
            terms = values([substitute(node.body, {Variable(node.index): index(name)}) for node in nodes])
        for number in range(0, len(terms), 2):
            flag, pair = number // 2 % len(flags), terms[number : number + 2]
            flags[flag] = builder.and_(flags[flag], builder.fcmp_ordered("ord", pair[0], pair[-1]))
        totals = [
            code.operations.unless_nan(node.reducer, total, term)
            for node, total, term in zip(nodes, totals, terms, strict=True)
        ]
        return [builder.add(carried[0], I64(1)), *totals, *flags]

    flags = [constant(True, "bool", code.lanes.width)] * (code.machine.registers // _REGISTERS_FOR_A_FLAG)
    _, *results = repeat(
        builder, [start, *first, *flags], lambda c: builder.icmp_signed("<", c[0], stop), step
    )
    met_nan = code.any_active(builder.not_(reduce(builder.and_, results[len(nodes) :])))
    return code.branch(met_nan, careful, lambda: results[: len(nodes)])
