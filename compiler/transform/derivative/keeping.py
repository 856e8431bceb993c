"""A program and its adjoints as two kernels: what the forward one keeps, and the backward one computes again.

A result is kept, since that is free. So is what takes a long sum or a recurrence, unless it is far larger
than the arguments and no dearer to compute than to load. All else is computed again from what is kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import networkx as nx

from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.regions import Regions, own_extent
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.expressions import TRUE, Affine, Check, Dim, Read, Variable, index, integer, size
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import fresh_name, sizes_in
from einc.compiler.transform.derivative.shortening import uses_but_for_ceilings
from einc.compiler.transform.editing import (
    all_sizes,
    between,
    cell,
    size_family,
    uses,
    with_reads,
)
from einc.compiler.transform.histories import is_worth_replaying, long_axes, long_loops
from einc.compiler.transform.prune import prune
from einc.runtime.errors import Diagnostic


def kept_families(primal: Program, joint: Program, checkpoint: bool) -> list[str]:
    """`joint` has the families of `primal` and their adjoints, and the gradients as its outputs."""
    joint = prune(_unchecked(joint))
    graph = uses(joint)
    forward = uses_but_for_ceilings(joint).subgraph(name for name in graph if name in primal.families)
    backward = {name for name in graph if name not in primal.arrays}
    sizes = all_sizes(joint) | {name for name, family in joint.families.items() if family.ceiling}
    free = {name for name in forward if _is_its_own_copy(primal, joint.families[name])}
    candidates = {
        name
        for name in forward
        if not checkpoint and name not in sizes and _reads_arrays(joint, graph, name)
        if not is_worth_replaying(primal, name) and not _takes_its_shape_from_data(joint, graph, name)
    }
    worth = free | {name for name in candidates if _is_dear(joint.families[name], forward)}
    # What is left of a recurrence would still have to run.
    while circle := next(_circles(forward.subgraph(candidates - worth)), None):
        worth.add(min(circle, key=lambda name: (long_axes(joint.families[name]), name)))
    kept: set[str] = set()
    read = [name for name in joint.families if name in forward and not backward.isdisjoint(graph[name])]
    for name in sorted(read, key=lambda name: name not in worth):
        sources = [n for n in _sources(forward, name, worth) if n not in kept]
        dear = [
            n
            for n in sources
            if n not in free and long_axes(joint.families[n]) >= long_axes(joint.families[name])
        ]
        kept.update([name] if len(dear) > 1 and name in candidates else sources)
    return [name for name in primal.families if name in kept]


def _is_its_own_copy(primal: Program, family: Family) -> bool:
    """Integers are left out: a caller who changed them could send a later read astray."""
    return family.name in primal.outputs and is_float(family.dtype) and not family.partial


def _reads_arrays(program: Program, graph: "nx.DiGraph[str]", name: str) -> bool:
    return any(program.arrays[source].shape for source in (name, *nx.ancestors(graph, name)))


def _takes_its_shape_from_data(program: Program, graph: "nx.DiGraph[str]", name: str) -> bool:
    """A framework that traces the forward pass could not hold such an array."""
    family = program.families[name]
    return any(_reads_arrays(program, graph, each) for each in sizes_in(*family.lower, *family.upper))


def _is_dear(family: Family, graph: "nx.DiGraph[str]") -> bool:
    return graph.has_edge(family.name, family.name) or long_loops(family) > long_axes(family)


def _circles(graph: "nx.DiGraph[str]") -> Iterator[set[str]]:
    return (names for names in nx.strongly_connected_components(graph) if len(names) > 1)


def _sources(graph: "nx.DiGraph[str]", name: str, worth: set[str]) -> list[str]:
    """The families among `worth` from which `name` can be computed."""
    reached = [name]
    for each in reached:
        if each not in worth:
            reached += [source for source in graph.predecessors(each) if source not in reached]
    return [each for each in reached if each in worth]


def forward_part(primal: Program, kept: Sequence[str]) -> Program:
    """Gives `(result, kept)`."""
    families, outputs = dict(primal.families), list(primal.outputs)
    facts = Facts(primal)
    numbers = []
    for name in kept:
        family = primal.families[name]
        if not _is_its_own_copy(primal, family):
            name = fresh_name(f"{name}.kept", families.__contains__)
            families[name] = _from_zero(family, name, _lengths(family, families, facts), facts)
            outputs.append(name)
        numbers.append(outputs.index(name))
    result = primal.result, tuple(numbers)
    return replace(primal, families=families, outputs=tuple(outputs), result=result)


def backward_part(primal: Program, joint: Program, kept: Sequence[str]) -> Program:
    """Takes what was kept before the cotangents."""
    families = dict(_unchecked(replace(joint, families={**primal.families, **joint.families})).families)
    facts = Facts(primal)
    inputs: list[Input] = []
    checks: list[Check] = []
    moved: dict[str, tuple[str, tuple[Affine, ...]]] = {}
    for name in kept:
        family = families[name]
        is_result = _is_its_own_copy(primal, family)
        shape = family.shape if is_result else _lengths(family, families, facts)
        given = Input(
            fresh_name(f"{name}.kept", families.__contains__),
            family.dtype,
            shape,
            replace(family.origin, name=""),
        )
        inputs.append(given)
        checks += _shape_checks(given)
        if is_result:
            families[name] = _around(family, given, facts)
        else:
            moved[name] = given.name, family.lower

    def from_kept(read: Read) -> Read:
        name, lower = moved[read.array]
        subscripts = tuple(build.op("sub", at, low) for at, low in zip(read.subscripts, lower, strict=True))
        return replace(read, array=name, subscripts=subscripts)

    families = {name: with_reads(family, moved, from_kept) for name, family in families.items()}
    count = len(primal.inputs)
    ports = (*joint.inputs[:count], *inputs, *joint.inputs[count:])
    return prune(replace(joint, inputs=ports, families=families, checks=(*joint.checks, *checks)))


def _unchecked(program: Program) -> Program:
    """The forward pass has made the assertions."""
    families = {name: replace(family, required=False) for name, family in program.families.items()}
    return replace(program, families=families)


def _lengths(family: Family, families: dict[str, Family], facts: Facts) -> tuple[Affine, ...]:
    """Of the family's box. One that might be negative becomes a size among `families`."""
    lengths = []
    for lower, upper in zip(family.lower, family.upper, strict=True):
        length = upper - lower
        if not facts.holds(length):
            name = fresh_name(f"{family.name}.length", families.__contains__)
            families[name] = size_family(name, build.op("max", length, integer(0)), family.origin.span)
            length = size(name)
        lengths.append(length)
    return tuple(lengths)


