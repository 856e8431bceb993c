"""The first steps of each recurrence, cell by cell.

A cell here is a family at one position along its time axes, with all its other axes together.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise, product

import networkx as nx

from einc.compiler.analysis import formulas
from einc.compiler.analysis.formulas import Formula, all_of, equal
from einc.compiler.analysis.sites import Site, sites
from einc.compiler.explain.drawing import Drawing, Edge, EdgeKind, Node, NodeKind
from einc.compiler.explain.spelling import in_sizes
from einc.compiler.explain.structure import Frame, Structure
from einc.compiler.ir.equations import Family, Input
from einc.compiler.ir.expressions import Affine, Variable, integer
from einc.compiler.ir.intervals import ends, of_sizes
from einc.compiler.ir.plan import Time
from einc.compiler.ir.traversal import free_indices, variables
from einc.compiler.transform.editing import uses
from einc.runtime.errors import Diagnostic, error

MOST_CELLS = 400
_FEW_CELLS = 100


@dataclass(frozen=True)
class _Cell:
    """`pins` holds a position for some of the axes, in their order."""

    array: str
    pins: tuple[tuple[int, Affine], ...] = ()


def unrolled(structure: Structure, steps: int) -> Drawing:
    """The recurrences inside a step stay whole where their cells would crowd the picture."""
    for whole, most in ((set[Time](), _FEW_CELLS), (_inner_loops(structure), MOST_CELLS)):
        with suppress(_TooManyCells):
            return _Unrolled(structure, steps, whole, most).drawing()
    message = f"{steps} steps of `{structure.program.name}` have more than {MOST_CELLS} cells to draw"
    raise error(Diagnostic("limit", message, structure.program.span, help="unroll fewer steps"))


def _inner_loops(structure: Structure) -> set[Time]:
    """Those of the families that are defined anew in each step of another."""
    found: set[Time] = set()
    for name, family in structure.program.families.items():
        times = structure.axes.times(name)
        if any(axis < family.origin.enclosing for axis in times):
            found.update(loop for axis, loop in times.items() if axis >= family.origin.enclosing)
    return found


class _TooManyCells(Exception):
    pass


class _Unrolled:
    def __init__(self, structure: Structure, steps: int, whole: set[Time], most: int) -> None:
        self.structure, self.program, self.facts = structure, structure.program, structure.facts
        self.steps, self.whole, self.most = steps, whole, most
        recurring = list(structure.recurrence_of)
        self.after_a_recurrence = set(chain(*nx.bfs_layers(uses(self.program), recurring)))
        self.sites = cache(self._sites)
        self.first: dict[str, list[_Cell]] = defaultdict(list)
        self.cells: dict[_Cell, None] = {}
        self.edges: dict[tuple[_Cell, _Cell], EdgeKind] = {}
        self.shared: dict[_Cell, dict[str, None]] = defaultdict(dict)

    def drawing(self) -> Drawing:
        for family in self.structure.shown.values():
            for cell in self._first_cells(family) if isinstance(family, Family) else ():
                self._add(cell)
                self.first[family.name].append(cell)
        done: set[_Cell] = set()
        while pending := [cell for cell in self.cells if cell not in done]:
            done.update(pending)
            for cell in pending:
                self._add_reads(cell)
        for cell in list(self.cells):
            if self._is_far(cell):
                self._add_reads(cell, among_those_drawn=True)
        self._fold()
        rows = self._rows()
        edges = [Edge(tail, head, kind) for (tail, head), kind in self.edges.items()]
        edges += [Edge(a, b, "gap") for row in rows for a, b in pairwise(row) if self._has_gap(a, b)]
        far = [cell for cell in self.cells if not rows and self._is_far(cell) and self._is_a_step(cell)]
        edges += [Edge(last, cell, "gap") for cell in far for last in self.first[cell.array][-1:]]
        title = f"{self.program.name}: the first {self.steps} step{'s' * (self.steps != 1)}"
        return Drawing(title, tuple(map(self._node, self.cells)), tuple(edges), tuple(rows), _columns(rows))

    def _fold(self) -> None:
        """At each step, the cells of a folded call are drawn as that of its result."""
        members: dict[Frame, list[str]] = defaultdict(list)
        for name, frame in self.structure.folded.items():
            members[frame].append(name)
        exits = {name: self.structure.exits(names) for names in members.values() for name in names}
        at = {(cell.array, *_position(cell)): cell for cell in self.cells}
        drawn_as = {
            cell: at.get((*exits[cell.array], *_position(cell)), cell) if cell.array in exits else cell
            for cell in self.cells
        }
        for cell, whole in drawn_as.items():
            self.shared[whole] |= self.shared[cell]
        edges = (((drawn_as[tail], drawn_as[head]), kind) for (tail, head), kind in self.edges.items())
        self.edges = {(tail, head): kind for (tail, head), kind in edges if tail != head}
        self.cells = dict.fromkeys(drawn_as.values())

    def _has_gap(self, a: _Cell, b: _Cell) -> bool:
        """Whether steps between two cells of a row are left out, or the work that joins them."""
        is_unexplained = any(self._is_far(cell) and self._is_a_step(cell) for cell in (a, b))
        are_joined = (a, b) in self.edges or (b, a) in self.edges
        return _position(b)[0] - _position(a)[0] != integer(1) or (is_unexplained and not are_joined)

    def _add(self, cell: _Cell) -> None:
        self.cells[cell] = None
        if len(self.cells) > self.most:
            raise _TooManyCells

    def _times(self, name: str) -> dict[int, Time]:
        return {
            axis: loop for axis, loop in self.structure.axes.times(name).items() if loop not in self.whole
        }

    def _first_cells(self, family: Family) -> Iterator[_Cell]:
        """A result with no time axis is one cell. Others are drawn only if something reads them."""
        times = self._times(family.name)
        if not times:
            yield from [_Cell(family.name)] if family.name in self.program.outputs else []
            return
        axes = sorted(times)
        for position in product(*(self._first_steps(family, axis, times[axis].reverse) for axis in axes)):
            cell = _Cell(family.name, tuple(zip(axes, position, strict=True)))
            if any(self._can(all_of(equation.domain), cell) for equation in family.equations):
                yield cell

    def _first_steps(self, family: Family, axis: int, reverse: bool) -> list[Affine]:
        """From the end of the array where they begin, unless base cases would be all that is seen."""
        steps = [e for e in family.equations if e in self.structure.steps] or family.equations
        starts, stops = map(of_sizes, ends(steps[0].domain, family.indices[axis]))
        count = min(self.steps, MOST_CELLS + 1)
        if reverse:
            last = next(iter(stops), family.shape[axis]) - 1
            defined = _Cell(family.name, ((axis, last + 1),))
            is_inside = self.facts.holds(family.shape[axis] - last - 2, steps[0].domain)
            last += int(is_inside and any(self._can(all_of(e.domain), defined) for e in family.equations))
            return [last - step for step in range(count)]
        first = next(iter(starts), integer(0))
        first = first if first.terms or first.constant >= self.steps > 1 else integer(0)
        return [first + step for step in range(count)]

    def _can(self, formula: Formula, cell: _Cell) -> bool:
        """Whether the formula has points at the cell, when the sizes are large."""
        here = formulas.substitute(formula, self._values(cell))
        return not self.facts.is_empty((self.facts.with_sizes_from(self.steps + 8, here),))

    def _values(self, cell: _Cell) -> dict[Variable, Affine]:
        return {Variable(self.program.families[cell.array].indices[axis]): at for axis, at in cell.pins}

    def _sites(self, name: str) -> list[Site]:
        family = self.program.families[name]
        found = (site for equation in family.equations for site in sites(family, equation, self.facts.terms))
        return [site for site in found if self.structure.shows(site.read, family)]

    def _is_far(self, cell: _Cell) -> bool:
        """Further from the start, a step is drawn for its reader, but the steps before it are not."""
        return cell.array in self.structure.recurrence_of and cell not in self.first[cell.array]

    def _is_a_step(self, cell: _Cell) -> bool:
        equations = self.program.families[cell.array].equations
        return any(e in self.structure.steps and self._can(all_of(e.domain), cell) for e in equations)

    def _add_reads(self, cell: _Cell, among_those_drawn: bool = False) -> None:
        for site in self.sites(cell.array) if cell.array in self.program.families else ():
            waits = self._is_far(cell) and site.equation in self.structure.steps and not among_those_drawn
            if waits or not self._can(site.guard, cell):
                continue
            for source in self._sources(site, cell):
                if self._is_shared(source, site, cell):
                    self.shared[cell][self._title(source)] = None
                elif source != cell and (source in self.cells or not among_those_drawn):
                    self._add(source)
                    self.edges[source, cell] = self._kind(source, cell)

    def _is_shared(self, source: _Cell, site: Site, reader: _Cell) -> bool:
        """Lines to the weights of every step, or to the edges of a table, would hide the rest."""
        if len(source.pins) >= len(reader.pins):
            return False
        moves = any(variables(at) & self._values(reader).keys() for at in site.read.subscripts)
        is_base_case = (
            reader.array in self.structure.recurrence_of and site.equation not in self.structure.steps
        )
        is_prepared = not (moves or is_base_case or source.array in self.after_a_recurrence)
        return source.array not in self.program.families or is_prepared

    def _sources(self, site: Site, reader: _Cell) -> list[_Cell]:
        values, name = self._values(reader), site.read.array
        times = self._times(name)
        alike = [other.read for other in self.sites(reader.array) if other.read.array == name]
        pins = tuple(
            (axis, at.substitute(values))
            for axis, at in enumerate(site.read.subscripts)
            if isinstance(at, Affine)
            and not free_indices(at.substitute(values))
            and (
                axis in times if times else any(variables(r.subscripts[axis]) & values.keys() for r in alike)
            )
        )
        if len(pins) >= len(times):
            return [_Cell(name, pins)]
        # The read ranges over steps, or its step depends on data: any cell that it may take is a source.
        return [
            cell
            for cell in self.first[name]
            if self._can(
                all_of((site.guard, *(equal(site.position[axis], at) for axis, at in cell.pins))), reader
            )
        ]

    def _kind(self, source: _Cell, reader: _Cell) -> EdgeKind:
        recurrence = self.structure.recurrence_of.get(reader.array, ())
        return "carried" if source.array in recurrence and _position(source) != _position(reader) else "read"

    def _rows(self) -> list[tuple[_Cell, ...]]:
        """The steps of each array that has one time axis, in the order of their positions."""
        rows: dict[Hashable, list[_Cell]] = defaultdict(list)
        if all(len(cell.pins) < 2 for cell in self.cells):
            for cell in self.cells:
                for axis, _ in cell.pins:
                    rows[cell.array, axis].append(cell)
        return [tuple(sorted(row, key=lambda cell: _order(cell.pins[0][1]))) for row in rows.values()]

    def _title(self, cell: _Cell) -> str:
        array, pins = self.program.arrays[cell.array], dict(cell.pins)
        axes = [
            axis
            for axis in range(max(pins, default=-1) + 1)
            if axis in pins or axis in self.structure.names.own_axes(array)
        ]
        subscripts = ", ".join(in_sizes(pins[axis], self.program) if axis in pins else ":" for axis in axes)
        frame = self.structure.folded.get(cell.array)
        title = f"{frame.function}(…)" if frame else self.structure.title(array)
        if not pins:
            return title
        return f"({title})[{subscripts}]" if " " in title else f"{title}[{subscripts}]"

    def _node(self, cell: _Cell) -> Node:
        array = self.program.arrays[cell.array]
        shared = (f"uses {', '.join(self.shared[cell])}",) if self.shared[cell] else ()
        frames = self.structure.open_frames(array) if isinstance(array, Family) else []
        function = [f"in {frame.function}" for frame in frames[-1:]]
        source, kind = self.structure.source_line(array.origin.span), self._node_kind(array)
        returned = ["a result"] * (
            kind == "state" and array.name in self.program.outputs and not self._is_far(cell)
        )
        return Node(cell, kind, self._title(cell), (*function, *shared, *returned), (), source)

    def _node_kind(self, array: Input | Family) -> NodeKind:
        if isinstance(array, Input):
            return "input"
        is_state = array.name in self.structure.recurrence_of
        if array.name in self.program.outputs and not is_state:
            return "result"
        return "function" if array.name in self.structure.folded else "state" if is_state else "family"


def _columns(rows: Iterable[Iterable[_Cell]]) -> tuple[tuple[_Cell, ...], ...]:
    steps: dict[Affine, list[_Cell]] = defaultdict(list)
    for cell in chain(*rows):
        steps[_position(cell)[0]].append(cell)
    return tuple(tuple(steps[step]) for step in sorted(steps, key=_order))


def _position(cell: _Cell) -> list[Affine]:
    return [at for _, at in cell.pins]


def _order(at: Affine) -> tuple[int, int]:
    """As if all sizes were large."""
    return sum(factor for _, factor in at.terms), at.constant
