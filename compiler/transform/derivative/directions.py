"""Finds the order of new recurrences, and marks the axes that run backward."""

from collections.abc import Collection
from dataclasses import replace

from einc.compiler.analysis.dependences import dependences_of
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.order import Search
from einc.compiler.analysis.sites import sites
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.transform.editing import recurrences


def directed(program: Program, added: Collection[str], facts: Facts) -> Program | None:
    """The program with `reverse` set on the added families, or None if they have no legal order."""
    circles = {name: circle for name, circle in recurrences(program).items() if not circle.isdisjoint(added)}
    families = [program.families[name] for name in program.families if name in circles]
    equations = [equation for family in families for equation in family.equations]
    reads = [
        site
        for equation in equations
        for site in sites(program.families[equation.family], equation, facts.terms)
        if site.read.array in circles[equation.family]
    ]
    free = {family.name: range(len(family.indices)) for family in families}
    levels = Search(lambda *_: True).levels(equations, dependences_of(reads, program, facts), free)
    if levels is None:
        return None
    backward: dict[Equation, frozenset[int]] = dict.fromkeys(equations, frozenset())
    for level in levels:
        for equation in level.component if level.time.reverse else ():
            backward[equation] |= {level.time.axes[equation.family]}
    marked = {
        family.name: replace(
            family, equations=tuple(replace(e, reverse=backward[e]) for e in family.equations)
        )
        for family in families
        if family.name in added
    }
    return replace(program, families={**program.families, **marked})
