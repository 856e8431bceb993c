"""Why a component has no legal order: a read that points forward, or else a cycle."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import networkx as nx

from einc.compiler.analysis import wording
from einc.compiler.analysis.dependences import Dependence, circles, graph
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.formulas import Formula
from einc.compiler.analysis.lags import Lag, forward_help, forward_message
from einc.compiler.analysis.order import Free, Search
from einc.compiler.analysis.sites import Site
from einc.compiler.analysis.wording import sample_pair, title
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Equation, Program
from einc.runtime.errors import Diagnostic

_READS_LISTED = 8


def diagnose(
    component: Sequence[Equation], edges: Sequence[Dependence], free: Free, search: Search, program: Program
) -> Diagnostic:
    """Step inside whatever axes can be time, and blame what is left."""

    def allows(edge: Dependence, writer_axis: int, reader_axis: int, reverse: bool) -> bool:
        along = writer_axis, reader_axis, reverse
        return edge.never_forward(*along) or Lag(edge, *along, 1).is_possible

    time = next(search.choices(component, edges, free, allows), None)
    if time is not None:
        tied = [edge for edge in edges if not Lag(edge, *time.of(edge), time.reverse, 1).is_possible]
        left = time.leaves(free)
        inner = circles(component, time.same_step(tied))
        faults = [diagnose(*c, left, search, program) for c in inner if search.levels(*c, left) is None]
        if faults:
            return min(faults, key=lambda fault: fault.code != "forward-read")
    forward = min(_forward_reads(edges, free), key=lambda ranked: ranked[0], default=None)
    return _cycle(component, edges, program) if forward is None else _forward(forward[1], program)


def forward_read(
    site: Site, along: tuple[int, int, bool], where: Formula, facts: Facts, program: Program
) -> Diagnostic:
    """The error for a read that points forward at some point of `where`."""
    return wording.diagnostic(
        site.family,
        "forward-read",
        forward_message(site, program),
        wording.read_span(site, along[0]),
        f"{sample_pair(site, (where, -site.steps_back(*along) - 1), facts, program)}, which comes later",
        forward_help(site, *along, program),
    )


def _forward_reads(
    edges: Sequence[Dependence], free: Free
) -> Iterator[tuple[tuple[bool, bool, bool, int], Lag]]:
    """The reads that point forward, each with a rank that is lowest for the likeliest mistake."""
    matching = {edge: _matching_axes(edge, free) for edge in edges}
    same_axis: nx.utils.UnionFind[tuple[str, int]] = nx.utils.UnionFind()
    for edge, pairs in matching.items():
        for writer_axis, reader_axis in pairs:
            same_axis.union((edge.writer.family, writer_axis), (edge.reader.family, reader_axis))
    backward = {same_axis[edge.reader.family, axis] for edge in edges for axis in edge.reader.reverse}
    for edge, pairs in matching.items():
        lags = [Lag(edge, w, r, same_axis[edge.reader.family, r] in backward, 1) for w, r in pairs]
        is_excused = any(lag.is_possible for lag in lags)
        for lag in lags:
            along = lag.writer_axis, lag.reader_axis, lag.reverse
            if not edge.never_forward(*along) and not lag.is_possible:
                is_fixed = not edge.site.steps_back(*along).terms
                yield (is_excused, not is_fixed, edge.read.span is None, lag.reader_axis), lag


def _matching_axes(edge: Dependence, free: Free) -> list[tuple[int, int]]:
    """The pairs of a writer's and a reader's axis that look like the same axis."""
    writer, reader = free[edge.writer.family], free[edge.reader.family]
    if edge.writer.family == edge.reader.family:
        return [(axis, axis) for axis in writer]
    indices, subscripts = edge.site.family.indices, edge.read.subscripts
    pairs = [(w, r) for w in writer for r in reader if indices[r] in traversal.free_indices(subscripts[w])]
    other_writers = [w for w in writer if all(w != pair[0] for pair in pairs)]
    other_readers = [r for r in reader if all(r != pair[1] for pair in pairs)]
    return [*pairs, *zip(other_writers, other_readers, strict=False)]


def _forward(lag: Lag, program: Program) -> Diagnostic:
    edge, along = lag.edge, (lag.writer_axis, lag.reader_axis, lag.reverse)
    fault = forward_read(edge.site, along, edge.relation, edge.facts, program)
    # A sum over a whole row of the current step is seldom cured by `rev`.
    if edge.pinned and not (lag.is_offset or replace(lag, reverse=not lag.reverse).is_possible):
        return replace(fault, help="the cells of one step need each other: read the step before")
    return fault


def _cycle(component: Sequence[Equation], edges: Sequence[Dependence], program: Program) -> Diagnostic:
    reads = graph(component, edges).reverse()
    circle: list[Dependence] = [step[2] for step in nx.find_cycle(reads, component[0])]
    # Values with no name of their own have no read in the source to show.
    shown = [edge for edge in circle if edge.read.span is not None] or circle
    pairs = [(sample_pair(edge.site, (edge.relation,), edge.facts, program), edge.site) for edge in shown]
    named = [edge.site.family for edge in circle if edge.site.family.origin.name]
    names = list(dict.fromkeys(map(title, named or [circle[0].site.family])))[:_READS_LISTED]
    notes = [(pair, wording.read_span(site)) for pair, site in pairs[1:_READS_LISTED]]
    remedy = "make one of these reads take an earlier step" if len(pairs) > 1 else "read an earlier step"
    if any(edge.read.array in traversal.sizes_in(*edge.reader.domain) for edge in circle):
        remedy = "a range with an array inside it needs a limit from outside the recurrence: `min(N, ...)`"
    return wording.diagnostic(
        circle[0].site.family,
        "cycle",
        f"{wording.listed(names)} {'need each other' if len(names) > 1 else 'needs itself'}",
        wording.read_span(pairs[0][1]),
        pairs[0][0],
        remedy,
        notes,
    )
