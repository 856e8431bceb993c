"""Which cells of which equation each read takes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import networkx as nx

from einc.compiler.analysis import formulas
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.formulas import Formula, all_of, equal
from einc.compiler.analysis.regions import Boxes
from einc.compiler.analysis.sites import Site, all_sites
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import Read


@dataclass(frozen=True, eq=False)
class Dependence:
    """The points of a site, `relation`, at which its read takes a cell that `writer` defines.

    `pinned` holds the pairs of a writer's and a reader's axis that `same_step` has made equal.
    """

    writer: Equation
    site: Site
    relation: Formula = field(repr=False)
    facts: Facts = field(repr=False)
    pinned: frozenset[tuple[int, int]] = frozenset()
    _never_forward: dict[tuple[int, int, bool], bool] = field(default_factory=dict, init=False, repr=False)
    _same_step: dict[tuple[int, int], "Dependence | None"] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def reader(self) -> Equation:
        return self.site.equation

    @property
    def read(self) -> Read:
        return self.site.read

    def never_forward(self, writer_axis: int, reader_axis: int, reverse: bool) -> bool:
        key = writer_axis, reader_axis, reverse
        if key not in self._never_forward:
            back = self.site.steps_back(*key)
            is_fixed = not back.terms
            holds = back.constant >= 0 if is_fixed else self.facts.holds(back, (self.relation,))
            self._never_forward[key] = holds
        return self._never_forward[key]

    def always_same(self, writer_axis: int, reader_axis: int) -> bool:
        return all(self.never_forward(writer_axis, reader_axis, reverse) for reverse in (False, True))

    def same_step(self, writer_axis: int, reader_axis: int) -> "Dependence | None":
        """The pairs of cells at equal positions along these axes."""
        key = writer_axis, reader_axis
        if key not in self._same_step:
            same = self.where(equal(self.site.steps_back(*key, False), 0))
            self._same_step[key] = same and replace(same, pinned=self.pinned | {key})
        return self._same_step[key]

    def where(self, condition: Formula) -> "Dependence | None":
        if condition is formulas.ALWAYS:
            return self
        relation = all_of((condition, self.relation))
        return None if self.facts.is_empty((relation,)) else replace(self, relation=relation)


def dependences(program: Program, facts: Facts) -> list[Dependence]:
    """Those between equations, which must be disjoint. Uses of a size are not among them."""
    return dependences_of(all_sites(program, facts.terms), program, facts)


def dependences_of(reads: Iterable[Site], program: Program, facts: Facts) -> list[Dependence]:
    boxes = cache(lambda name: Boxes(program.families[name]))
    found = []
    for site in reads:
        if site.read.array in program.families:
            family = program.families[site.read.array]
            cell = site.cell_of(family)
            for writer in boxes(family.name).around(site.position):
                relation = all_of((*(bound.substitute(cell) for bound in writer.domain), site.guard))
                if not facts.is_empty((relation,)):
                    found.append(Dependence(writer, site, relation, facts))
    return found


def graph(equations: Iterable[Equation], edges: Iterable[Dependence]) -> "nx.MultiDiGraph[Equation]":
    """An edge leads from the writer to the reader, and its key is the dependence."""
    result: nx.MultiDiGraph[Equation] = nx.MultiDiGraph()
    result.add_nodes_from(equations)
    for edge in edges:
        if edge.writer in result and edge.reader in result:
            result.add_edge(edge.writer, edge.reader, edge)
    return result


def circles(
    equations: Sequence[Equation], edges: Sequence[Dependence]
) -> list[tuple[list[Equation], list[Dependence]]]:
    """The strongly connected components that have edges, each with those edges, all in the order given."""
    components = nx.strongly_connected_components(graph(equations, edges))
    numbers = {equation: number for number, members in enumerate(components) for equation in members}
    found: dict[int, tuple[list[Equation], list[Dependence]]] = {}
    for equation in equations:
        found.setdefault(numbers[equation], ([], []))[0].append(equation)
    for edge in edges:
        if edge.writer in numbers and numbers[edge.writer] == numbers.get(edge.reader):
            found[numbers[edge.writer]][1].append(edge)
    return [(members, inner) for members, inner in found.values() if inner]
