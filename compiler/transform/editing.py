"""Small things that several passes do to a program."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import networkx as nx

from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Input, Origin, Program
from einc.compiler.ir.expressions import FALSE, TRUE, Affine, Expr, Op, Read, Reduce, Select, index, integer
from einc.compiler.ir.intervals import ends, of_sizes
from einc.compiler.ir.operators import OPERATORS
from einc.compiler.ir.traversal import reads, rewrite, sizes_in, walk
from einc.runtime.errors import Span

_REDUCTION = 1000
_Item = TypeVar("_Item")


def box(array: Input | Family) -> tuple[tuple[Affine, ...], tuple[Affine, ...]]:
    """The lower and upper corners of the cells."""
    if isinstance(array, Family):
        return array.lower, array.upper
    return (integer(0),) * len(array.shape), array.shape


def cell_or_zero(program: Program, cell: Read) -> Expr:
    """Zero where the subscripts leave the array's box."""
    corners = zip(cell.subscripts, *box(program.arrays[cell.array]), strict=True)
    tests = (build.all_of([build.op("le", low, at), build.op("lt", at, high)]) for at, low, high in corners)
    return build.select(build.all_of(tests), cell, build.const(0, cell.dtype))


def between(names: Iterable[str], lower: Iterable[Affine], upper: Iterable[Affine]) -> tuple[Affine, ...]:
    """The domain of a box."""
    return tuple(
        member
        for name, start, stop in zip(names, lower, upper, strict=True)
        for member in (index(name) - start, stop - 1 - index(name))
    )


def cell(array: Input | Family, names: Iterable[str]) -> Read:
    return Read(array.name, tuple(map(index, names)), array.dtype)


def size_family(name: str, value: Expr, span: Span) -> Family:
    return Family(name, "i64", (), (), (), (), (Equation(name, (), value, span),), Origin("", span))


def with_item(items: tuple[_Item, ...], axis: int, item: _Item) -> tuple[_Item, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def indices_of(array: Input | Family) -> tuple[str, ...]:
    return array.indices if isinstance(array, Family) else tuple(f"i{n}" for n in range(len(array.shape)))


def whole(name: str, like: Input | Family, shape: tuple[Affine, ...], body: Expr) -> Family:
    """A family of one equation, with the indices and the type of another array."""
    names, zeros = indices_of(like), (integer(0),) * len(shape)
    equation = Equation(name, between(names, zeros, shape), body, like.origin.span)
    return Family(name, like.dtype, names, zeros, shape, shape, (equation,), like.origin)


def conjuncts(condition: Expr) -> Iterator[Expr]:
    """In the order of testing."""
    match condition:
        case Select(first, second, otherwise) if otherwise == FALSE:
            yield from (*conjuncts(first), *conjuncts(second))
        case Op("not", (Select(first, then, second),)) if then == TRUE:
            yield from (*conjuncts(build.op("not", first)), *conjuncts(build.op("not", second)))
        case _ if condition != TRUE:
            yield condition


def pinned(family: Family, equation: Equation) -> dict[str, Affine]:
    """The indices that an equation fixes at one position, with that position."""
    limits = {name: ends(equation.domain, name) for name in family.indices}
    return {
        name: start
        for name, (starts, stops) in limits.items()
        for start in of_sizes(starts)
        if start + 1 in stops
    }


def sizes_used(family: Family, equation: Equation) -> list[str]:
    layout = (family.sampling.period, family.sampling.anchor) if family.sampling else ()
    return sizes_in(equation.body, *equation.domain, *family.lower, *family.upper, *family.shape, *layout)


def all_sizes(program: Program) -> set[str]:
    found = set(sizes_in(*program.checks))
    for array in program.arrays.values():
        lower, upper = box(array)
        found.update(sizes_in(*lower, *upper, *array.shape))
    return found.union(*(sizes_used(program.families[e.family], e) for e in program.equations))


def given_sizes(program: Program, *values: Expr) -> set[str]:
    """The sizes in some values, with those that are computed from others replaced by these."""
    found = set()
    for name in sizes_in(*values):
        equations = program.families[name].equations if name in program.families else ()
        found |= given_sizes(program, *(equation.body for equation in equations)) or {name}
    return found


def uses(program: Program) -> "nx.DiGraph[str]":
    """An edge from each array to each family that reads it or takes it as a size."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(program.arrays)
    for name, array in program.arrays.items():
        lower, upper = box(array)
        graph.add_edges_from((size, name) for size in sizes_in(*lower, *upper, *array.shape))
    for equation in program.equations:
        used = [read.array for read in reads(equation.body)] + sizes_in(equation.body, *equation.domain)
        graph.add_edges_from((name, equation.family) for name in used)
    return graph


def recurrences(program: Program) -> dict[str, frozenset[str]]:
    """For each family on a circle of reads, the families of that circle."""
    graph = uses(program)
    return {
        name: frozenset(component)
        for component in nx.strongly_connected_components(graph)
        for name in component
        if len(component) > 1 or graph.has_edge(name, name)
    }


def with_bodies(family: Family, change: Callable[[Equation], Expr]) -> Family:
    return replace(family, equations=tuple(replace(e, body=change(e)) for e in family.equations))


def with_reads(family: Family, arrays: Container[str], change: Callable[[Read], Expr]) -> Family:
    """With each read of those arrays changed, the reads in its subscripts first."""

    def rule(node: Expr) -> Expr:
        return change(node) if isinstance(node, Read) and node.array in arrays else node

    return with_bodies(family, lambda equation: rewrite(equation.body, rule))


def arithmetic(expr: Expr) -> int:
    """Roughly the instructions that an expression runs. A reduction outweighs any code without one."""
    return instructions(expr) + _REDUCTION * sum(isinstance(node, Reduce) for node in walk(expr))


def instructions(expr: Expr) -> int:
    """Roughly those that an expression's operators are made of, however often they run."""
    return sum(1 if op.name == "cast" else OPERATORS[op.name].cost for op in walk(expr) if isinstance(op, Op))
