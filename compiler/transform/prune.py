"""Drop the families that no output, check or assertion needs."""

from dataclasses import replace

import networkx as nx

from einc.compiler.ir.equations import Program
from einc.compiler.ir.traversal import sizes_in
from einc.compiler.transform.editing import uses


def prune(program: Program) -> Program:
    live = needed(program, uses(program))
    return replace(program, families={n: family for n, family in program.families.items() if n in live})


def needed(program: Program, graph: "nx.DiGraph[str]") -> set[str]:
    pending = [
        *program.outputs,
        *(given.name for given in program.inputs),
        *sizes_in(*program.checks),
        *(name for name, family in program.families.items() if family.required),
    ]
    found = set(pending)
    while pending:
        used = set(graph.predecessors(pending.pop())) - found
        found |= used
        pending += used
    return found
