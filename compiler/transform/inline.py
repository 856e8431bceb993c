"""Replace reads of a family by its body, where that repeats no real work.

    v[i] = x[i] - m; s = sum[i](v[i] * v[i])      ->      s = sum[i]((x[i] - m) * (x[i] - m))

A family with one equation has that body at every cell that may be read, so the values are the same.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache

import networkx as nx

from einc.compiler.analysis.dependences import dependences_of
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.sites import all_sites
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Affine, Expr, Read, Reduce, Variable
from einc.compiler.ir.traversal import children, free_indices, reads, substitute, walk
from einc.compiler.transform.editing import arithmetic, pinned, recurrences, uses, with_reads

_FREE_ARITHMETIC = 2
_MOST_VISITS = 3
_LARGEST_BODY = 200
# Dearer work stays out of a recurrence, where it could not be done for many steps at once.
_ARITHMETIC_IN_A_STEP = 8


def inline(program: Program) -> Program:
    graph, circles = uses(program), recurrences(program)
    families = _without_unread_holes(program, circles)
    for name in program.families:
        family = families[name]
        if name in program.outputs or graph.has_edge(name, name) or not _is_plain(family):
            continue
        readers = [families[reader] for reader in graph.successors(name)]
        body = family.equations[0].body
        enters_a_step = name not in circles and any(reader.name in circles for reader in readers)
        is_rescaled_state = (
            name in circles and _is_rescaled(family) and _visits(name, readers) <= _MOST_VISITS
        )
        if not (_is_free(body) or is_rescaled_state) and not (
            (_visits(name, readers) == 1 or _is_shared_by_clauses(family, readers))
            and not any(isinstance(node, Reduce) for node in walk(body))
            and not (enters_a_step and arithmetic(body) > _ARITHMETIC_IN_A_STEP)
            and not _prolongs_history(family, readers[0], graph, circles)
        ):
            continue
        for reader in readers:
            families[reader.name] = _inlined(family, reader)
            graph.add_edges_from([(source, reader.name) for source in graph.predecessors(name)])
        graph.remove_node(name)
        del families[name]
    return replace(program, families=families)


def _without_unread_holes(program: Program, circles: Collection[str]) -> dict[str, Family]:
    """A part of a step that is defined only inside a grid has zeros round it, which seldom matter."""
    graph, families = uses(program), dict(program.families)
    holed = [
        family
        for name, family in program.families.items()
        if name in circles and name not in program.outputs and not graph.has_edge(name, name)
        if len(family.equations) > 1 and sum(build.literal(e.body) is None for e in family.equations) == 1
    ]
    if holed:
        facts, names = Facts(program), {family.name for family in holed}
        sites = (site for site in all_sites(program, facts.terms) if site.read.array in names)
        needed = {edge.writer for edge in dependences_of(sites, program, facts)}
        for family in holed:
            kept = tuple(e for e in family.equations if e in needed or build.literal(e.body) is None)
            if len(kept) == 1:
                families[family.name] = replace(family, equations=kept, partial=True)
    return families


def _is_plain(family: Family) -> bool:
    return (
        bool(family.indices)
        and len(family.equations) == 1
        and not (family.required or family.settling)
        and sum(1 for _ in walk(family.equations[0].body)) <= _LARGEST_BODY
    )


def _prolongs_history(
    family: Family, reader: Family, graph: "nx.DiGraph[str]", circles: Mapping[str, frozenset[str]]
) -> bool:
    """Whether a reader that runs after a recurrence would need the recurrence's own steps instead."""
    cells = [
        read for equation in reader.equations for read in reads(equation.body) if read.array == family.name
    ]
    in_step = all(isinstance(at, Affine) and all(n > 0 for _, n in at.terms) for at in cells[0].subscripts)
    if in_step and reader.name not in circles:
        return False
    own = circles.get(reader.name, frozenset())
    return family.name not in own and any(name in circles for name in nx.ancestors(graph, family.name))


def _is_free(body: Expr) -> bool:
    return arithmetic(body) <= _FREE_ARITHMETIC and len({r for r in reads(body) if r.subscripts}) <= 1


def _is_rescaled(family: Family) -> bool:
    """Whether it does little, with smaller arrays or with just one that changes along its last axis."""
    body = family.equations[0].body
    moving = {read for read in reads(body) if family.indices[-1] in free_indices(read)}
    are_smaller = all(len(read.subscripts) < len(family.indices) for read in moving)
    return arithmetic(body) <= _FREE_ARITHMETIC and (len(moving) == 1 or are_smaller)


def _visits(name: str, readers: list[Family]) -> float:
    """How often a cell is read: once by each read that reaches another at each point of its loops."""
    found = {
        (equation, read): scope <= free_indices(read)
        for reader in readers
        for equation in reader.equations
        for read, scope in _reads_in_scope(equation.body, frozenset(reader.indices), set())
        if read.array == name
    }
    return len(found) if all(found.values()) else math.inf


def _is_shared_by_clauses(family: Family, readers: list[Family]) -> bool:
    """Whether it is light, and each cell of its one reader takes at most one of its cells, as at an edge."""
    if len(readers) != 1 or arithmetic(family.equations[0].body) > _ARITHMETIC_IN_A_STEP:
        return False
    (reader,) = readers
    for equation in reader.equations:
        moving = frozenset(reader.indices).difference(pinned(reader, equation))
        found = {
            pair for pair in _reads_in_scope(equation.body, moving, set()) if pair[0].array == family.name
        }
        if len(found) > 1 or not all(scope <= free_indices(read) for read, scope in found):
            return False
    return True


def _reads_in_scope(
    node: Expr, scope: frozenset[str], seen: set[tuple[int, frozenset[str]]]
) -> Iterator[tuple[Read, frozenset[str]]]:
    # One index that the node misses tells as much as many, whose combinations would be too many to visit.
    if not scope <= free_indices(node):
        scope = scope & free_indices(node) | {"#missed"}
    if (id(node), scope) not in seen:
        seen.add((id(node), scope))
        if isinstance(node, Read):
            yield node, scope
        for child in children(node):
            yield from _reads_in_scope(
                child, scope | {node.index} if isinstance(node, Reduce) else scope, seen
            )


def _inlined(family: Family, reader: Family) -> Family:
    @cache
    def body_at(read: Read) -> Expr:
        values = dict(zip(map(Variable, family.indices), read.subscripts, strict=True))
        return substitute(family.equations[0].body, values)

    return with_reads(reader, {family.name}, body_at)
