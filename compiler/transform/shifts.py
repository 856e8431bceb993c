"""Renumber the steps of a family that a time loop reads ahead, so that the loop can compute it as it goes.

    e[t] = exp(x[t]);  h[t] = h[t - 1] * e[t + 1]      ->      e[t] = exp(x[t + 1]);  h[t] = h[t - 1] * e[t]

A backward pass meets this at each `h[t - 1]`, since it runs the other way.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import networkx as nx

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Affine, Read, Variable, index, integer
from einc.compiler.ir.intervals import reads_in_reductions
from einc.compiler.ir.traversal import reads, substitute
from einc.compiler.transform.editing import recurrences, uses, with_item, with_reads
from einc.compiler.transform.timelines import Timelines

# An axis, and whether it runs in reverse.
_Direction = tuple[int, bool]


def shift_producers(program: Program) -> Program:
    circles = recurrences(program)
    movable = {
        name
        for name, family in program.families.items()
        if family.indices and name not in circles and name not in program.outputs and not family.settling
    }
    cells = [read for read in reads(*(e.body for e in program.equations)) if read.array in movable]
    if not circles or not any(
        isinstance(at, Affine) and at.terms and at.constant for r in cells for at in r.subscripts
    ):
        return program
    timelines, graph = Timelines(program, Facts(program)), uses(program)
    along = {name: (timeline.axis, timeline.reverse) for name, timeline in timelines.of.items()}
    families = dict(program.families)
    for name in reversed(list(nx.topological_sort(graph.subgraph(movable - along.keys())))):
        leads: dict[_Direction, list[int]] = defaultdict(list)
        for reader in graph.successors(name):
            for direction, lead in _leads(name, families[reader], along.get(reader), timelines):
                leads[direction].append(lead)
        if len(leads) == 1:
            ((axis, reverse), found), *_ = leads.items()
            along[name] = axis, reverse
            if max(found) > 0:
                shift = -max(found) if reverse else max(found)
                families[name] = _shifted(families[name], axis, shift)
                for reader in graph.successors(name):
                    families[reader] = _reading_shifted(families[reader], name, axis, shift)
    return replace(program, families=families)


def shift_recurrences(program: Program) -> Program:
    """The same for a whole recurrence, when it is counted from 1 and a later family drops its first step."""
    circles = recurrences(program)
    later = [family for name, family in program.families.items() if name not in circles and family.indices]
    cells = reads(*(equation.body for family in later for equation in family.equations))
    if not any(isinstance(at, Affine) and at.terms and at.constant > 0 for r in cells for at in r.subscripts):
        return program
    timelines = Timelines(program, Facts(program))
    leads: dict[frozenset[int], int] = {}
    for family in (family for family in later if family.name not in timelines.of):
        bodies = [equation.body for equation in family.equations]
        for following in filter(None, (timelines.following(bodies, name) for name in family.indices)):
            if following.lead > leads.get(following.sources, 0) and not following.reverse:
                leads[following.sources] = following.lead
    families, graph = dict(program.families), uses(program)
    for sources, lead in leads.items():
        moved = {
            name: timeline.axis for name, timeline in timelines.of.items() if timeline.sources <= sources
        }
        if any(families[name].settling or families[name].scattered for name in moved):
            continue
        for name, axis in moved.items():
            # An output keeps its positions, and follows a few steps behind.
            if name not in program.outputs:
                families[name] = _shifted(families[name], axis, lead)
                for reader in graph.successors(name):
                    families[reader] = _reading_shifted(families[reader], name, axis, lead)
            elif name in circles:
                return program
    return replace(program, families=families)


def _leads(
    name: str, reader: Family, own: _Direction | None, timelines: Timelines
) -> Iterator[tuple[_Direction, int]]:
    """How many steps each read of a family is ahead of its reader's time, or of a sum's over time."""
    for equation in reader.equations:
        for read, around in reads_in_reductions(equation.body):
            if read.array != name:
                continue
            times = [(reader.indices[own[0]], own[1])] if own else []
            for span in () if own else around:
                if following := timelines.following([equation.body], span.name):
                    times.append((span.name, following.reverse))
            for time, reverse in times:
                for axis, at in enumerate(read.subscripts):
                    if isinstance(at, Affine) and at.terms == index(time).terms:
                        yield (axis, reverse), -at.constant if reverse else at.constant


def _shifted(family: Family, axis: int, shift: int) -> Family:
    """Step `t` of the result is step `t + shift` of the family."""
    name = family.indices[axis]
    moved = {Variable(name): index(name) + shift}
    equations = tuple(
        replace(e, domain=tuple(m.substitute(moved) for m in e.domain), body=substitute(e.body, moved))
        for e in family.equations
    )
    lower, upper = (
        tuple(end - shift if n == axis else end for n, end in enumerate(ends))
        for ends in (family.lower, family.upper)
    )
    return replace(family, lower=lower, upper=upper, equations=equations, partial=True)


def _reading_shifted(reader: Family, name: str, axis: int, shift: int) -> Family:
    def shifted(read: Read) -> Read:
        at = build.op("sub", read.subscripts[axis], integer(shift))
        return replace(read, subscripts=with_item(read.subscripts, axis, at))

    return with_reads(reader, {name}, shifted)
