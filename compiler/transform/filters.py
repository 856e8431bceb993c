"""Move the affine filter of a reduction into its range, which saves the skipped terms and their history.

sum[k in 0..t](h[k]) where k >= t - W      ->      sum[k in max(0, t - W)..t](h[k])
"""

from dataclasses import replace

from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Expr, Reduce
from einc.compiler.ir.intervals import as_constraints, ends, greatest, least
from einc.compiler.ir.traversal import rewrite
from einc.compiler.transform.editing import with_bodies


def filters_to_ranges(program: Program) -> Program:
    families = {
        name: with_bodies(family, lambda equation: rewrite(equation.body, _narrowed))
        for name, family in program.families.items()
    }
    return replace(program, families=families)


def _narrowed(node: Expr) -> Expr:
    # An empty `argmax` is told by its start, which must therefore stay.
    if not isinstance(node, Reduce) or node.reducer in ("argmax", "argmin"):
        return node
    domain = as_constraints(node.where) or ()
    starts, stops = ends(domain, node.index)
    if not starts and not stops:
        return node
    rest = build.inside(member for member in domain if abs(member.coefficient(node.index)) != 1)
    return replace(node, start=greatest([node.start, *starts]), stop=least([node.stop, *stops]), where=rest)
