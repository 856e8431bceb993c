"""Let the edge of a table read its own row by the index, as the rest of the table does.

    D[i = 0, j] = D[0, j - 1] + c[0, j]      ->      D[i = 0, j] = D[i, j - 1] + c[0, j]

The edge is then independent along that axis, and can join the table's loop over it.
"""

from dataclasses import replace
from functools import partial

from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Expr, Read, Reduce, index
from einc.compiler.ir.traversal import rewrite, walk
from einc.compiler.transform.editing import pinned, recurrences, with_bodies


def align_edges(program: Program) -> Program:
    circles = recurrences(program)

    def aligned(family: Family, equation: Equation) -> Expr:
        places = pinned(family, equation)

        def rule(node: Expr) -> Expr:
            if not isinstance(node, Read) or node.array != family.name:
                return node
            pairs = zip(family.indices, node.subscripts, strict=True)
            subscripts = tuple(index(name) if places.get(name) == at else at for name, at in pairs)
            return node if subscripts == node.subscripts else replace(node, subscripts=subscripts)

        bound = {node.index for node in walk(equation.body) if isinstance(node, Reduce)}
        return rewrite(equation.body, rule) if places and bound.isdisjoint(places) else equation.body

    families = {
        name: with_bodies(family, partial(aligned, family)) if name in circles else family
        for name, family in program.families.items()
    }
    return replace(program, families=families)
