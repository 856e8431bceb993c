"""Small things that several passes do to a program."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import networkx as nx

from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.expressions import Affine, Expr, Op, Read, Reduce, index, integer
from einc.compiler.ir.intervals import ends, of_sizes
from einc.compiler.ir.operators import OPERATORS
from einc.compiler.ir.traversal import reads, sizes_in, walk

_REDUCTION = 1000


def box(array: Input | Family) -> tuple[tuple[Affine, ...], tuple[Affine, ...]]:
    """The lower and upper corners of the cells."""
    if isinstance(array, Family):
        return array.lower, array.upper
    return (integer(0),) * len(array.shape), array.shape


def between(names: Iterable[str], lower: Iterable[Affine], upper: Iterable[Affine]) -> tuple[Affine, ...]:
    """The domain of a box."""
    return tuple(
        member
        for name, start, stop in zip(names, lower, upper, strict=True)
        for member in (index(name) - start, stop - 1 - index(name))
    )


def cell(array: Input | Family, names: Iterable[str]) -> Read:
    return Read(array.name, tuple(map(index, names)), array.dtype)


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


def arithmetic(expr: Expr) -> int:
    """Roughly the instructions that an expression runs. A reduction outweighs any code without one."""
    return instructions(expr) + _REDUCTION * sum(isinstance(node, Reduce) for node in walk(expr))


def instructions(expr: Expr) -> int:
    """Roughly those that an expression's operators are made of, however often they run."""
    return sum(1 if op.name == "cast" else OPERATORS[op.name].cost for op in walk(expr) if isinstance(op, Op))
