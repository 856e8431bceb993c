"""Reductions over a grid. A sum of products is a matrix product or an einsum, which holds no terms."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from string import ascii_lowercase
from typing import TYPE_CHECKING

from einc.compiler.export.grids import Axis, Field, Grid
from einc.compiler.export.ranges import moved
from einc.compiler.export.tensors import Value
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Expr, Op, Reduce, Select, index, integer
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import free_indices, fresh_name

if TYPE_CHECKING:
    from einc.compiler.export.vectors import Vectoriser

_MOST_FACTORS = 8
_SUMS = ("add", "sub", "neg")


def reduced(vectors: "Vectoriser", node: Reduce, grid: Grid) -> Field:
    graph, term = vectors.graph, node.body
    if node.reducer == "sum" and isinstance(term, Op) and term.name in _SUMS and _has_an_outer_product(term):
        sums = tuple(replace(node, body=operand) for operand in term.operands)
        return vectors.field(replace(term, operands=sums), grid)
    node, axis = _opened(vectors, node, grid)
    grid = {**grid, axis.name: axis}
    if node.reducer == "sum" and is_float(node.dtype):
        return _sum(vectors, node, [axis.name], grid)
    identity = build.identity(node.reducer, node.body.dtype)
    field = _along(
        vectors, vectors.field(build.select(node.where, node.body, identity), grid), [axis.name], grid
    )
    value, place = field.value, field.axes.index(axis.name)
    may_be_empty = not vectors.proofs.at_most(integer(1), axis.count)
    if may_be_empty and node.reducer in ("max", "min", "argmax", "argmin"):
        value = graph.nonempty(value, place, build.literal(identity) or 0)
    result = graph.reduce(node.reducer, value, place)
    if node.reducer in ("argmax", "argmin"):
        if may_be_empty:
            result = graph.elementwise(
                "where", vectors.scalar(build.op("lt", integer(0), axis.count)), result, -1
            )
        if axis.start != integer(0):
            result = graph.elementwise("add", result, vectors.scalar(axis.start))
    return Field(result, tuple(name for name in field.axes if name != axis.name))


def _has_an_outer_product(term: Expr) -> bool:
    """Whether, among what is added, a product has more axes than each of its factors."""
    pending, seen = [term], set[Expr]()
    while pending:
        part = pending.pop()
        if isinstance(part, Op) and part not in seen and is_float(part.dtype):
            seen.add(part)
            if part.name in _SUMS:
                pending += part.operands
            elif all(free_indices(factor) < free_indices(part) for factor in _factors(part)):
                return True
    return False


def _opened(vectors: "Vectoriser", node: Reduce, grid: Grid) -> tuple[Reduce, Axis]:
    """The reduction under an index that the grid does not have, and an axis that holds all its terms."""
    if node.index in grid:
        name = fresh_name(node.index, grid.__contains__)
        node = moved(node, name, index(name))
    start, stop = _extreme(vectors, "min", node.start, grid), _extreme(vectors, "max", node.stop, grid)
    return node, vectors.proofs.axis(node.index, start, stop)


def _extreme(vectors: "Vectoriser", reducer: str, end: Expr, grid: Grid) -> Expr:
    if not free_indices(end):
        return end
    value = vectors.field(end, grid).value
    while value.rank:
        value = vectors.graph.reduce(reducer, vectors.graph.nonempty(value, 0), 0)
    return vectors.variable(value)


def _along(vectors: "Vectoriser", field: Field, names: Sequence[str], grid: Grid) -> Field:
    """The field with these axes among its own."""
    axes = (*field.axes, *(name for name in names if name not in field.axes))
    return Field(vectors.whole(field, [grid[name] for name in axes]), axes)


def _sum(vectors: "Vectoriser", node: Reduce, summed: list[str], grid: Grid) -> Field:
    inner = node.body
    if isinstance(inner, Reduce) and inner.reducer == "sum" and node.where == TRUE:
        inner, axis = _opened(vectors, inner, grid)
        return _sum(vectors, inner, [*summed, axis.name], {**grid, axis.name: axis})
    factors = _factors(node.body)
    # A factor that the filter cannot be laid over might be NaN in a skipped term, and zero would not hide it.
    if not all(free_indices(node.where) & grid.keys() <= free_indices(factor) for factor in factors):
        factors = [node.body]
    zero = build.const(0, node.dtype)
    fields = [vectors.field(Select(node.where, f, zero) if node.where != TRUE else f, grid) for f in factors]
    while len(fields) > 2:
        i, j = min(
            combinations(range(len(fields)), 2), key=lambda p: len({*fields[p[0]].axes, *fields[p[1]].axes})
        )
        fields[i] = vectors.combined("mul", [fields[i], fields[j]], grid)
        del fields[j]
    if len(fields) == 2 and (product := _contracted(vectors, fields[0], fields[1], summed, grid)):
        return product
    field = _along(vectors, vectors.combined("mul", fields, grid) if fields[1:] else fields[0], summed, grid)
    for name in summed:
        value = vectors.graph.reduce("sum", field.value, field.axes.index(name))
        field = Field(value, tuple(each for each in field.axes if each != name))
    return field


def _factors(term: Expr) -> list[Expr]:
    factors = [term]
    while len(factors) < _MOST_FACTORS:
        for place, factor in enumerate(factors):
            # The product of two with the same axes is no larger than they are.
            if (
                isinstance(factor, Op)
                and factor.name == "mul"
                and len(set(map(free_indices, factor.operands))) > 1
            ):
                factors[place : place + 1] = factor.operands
                break
        else:
            break
    return factors


def _contracted(vectors: "Vectoriser", a: Field, b: Field, summed: list[str], grid: Grid) -> Field | None:
    graph, shared = vectors.graph, set(a.axes) & set(b.axes)
    kept = tuple(name for name in grid if name in {*a.axes, *b.axes} and name not in summed)
    if not shared >= set(summed) or len(kept) + len(summed) > len(ascii_lowercase):
        return None
    if shared == set(summed) and len(summed) == 1 and min(len(a.axes), len(b.axes)) <= 2:
        if len(b.axes) > 2 or (len(a.axes) <= 2 and kept and kept[-1] in a.axes and len(b.axes) == 2):
            a, b = b, a
        rows, columns = ([name for name in each.axes if name not in summed] for each in (a, b))
        operands: list[Value] = [vectors.aligned(a, rows + summed), vectors.aligned(b, summed + columns)]
        return Field(graph.make("matmul", operands, a.value.dtype, len(kept)), (*rows, *columns))
    letters: dict[str, str] = {}
    for name in (*kept, *summed):
        wishes = (letter for letter in name.lower() + ascii_lowercase if letter in ascii_lowercase)
        letters[name] = next(letter for letter in wishes if letter not in letters.values())
    first, second, result = ("".join(map(letters.__getitem__, axes)) for axes in (a.axes, b.axes, kept))
    product = graph.make(
        "einsum", (a.value, b.value), a.value.dtype, len(kept), f"{first},{second}->{result}"
    )
    return Field(product, kept)
