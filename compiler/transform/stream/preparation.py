"""Split off the work that depends only on the fixed arguments, so that a stream does it once.

    V[g, k] = W[g, k] / norm[g]; y[t, g] = sum[k](V[g, k] * x[t, k])

gives one program that returns `V`, and one that takes it as a further input.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import networkx as nx

from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Input, Lasting, Origin, Program
from einc.compiler.ir.expressions import (
    TRUE,
    Affine,
    Check,
    Dim,
    Expr,
    Read,
    Reduce,
    Variable,
    index,
    integer,
    size,
)
from einc.compiler.ir.traversal import free_indices, fresh_name, reads, sizes_in, substitute, walk
from einc.compiler.transform.editing import (
    arithmetic,
    cell,
    recurrences,
    size_family,
    sizes_used,
    uses,
    whole,
    with_bodies,
    with_reads,
)
from einc.compiler.transform.extraction import Extractor, Scope, cannot_fail
from einc.compiler.transform.prune import prune
from einc.runtime.abi import MOST_KEPT
from einc.runtime.errors import Diagnostic

# A vector or a number that takes no more than this is quicker to compute than to pass.
_CHEAP = 48


@dataclass(frozen=True)
class Split:
    """`rest` takes the outputs of `once` after the inputs that both have, and then `Lasting.addresses`."""

    once: Program | None
    rest: Program


def split(program: Program, changing: Collection[str], lengths: Collection[Dim]) -> Split:
    """The inputs `changing` differ from chunk to chunk, and so do `lengths`."""
    extracted = _with_fixed_parts_apart(program, _live(program, changing, lengths))
    live, graph = _live(extracted, changing, lengths), uses(extracted)
    sizes = {*sizes_in(*program.checks)}
    sizes.update(*(sizes_used(extracted.families[each.family], each) for each in extracted.equations))
    sizes.update(*(sizes_in(*array.shape) for array in extracted.arrays.values()))
    staying = live | sizes.union(*(nx.ancestors(graph, name) for name in sizes))
    # The steps of a recurrence with `until` may be far too many to pass on.
    stopping = [name for name, family in extracted.families.items() if family.settling and name not in live]
    for name in stopping:
        if name in program.outputs or not staying.isdisjoint(graph.successors(name)):
            staying |= {name} | nx.ancestors(graph, name)
    circles = recurrences(extracted)
    dear = [
        name
        for name, family in extracted.families.items()
        if name not in staying and _is_dear(family, circles)
    ]
    if not dear:
        return Split(None, _with_addresses(program, live))
    moved = set(dear).union(*(nx.descendants(graph, name) for name in dear)) - staying
    passed = [
        family
        for name, family in extracted.families.items()
        if name in moved and (name in program.outputs or not moved.issuperset(graph.successors(name)))
    ]
    return _apart(extracted, moved, passed, live)


def _live(program: Program, changing: Collection[str], lengths: Collection[Dim]) -> set[str]:
    graph = uses(program)
    sources = {*changing}
    sources.update(each.family for each in program.equations if any(n in lengths for n in walk(each.body)))
    return sources.union(*(nx.descendants(graph, name) for name in sources))


def _is_dear(family: Family, circles: Collection[str]) -> bool:
    work = sum(arithmetic(equation.body) for equation in family.equations)
    is_matrix = len(family.indices) > 1
    return work > _CHEAP or (work > 0 and is_matrix) or family.name in circles


def _with_fixed_parts_apart(program: Program, live: set[str]) -> Program:
    """Those are reductions, and single steps of a recurrence, whose history then need not be passed on."""
    extractor = Extractor(program)

    def rule(node: Expr, scope: Scope) -> Expr | None:
        if scope.equation.family not in live:
            return node
        is_one_step = (
            isinstance(node, Read)
            and node.array in extractor.circles
            and not all(map(free_indices, node.subscripts))
        )
        if not (is_one_step or isinstance(node, Reduce)):
            return None
        if not reads(node) or not live.isdisjoint([*sizes_in(node), *(read.array for read in reads(node))]):
            return None
        own = free_indices(node)
        domain = tuple(m for m in scope.domain if live.isdisjoint(sizes_in(m)) and free_indices(m) <= own)
        site = extractor.site(node, replace(scope, domain=domain, guards=()))
        if site is None or not live.isdisjoint(sizes_in(*site.lower, *site.upper)):
            return None
        if not cannot_fail(node, site.domain, program, extractor.facts):
            return None
        name = extractor.name(site, "part")
        read = extractor.define(name, site, [((), node)])
        extractor.families[name] = replace(extractor.families[name], settling=None)
        return read

    return extractor.rewritten(rule)


def _apart(program: Program, moved: set[str], passed: list[Family], live: set[str]) -> Split:
    families = dict(program.families)

    def add(wanted: str, family: Family) -> str:
        name = fresh_name(wanted, lambda taken: taken in families or taken in program.arrays)
        equations = tuple(replace(equation, family=name) for equation in family.equations)
        families[name] = replace(family, name=name, equations=equations)
        return name

    inputs, outputs = [], []
    for family in passed:
        extents = (
            build.op("max", integer(0), b - a) for a, b in zip(family.lower, family.upper, strict=True)
        )
        shape = tuple(
            length
            if (low, high) == (integer(0), length) and not family.partial
            else size(add("size", size_family("", extent, program.span)))
            for low, high, length, extent in zip(
                family.lower, family.upper, family.shape, extents, strict=True
            )
        )
        outputs.append(add(f"{family.name}.kept", _from_zero(family, shape)))
        inputs.append(Input(outputs[-1], family.dtype, shape, family.origin))
    checks = tuple(check for check in program.checks if live.isdisjoint(sizes_in(check)))
    steady = {name: family for name, family in families.items() if name not in live}
    once = replace(
        program,
        families=_needed_by(program.inputs, families) | steady,
        checks=checks,
        outputs=tuple(outputs),
        result=tuple(range(len(outputs))),
        prints=(),
        warnings=(),
    )
    kept = dict(zip((family.name for family in passed), outputs, strict=True))
    rest = {
        name: _reading_inputs(family, kept, program)
        for name, family in families.items()
        if name not in outputs and (name not in moved or name in program.outputs)
    }
    fault = Diagnostic("shape-mismatch", "the fixed arguments of a stream have changed", program.span)
    held = (
        Check(build.op("eq", Dim(given.name, axis), length), TRUE, fault)
        for given in inputs
        for axis, length in enumerate(given.shape)
    )
    chunk = prune(
        replace(program, inputs=(*program.inputs, *inputs), families=rest, checks=(*program.checks, *held))
    )
    return Split(prune(once), _with_addresses(chunk, live))


def _with_addresses(program: Program, live: set[str]) -> Program:
    """With one more input, for the back end's packed copies of what does not change."""
    name = fresh_name("addresses", program.arrays.__contains__)
    addresses = Input(name, "i64", (integer(MOST_KEPT),), Origin("", program.span))
    lasting = Lasting(name, frozenset(program.arrays.keys() - live))
    return replace(program, inputs=(*program.inputs, addresses), lasting=lasting)


