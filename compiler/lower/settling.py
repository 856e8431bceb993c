"""Which steps a time loop must still take once `until` has stopped its recurrence."""

import networkx as nx

from einc.compiler.ir.intervals import greatest, least
from einc.compiler.ir.loops import Settled
from einc.compiler.ir.plan import Time, computes
from einc.compiler.ir.traversal import reads
from einc.compiler.lower.bounds import Known, hull
from einc.compiler.lower.context import Context


def settled_in(context: Context, time: Time, known: Known) -> Settled | None:
    families, members = context.program.families, list(computes(time))
    flag_of = {
        compute.family: settling.flag
        for compute in members
        if (settling := families[compute.family].settling) and compute.indices[settling.axis] == time.index
    }
    held = frozenset(name for name, flag in flag_of.items() if flag in flag_of)
    if not held:
        return None
    spans = {compute: hull(context, [compute], time.index, known) for compute in members}
    flags = frozenset(flag_of[name] for name in held)
    tested = [span for compute, span in spans.items() if compute.family in flags]
    since = least(s.stop for s in tested) if time.reverse else greatest(s.start for s in tested)
    live = _still_needed(context, time, held)
    needed = dict.fromkeys(
        (span.start, span.stop) for compute, span in spans.items() if compute.family in live
    )
    return Settled(flags, held, since, tuple(needed))


def _still_needed(context: Context, time: Time, held: frozenset[str]) -> set[str]:
    """The families that go on changing, and that matter to something besides the held ones."""
    inside = {compute.family for compute in computes(time)}
    moving = inside - held
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(moving)
    seen = {
        name for name in moving if name not in context.internal or context.program.families[name].required
    }
    for equation in context.equations:
        sources = moving.intersection(read.array for read in reads(equation.body))
        if equation.family in moving:
            graph.add_edges_from((source, equation.family) for source in sources)
        elif equation.family not in inside:
            seen |= sources
    return seen.union(*(nx.ancestors(graph, name) for name in seen))
