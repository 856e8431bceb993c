"""How many steps of a family are still read, and the read that reaches furthest back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from einc.compiler.analysis.facts import Facts
from einc.compiler.explain.axes import Axes, Placed
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Expr, Read, index, integer
from einc.compiler.ir.intervals import (
    Range,
    ends,
    lower_bounds,
    of_sizes,
    operands_of,
    reads_in_reductions,
    upper_bounds,
)
from einc.compiler.ir.plan import Time
from einc.compiler.ir.traversal import free_indices
from einc.compiler.lower.bounds import extreme
from einc.compiler.transform.snapshots import sampling_of


@dataclass(frozen=True)
class Reach:
    """`read`, in an equation of `reader`, goes so many `steps` back. None is any number."""

    steps: Expr | None
    read: Read
    reader: str

    @property
    def rank(self) -> tuple[bool, bool, float]:
        known = None if self.steps is None else build.literal(self.steps)
        return self.steps is None, known is None, known or 0


class Windows:
    """`axes` are those of the stages as they run, which may read less than `source` does.

    `sources` has the family whose steps each of some others holds.
    """

    def __init__(self, source: Program, facts: Facts, axes: Axes, sources: Mapping[str, str]) -> None:
        self._source, self._facts, self._axes = source, facts, axes
        self._running: dict[str, list[tuple[Read, tuple[Range, ...], Placed]]] = {}
        for each in axes.equations:
            for read, around in reads_in_reductions(each.compute.body):
                array = sources.get(read.array, read.array)
                if sources.get(each.compute.family) != array:
                    self._running.setdefault(array, []).append((read, around, each))
        self._written: dict[str, list[tuple[Read, tuple[Range, ...], Family]]] = {}
        for equation in source.equations:
            for read, around in reads_in_reductions(equation.body, all_ranges=False):
                self._written.setdefault(read.array, []).append(
                    (read, around, source.families[equation.family])
                )

    def of(self, family: Family, kept: Expr | None) -> tuple[Expr | None, Reach | None]:
        """The window of a family whose storage has `kept` earlier steps. None is all, for both."""
        outermost = next(iter(self._axes.times(family.name).items()), None)
        if outermost is None:
            return kept, None
        running = list(self._in_the_stages(family, *outermost))
        if kept is None or _is_all(kept, family, outermost[0], running):
            return None, max(running, key=lambda reach: reach.rank, default=None)
        counted = list(self._from_the_end(family, *outermost))
        reaches = [kept, *(reach.steps for reach in counted if reach.steps is not None)]
        terms = [term for reach in reaches for term in operands_of("max", reach) if term != integer(0)]
        window = extreme(self._facts, "max", terms or [integer(0)])
        bounded = [reach for reach in (*running, *counted) if reach.steps not in (None, integer(0))]
        return window, max(bounded, key=lambda reach: reach.rank, default=None) if terms else None

    def _in_the_stages(self, family: Family, axis: int, time: Time) -> Iterator[Reach]:
        for read, around, reader in self._running.get(family.name, ()):
            bounds = []
            if time in reader.around:
                bounds = of_sizes(upper_bounds(steps_back(read.subscripts[axis], time), around))
            yield Reach(min(bounds, key=lambda b: len(b.terms), default=None), read, reader.compute.family)

    def _from_the_end(self, family: Family, axis: int, time: Time) -> Iterator[Reach]:
        """How far before the last step the reads at fixed positions are, where that does not grow."""
        reverse = time.reverse
        limits = [ends(equation.domain, family.indices[axis]) for equation in family.equations]
        lasts = [
            end for starts, stops in limits for end in (starts if reverse else (stop - 1 for stop in stops))
        ]
        for read, around, reader in self._written.get(family.name, ()):
            if sampling_of(axis, read.subscripts[axis]):
                continue
            at = build.op("mul", read.subscripts[axis], integer(-1 if reverse else 1))
            own = list(map(Range, reader.indices, reader.lower, reader.upper))
            for earliest in of_sizes(lower_bounds(at, [*own, *around])):
                for last in of_sizes(lasts):
                    last = -last if reverse else last
                    counted_from_it = set(last.terms) <= set(earliest.terms) and (last.terms or reverse)
                    if counted_from_it and (last.terms or not free_indices(at)):
                        yield Reach(last - earliest, read, reader.name)


def _is_all(kept: Expr, family: Family, axis: int, reaches: Sequence[Reach]) -> bool:
    """At a fixed length, a history that a later loop reads is a ring of all its steps."""
    spare = build.literal(build.op("sub", family.shape[axis] - 1, kept))
    swept = any(reach.steps is None and free_indices(reach.read.subscripts[axis]) for reach in reaches)
    return swept and spare is not None and spare <= 0


def steps_back(at: Expr, time: Time) -> Expr:
    """How many steps before the current one a subscript is."""
    now = index(time.index)
    return build.op("sub", *((at, now) if time.reverse else (now, at)))
