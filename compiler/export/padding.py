"""Masks the cells of an argument that no result uses, so that a NaN there reaches no gradient.

    z[t] = w * x[t];  y[t] = if valid[t] { z[t] } else { 0 }
    z[t] = w * (if valid[t] { x[t] } else { 1 });  y[t] = if valid[t] { z[t] } else { 0 }

`branches` does this within one equation. Here the conditions pass from the readers of a family to the family.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import networkx as nx

from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import TRUE, Expr, Read, Reduce, Select, Variable, index
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import children, free_indices, reads, sizes_in, substitute
from einc.compiler.transform.editing import conjuncts, uses, with_reads

_Conditions = tuple[Expr, ...]


def with_padding_masked(program: Program) -> Program:
    graph, families = uses(program), dict(program.families)
    for name, conditions in _demands(program).items():
        later = nx.descendants(graph, name) | {name}
        known = tuple(each for each in conditions if later.isdisjoint(_used_by(each)))
        graph.add_edges_from((used, name) for each in known for used in _used_by(each))
        families[name] = _masked(families[name], known, program)
    return replace(program, families=families)


def _masked(family: Family, conditions: _Conditions, program: Program) -> Family:
    def mask(read: Read) -> Expr:
        own = build.all_of(each for each in conditions if free_indices(each) <= free_indices(read))
        return build.select(own, read, build.const(1, read.dtype))

    return with_reads(family, {given.name for given in program.inputs if is_float(given.dtype)}, mask)


def _used_by(condition: Expr) -> list[str]:
    return [*sizes_in(condition), *(read.array for read in reads(condition))]


def _demands(program: Program) -> dict[str, _Conditions]:
    """For each family, conditions on its indices that hold at every cell that a result needs."""
    readers: dict[str, list[tuple[str, Read, _Conditions]]] = defaultdict(list)
    guarded = cache(lambda node: _guarded_reads(node, [guarded(child) for child in children(node)]))
    for equation in program.equations:
        for read, guards in guarded(equation.body).items():
            readers[read.array].append((equation.family, read, guards))
    demands: dict[str, _Conditions] = dict.fromkeys(program.families, ())
    inner = [f for name, f in program.families.items() if readers[name] and name not in program.outputs]
    changed = True
    while changed:
        changed = False
        for family in reversed(inner):
            first, *others = (
                _at_the_cell(family, read, guards + demands[reader])
                for reader, read, guards in readers[family.name]
            )
            common = tuple(each for each in first if all(each in other for other in others))
            changed |= set(common) != set(demands[family.name])
            demands[family.name] = common
    return {name: conditions for name, conditions in demands.items() if conditions}


def _guarded_reads(node: Expr, below: list[Mapping[Read, _Conditions]]) -> Mapping[Read, _Conditions]:
    """Each read, with the tests of data that hold wherever it happens. `below` is for the children."""
    found: dict[Read, _Conditions] = {node: ()} if isinstance(node, Read) else {}
    for inner, test in zip(below, _tests_for_children(node), strict=True):
        added = tuple(each for each in conjuncts(test) if reads(each) and free_indices(each))
        for read, guards in inner.items():
            guards += added
            found[read] = tuple(dict.fromkeys(each for each in found.get(read, guards) if each in guards))
    return found


def _tests_for_children(node: Expr) -> list[Expr]:
    match node:
        case Select(condition):
            return [TRUE, condition, build.op("not", condition)]
        case Reduce(_, name, start, stop, _, where):
            inside = build.all_of([build.op("le", start, index(name)), build.op("lt", index(name), stop)])
            return [TRUE, TRUE, build.all_of([inside, where]), inside]
    return [TRUE] * len(children(node))


def _at_the_cell(family: Family, read: Read, conditions: _Conditions) -> _Conditions:
    """Those that the cell which is read settles, in the indices of its family."""
    own = {
        name: index(axis)
        for axis, at in zip(family.indices, read.subscripts, strict=True)
        for name in free_indices(at)
        if at == index(name)
    }
    values = {Variable(name): at for name, at in own.items()}
    settled = (substitute(each, values) for each in conditions if free_indices(each) <= own.keys())
    return tuple(dict.fromkeys(settled))
