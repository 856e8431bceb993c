"""A choice by position among arrays that lie side by side is a concatenation.

if t < 1 { first[b] } else { rest[t - 1, b] }      ->      concat([first[None], rest])
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from einc.compiler.export.grids import Axis, Field, Grid, not_negative
from einc.compiler.export.tensors import Value
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Const, Expr, Read, Select, index
from einc.compiler.ir.intervals import as_constraints
from einc.compiler.ir.traversal import free_indices, walk

if TYPE_CHECKING:
    from einc.compiler.export.vectors import Vectoriser

# Each cut doubles the work that follows it.
_MOST_CUTS = 5


def side_by_side(vectors: "Vectoriser", node: Select, grid: Grid) -> Field | None:
    constraints = as_constraints(node.condition)
    if constraints is None or not (_only_copies(node.then) and _only_copies(node.otherwise)):
        return None
    facts, known = vectors.proofs.facts, vectors.known(node.condition, grid)
    if facts.is_empty((*known, *constraints)):
        return vectors.field(node.otherwise, grid)
    undecided = [each for each in constraints if not facts.holds(each, known)]
    if not undecided:
        return vectors.field(node.then, grid)
    if sum(len(axis.known) - 2 for axis in grid.values()) >= _MOST_CUTS:
        return None
    for constraint in undecided:
        match sorted(free_indices(constraint)):
            case [name] if name in grid and abs(constraint.coefficient(name)) == 1:
                rest = build.all_of(not_negative(each) for each in undecided if each is not constraint)
                inner = build.select(rest, node.then, node.otherwise)
                return _joined(vectors, grid[name], constraint, inner, node.otherwise, grid)
    return None


def _only_copies(node: Expr) -> bool:
    while isinstance(node, Select) and _only_copies(node.then):
        node = node.otherwise
    is_plain_read = isinstance(node, Read) and not any(isinstance(n, Read) for n in walk(*node.subscripts))
    return is_plain_read or isinstance(node, Const | Affine)


def _joined(
    vectors: "Vectoriser", axis: Axis, constraint: Affine, then: Expr, otherwise: Expr, grid: Grid
) -> Field:
    proofs = vectors.proofs
    holds_above = constraint.coefficient(axis.name) > 0
    above = constraint if holds_above else -constraint - 1
    cut = proofs.smaller(proofs.larger(index(axis.name) - above, axis.start), axis.stop)
    halves = (
        replace(axis, stop=cut, known=(*axis.known, -above - 1)),
        replace(axis, start=cut, known=(*axis.known, above)),
    )
    bodies = (otherwise, then) if holds_above else (then, otherwise)
    fields = [
        vectors.field(body, {**grid, axis.name: half}) for body, half in zip(bodies, halves, strict=True)
    ]
    names = tuple(name for name in grid if name == axis.name or any(name in each.axes for each in fields))
    along = names.index(axis.name)
    parts: list[Value] = []
    for field, half in zip(fields, halves, strict=True):
        part = vectors.whole(field, [half if name == axis.name else grid[name] for name in names])
        parts += part.operands if part.op == "concat" and part.detail == (along,) else [part]
    return Field(vectors.graph.make("concat", parts, then.dtype, len(names), along), names)
