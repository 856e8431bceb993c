"""Which cells of which equation each read takes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count

import networkx as nx

from einc.compiler.analysis import formulas
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.formulas import Formula, all_of, conjuncts, equal
from einc.compiler.analysis.regions import Boxes
from einc.compiler.analysis.sites import Site, all_sites
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import Affine, Read, Variable, index, integer

# A reach beyond this is stated in sizes where that is possible.
_LONGEST_FIXED_REACH = 2**20
_DISTANCE = Variable("#distance")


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
    _reach: dict[tuple[int, int, bool], Affine | None] = field(default_factory=dict, init=False, repr=False)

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

    def reach(self, writer_axis: int, reader_axis: int, reverse: bool) -> Affine | None:
        """At most how many steps back it reads. At sizes for which it reads nothing, this may be negative."""
        key = writer_axis, reader_axis, reverse
        if key not in self._reach:
            back = self.site.steps_back(*key)
            self._reach[key] = self._fixed_reach(back) or self._sized_reach(back, reader_axis)
        return self._reach[key]

    def _fixed_reach(self, back: Affine) -> Affine | None:
        def within(steps: int) -> bool:
            return self.facts.holds(-back + steps, (self.relation,))

        if not back.terms:
            return back
        if not within(_LONGEST_FIXED_REACH):
            return None
        high = next(2**power - 1 for power in count() if within(2**power - 1))
        low = (high + 1) // 2
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if within(middle) else (middle + 1, high)
        return integer(high)

    def _sized_reach(self, back: Affine, reader_axis: int) -> Affine | None:
        if not traversal.free_indices(back):
            return back
        own = self.site.family.indices[reader_axis]
        # A bound in the sizes of the axis itself says only that all earlier steps may be read.
        ends = [bound for bound in self.reader.domain if bound.coefficient(own)]
        length = {variable for bound in ends for variable, n in bound.terms if n > 0}
        proved = [
            bound for bound in self._reach_bounds(back) if self.facts.holds(bound - back, (self.relation,))
        ]
        proved.sort(key=lambda bound: (len(length & traversal.variables(bound)), len(bound.terms)))
        best = None
        for bound in proved:
            if best is None or self.facts.holds(best - bound):
                best = bound
        return best

    def _reach_bounds(self, back: Affine) -> Iterator[Affine]:
        """Candidates, from the convex part of the relation with each of its alternatives in turn."""
        terms = self.facts.terms
        inner = terms.closure(formulas.variables(all_of((self.relation, back))), through_sizes=False)
        definitions = (terms.meaning(variable).definition for variable in inner if not variable.is_size)
        whole = all_of((equal(index(_DISTANCE.name), back), self.relation, *definitions))
        convex = [part for part in conjuncts(whole) if isinstance(part, Affine)]
        options = [o for part in conjuncts(whole) if isinstance(part, formulas.AnyOf) for o in part.parts]
        for option in (formulas.ALWAYS, *options[:8]):
            members = [*convex, *(part for part in conjuncts(option) if isinstance(part, Affine))]
            for bound in self.facts.project(members, (_DISTANCE.name,)):
                if bound.coefficient(_DISTANCE.name) < 0:
                    yield bound.substitute({_DISTANCE: integer(0)})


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
