"""Which values are better computed again than kept, judged by how their size and work grow."""

from einc.compiler.ir.equations import Family, Input, Program
from einc.compiler.ir.expressions import Affine, Expr, Reduce
from einc.compiler.ir.traversal import children
from einc.compiler.transform.editing import box, recurrences

_FEW_CELLS = 8


def is_worth_replaying(program: Program, name: str) -> bool:
    """Whether a family has more long axes than any argument or result, and no more work than it has cells."""
    ends = [program.arrays[output] for output in program.outputs] + list(program.inputs)
    own = long_axes(program.families[name])
    circle = recurrences(program).get(name, {name})
    return own > max(map(long_axes, ends), default=0) and own >= max(
        long_loops(program.families[member]) for member in circle
    )


def long_axes(array: Input | Family) -> int:
    return sum(map(_is_long, *box(array)))


def long_loops(family: Family) -> int:
    """The depth of the loops that compute a family."""
    depths: dict[Expr, int] = {}

    def depth(node: Expr) -> int:
        if node not in depths:
            own = isinstance(node, Reduce) and _is_long(node.start, node.stop)
            depths[node] = own + max(map(depth, children(node)), default=0)
        return depths[node]

    return long_axes(family) + max((depth(equation.body) for equation in family.equations), default=0)


def _is_long(start: Expr, stop: Expr) -> bool:
    if not isinstance(start, Affine) or not isinstance(stop, Affine):
        return True
    length = stop - start
    return bool(length.terms) or length.constant > _FEW_CELLS
