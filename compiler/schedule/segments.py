"""The time loops that could run in segments, and what a segment would do beside the loop's own steps.

Two things need segments. A sum of outer products over time takes a segment's steps as one matrix product.
And a loop that reads the history of an earlier loop can *replay* it: the earlier loop saves its state where
each segment starts, and the later one computes from that the steps which it is about to read.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import networkx as nx

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Reduce, Variable, index
from einc.compiler.ir.traversal import free_indices, reads, substitute
from einc.compiler.schedule.groups import Group
from einc.compiler.schedule.reaches import Reach, reaches_in, reaches_of
from einc.compiler.schedule.stages import time_loops
from einc.compiler.transform.contractions import (
    is_outer_product,
    nested_sums,
    operands,
    outer_products,
    with_inner_sum,
)
from einc.compiler.transform.editing import all_sizes, recurrences, uses
from einc.compiler.transform.extraction import Extractor, Scope
from einc.compiler.transform.histories import is_worth_replaying


@dataclass(eq=False)
class Loop:
    """Families that advance together along their `axes`.

    `sums` holds the families that are a sum over its steps, each with the depth of that sum among its nested
    ones. `reaches` has, for its members and sums, their reads of the members of any loop. `replays` has the
    loop of each family that this one computes again.
    """

    axes: dict[str, int]
    reverse: bool
    sums: dict[str, int] = field(default_factory=dict)
    reaches: dict[str, list[Reach]] = field(default_factory=dict)
    replays: "dict[str, Loop]" = field(default_factory=dict)

    @property
    def families(self) -> list[str]:
        return [*self.axes, *self.sums]

    def nearby(self, reader: str) -> list[Reach]:
        """The reads of those families of which a segment holds all that the reader needs."""
        far = {r.family for r in self.reaches[reader] if not r.is_bounded and r.family not in self.axes}
        return [reach for reach in self.reaches[reader] if reach.family not in far]


def segmented_loops(program: Program, facts: Facts, exact: bool) -> tuple[Program, list[Loop]]:
    """The loops come in an order in which they can run. The program has a family for each of their sums."""
    scatters = any(family.scattered for family in program.families.values()) and recurrences(program)
    has_sums = not exact and (scatters or any(_may_need_blocks(program, n) for n in outer_products(program)))
    if not has_sums and program.replays == "nothing":
        return program, []
    loops = _loops(program, facts)
    if has_sums:
        program = _with_sums(program, loops)
        for loop in loops:
            _pull_operands(program, loop, loops)
    loops = _in_order(program, loops)
    home = {name: loop for loop in loops for name in loop.axes}
    for loop in loops if program.replays != "nothing" else ():
        _find_replays(program, loop, home)
    return program, loops


def _may_need_blocks(program: Program, node: Reduce) -> bool:
    is_computed = any(read.array in program.families for read in operands(node, node.index))
    return is_computed or _stands_alone(node, node)


def _loops(program: Program, facts: Facts) -> list[Loop]:
    """The outermost time loops whose members read each other a bounded number of steps back."""
    found = [Loop(_members(program, facts, group), group.reverse) for group in time_loops(program, facts)]
    claims = Counter(name for loop in found for name in loop.axes)
    axes = _all_axes(found)
    for loop in found:
        for name, axis in loop.axes.items():
            loop.reaches[name] = list(reaches_of(program, program.families[name], axis, axes))

    def can_be_cut(loop: Loop) -> bool:
        members = [program.families[name] for name in loop.axes]
        inner = [reach for reaches in loop.reaches.values() for reach in reaches if reach.family in loop.axes]
        return all(reach.behind(loop.reverse) is not None for reach in inner) and not any(
            claims[family.name] > 1
            or (family.settling and family.settling.axis == loop.axes[family.name])
            or family.sampling
            for family in members
        )

    return [loop for loop in found if loop.axes and can_be_cut(loop)]


def _members(program: Program, facts: Facts, group: Group) -> dict[str, int]:
    """A segment takes whole families. One that is partly outside the loop may read ahead, or be read so."""
    axes = dict(group.time or {})
    partly = {name for name in axes if not set(program.families[name].equations) <= set(group.equations)}
    left_out: set[str] = set()
    for name, axis in axes.items() if partly else ():
        for reach in reaches_of(program, program.families[name], axis, axes):
            ends, ahead = partly & {name, reach.family}, reach.ahead(group.reverse)
            if ends and (ahead is None or not facts.holds(-ahead)):
                left_out |= ends
    return {name: axis for name, axis in axes.items() if name not in left_out}


def _with_sums(program: Program, loops: list[Loop]) -> Program:
    """Gives each sum over time to the loop that it follows. One of outer products may get its own loop."""
    extractor, graph = Extractor(program), uses(program)
    axes = _all_axes(loops)
    later = {
        loop: set().union(*(nx.descendants(graph, name) for name in loop.axes)) - loop.axes.keys()
        for loop in loops
    }

    def placed(node: Reduce, may_stand_alone: bool) -> Iterator[tuple[Loop, int, Reduce]]:
        sources = {read.array for read in reads(node)}
        sums = [(depth, inner) for depth, inner in enumerate(nested_sums(node)) if _has_fixed_range(inner)]
        for loop in (loop for loop in later if sources.isdisjoint(later[loop])):
            for depth, inner in sums:
                if shifted := _following(program, inner, loop):
                    yield loop, depth, with_inner_sum(node, inner, shifted)
        yield from (
            (Loop({}, False), depth, node)
            for depth, inner in sums
            if may_stand_alone and _stands_alone(inner, node)
        )

    def rule(node: Expr, scope: Scope) -> Expr | None:
        family = program.families[scope.equation.family]
        in_a_step = family.name in axes or family.name in extractor.circles
        if in_a_step or len(scope.ranges) > len(family.indices) or not isinstance(node, Reduce):
            return None
        site, found = (
            extractor.site(node, scope),
            next(placed(node, is_outer_product(node, scope.ranges) and not family.scattered), None),
        )
        if site is None or site.guard != TRUE or found is None:
            return None
        loop, depth, total = found
        loops.extend([] if loop in loops else [loop])
        name = family.name if family.scattered else extractor.name(site, "total")
        loop.sums[name] = depth
        return total if family.scattered else extractor.define(name, site, [((), total)])

    return extractor.rewritten(rule)


def _pull_operands(program: Program, loop: Loop, loops: Sequence[Loop]) -> None:
    """What only the sums of a loop read is computed a segment at a time too."""
    graph, circles = uses(program), recurrences(program)
    bodies = {name: nested_sums(program.families[name].equations[0].body)[n] for name, n in loop.sums.items()}
    pending = [(read, node.index) for node in bodies.values() for read in operands(node, node.index)]
    for read, time in pending:
        family, axes = program.families.get(read.array), _all_axes(loops)
        if not family or family.name in axes or family.name in circles or family.name in program.outputs:
            continue
        cells = {
            other.subscripts
            for reader in graph.successors(family.name)
            for other in reads(*(equation.body for equation in program.families[reader].equations))
            if other.array == family.name
        }
        along = [n for n, at in enumerate(read.subscripts) if all(c[n] == index(time) for c in cells)]
        is_free = loop.axes.keys().isdisjoint(nx.ancestors(graph, family.name)) and not family.settling
        if (
            along
            and is_free
            and not family.sampling
            and set(graph.successors(family.name)) <= set(loop.families)
        ):
            loop.axes[family.name] = along[0]
            pending += [(r, family.indices[along[0]]) for r in reads(*(e.body for e in family.equations))]
    axes = _all_axes(loops)
    for name, axis in loop.axes.items():
        loop.reaches[name] = list(reaches_of(program, program.families[name], axis, axes))
    for name, node in bodies.items():
        loop.reaches[name] = list(reaches_in(program, _term(node), node.index, [], axes))


def _all_axes(loops: Sequence[Loop]) -> dict[str, int]:
    return {name: axis for loop in loops for name, axis in loop.axes.items()}


def _term(node: Reduce) -> Expr:
    return build.select(node.where, node.body, build.const(0, node.dtype))


def _has_fixed_range(node: Reduce) -> bool:
    ends = node.start, node.stop
    return all(isinstance(end, Affine) and not free_indices(end) for end in ends)


def _stands_alone(inner: Reduce, whole: Reduce) -> bool:
    """Whether a sum goes down the columns of all its operands, and is not one of a batch of products."""
    cells = operands(inner, inner.index)
    along_rows = any(
        inner.index in free_indices(read.subscripts[-1]) for read in cells if read.subscripts[1:]
    )
    shared = free_indices(whole).intersection(*map(free_indices, cells))
    return len(cells) > 1 and not along_rows and not shared


def _following(program: Program, node: Reduce, loop: Loop) -> Reduce | None:
    """The sum with its index moved so that each term reads no later step of the loop than its own."""
    own = list(reaches_in(program, _term(node), node.index, [], loop.axes))
    leads = [reach.ahead(loop.reverse) for reach in own if reach.is_bounded]
    literal = [lead.constant for lead in leads if lead is not None and not lead.terms]
    if not own or len(literal) < len(own):
        return None
    shift = max(literal) * (-1 if loop.reverse else 1)
    assert isinstance(node.start, Affine) and isinstance(node.stop, Affine)
    moved = {Variable(node.index): index(node.index) - shift}
    body, where = substitute(node.body, moved), substitute(node.where, moved)
    return replace(node, start=node.start + shift, stop=node.stop + shift, body=body, where=where)


def _in_order(program: Program, loops: Sequence[Loop]) -> list[Loop]:
    """Without those that a family outside them both reads and feeds, or that a size waits for."""
    graph = uses(program)
    home: dict[str, Loop | str] = {name: name for name in graph}
    home |= {name: loop for loop in loops for name in loop.families}
    joined: nx.DiGraph[Loop | str] = nx.DiGraph()
    joined.add_nodes_from(home.values())
    joined.add_edges_from((home[a], home[b]) for a, b in graph.edges if home[a] is not home[b])
    early = set().union(*(nx.ancestors(joined, name) for name in all_sizes(program)))
    components = nx.condensation(joined)
    groups = (components.nodes[number]["members"] for number in nx.topological_sort(components))
    return [loop for loop, *others in groups if isinstance(loop, Loop) and not others and loop not in early]


def _find_replays(program: Program, loop: Loop, home: Mapping[str, Loop]) -> None:
    readers = [(loop, name) for name in loop.families]
    for owner, reader in readers:
        for name in dict.fromkeys(reach.family for reach in owner.nearby(reader)):
            if name in loop.replays or home.get(name, loop) is loop or name in program.outputs:
                continue
            if home[name] is owner or program.replays == "all" or is_worth_replaying(program, name):
                loop.replays[name] = home[name]
                readers.append((home[name], name))
