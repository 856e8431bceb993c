"""Which axis of each family can advance with the outermost time loop of a recurrence."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import networkx as nx

from einc.compiler.analysis.dependences import Dependence, circles, dependences
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.order import TimeAxis, time_axes
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Expr, Read, index, integer
from einc.compiler.ir.traversal import free_indices, reads, sizes_in
from einc.compiler.transform.editing import uses

_FEW_STEPS = 16


class UnorderedError(Exception):
    """A pass of ours left equations that have no legal order."""


def preferred_time_axis(
    program: Program,
    component: Sequence[Equation],
    edges: Sequence[Dependence],
    free: Mapping[str, Sequence[int]],
) -> TimeAxis:
    """The legal outer axis that needs least storage: long, enough by itself, and followed by readers.

    `edges` may hold more than those of the component.
    """
    members = set(component)
    inner = [edge for edge in edges if edge.writer in members and edge.reader in members]
    leaving = [edge for edge in edges if edge.writer in members and edge.reader not in members]
    first_result = [length for name in program.outputs[:1] for length in program.arrays[name].shape]
    lagged = {
        (edge.writer.family, axis)
        for edge in inner
        for axis, at in enumerate(edge.read.subscripts)
        if _is_lagged(at)
    }
    # A family of a table looks back along both axes, and is best taken in the order of its memory.
    is_cascade = len(lagged) == len({family for family, _ in lagged})

    def has_weights(choice: TimeAxis) -> bool:
        """Whether, away from the edges, a read is the same at each step but not for each layer."""
        for equation in (each for each in component if breadth([each]) == breadth(component)):
            indices = program.families[equation.family].indices
            time = indices[choice.axes[equation.family]]
            cells = (at for edge in inner if edge.reader is equation for at in edge.read.subscripts)
            layers = {name for at in cells if _is_lagged(at) for name in free_indices(at)}
            if any(time not in free_indices(r) and layers & free_indices(r) for r in reads(equation.body)):
                return True
        return False

    def merit(choice: TimeAxis) -> tuple[bool, bool, bool, bool]:
        family = program.families[component[0].family]
        steps = family.upper[choice.axes[family.name]] - family.lower[choice.axes[family.name]]
        followed = any(free_indices(e.read.subscripts[choice.axes[e.writer.family]]) for e in leaving)
        is_enough = not circles(component, choice.same_step(inner))
        # A last state, returned after the steps, follows the other axis of a cascade.
        is_returned = is_cascade and any(steps.terms == length.terms for length in first_result)
        # The shape of a gradient says nothing of that.
        is_likely = is_returned if program.replays == "nothing" else has_weights(choice)
        return bool(steps.terms) or steps.constant > _FEW_STEPS, is_enough, followed, is_likely

    best = max(time_axes(component, inner, free), key=merit, default=None)
    if best is None:
        raise UnorderedError(", ".join(equation.family for equation in component))
    return best


def _is_lagged(at: Expr) -> bool:
    return isinstance(at, Affine) and bool(at.constant and free_indices(at))


def breadth(equations: Iterable[Equation]) -> int:
    """The most axes along which one of the equations has more than one cell."""

    def long_axes(domain: Sequence[Affine]) -> int:
        pinned = {free_indices(a) for a in domain for b in domain if a + b == integer(0)}
        return len(frozenset[str]().union(*map(free_indices, domain))) - len(pinned - {frozenset()})

    return max(long_axes(equation.domain) for equation in equations)


@dataclass(frozen=True)
class Timeline:
    """`axis` advances with the recurrences numbered in `sources`."""

    axis: int
    reverse: bool
    sources: frozenset[int]


@dataclass(frozen=True)
class Following:
    """How an expression keeps step with recurrences; it reads at most `lead` steps ahead of its index."""

    reverse: bool
    sources: frozenset[int]
    lead: int


class Timelines:
    def __init__(self, program: Program, facts: Facts) -> None:
        self.of: dict[str, Timeline] = {}
        self._families = program.families
        self._waits: dict[str, frozenset[int]] = {}
        self._outside: dict[str, list[Read]] = {}
        edges = dependences(program, facts)
        free = {name: range(len(family.indices)) for name, family in program.families.items()}
        components = [component for component, _ in circles(program.equations, edges)]
        # The inside of a table has the last word, over an edge that runs along its other axis.
        for number, component in sorted(enumerate(components), key=lambda each: breadth(each[1])):
            time = preferred_time_axis(program, component, edges, free)
            for equation in component:
                self.of[equation.family] = Timeline(
                    time.axes[equation.family], time.reverse, frozenset({number})
                )
        graph = nx.condensation(uses(program))
        for node in nx.topological_sort(graph):
            members = graph.nodes[node]["members"]
            for name in sorted(members & program.families.keys()):
                self._place(program, name, members)

    def _place(self, program: Program, name: str, circle: set[str]) -> None:
        family = program.families[name]
        bodies = [equation.body for equation in family.equations]
        outside = self._outside[name] = [read for read in reads(*bodies) if read.array not in circle]
        own = self.of.get(name)
        for axis in [own.axis] if own else range(len(family.indices)):
            following = self.following(outside, family.indices[axis])
            if following and following.lead <= 0 and (own is None or own.reverse == following.reverse):
                sources = following.sources | (own.sources if own else frozenset())
                self.of[name] = Timeline(axis, following.reverse, sources)
                break
        used = [read.array for read in outside] + sizes_in(*bodies, *family.upper)
        waits = frozenset().union(*(self._waits.get(array, ()) for array in used))
        touched = frozenset().union(*(self.of[array].sources for array in used if array in self.of))
        self._waits[name] = waits | (touched - (self.of[name].sources if name in self.of else frozenset()))

    def trails(self, family: Family, axis: int) -> bool:
        """Whether along this axis the family follows a recurrence that it is no part of."""
        return self.following(self._outside[family.name], family.indices[axis]) is not None

    def following(self, exprs: Iterable[Expr], name: str) -> Following | None:
        """How `exprs` follow recurrences along the index `name`, if they need no step much later.

        Of two that run in opposite directions they follow one, and wait for the other to end.
        """
        followed: list[tuple[Timeline, int]] = []
        waits: set[int] = set()
        for read in reads(*exprs):
            waits |= self._waits.get(read.array, frozenset())
            if timeline := self.of.get(read.array):
                lead = _lead(read.subscripts[timeline.axis], name, timeline.reverse)
                if lead is not None:
                    followed.append((timeline, lead))
                elif not self._is_of_a_first_step(read, timeline):
                    waits |= timeline.sources
        followed.sort(key=lambda pair: min(pair[0].sources))
        for reverse in dict.fromkeys(timeline.reverse for timeline, _ in followed):
            along = [(timeline, lead) for timeline, lead in followed if timeline.reverse == reverse]
            sources = frozenset[int]().union(*(timeline.sources for timeline, _ in along))
            if sources.isdisjoint(waits):
                return Following(reverse, sources, max(lead for _, lead in along))
        return None

    def _is_of_a_first_step(self, read: Read, timeline: Timeline) -> bool:
        """Whether it is there almost at once, as `p[0]` is for `m[0] = p[0]` and for `p[t] / p[0]`."""
        family, at = self._families[read.array], read.subscripts[timeline.axis]
        first = family.upper[timeline.axis] - 1 if timeline.reverse else family.lower[timeline.axis]
        distance = at - first if isinstance(at, Affine) else None
        return distance is not None and not distance.terms and abs(distance.constant) <= 1


def _lead(at: Expr, name: str, reverse: bool) -> int | None:
    """How many steps a subscript is ahead of an index, unless it does not follow it or leads by a size."""
    if not isinstance(at, Affine) or at.coefficient(name) != 1:
        return None
    offset = (at - index(name)) * (-1 if reverse else 1)
    if any(variable.is_size and factor > 0 for variable, factor in offset.terms):
        return None
    return 0 if offset.terms else offset.constant