def _needed_by(inputs: Iterable[Input], families: dict[str, Family]) -> dict[str, Family]:
    """The sizes in the shapes of the inputs."""
    pending, found = sizes_in(*(length for given in inputs for length in given.shape)), {}
    while pending:
        if (name := pending.pop()) in families and name not in found:
            found[name] = families[name]
            pending += sizes_in(*(equation.body for equation in found[name].equations))
    return found


def _from_zero(family: Family, shape: tuple[Affine, ...]) -> Family:
    """A copy whose first cell is at 0, with zeros where the family has no cell."""
    defined = build.any_of(build.inside(equation.domain) for equation in family.equations)
    body = build.select(defined, cell(family, family.indices), build.const(0, family.dtype))
    moved = {
        Variable(name): index(name) + low for name, low in zip(family.indices, family.lower, strict=True)
    }
    return whole("", family, shape, substitute(body, moved))


def _reading_inputs(family: Family, kept: dict[str, str], program: Program) -> Family:
    def from_the_input(read: Read) -> Read:
        lower = program.families[read.array].lower
        at = (build.op("sub", position, low) for position, low in zip(read.subscripts, lower, strict=True))
        return replace(read, array=kept[read.array], subscripts=tuple(at))

    if family.name in kept:
        family = replace(with_bodies(family, lambda _: cell(family, family.indices)), settling=None)
    return with_reads(family, kept, from_the_input)
