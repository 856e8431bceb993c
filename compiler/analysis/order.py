"""Which axes of a recurrence can be time.

An axis is legal when no read points forward along it, some read points back, and the reads that stay
within one step can be ordered by the same rule along the other axes.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import merge
from typing import TypeAlias

from einc.compiler.analysis.dependences import Dependence, circles
from einc.compiler.ir.equations import Equation

DEAD_ENDS_PER_SEARCH = 400

Free: TypeAlias = Mapping[str, Sequence[int]]
# Whether a dependence allows this axis of its writer to go with that axis of its reader.
Fits: TypeAlias = Callable[[Dependence, int, int], bool]


@dataclass(frozen=True)
class TimeAxis:
    """One axis for each family, by name, and the direction in which they run."""

    axes: Mapping[str, int]
    reverse: bool

    def of(self, edge: Dependence) -> tuple[int, int]:
        return self.axes[edge.writer.family], self.axes[edge.reader.family]

    def same_step(self, edges: Sequence[Dependence]) -> list[Dependence]:
        return [same for edge in edges if (same := edge.same_step(*self.of(edge)))]

    def leaves(self, free: Free) -> Free:
        return {name: [axis for axis in free[name] if axis != taken] for name, taken in self.axes.items()}


@dataclass(frozen=True)
class Level:
    """A strongly connected component, and the axis that orders it."""

    component: Sequence[Equation]
    time: TimeAxis


# Whether a component may run along an axis in that direction.
Permits: TypeAlias = Callable[[Sequence[Equation], TimeAxis], bool]


def time_axes(component: Sequence[Equation], edges: Sequence[Dependence], free: Free) -> Iterator[TimeAxis]:
    """Every legal choice for one strongly connected component, earlier axes first.

    The direction is whichever the reads need, so the marks of `rev` need not survive later passes.
    """
    members = set(component)
    inner = [edge for edge in edges if edge.writer in members and edge.reader in members]
    search = Search(lambda *_: True)
    for time in search.choices(component, inner, free):
        if search.levels(component, time.same_step(inner), time.leaves(free)) is not None:
            yield time


class Search:
    """Orders components, and remembers the dead ends."""

    def __init__(self, permits: Permits) -> None:
        self._permits = permits
        self._dead_ends: set[Hashable] = set()

    def levels(
        self, equations: Sequence[Equation], edges: Sequence[Dependence], free: Free
    ) -> list[Level] | None:
        """A legal nesting for all the circles among the equations, outer levels first."""
        found: list[Level] = []
        for component, inner in circles(equations, edges):
            nesting = self._nesting(component, inner, free)
            if nesting is None:
                return None
            found += nesting
        return found

    def choices(
        self,
        component: Sequence[Equation],
        edges: Sequence[Dependence],
        free: Free,
        allows: Callable[[Dependence, int, int, bool], bool] = Dependence.never_forward,
    ) -> Iterator[TimeAxis]:
        """The axes that every edge allows and that carry something, whatever lies deeper."""
        own = {equation.family: free[equation.family] for equation in component}

        def running(reverse: bool) -> Iterator[TimeAxis]:
            for axes in alignments(own, edges, lambda edge, w, r: allows(edge, w, r, reverse), carries):
                yield TimeAxis(axes, reverse)

        both = merge(running(False), running(True), key=lambda time: tuple(time.axes.values()))
        return (time for time in both if self._permits(component, time))

    def _nesting(
        self, component: Sequence[Equation], edges: Sequence[Dependence], free: Free
    ) -> list[Level] | None:
        pins = frozenset((edge.writer, edge.site, edge.pinned) for edge in edges)
        if pins in self._dead_ends:
            return None
        for time in self.choices(component, edges, free):
            inner = self.levels(component, time.same_step(edges), time.leaves(free))
            if inner is not None:
                return [Level(component, time), *inner]
            # Any order of one family's axes would still serve inside this axis, so there is none.
            if len(time.axes) == 1:
                break
        self._dead_ends.add(pins)
        if len(self._dead_ends) > DEAD_ENDS_PER_SEARCH:
            raise edges[0].facts.too_hard()
        return None


def carries(edge: Dependence, writer_axis: int, reader_axis: int) -> bool:
    return not edge.always_same(writer_axis, reader_axis)


def alignments(
    free: Free, edges: Sequence[Dependence], fits: Fits, somewhere: Fits | None = None
) -> Iterator[dict[str, int]]:
    """Each way to pick an axis of every family so that all edges fit, and one of them meets `somewhere`."""
    links: dict[str, dict[str, list[Dependence]]] = {name: {} for name in free}
    for edge in edges:
        writer, reader = edge.writer.family, edge.reader.family
        links[writer].setdefault(reader, []).append(edge)
        if writer != reader:
            links[reader].setdefault(writer, []).append(edge)

    def agree(name: str, axis: int, other: str, other_axis: int) -> bool:
        return all(
            fits(edge, axis, other_axis) if edge.writer.family == name else fits(edge, other_axis, axis)
            for edge in links[name].get(other, ())
        )

    def propagate(options: dict[str, list[int]], changed: list[str]) -> bool:
        visited = set(changed)
        for name in changed:
            for other in links[name]:
                kept = [b for b in options[other] if any(agree(name, a, other, b) for a in options[name])]
                if not kept:
                    return False
                if len(kept) < len(options[other]) or other not in visited:
                    options[other] = kept
                    visited.add(other)
                    changed.append(other)
        return True

    def is_promising(options: Free) -> bool:
        return somewhere is None or any(
            fits(edge, w, r) and somewhere(edge, w, r)
            for edge in edges
            for w in options[edge.writer.family]
            for r in options[edge.reader.family]
            if w == r or edge.writer.family != edge.reader.family
        )

    start = {name: [axis for axis in sorted(free[name]) if agree(name, axis, name, axis)] for name in free}
    if not all(start.values()):
        return
    # Fixing the first family at once spares the questions about axes that no choice for it can reach.
    stack = [({**start, first: [axis]}, first) for first in list(free)[:1] for axis in reversed(start[first])]
    dead_ends = 0
    while stack:
        options, fixed = stack.pop()
        if propagate(options, [fixed]) and is_promising(options):
            name = next((name for name, axes in options.items() if len(axes) > 1), None)
            if name is None:
                yield {name: axis for name, (axis,) in options.items()}
            else:
                stack += (({**options, name: [axis]}, name) for axis in reversed(options[name]))
        elif (dead_ends := dead_ends + 1) > DEAD_ENDS_PER_SEARCH:
            raise edges[0].facts.too_hard()
