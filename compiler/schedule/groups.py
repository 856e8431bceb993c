"""Which equations share a loop.

Equations that need each other must share a time loop. Others join it where every read still follows its
write, and neighbours with the same independent axes are then fused along those.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import networkx as nx

from einc.compiler.analysis.dependences import Dependence, circles
from einc.compiler.analysis.facts import Facts
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import Affine, Read, Variable, index
from einc.compiler.ir.phases import FIRST_STEP
from einc.compiler.ir.traversal import free_indices, sizes_in
from einc.compiler.transform.contractions import products
from einc.compiler.transform.editing import arithmetic
from einc.compiler.transform.timelines import breadth, preferred_time_axis

# One axis of each family, by name.
Axis = Mapping[str, int]
MayFuse = Callable[["Grouping", Sequence[Equation]], bool]

# Beyond this many equations in a loop, compile time grows faster than fusing them saves.
_LARGEST_FUSION = 96
_DEAR_BESIDE_A_TILE = 12


# networkx puts its nodes in messages, and the text of a shared expression can be exponentially long.
@dataclass(eq=False, repr=False)
class Group:
    equations: list[Equation]
    time: Axis | None = None
    reverse: bool = False
    by_rows: bool = False


class Grouping:
    """The groups among `equations`, for loops over their `free` axes.

    `edges` are the dependences inside one iteration of the loops around. The second equation of a pair in
    `waits` must not begin before the first has ended.
    """

    def __init__(
        self,
        program: Program,
        facts: Facts,
        equations: Sequence[Equation],
        edges: Sequence[Dependence],
        free: Mapping[str, Sequence[int]],
        waits: Iterable[tuple[Equation, Equation]] = (),
        may_fuse: MayFuse | None = None,
    ) -> None:
        self._may_fuse = may_fuse
        self.program, self.facts, self.free = program, facts, free
        self.place = {equation: number for number, equation in enumerate(equations)}
        self.touching: dict[Equation, list[Dependence]] = defaultdict(list)
        for edge in edges:
            for end in {edge.writer, edge.reader}:
                self.touching[end].append(edge)
        self.group_of = {equation: Group([equation]) for equation in equations}
        for component, _ in circles(equations, edges):
            time = preferred_time_axis(program, component, edges, free)
            axes = {equation.family: time.axes[equation.family] for equation in component}
            self.group_of.update(dict.fromkeys(component, Group(component, axes, time.reverse)))
        self.graph: nx.DiGraph[Group] = nx.DiGraph()
        self.graph.add_nodes_from(self.group_of.values())
        for edge in edges:
            self._link(self.group_of[edge.writer], self.group_of[edge.reader], fusable=True)
        for first, second in waits:
            self._link(self.group_of[first], self.group_of[second], fusable=False)
        self._grow_time_loops()

    def fuse(self) -> None:
        for whole in (True, False):
            self._fuse_independent(whole)
        self._fuse_edges()

    def edges_within(self, equations: Sequence[Equation]) -> list[Dependence]:
        members = set(equations)
        return [
            e
            for reader in equations
            for e in self.touching[reader]
            if e.reader is reader and e.writer in members
        ]

    def independent_axes(self, equations: Sequence[Equation]) -> list[Axis]:
        """The axes along which every read among `equations` is at the reader's own position."""
        edges = self.edges_within(equations)
        seed = equations[-1].family
        families = {equation.family for equation in equations}
        found: list[Axis] = []
        for axis in (self._spread({seed: own}, edges) for own in self.free[seed]):
            # Both axes of a diagonal lead to one axis of its reader, which only one loop can take.
            if axis and families <= axis.keys() and all(axis.items().isdisjoint(a.items()) for a in found):
                found.append(axis)
        return found

    def shared_axes(self, group: Group) -> list[Axis]:
        """The independent axes for the group's loops."""
        axes = self.independent_axes(group.equations)
        return axes[:1] if group.by_rows else axes

    def _spread(self, axis: dict[str, int], edges: Sequence[Dependence]) -> Axis | None:
        """Unlike `order.alignments`, it asks the solver nothing: each trial of a fusion comes here."""
        pending = list(edges)
        while reached := [e for e in pending if e.writer.family in axis or e.reader.family in axis]:
            pending = [e for e in pending if e.writer.family not in axis and e.reader.family not in axis]
            for edge in reached:
                writer, reader = edge.writer.family, edge.reader.family
                names = self.program.families[reader].indices
                pairs = [
                    (w, r)
                    for w in ([axis[writer]] if writer in axis else self.free[writer])
                    for r in ([axis[reader]] if reader in axis else self.free[reader])
                    if edge.read.subscripts[w] == index(names[r])
                ]
                if len(pairs) != 1:
                    return None
                axis[writer], axis[reader] = pairs[0]
        return axis

    def _link(self, first: Group, second: Group, fusable: bool) -> None:
        if first is not second:
            before = self.graph.get_edge_data(first, second) or {"fusable": True}
            self.graph.add_edge(first, second, fusable=fusable and before["fusable"])

    def _may_merge(self, a: Group, b: Group) -> bool:
        """Whether nothing has to run between the two, and the target wants them together."""
        for first, second in ((a, b), (b, a)):
            if self.graph.has_edge(first, second) and not self.graph.edges[first, second]["fusable"]:
                return False
            pending = [group for group in self.graph.successors(first) if group is not second]
            seen = set(pending)
            while pending:
                later = set(self.graph.successors(pending.pop())) - seen
                if second in later:
                    return False
                seen |= later
                pending += later
        return self._may_fuse is None or self._may_fuse(self, self._together(a, b))

    def _merge(self, kept: Group, gone: Group) -> None:
        kept.equations = self._together(kept, gone)
        self.group_of.update(dict.fromkeys(gone.equations, kept))
        for first, _, link in self.graph.in_edges(gone, data=True):
            self._link(first, kept, link["fusable"])
        for _, second, link in self.graph.out_edges(gone, data=True):
            self._link(kept, second, link["fusable"])
        self.graph.remove_node(gone)

    def _together(self, a: Group, b: Group) -> list[Equation]:
        return sorted(a.equations + b.equations, key=self.place.__getitem__)

    def _grow_time_loops(self) -> None:
        # Each takes its own base cases and edges first, before another loop can take them for readers.
        broadest_first = sorted(self.graph, key=lambda group: -breadth(group.equations))
        for neighbours, groups in ((False, broadest_first), (True, list(self.graph))):
            for group in groups:
                while group in self.graph and group.time and self._pull_one(group, group.time, neighbours):
                    pass

    def _pull_one(self, group: Group, time: Axis, neighbours: bool) -> bool:
        clauses = [
            self.group_of[equation]
            for name in time
            for equation in self.program.families[name].equations
            if equation in self.group_of
        ]
        readers, writers = list(self.graph.successors(group)), list(self.graph.predecessors(group))
        for other in dict.fromkeys(clauses + readers + writers if neighbours else clauses):
            if other is group or (other not in clauses and len(group.equations) >= _LARGEST_FUSION):
                continue
            joined = self._aligned(group, time, other)
            if joined is None or not self._may_merge(group, other):
                continue
            # A producer that would cost the loop its last independent axis is better computed beforehand.
            optional = other not in clauses and other not in readers
            if (
                optional
                and self.independent_axes(group.equations)
                and not self._stays_independent(group, other)
            ):
                continue
            group.time = joined
            self._merge(group, other)
            return True
        return False

    def _stays_independent(self, group: Group, other: Group) -> bool:
        return bool(self.independent_axes(self._together(group, other)))

    def _aligned(self, group: Group, time: Axis, other: Group) -> Axis | None:
        """The time axis extended to `other`, if no read between the two then points forward."""
        if other.time is not None:
            along = [other.time] if other.reverse == group.reverse else []
            along += self.independent_axes(other.equations)
            choices = [axis for axis in along if all(time.get(name, n) == n for name, n in axis.items())]
        else:
            name = other.equations[0].family
            choices = [{name: axis} for axis in ([time[name]] if name in time else self.free[name])]
        members, others = set(group.equations), set(other.equations)
        crossing = [e for q in other.equations for e in self.touching[q] if {e.writer, e.reader} & members]
        for choice in choices:
            joined = {**time, **choice}
            follows = [self._follows(edge, joined) for edge in crossing]
            related = any(follows) or any(equation.family in time for equation in others)
            if related and all(
                e.never_forward(joined[e.writer.family], joined[e.reader.family], group.reverse)
                for e in crossing
            ):
                return joined
        return None

    def _follows(self, edge: Dependence, axis: Axis) -> bool:
        """Whether the read moves along with its reader."""
        at = edge.read.subscripts[axis[edge.writer.family]]
        name = self.program.families[edge.reader.family].indices[axis[edge.reader.family]]
        return at.coefficient(name) == 1 if isinstance(at, Affine) else name in free_indices(at)

    def _fuse_independent(self, whole: bool) -> None:
        """Fuse neighbours along all their axes, or, when not `whole`, along those that they share."""
        for group in list(nx.topological_sort(self.graph)):
            while group in self.graph and (
                other := next(
                    (g for g in self.graph.successors(group) if self._fusable(group, g, whole)), None
                )
            ):
                group.time = None
                self._merge(group, other)

    def _fuse_edges(self) -> None:
        """Fuse the edges of a grid with its inside along the rows, so that one thread writes all of a row."""
        for name, axes in self.free.items():
            pieces = [e for e in self.program.families[name].equations if e in self.group_of]
            for piece in pieces[1:] if len(axes) > 1 else ():
                for other in pieces[: pieces.index(piece)]:
                    a, b = self.group_of[other], self.group_of[piece]
                    if a is not b and self._are_beside(other, piece, axes) and self._share_rows(a, b, name):
                        a.by_rows = True
                        self._merge(a, b)

    def _are_beside(self, a: Equation, b: Equation, axes: Sequence[int]) -> bool:
        """Whether two equations of a family have cells in the same row of the same step."""
        indices = self.program.families[a.family].indices
        kept = [name for axis, name in enumerate(indices) if axis not in axes[1:]]
        return not self.facts.is_empty(
            self.facts.project(a.domain, kept) + self.facts.project(b.domain, kept)
        )

    def _share_rows(self, a: Group, b: Group, name: str) -> bool:
        together = self._together(a, b)
        axes = self.independent_axes(together)
        recurs = bool(circles(together, self.edges_within(together)))
        return bool(axes) and axes[0][name] == self.free[name][0] and not recurs and self._may_merge(a, b)

    def _fusable(self, first: Group, second: Group, whole: bool) -> bool:
        together = self._together(first, second)
        if len(together) > _LARGEST_FUSION:
            return False
        axes = self.independent_axes(together)
        if not axes or (whole and any(len(self.free[e.family]) > len(axes) for e in together)):
            return False
        if self._stay_apart(first, second, len(axes)) or self._stay_apart(second, first, len(axes)):
            return False
        for group in (first, second):
            recurs = bool(circles(group.equations, self.edges_within(group.equations)))
            # A replayed history is best read at once, while it is in the cache.
            is_replay = group is first and all(
                any(map(self._is_of_a_segment, g.equations)) for g in (first, second)
            )
            if recurs and not is_replay and len(self.independent_axes(group.equations)) > len(axes):
                return False
        crossing = [
            e for e in self.edges_within(together) if self.group_of[e.writer] is not self.group_of[e.reader]
        ]
        same_ranges = all(
            self._same_range(edge.writer, edge.reader, axis) for edge in crossing for axis in axes
        )
        return same_ranges and self._may_merge(first, second)

    def _stay_apart(self, group: Group, other: Group, axes: int) -> bool:
        """Whether fusing along so many axes would only put work where it costs more."""
        if all(map(self._hands_over, group.equations)) and not all(map(self._hands_over, other.equations)):
            return True
        # Each cell of a register tile would get a copy of the other's code.
        tiled = any(len(self.free[e.family]) <= axes and products(e.body) for e in group.equations)
        return tiled and any(
            arithmetic(e.body) > _DEAR_BESIDE_A_TILE and not products(e.body) for e in other.equations
        )

    def _is_of_a_segment(self, equation: Equation) -> bool:
        return FIRST_STEP in sizes_in(*self.program.families[equation.family].lower)

    def _hands_over(self, equation: Equation) -> bool:
        """Whether the equation, which stands in the time loop of a segment, only copies a few steps."""
        family = self.program.families[equation.family]
        outer = {name for axis, name in enumerate(family.indices) if axis not in self.free[family.name]}
        edges = [member for member in equation.domain if free_indices(member) & outer]
        is_copy = isinstance(equation.body, Read) and FIRST_STEP in sizes_in(*edges)
        return is_copy and any(not (a + b).terms for a in edges for b in edges)

    def _same_range(self, a: Equation, b: Equation, axis: Axis) -> bool:
        first, second = (self._range(equation, axis[equation.family]) for equation in (a, b))
        return set(first) == set(second) or all(
            self.facts.holds(claim, given)
            for given, claims in ((first, second), (second, first))
            for claim in claims
        )

    def _range(self, equation: Equation, axis: int) -> list[Affine]:
        name = self.program.families[equation.family].indices[axis]
        common = {Variable(name): index("#")}
        return [m.substitute(common) for m in equation.domain if free_indices(m) == {name}]
