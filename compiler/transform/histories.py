"""Which values are better computed again than kept, judged by how their size and work grow."""

from einc.compiler.ir.equations import Family, Input, Program
from einc.compiler.ir.expressions import Affine, Expr, Reduce
from einc.compiler.ir.traversal import free_indices, walk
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
    """The depth of the loops that compute a family, if no sum is done again along an axis that it lacks."""
    own = {name for name, *ends in zip(family.indices, *box(family), strict=True) if _is_long(*ends)}
    sums = [node for node in walk(*(e.body for e in family.equations)) if isinstance(node, Reduce)]
    long = own | {node.index for node in sums if _is_long(node.start, node.stop)}
    return max([len(own), *(len((free_indices(node) | {node.index}) & long) for node in sums)])


def _is_long(start: Expr, stop: Expr) -> bool:
    if not isinstance(start, Affine) or not isinstance(stop, Affine):
        return True
    length = stop - start
    return bool(length.terms) or length.constant > _FEW_CELLS
