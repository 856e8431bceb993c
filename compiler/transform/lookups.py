"""Compute only the cells of a table that a later walk looks up.

    back[t, s] = argmax[r](best[t - 1, r] + step[r, s]);  path[t] = back[t + 1, path[t + 1]]

    path[t] = argmax[r](best[t, r] + step[r, path[t + 1]])

What the table was made from is then kept in its place, so that must be no larger.
"""

from dataclasses import replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Check, Expr, Read, Reduce, Variable
from einc.compiler.ir.intervals import reads_in_reductions
from einc.compiler.ir.traversal import free_indices, reads, replaced, substitute, walk
from einc.compiler.transform.editing import between, recurrences, with_bodies
from einc.compiler.transform.naming import unshadowed
from einc.runtime.signature import ITEM_BYTES


def look_up_on_demand(program: Program) -> Program:
    cells = reads(*(equation.body for equation in program.equations))
    for name in dict.fromkeys(read.array for read in cells if _is_opaque(read)):
        table = program.families.get(name)
        if table and _is_dear(program, table) and (lookup := _only_lookup(program, name)):
            program = _without(program, table, *lookup)
    return program


def _is_opaque(read: Read) -> bool:
    return not all(isinstance(at, Affine) for at in read.subscripts)


def _is_dear(program: Program, table: Family) -> bool:
    """Whether a table is better left out: it takes a reduction for each cell, and saves no memory."""
    nodes = list(walk(*(equation.body for equation in table.equations)))
    names = {node.array for node in nodes if isinstance(node, Read)} & program.families.keys()
    sources = [program.families[name] for name in names]
    return (
        not (table.name in program.outputs or table.required or table.settling)
        and any(isinstance(node, Reduce) for node in nodes)
        and not any(isinstance(node, Check) and reads(node.condition) for node in nodes)
        and all(len(source.indices) <= len(table.indices) for source in sources)
        and sum(ITEM_BYTES[s.dtype] for s in sources if len(s.indices) == len(table.indices))
        <= ITEM_BYTES[table.dtype]
        and table.name not in recurrences(program)
    )


def _only_lookup(program: Program, name: str) -> tuple[Equation, Read] | None:
    """The one read of a table, if each cell of its reader has rows of the table to itself."""
    found = [
        (equation, read, around)
        for equation in program.equations
        for read, around in reads_in_reductions(equation.body, all_ranges=False)
        if read.array == name
    ]
    match found:
        case [(equation, read, ())]:
            own = {free_indices(at) for at in read.subscripts if isinstance(at, Affine)}
            if all(frozenset({axis}) in own for axis in program.families[equation.family].indices):
                return equation, read
    return None


def _without(program: Program, table: Family, reader: Equation, read: Read) -> Program:
    facts, inside = Facts(program), between(table.indices, table.lower, table.upper)
    at: dict[Variable, Expr] = dict(zip(map(Variable, table.indices), read.subscripts, strict=True))
    value = None
    for equation in table.equations:
        members = [substitute(member, at) for member in facts.simplify(equation.domain, inside)]
        if facts.is_empty((*reader.domain, *(member for member in members if isinstance(member, Affine)))):
            continue
        body = substitute(equation.body, at)
        applies = build.all_of(build.op("le", Affine(), member) for member in members)
        value = body if value is None else build.select(applies, body, value)
    if value is None:
        return program
    families = {name: family for name, family in program.families.items() if name != table.name}
    families[reader.family] = unshadowed(
        with_bodies(
            families[reader.family], lambda e: replaced(e.body, {read: value}) if e is reader else e.body
        )
    )
    return replace(program, families=families)
