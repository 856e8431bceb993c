"""What a GPU wants to keep apart that a CPU would fuse.

A CPU fuses for its caches, and needs little parallel work. Here work that can be done for all steps at once
leaves the time loop, and each nest gets all its axes for the threads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import networkx as nx

from einc.compiler.analysis.dependences import circles
from einc.compiler.cuda.sums import Product, always_needed, is_short, long_reductions
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import Dim, Reduce
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.plan import Compute, Independent, Step, Time
from einc.compiler.ir.traversal import sizes_in, walk
from einc.compiler.schedule.groups import Grouping
from einc.compiler.transform.editing import uses


def waits_for_all_steps(program: Program, node: Reduce) -> bool:
    """Whether a sum over time is better left until afterwards than kept as a running total.

    The steps must then be stored, so this is only for gradients, and for sums as long as some argument.
    """
    if node.reducer != "sum" or not is_float(node.dtype):
        return False
    if program.replays != "nothing":
        return True
    graph, sizes = uses(program), sizes_in(node.start, node.stop)
    sources = set(sizes).union(*(nx.ancestors(graph, size) for size in sizes)) & program.families.keys()
    bodies = (equation.body for name in sources for equation in program.families[name].equations)
    return any(isinstance(part, Dim) for part in walk(*bodies))


def may_share_a_stage(grouping: Grouping, equations: Sequence[Equation]) -> bool:
    """A recurrence takes in no matrix product, no base case of another, and none that runs the other way.

    It gives up at most one independent axis, and never its last.
    """
    found = [members for members, _ in circles(equations, grouping.edges_within(equations))]
    recurring = {equation.family for members in found for equation in members}
    if not found or any(grouping.program.families[name].settling for name in recurring):
        return True
    if len({grouping.group_of[members[0]].reverse for members in found}) > 1:
        return False
    for equation in (equation for equation in equations if equation.family not in recurring):
        clauses = grouping.program.families[equation.family].equations
        starts_another = any(c not in equations and grouping.group_of[c].time for c in clauses)
        if starts_another or _has_product(grouping.program, equation):
            return False
    largest = max(found, key=lambda members: max(len(grouping.free[e.family]) for e in members))
    most = len(grouping.independent_axes(largest))
    return not most or len(grouping.independent_axes(equations)) >= max(most - 1, 1)


def _has_product(program: Program, equation: Equation) -> bool:
    family = program.families[equation.family]
    box = zip(family.indices, family.lower, family.upper, strict=True)
    axes = [name for name, lower, upper in box if not is_short(lower, upper)]
    return any(isinstance(node, Reduce) and Product.of(node, axes) for node in always_needed(equation.body))


def perfect_nests(step: Step) -> Iterator[Step]:
    """The same work, in which independent axes stand round equations only, or round one time loop.

    par i { par j { a }; b }      ->      par i, j { a }; par i { b }
    """
    match step:
        case Compute():
            yield step
        case Time():
            yield replace(step, body=tuple(nest for inner in step.body for nest in perfect_nests(inner)))
        case Independent(indices, body):
            for are_plain, run in groupby(body, key=_is_plain):
                if are_plain:
                    yield Independent(indices, tuple(run))
                    continue
                for inner in run:
                    for nest in perfect_nests(inner) if isinstance(inner, Independent) else [inner]:
                        if isinstance(nest, Independent):
                            yield Independent(indices + nest.indices, nest.body)
                        else:
                            yield Independent(indices, (nest,))


def separate_stages(step: Step) -> Iterator[Step]:
    """Perfect nests, with a stage of its own for each equation that has a long reduction."""
    for nest in [step] if isinstance(step, Time) else perfect_nests(step):
        if not isinstance(nest, Independent):
            yield nest
            continue
        for _, run in groupby(
            nest.body, key=lambda s: isinstance(s, Compute) and bool(long_reductions(s.body)) and s
        ):
            yield Independent(nest.indices, tuple(run))


def _is_plain(step: Step) -> bool:
    return isinstance(step, Compute)
