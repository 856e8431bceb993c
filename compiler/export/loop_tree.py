"""Which equations share a loop, and in what order everything is computed.

Unlike machine code, a tensor program is fastest with as little as possible in its loops. So a loop holds a
recurrence, and beyond that only what would otherwise need an array far larger than the arguments.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import networkx as nx

from einc.compiler.analysis.dependences import Dependence, circles, dependences
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.order import Free, TimeAxis
from einc.compiler.export.hoisting import grows, slides
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import Affine, index
from einc.compiler.ir.intervals import ends
from einc.compiler.ir.traversal import free_indices
from einc.compiler.transform.editing import sizes_used
from einc.compiler.transform.timelines import preferred_time_axis


@dataclass(frozen=True, eq=False, repr=False)
class Recurrence:
    """A loop. One that `can_stop` computes nothing new that is read once the flags of its `until` are set."""

    time: TimeAxis
    equations: tuple[Equation, ...]
    body: tuple["Item", ...]
    can_stop: bool


Item: TypeAlias = Equation | Recurrence


def loop_tree(program: Program, facts: Facts, whole_steps: bool) -> tuple[Item, ...]:
    tree = _Tree(program, facts)
    free = {name: range(len(family.indices)) for name, family in program.families.items()}
    graph = tree.groups(program.equations, tree.edges, free)
    _Gathering(tree, graph).run(whole_steps)
    return tree.items(graph, tree.edges, free)


def axis_range(program: Program, facts: Facts, equation: Equation, axis: int) -> tuple[Affine, Affine]:
    """A start and a stop, made of sizes, that enclose an equation's cells along an axis."""
    family = program.families[equation.family]
    name = family.indices[axis]
    own = ends((member for member in equation.domain if free_indices(member) == {name}), name)
    starts, stops = own if all(own) else ends(facts.project(equation.domain, (name,)), name)
    start, stop = family.lower[axis], family.upper[axis]
    tight_start = next((s for s in starts if all(facts.holds(s - other) for other in starts)), None)
    tight_stop = next((s for s in stops if all(facts.holds(other - s) for other in stops)), None)
    return tight_start or next(iter(starts), start), tight_stop or next(iter(stops), stop)


# networkx puts its nodes in messages, and the text of a shared expression can be exponentially long.
@dataclass(eq=False, repr=False)
class _Group:
    equations: list[Equation]
    time: TimeAxis | None = None


class _Tree:
    def __init__(self, program: Program, facts: Facts) -> None:
        self.program, self.facts = program, facts
        self.edges = dependences(program, facts)
        self.place = {equation: number for number, equation in enumerate(program.equations)}
        self.readers: dict[str, list[Dependence]] = defaultdict(list)
        self.sources: dict[Equation, list[Dependence]] = defaultdict(list)
        for edge in self.edges:
            self.readers[edge.writer.family].append(edge)
            self.sources[edge.reader].append(edge)

    def groups(
        self, equations: Sequence[Equation], edges: Sequence[Dependence], free: Free
    ) -> "nx.DiGraph[_Group]":
        families = self.program.families
        group_of = {equation: _Group([equation]) for equation in equations}
        for component, _ in circles(equations, edges):
            time = preferred_time_axis(self.program, component, edges, free)
            group_of.update(dict.fromkeys(component, _Group(component, time)))
        links = [(edge.writer, edge.reader) for edge in edges]
        for equation in equations:
            sizes = (name for name in sizes_used(families[equation.family], equation) if name in families)
            links += ((each, equation) for name in sizes for each in families[name].equations)
        graph: nx.DiGraph[_Group] = nx.DiGraph()
        graph.add_nodes_from(group_of.values())
        for first, second in links:
            if first in group_of and group_of[first] is not group_of[second]:
                graph.add_edge(group_of[first], group_of[second])
        return graph

    def items(self, graph: "nx.DiGraph[_Group]", edges: Sequence[Dependence], free: Free) -> tuple[Item, ...]:
        def rank(group: _Group) -> tuple[bool, int]:
            family = self.program.families[group.equations[0].family]
            return bool(family.indices) or family.dtype != "i64", self.place[group.equations[0]]

        # Sizes come first: any equation may need the extents of what it reads.
        order = nx.lexicographical_topological_sort(graph, key=rank)
        return tuple(self._item(group, edges, free) for group in order)

    def _item(self, group: _Group, edges: Sequence[Dependence], free: Free) -> Item:
        if group.time is None:
            return group.equations[0]
        equations = sorted(group.equations, key=self.place.__getitem__)
        members = set(equations)
        within = group.time.same_step([e for e in edges if e.writer in members and e.reader in members])
        inner = group.time.leaves(free)
        body = self.items(self.groups(equations, within, inner), within, inner)
        return Recurrence(group.time, tuple(equations), body, self.can_stop(equations, group.time))

    def can_stop(self, equations: Sequence[Equation], time: TimeAxis) -> bool:
        families, members = self.program.families, set(equations)
        settled = {
            name
            for name, axis in time.axes.items()
            if (settling := families[name].settling) and settling.axis == axis and settling.flag in time.axes
        }
        unseen = all(
            name not in self.program.outputs and all(edge.reader in members for edge in self.readers[name])
            for name in time.axes.keys() - settled
        )
        same_cells_at_each_step = all(
            len(free_indices(member)) == 1
            for equation in equations
            for member in equation.domain
            if member.coefficient(families[equation.family].indices[time.axes[equation.family]])
        )
        return bool(settled) and unseen and same_cells_at_each_step


