"""Equations to a tree of loops: independent axes outermost, then time, then the same again within a step."""

from collections.abc import Iterator, Mapping, Sequence

import networkx as nx

from einc.compiler.analysis.dependences import Dependence, dependences
from einc.compiler.analysis.facts import Facts
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import Check, Reduce, Variable, index
from einc.compiler.ir.plan import Compute, Independent, Stages, Step, Time
from einc.compiler.ir.traversal import fresh_name, sizes_in, substitute, walk
from einc.compiler.schedule.groups import Axis, Group, Grouping, MayFuse
from einc.compiler.transform.editing import sizes_used, uses

# The loop index that each bound axis of each family has.
_Bound = Mapping[tuple[str, int], str]


def schedule(program: Program, facts: Facts, may_fuse: MayFuse | None = None) -> Stages:
    """`may_fuse` can keep equations out of each other's stage."""
    return _Scheduler(program, facts, may_fuse).stages()


def time_loops(program: Program, facts: Facts) -> list[Group]:
    """The equations that would share each outermost time loop."""
    groups = _Scheduler(program, facts).outermost().graph
    return [group for group in groups if group.time is not None]


class _Scheduler:
    def __init__(self, program: Program, facts: Facts, may_fuse: MayFuse | None = None) -> None:
        self.program, self.facts, self.may_fuse = program, facts, may_fuse

    def outermost(self) -> Grouping:
        edges = dependences(self.program, self.facts)
        return self._grouping(self.program.equations, edges, {}, list(self._waits()))

    def stages(self) -> Stages:
        program, grouping = self.program, self.outermost()
        grouping.fuse()
        # Sizes come first, so that every check on them is made before the work that relies on it.
        graph = uses(program)
        sizes = set(sizes_in(*program.checks)) | self._output_sizes()
        urgent = sizes.union(*(nx.ancestors(graph, size) for size in sizes))
        order = nx.lexicographical_topological_sort(
            grouping.graph,
            key=lambda g: (not any(e.family in urgent for e in g.equations), grouping.place[g.equations[0]]),
        )
        missing = {name: len(family.equations) for name, family in program.families.items()}
        checks = list(program.checks)
        stages: list[Step | Check] = []
        for group in (*order, None):
            ready = [check for check in checks if not any(missing.get(size) for size in sizes_in(check))]
            checks = [check for check in checks if check not in ready]
            stages += ready
            if group:
                stages.append(self._step(grouping, group, {}))
                for equation in group.equations:
                    missing[equation.family] -= 1
        return tuple(stages)

    def _output_sizes(self) -> set[str]:
        return set(sizes_in(*(n for name in self.program.outputs for n in self.program.families[name].shape)))

    def _waits(self) -> Iterator[tuple[Equation, Equation]]:
        """Each use of a size follows its definition, and outputs are allocated together."""
        families, output_sizes = self.program.families, self._output_sizes()
        for equation in self.program.equations:
            needed = set(sizes_used(families[equation.family], equation))
            if equation.family in self.program.outputs:
                needed |= output_sizes
            for size in sorted(needed & families.keys()):
                yield from ((definition, equation) for definition in families[size].equations)

    def _grouping(
        self,
        equations: Sequence[Equation],
        edges: Sequence[Dependence],
        bound: _Bound,
        waits: Sequence[tuple[Equation, Equation]] = (),
    ) -> Grouping:
        families = [self.program.families[name] for name in dict.fromkeys(e.family for e in equations)]
        free = {
            family.name: [
                axis
                for axis in range(len(family.indices))
                if (family.name, axis) not in bound and axis not in family.scattered
            ]
            for family in families
        }
        return Grouping(
            self.program, self.facts, equations, edges, free, waits, None if bound else self.may_fuse
        )

    def _step(self, grouping: Grouping, group: Group, bound: _Bound) -> Step:
        equations = group.equations
        edges = grouping.edges_within(equations)
        if axes := grouping.shared_axes(group):
            names = []
            for axis in axes:
                name, bound = self._bind(axis, equations, bound)
                names.append(name)
            return Independent(tuple(names), self._steps(equations, edges, bound))
        if group.time is None:
            (equation,) = equations
            names = []
            for place in sorted(self.program.families[equation.family].scattered):
                name, bound = self._bind({equation.family: place}, equations, bound)
                names.append(name)
            compute = self._compute(equation, bound)
            return Independent(tuple(names), (compute,), scattered=True) if names else compute
        time = group.time
        name, bound = self._bind(time, equations, bound)
        same = [edge.same_step(time[edge.writer.family], time[edge.reader.family]) for edge in edges]
        carried = [edge for edge, now in zip(edges, same, strict=True) if now is None]
        return Time(
            name, group.reverse, self._steps(equations, [e for e in same if e is not None], bound, carried)
        )

    def _steps(
        self,
        equations: Sequence[Equation],
        edges: Sequence[Dependence],
        bound: _Bound,
        carried: Sequence[Dependence] = (),
    ) -> tuple[Step, ...]:
        grouping = self._grouping(equations, edges, bound)
        grouping.fuse()
        graph = grouping.graph
        # Reading the last step before writing this one lets both share their storage.
        for edge in carried:
            reader, writer = grouping.group_of[edge.reader], grouping.group_of[edge.writer]
            if not nx.has_path(graph, writer, reader):
                graph.add_edge(reader, writer)
        order = nx.lexicographical_topological_sort(
            graph, key=lambda group: grouping.place[group.equations[0]]
        )
        return tuple(self._step(grouping, group, bound) for group in order)

    def _bind(self, axis: Axis, equations: Sequence[Equation], bound: _Bound) -> tuple[str, _Bound]:
        """Name a loop after the user's index, avoiding those of the loops and reductions near it."""
        bodies = (equation.body for equation in equations)
        taken = {*bound.values(), *(node.index for node in walk(*bodies) if isinstance(node, Reduce))}
        family = self.program.families[equations[0].family]
        name = fresh_name(family.indices[axis[family.name]], taken.__contains__)
        return name, {**bound, **dict.fromkeys(axis.items(), name)}

    def _compute(self, equation: Equation, bound: _Bound) -> Compute:
        family = self.program.families[equation.family]
        names = tuple(bound[family.name, axis] for axis in range(len(family.indices)))
        renaming = {Variable(own): index(name) for own, name in zip(family.indices, names, strict=True)}
        domain = tuple(member.substitute(renaming) for member in equation.domain)
        return Compute(family.name, names, domain, substitute(equation.body, renaming))
