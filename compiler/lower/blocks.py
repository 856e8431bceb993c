"""Work in a time loop that does not feed the state, or does not need it, done for many steps at once."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import networkx as nx

from einc.compiler.ir.expressions import index
from einc.compiler.ir.plan import Compute, Step, Time, computes
from einc.compiler.ir.traversal import free_indices, reads
from einc.compiler.lower.lanes import has_long_reduction
from einc.compiler.transform.contractions import operands, products
from einc.compiler.transform.editing import arithmetic

BLOCK_STEPS = 32
_DEAR_SCALAR = 8


@dataclass(frozen=True)
class Split:
    before: tuple[Step, ...]
    steps: tuple[Step, ...]
    after: tuple[Step, ...]


def split_in_blocks(time: Time, outer: Collection[str]) -> Split | None:
    """`outer` holds the indices of the loops around `time`."""
    members = list(computes(time))
    axis = {compute.family: compute.indices.index(time.index) for compute in members}
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(axis)
    earlier = set()
    for compute in members:
        for read in reads(compute.body):
            if read.array in axis:
                graph.add_edge(read.array, compute.family)
                if read.subscripts[axis[read.array]] != index(time.index):
                    earlier.add((read.array, compute.family))
    before: set[str] = set()
    after: set[str] = set()
    for compute in members:
        if _gains(compute, time.index, outer):
            for side, others in ((before, nx.ancestors), (after, nx.descendants)):
                moved = {compute.family, *others(graph, compute.family)}
                if not any(a in moved | side and b in moved | side for a, b in earlier):
                    side |= moved
                    break
    after -= before
    if not before and not after:
        return None
    return Split(*(_only(time.body, names) for names in (before, axis.keys() - before - after, after)))


def _gains(compute: Compute, time: str, outer: Collection[str]) -> bool:
    """Whether steps could share the operand of a contraction, or are the only axis there is for the lanes."""
    if has_long_reduction(compute):
        shared = (read for node in products(compute.body) for read in operands(node, node.index))
        return any(time not in free_indices(read) for read in shared)
    return set(compute.indices) <= {time, *outer} and arithmetic(compute.body) > _DEAR_SCALAR


def _only(steps: tuple[Step, ...], families: Collection[str]) -> tuple[Step, ...]:
    kept: list[Step] = []
    for step in steps:
        if isinstance(step, Compute):
            kept += [step] if step.family in families else []
        elif body := _only(step.body, families):
            kept.append(replace(step, body=body))
    return tuple(kept)
