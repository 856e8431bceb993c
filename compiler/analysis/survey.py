"""A program with what several checks need to know about it, each worked out once."""

from functools import cached_property

import networkx as nx

from einc.compiler.analysis.dependences import Dependence, dependences_of
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.sites import Site, all_sites
from einc.compiler.ir.equations import Program


class Survey:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.facts = Facts(program)

    def of(self, program: Program) -> "Survey":
        return self if program is self.program else Survey(program)

    @cached_property
    def sites(self) -> list[Site]:
        return all_sites(self.program, self.facts.terms)

    @staticmethod
    def on_circles(sites: list[Site]) -> list[Site]:
        """Those of the reads that lie on a circle of families."""
        reads: nx.DiGraph[str] = nx.DiGraph()
        reads.add_edges_from((site.read.array, site.family.name) for site in sites)
        components = nx.strongly_connected_components(reads)
        numbers = {name: number for number, names in enumerate(components) for name in names}
        return [site for site in sites if numbers[site.read.array] == numbers[site.family.name]]

    def dependences(self, sites: list[Site]) -> list[Dependence]:
        return dependences_of(sites, self.program, self.facts)
