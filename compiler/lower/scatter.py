"""The loops and stores of a sum that is taken term by term."""

from collections.abc import Sequence
from dataclasses import dataclass

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Expr, Op, Read, index, integer
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Machine, Store
from einc.compiler.ir.plan import Compute, Independent, Step, computes
from einc.compiler.ir.traversal import free_indices
from einc.compiler.lower.access import lanes_for
from einc.compiler.lower.lanes import Tile
from einc.compiler.transform.scatters import Scatter, as_scatter


@dataclass(frozen=True)
class Scattering:
    """Each cell of `compute` is `start` plus the terms of `scatter` that belong to it."""

    compute: Compute
    start: Expr
    scatter: Scatter

    def tile(self, machine: Machine, axes: Sequence[str]) -> Tile:
        """Lanes along the rows of the result, when every lane finds the same row."""
        scatter, lane = self.scatter, self.compute.indices[-1]
        ends = (end for span in scatter.ranges for end in (span.start, span.stop))
        found_from = frozenset[str]().union(
            *map(free_indices, (scatter.guard, *scatter.targets.values(), *ends))
        )
        lanes = lanes_for(machine, scatter.term)
        return Tile(lane, lanes, 2) if lane in axes and lane not in found_from and lanes > 1 else Tile()

    @property
    def first(self) -> Store:
        return Store(self.compute.family, tuple(map(index, self.compute.indices)), self.start)

    @property
    def added(self) -> Store:
        name, subscripts = self.compute.family, self.first.subscripts
        return Store(
            name, subscripts, build.op("add", Read(name, subscripts, self.start.dtype), self.scatter.term)
        )

    def loops(self, cells: Sequence[Range]) -> list[Range]:
        """Those of the sum, then one for each target, which runs once if that lies among the `cells`."""
        found = list(self.scatter.ranges)
        spans = {span.name: span for span in cells}
        for name, target in self.scatter.targets.items():
            at = build.select(self.scatter.guard, target, spans[name].stop)
            # Clamped first, so that one more cannot overflow.
            stop = build.op(
                "add", build.op("min", at, build.op("sub", spans[name].stop, integer(1))), integer(1)
            )
            found.append(Range(name, build.op("max", at, spans[name].start), stop))
        return found


def scattering_of(step: Independent) -> Scattering | None:
    (compute,) = computes(step)
    total, start = compute.body, build.const(0, compute.body.dtype)
    if isinstance(total, Op) and total.name == "add":
        total, start = total.operands
    scatter = as_scatter(total, step.indices)
    return (
        Scattering(compute, start, scatter) if scatter and len(scatter.targets) == len(step.indices) else None
    )


def has_scatter(step: Step) -> bool:
    if isinstance(step, Compute):
        return False
    return (isinstance(step, Independent) and step.scattered) or any(map(has_scatter, step.body))
