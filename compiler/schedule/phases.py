"""A program as phases, where some of its time loops run in segments.

    h[t in 0..T] = f(h[t - 1])

becomes, for the segment that begins at `lo` and has `K` steps,

    h[t in lo - 1..lo] = h.before[t]
    h[t in lo..lo + K] = f(h[t - 1])
    h.after[t in lo + K - 1..lo + K] = h[t]

where `h.after` of one segment is the memory of `h.before` of the next. A segment is thus an ordinary
program, and gets every variant that one does.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import networkx as nx

from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.limits import limit_sizes
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Expr, Reduce, integer, size
from einc.compiler.ir.intervals import greatest, least
from einc.compiler.ir.phases import FIRST_STEP, SEGMENT, Phase, Segments, Slot
from einc.compiler.ir.traversal import sizes_in
from einc.compiler.schedule.cuts import Cuts
from einc.compiler.schedule.segments import Loop, segmented_loops
from einc.compiler.transform.contractions import nested_sums, with_inner_sum
from einc.compiler.transform.editing import all_sizes, between, cell, uses, with_item
from einc.compiler.transform.naming import redirected
from einc.compiler.transform.prune import needed


def phases(program: Program, facts: Facts, exact: bool) -> tuple[Program, list[Phase]]:
    """All the families of the phases as one program, and the phases. The first only finds the sizes."""
    extracted, loops = segmented_loops(program, facts, exact)
    if not any(loop.sums or loop.replays for loop in loops):
        return program, [Phase(program)]
    cuts = Cuts(extracted, loops)
    segments: list[_Segment] = []
    for loop in cuts.of:
        segments.append(_Segment(cuts, loop, segments))
    wholes = {name: whole for segment in segments for name, whole in segment.wholes.items()}
    inside = {name for segment in segments for name in segment.own}
    families = {
        name: family if name in inside else redirected(family, wholes)
        for name, family in cuts.families.items()
    }
    whole = replace(extracted, families=families, outputs=tuple(wholes.get(n, n) for n in program.outputs))
    graph = uses(whole)
    for segment in segments:
        graph.add_edges_from((slot.store, slot.family) for slot in segment.slots)
        # The loop itself needs its sizes.
        graph.add_edges_from((size, name) for size in segment.sizes for name in segment.own)
    live = needed(whole, graph)
    whole = replace(whole, families={name: family for name, family in families.items() if name in live})
    return whole, list(_in_turn(whole, graph.subgraph(live), segments))


def _in_turn(whole: Program, graph: "nx.DiGraph[str]", segments: Sequence["_Segment"]) -> Iterator[Phase]:
    """What stays outside the segments runs just before the first of them that needs it."""
    inside = {name for segment in segments for name in segment.own}
    left = [name for name in whole.families if name not in inside]

    def before(names: Collection[str]) -> Phase:
        wanted = set(names).union(*(nx.ancestors(graph, name) for name in names))
        now = [name for name in left if name in wanted]
        left[:] = [name for name in left if name not in wanted]
        return Phase(_part(whole, now))

    sizes = {*all_sizes(whole), *(size for segment in segments for size in segment.sizes)}
    yield before([name for name in sizes if name in graph and name not in inside])
    for segment in segments:
        if own := [name for name in segment.own if name in whole.families]:
            yield before(own)
            yield segment.phase(_part(whole, own))
    yield before(left[:])


def _part(whole: Program, names: Collection[str]) -> Program:
    """Sizes keep their equations, for the sake of what is known of them."""
    defined = {*names, *all_sizes(whole)}
    families = {
        name: family if name in defined else replace(family, equations=())
        for name, family in whole.families.items()
    }
    part = replace(whole, families=families, outputs=tuple(name for name in whole.outputs if name in names))
    live = needed(replace(part, outputs=tuple(names)), uses(part))
    return limit_sizes(replace(part, families={name: f for name, f in families.items() if name in live}))


class _Segment:
    """Adds to `cuts.families` the equations of one segment of a loop.

    `own` names them all. `wholes` has the copy of each member that readers outside the segment take.
    """

    def __init__(self, cuts: Cuts, loop: Loop, earlier: Sequence["_Segment"]) -> None:
        self.cuts, self.loop, self.cut = cuts, loop, cuts.of[loop]
        self.slots: list[Slot] = []
        self.sources: dict[str, str] = {}
        self.wholes: dict[str, str] = {}
        self.stores: dict[str, str] = {
            name: store for segment in earlier for name, store in segment.stores.items()
        }
        self.outside = {name: whole for segment in earlier for name, whole in segment.wholes.items()}
        self.sizes = sizes_in(self.cut.first, self.cut.length, self.cut.count)
        known = set(cuts.families)
        self.number, self.start = size(SEGMENT), size(FIRST_STEP)
        self.stop = self.start + self.cut.length
        self.again = {name: self._reserve(name, "again") for name in loop.replays}
        for name in loop.axes:
            self._member(name)
        for name, source in loop.replays.items():
            self._steps(name, self.again[name], source)
        for name, depth in loop.sums.items():
            self._sum(name, depth)
        self.own = [name for name in cuts.families if name not in known or name in loop.families]

    def phase(self, program: Program) -> Phase:
        start, stop = integer(0), self.cut.count
        results = {*self.wholes.values(), *self.loop.sums} & program.families.keys()
        if not results and not any(family.required for family in program.families.values()):
            # Only the states are wanted, and nothing starts from the last.
            start, stop = (start + 1, stop) if self.loop.reverse else (start, stop - 1)
        return Phase(
            program,
            Segments(start, stop, self.loop.reverse, self.cut.first, self.cut.length),
            tuple(slot for slot in self.slots if slot.family in program.families),
            tuple(item for item in self.sources.items() if item[0] in program.families),
        )

    def _reserve(self, source: str, role: str) -> str:
        name = self.cuts.name(f"{source}.{role}")
        self.cuts.families[name], self.sources[name] = self.cuts.program.families[source], source
        return name

    def _define(self, name: str, like: Family, *pieces: tuple[tuple[Affine, ...], Expr]) -> None:
        reverse = frozenset[int]().union(*(equation.reverse for equation in like.equations))
        equations = tuple(Equation(name, domain, body, like.origin.span, reverse) for domain, body in pieces)
        self.cuts.families[name] = _unnamed(replace(like, name=name, equations=equations))

    def _member(self, name: str) -> None:
        family, axis = self.cuts.program.families[name], self.loop.axes[name]
        inside = between([family.indices[axis]], [self.start], [self.stop])
        is_read = any(reach.family == name for reaches in self.loop.reaches.values() for reach in reaches)
        if not is_read and name not in self.cuts.windows:
            self.wholes[name] = name
            own = self._reading(name, self.loop)
            equations = tuple(replace(e, domain=e.domain + inside) for e in own.equations)
            self.cuts.families[name] = replace(own, equations=equations)
            return
        self.wholes[name] = self._reserve(name, "whole")
        cells = between(family.indices, family.lower, family.upper)
        self._define(self.wholes[name], family, (cells + inside, cell(family, family.indices)))
        if window := self.cuts.windows.get(name):
            self.stores[name] = after = self._reserve(name, "after")
            first = self.start if self.loop.reverse else self.stop - window
            edge = _narrowed(family, axis, first, first + window)
            rows = between([family.indices[axis]], [first], [first + window])
            self._define(after, edge, (cells + rows, cell(family, family.indices)))
            self._place(after, after, self.number + (not self.loop.reverse), name in self.cuts.saved)
        self._steps(name, name, self.loop)

    def _reading(self, name: str, owner: Loop) -> Family:
        """A family of `owner` that reads this segment's steps where it can."""
        nearby = {reach.family for reach in owner.nearby(name)}
        again = {source: copy for source, copy in self.again.items() if source in nearby}
        return redirected(self.cuts.program.families[name], self.outside | again)

    def _steps(self, source: str, name: str, owner: Loop) -> None:
        """The steps of this segment, and those before it that they read."""
        family, axis = self._reading(source, owner), owner.axes[source]
        time, overrun = family.indices[axis], self.cuts.overruns[self.loop, owner]
        start, stop = (
            (self.start - overrun, self.stop) if owner.reverse else (self.start, self.stop + overrun)
        )
        inside = between([time], [start], [stop])
        equations = [replace(e, family=name, domain=e.domain + inside) for e in family.equations]
        if window := self.cuts.windows.get(source):
            before = self._reserve(source, "before")
            first = stop if owner.reverse else start - window
            self._define(before, _narrowed(family, axis, first, first + window))
            self._place(before, self.stores[source], self.number + owner.reverse, source in self.cuts.saved)
            rows = between([time], [first], [first + window])
            equations.insert(
                0,
                replace(
                    equations[-1],
                    domain=between(family.indices, family.lower, family.upper) + rows,
                    body=cell(self.cuts.families[before], family.indices),
                ),
            )
            start, stop = (start, stop + window) if owner.reverse else (first, stop)
        own = replace(_narrowed(family, axis, start, stop), name=name, equations=tuple(equations))
        self.cuts.families[name] = own if name == source else _unnamed(own)

    def _sum(self, name: str, depth: int) -> None:
        family = self._reading(name, self.loop)
        (equation,) = family.equations
        assert isinstance(equation.body, Reduce)
        over_time = nested_sums(equation.body)[depth]
        start, stop = greatest([over_time.start, self.start]), least([over_time.stop, self.stop])
        block = with_inner_sum(equation.body, over_time, replace(over_time, start=start, stop=stop))
        before, after = (self._reserve(name, role) for role in ("before", "after"))
        self._define(before, family)
        self._define(name, family)
        reverse = self.loop.reverse
        is_first = build.op("eq", self.number, self.cut.count - 1 if reverse else integer(0))
        so_far = build.select(
            is_first, build.const(0, family.dtype), cell(self.cuts.families[before], family.indices)
        )
        self._define(after, family, (equation.domain, build.op("add", block, so_far)))
        self._place(before, after, self.number + reverse)
        self._place(after, after, self.number + (not reverse))
        self._place(name, after, integer(0) if reverse else self.cut.count)

    def _place(self, name: str, store: str, boundary: Affine, is_saved: bool = False) -> None:
        """`boundary` counts the places between segments."""
        if is_saved:
            self.slots.append(Slot(name, store, self.cut.count + 1, boundary))
        else:
            self.slots.append(Slot(name, store, integer(2), build.op("bitand", boundary, integer(1))))


def _unnamed(family: Family) -> Family:
    """As a copy: the checks, and the flag that stops it, are the original's."""
    return replace(family, origin=replace(family.origin, name=""), required=False, settling=None)


def _narrowed(family: Family, axis: int, start: Affine, stop: Affine) -> Family:
    lower, upper = with_item(family.lower, axis, start), with_item(family.upper, axis, stop)
    return replace(
        family, lower=lower, upper=upper, shape=with_item(family.shape, axis, stop - start), partial=True
    )
