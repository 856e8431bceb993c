"""Which families are tables, and which reductions run along their rows."""

from collections import defaultdict

from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Reduce, index
from einc.compiler.ir.traversal import free_indices, reads, walk
from einc.compiler.transform.editing import recurrences


class RowFinder:
    """A table needs a neighbour along each of two axes. `tables` says of both whether they are `rev`."""

    def __init__(self, program: Program) -> None:
        circles = recurrences(program)
        found: dict[str, dict[int, bool]] = defaultdict(dict)
        for equation in program.equations:
            own = program.families[equation.family].indices
            for read in reads(equation.body):
                if read.array in circles.get(equation.family, ()) and len(read.subscripts) == len(own):
                    gaps = [build.op("sub", at, index(n)) for at, n in zip(read.subscripts, own, strict=True)]
                    match [(axis, gap) for axis, gap in enumerate(map(build.literal, gaps)) if gap != 0]:
                        case [(axis, gap)] if gap:
                            found[read.array][axis] = gap > 0
        self.tables = {name: axes for name, axes in found.items() if len(axes) == 2}

    def direction(self, node: Reduce) -> bool | None:
        """Whether the sweep that a reduction could join runs in reverse; None if there is none."""
        if not node.may_reorder(exact=True):
            return None
        if free_indices(node.start) | free_indices(node.stop) or any(
            isinstance(inner, Reduce) for inner in walk(node.body, node.where)
        ):
            return None
        ways = set()
        for read in reads(node.body, node.where):
            if axes := self.tables.get(read.array):
                along = [axis for axis in axes if read.subscripts[axis] == index(node.index)]
                follows = len(along) == 1 and all(free_indices(read.subscripts[axis]) for axis in axes)
                ways.add(axes[along[0]] if follows else None)
        return ways.pop() if len(ways) == 1 else None