def _from_zero(family: Family, name: str, shape: tuple[Affine, ...], facts: Facts) -> Family:
    """A copy of all the cells that starts at 0, with zero where the family has none."""
    regions = Regions(family.indices, facts)
    places = {Variable(own): index(own) + low for own, low in zip(family.indices, family.lower, strict=True)}
    holes = [between(family.indices, family.lower, family.upper)]
    for equation in family.equations:
        holes = regions.subtract(holes, equation.domain)
    copy = Read(family.name, tuple(places.values()), family.dtype)
    cells = (
        [e.domain for e in family.equations]
        if holes
        else [between(family.indices, family.lower, family.upper)]
    )
    pieces = [(domain, copy) for domain in regions.join(cells)] + [
        (hole, build.const(0, family.dtype)) for hole in holes
    ]
    equations = tuple(
        Equation(name, tuple(member.substitute(places) for member in domain), body, family.origin.span)
        for domain, body in pieces
    )
    zeros = (integer(0),) * len(shape)
    return Family(
        name, family.dtype, family.indices, zeros, shape, shape, equations, replace(family.origin, name="")
    )


def _around(family: Family, given: Input, facts: Facts) -> Family:
    """The family with the cells of the result taken from `given`. Those before the start stay."""
    regions, inside = Regions(family.indices, facts), own_extent(family)
    outside = [
        replace(equation, domain=domain)
        for equation in family.equations
        for domain in regions.subtract([equation.domain], inside)
    ]
    copy = Equation(family.name, inside, cell(given, family.indices), family.origin.span)
    return replace(family, equations=(*outside, copy), settling=None)


def _shape_checks(given: Input) -> Iterator[Check]:
    message = "an argument that sets a size has changed since the forward pass"
    fault = Diagnostic("shape-mismatch", message, given.origin.span, help="run the forward pass again")
    for axis, length in enumerate(given.shape):
        yield Check(build.op("eq", Dim(given.name, axis), length), TRUE, fault)