class _Gathering:
    """Adds to the outermost loops."""

    def __init__(self, tree: _Tree, graph: "nx.DiGraph[_Group]") -> None:
        self._tree, self._graph = tree, graph
        self._families, self._outputs = tree.program.families, tree.program.outputs

    def run(self, whole_steps: bool) -> None:
        loops = [group for group in nx.topological_sort(self._graph) if group.time]
        stopping = {
            group for group in loops if group.time and self._tree.can_stop(group.equations, group.time)
        }
        for place, group in enumerate(loops):
            for other in loops[place + 1 :]:
                apart = (
                    group in stopping
                    or other in stopping
                    or not all(g in self._graph for g in (group, other))
                )
                if not apart and other.time and self._are_one_recurrence(group, other):
                    self._merge(group, other, other.time.axes)
        for group in filter(self._graph.has_node, loops):
            if group not in stopping:
                self._add_readers(group)
        for group in filter(self._graph.has_node, loops):
            self._add_sources(group, whole_steps, group in stopping)

    def _merge(self, group: _Group, other: _Group, axes: Mapping[str, int]) -> None:
        assert group.time
        group.equations = group.equations + other.equations
        group.time = TimeAxis({**group.time.axes, **axes}, group.time.reverse)
        nx.contracted_nodes(self._graph, group, other, self_loops=False, copy=False)

    def _range(self, equation: Equation, axis: int) -> tuple[Affine, Affine]:
        return axis_range(self._tree.program, self._tree.facts, equation, axis)

    def _runs_along(self, group: _Group, equation: Equation, axis: int) -> bool:
        """Whether the equation has the loop's steps, give or take one at each end."""
        assert group.time
        first = group.equations[0]
        pairs = zip(
            self._range(first, group.time.axes[first.family]), self._range(equation, axis), strict=True
        )
        return all(not (a - b).terms and abs((a - b).constant) <= 1 for a, b in pairs)

    def _lag(self, edge: Dependence, axes: Mapping[str, int], reverse: bool) -> int:
        """How many steps back a read looks, or a negative number if that is ahead or not fixed."""
        at = edge.read.subscripts[axes[edge.writer.family]]
        if not isinstance(at, Affine):
            return -1
        lag = index(self._families[edge.reader.family].indices[axes[edge.reader.family]]) - at
        return -1 if lag.terms else -lag.constant if reverse else lag.constant

    def _reads_of(self, readers: Iterable[Equation], writers: Iterable[Equation]) -> list[Dependence]:
        wanted = set(writers)
        return [edge for reader in readers for edge in self._tree.sources[reader] if edge.writer in wanted]

    def _are_one_recurrence(self, first: _Group, second: _Group) -> bool:
        """Whether two loops are parts of one state, and not layers with work to do in between."""
        assert first.time and second.time
        if first.time.reverse != second.time.reverse or first.time.axes.keys() & second.time.axes.keys():
            return False
        if not all(self._runs_along(first, e, second.time.axes[e.family]) for e in second.equations):
            return False
        between = (group for group in self._graph.successors(first) if group is not second)
        if nx.has_path(self._graph, second, first) or any(
            nx.has_path(self._graph, g, second) for g in between
        ):
            return False
        axes = {**first.time.axes, **second.time.axes}
        return all(
            self._lag(edge, axes, first.time.reverse) >= 0
            and free_indices(edge.read) <= set(edge.site.family.indices)
            for edge in self._reads_of(second.equations, first.equations)
        )

    def _lone_equation(self, group: _Group) -> Equation | None:
        equation = group.equations[0]
        return None if group.time or len(self._families[equation.family].equations) > 1 else equation

    def _add_readers(self, group: _Group) -> None:
        """Take in what boils the states down, where the loop then need not give their histories."""
        assert group.time
        axes, later = dict(group.time.axes), nx.descendants(self._graph, group)
        members = list(group.equations)
        able: dict[Equation, _Group] = {}
        for other in filter(later.__contains__, nx.topological_sort(self._graph)):
            equation = self._lone_equation(other)
            waits = (g for g in self._graph.predecessors(other) if g in later and g.equations[0] not in able)
            if equation is None or any(waits):
                continue
            reads = self._reads_of([equation], members)
            for axis in range(len(self._families[equation.family].indices)):
                trial = axes | {equation.family: axis}
                follows = all(self._lag(edge, trial, group.time.reverse) >= 0 for edge in reads)
                if reads and follows and self._runs_along(group, equation, axis):
                    axes, able[equation] = trial, other
                    members.append(equation)
                    break
        absorbing = set(group.equations)

        def is_spared(name: str) -> bool:
            return name not in self._outputs and all(
                edge.reader in absorbing or not free_indices(edge.read.subscripts[axes[name]])
                for edge in self._tree.readers[name]
            )

        for equation in reversed(able):
            if self._shrinks(equation, members) or is_spared(equation.family):
                absorbing.add(equation)
        for equation, other in able.items():
            reads = self._reads_of([equation], group.equations)
            if equation in absorbing and any(is_spared(edge.writer.family) for edge in reads):
                before = nx.ancestors(self._graph, other)
                for each, joining in able.items():
                    if joining in before or joining is other:
                        self._merge(group, joining, {each.family: axes[each.family]})

    def _shrinks(self, equation: Equation, members: Sequence[Equation]) -> bool:
        rank = len(self._families[equation.family].indices)
        read = {edge.writer.family for edge in self._reads_of([equation], members)}
        ranks = [len(self._families[name].indices) for name in read]
        return max(ranks) > rank or ranks.count(rank) > 1

    def _add_sources(self, group: _Group, whole_steps: bool, can_stop: bool) -> None:
        """Take in what only the loop reads, a step at a time, if it is large or the loop may stop early."""
        assert group.time
        axes, members = dict(group.time.axes), set(group.equations)
        able: dict[Equation, _Group] = {}
        for other in reversed(list(nx.topological_sort(self._graph))):
            equation = self._lone_equation(other)
            if equation is None or equation.family in self._outputs:
                continue
            reads = self._tree.readers[equation.family]
            if not reads or not all(edge.reader in members for edge in reads):
                continue
            indices = self._families[equation.family].indices
            for axis, name in enumerate(indices):
                trial = axes | {equation.family: axis}
                in_step = all(self._lag(edge, trial, group.time.reverse) == 0 for edge in reads)
                needs_others = not can_stop and slides(equation.body, name, frozenset(indices))
                if in_step and not needs_others and self._runs_along(group, equation, axis):
                    axes, able[equation] = trial, other
                    members.add(equation)
                    break
        for equation in reversed(able):
            indices = self._families[equation.family].indices
            is_large = grows(equation.body, indices[axes[equation.family]], frozenset(indices))
            if whole_steps or can_stop or is_large or self._reads_of([equation], group.equations):
                self._merge(group, able[equation], {equation.family: axes[equation.family]})
