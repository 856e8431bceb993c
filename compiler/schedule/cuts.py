"""Where loops are cut into segments, and how many steps of each family cross a cut."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import networkx as nx

from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Input, Origin, Program
from einc.compiler.ir.expressions import Affine, Expr, Reduce, integer, size
from einc.compiler.ir.intervals import greatest, least
from einc.compiler.ir.phases import FIRST_STEP, SEGMENT
from einc.compiler.ir.traversal import free_indices, fresh_name
from einc.compiler.schedule.segments import Loop
from einc.compiler.transform.contractions import nested_sums, operands
from einc.compiler.transform.editing import box
from einc.runtime.signature import ITEM_BYTES

# A segment's history should stay in the second-level cache; where memory is to be saved, in the first.
_CACHED_BYTES = 512 * 1024
_SPARING_BYTES = 16 * 1024
# Terms enough to pay for loading and storing the total of a matrix product.
_TERMS_IN_A_BLOCK = 256


@dataclass(frozen=True)
class Cut:
    """`count` segments of `length` steps, from the step `first` on."""

    first: Affine
    length: Affine
    count: Affine


class Cuts:
    """`of` has the loops that run in segments, in order. `families` has the program's, and the new sizes.

    `windows` says how many steps of a family are handed from one segment to the next; those of the `saved`
    families are kept for every cut. `overruns` says how far past the end of a segment of one loop another
    is replayed.
    """

    def __init__(self, program: Program, loops: Sequence[Loop]) -> None:
        self.program, self.families = program, dict(program.families)
        for name in (SEGMENT, FIRST_STEP):
            self._declare(name)
        self.overruns: dict[tuple[Loop, Loop], Affine] = {}
        behind: dict[str, list[Expr]] = defaultdict(list)
        for loop in loops:
            for name, steps in self._read_behind(loop, loops):
                behind[name].append(steps)
        windows = {name: self._largest("window", values) for name, values in behind.items()}
        self.windows = {name: window for name, window in windows.items() if window != integer(0)}
        self.saved = {name for loop in loops for name in loop.replays if name in self.windows}
        graph: nx.Graph[Loop] = nx.Graph()
        graph.add_nodes_from(loop for loop in loops if loop.sums or loop.replays)
        for loop in loops:
            graph.add_edges_from(
                (loop, source) for name, source in loop.replays.items() if name in self.saved
            )
        self.of: dict[Loop, Cut] = {}
        for loop in (loop for loop in loops if loop in graph):
            together = [other for other in loops if other in nx.node_connected_component(graph, loop)]
            self.of[loop] = self.of.get(together[0]) or self._cut(together)

    def name(self, wanted: str) -> str:
        return fresh_name(wanted, lambda taken: taken in self.families or taken in self.program.arrays)

    def _size(self, role: str, value: Expr) -> Affine:
        if isinstance(value, Affine):
            return value
        name = self.name(f"#{role}")
        self._declare(name, Equation(name, (), value, self.program.span))
        return size(name)

    def _declare(self, name: str, *equations: Equation) -> None:
        self.families[name] = Family(name, "i64", (), (), (), (), equations, Origin("", self.program.span))

    def _largest(self, role: str, values: Iterable[Expr]) -> Affine:
        return self._size(role, greatest([integer(0), *values]))

    def _read_behind(self, loop: Loop, loops: Sequence[Loop]) -> Iterator[tuple[str, Affine]]:
        """How far each read in a segment goes before the steps that are computed there. Sets the overruns."""
        beyond: dict[Loop, list[Expr]] = defaultdict(list)
        for owner in (loop, *(other for other in reversed(loops) if other in loop.replays.values())):
            overrun = self.overruns[loop, owner] = self._largest("overrun", beyond[owner])
            readers = (
                loop.families if owner is loop else [name for name in owner.axes if name in loop.replays]
            )
            for reach in (reach for reader in readers for reach in owner.nearby(reader)):
                source = loop if reach.family in loop.axes else loop.replays.get(reach.family)
                if source is not None:
                    back, ahead = reach.behind(source.reverse), reach.ahead(source.reverse)
                    assert back is not None
                    opposite = source.reverse != owner.reverse
                    yield reach.family, back + overrun if opposite else back
                    if source is not owner and ahead is not None:
                        beyond[source].append(ahead if opposite else ahead + overrun)

    def _cut(self, loops: Sequence[Loop]) -> Cut:
        members = [(self.families[name], axis) for loop in loops for name, axis in loop.axes.items()]
        sums = [
            (nested_sums(self.families[name].equations[0].body), depth)
            for o in loops
            for name, depth in o.sums.items()
        ]
        starts: list[Expr] = [family.lower[axis] for family, axis in members]
        stops: list[Expr] = [family.upper[axis] for family, axis in members]
        first = self._size("first", least(starts + [nested[depth].start for nested, depth in sums]))
        stop = greatest(stops + [nested[depth].stop for nested, depth in sums])
        steps = self._size("steps", build.op("max", build.op("sub", stop, first), integer(1)))
        wishes = [_float(self.windows[family.name]) for family, _ in members if family.name in self.windows]
        stored = {(name, source.axes[name]) for loop in loops for name, source in loop.replays.items()}
        stored |= {found for nested, depth in sums for found in _moving(nested[depth])}
        step_bytes = _total(
            "add", (_step_bytes(self.program.arrays[name], axis) for name, axis in sorted(stored))
        )
        saves = any(family.name in self.saved for family, _ in members)
        sparing = saves and self.program.replays == "all"
        wishes.append(
            build.op("div", _float(integer(_SPARING_BYTES if sparing else _CACHED_BYTES)), step_bytes)
        )
        if saves:
            wishes.append(build.op("sqrt", _float(steps)))
        for nested, depth in () if sparing else sums:
            others = (build.op("sub", s.stop, s.start) for s in nested if s is not nested[depth])
            rows = _total("mul", map(_float, (n for n in others if not free_indices(n))))
            wishes.append(build.op("div", _float(integer(_TERMS_IN_A_BLOCK)), rows))
        for total in (self.families[name] for loop in loops for name in loop.sums):
            if total.scattered:
                # Each segment copies the whole total, which its own steps should outweigh.
                wishes.append(build.op("div", _step_bytes(total, None), step_bytes))
        wanted = build.cast(build.op("ceil", least([greatest(wishes), _float(steps)])), "i64")
        length = self._size("length", build.op("max", wanted, integer(1)))
        count = build.op("add", build.op("quot", steps - 1, length), integer(1))
        return Cut(first, length, self._size("segments", count))


def _moving(node: Reduce) -> Iterator[tuple[str, int]]:
    """The operands of a sum, each with the axis that it goes along."""
    for read in operands(node, node.index):
        yield read.array, next(n for n, at in enumerate(read.subscripts) if node.index in free_indices(at))


def _step_bytes(array: Input | Family, axis: int | None) -> Expr:
    lengths = [stop - start for n, (start, stop) in enumerate(zip(*box(array), strict=True)) if n != axis]
    return _total("mul", map(_float, [integer(ITEM_BYTES[array.dtype]), *lengths]))


def _float(count: Expr) -> Expr:
    """At least 1, and safe from overflow."""
    return build.cast(build.op("max", count, integer(1)), "f64")


def _total(operator: str, values: Iterable[Expr]) -> Expr:
    return reduce(partial(build.op, operator), values, _float(integer(1)))
