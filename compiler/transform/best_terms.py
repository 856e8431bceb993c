"""Take the term at an `argmax` as a `max`, which needs no positions and no gather.

k = argmax[r](a[r] + b[r]); a[k] + b[k]      ->      max[r](a[r] + b[r])
"""

from dataclasses import replace

from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import TRUE, Check, Expr, Reduce, Variable
from einc.compiler.ir.traversal import free_indices, replaced, substitute, walk
from einc.compiler.transform.editing import with_bodies


def take_best_terms(program: Program) -> Program:
    families = {name: with_bodies(family, _with_extremes) for name, family in program.families.items()}
    return replace(program, families=families)


def _with_extremes(equation: Equation) -> Expr:
    extremes: dict[Expr, Expr] = {}
    for node in walk(equation.body):
        match node:
            # The check is that there are terms. One without the index may also stand where there are none.
            case Check(_, Reduce("argmax" | "argmin" as finder, name, where=where) as search) if (
                where == TRUE and name in free_indices(search.body)
            ):
                extreme = replace(search, reducer="max" if finder == "argmax" else "min")
                extremes[substitute(search.body, {Variable(name): node})] = replace(node, value=extreme)
    return replaced(equation.body, extremes) if extremes else equation.body
