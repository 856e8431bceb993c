"""The loops and stores of a sum that is taken term by term."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Expr, Op, Read, index, integer
from einc.compiler.ir.intervals import Range, ends, greatest, least
from einc.compiler.ir.loops import Machine, Store
from einc.compiler.ir.plan import Compute, Independent, Step, Time, computes
from einc.compiler.ir.traversal import free_indices, reads
from einc.compiler.lower.access import lanes_for
from einc.compiler.lower.context import Context
from einc.compiler.lower.lanes import Tile
from einc.compiler.transform.scatters import Push, Scatter, as_push, as_scatter

# A store, and the loops around it.
Pass: TypeAlias = tuple[Store, list[Range]]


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

    def passes(self, cells: Sequence[Range]) -> list[Pass]:
        """`cells` has a range for each target. Without any cells, no term may even be looked at."""
        once = [
            Range(f"{span.name}#any", span.start, least([_next(span.start), span.stop])) for span in cells
        ]
        first, added = self._stores(tuple(map(index, self.compute.indices)))
        return [(first, list(cells)), (added, [*once, *self.scatter.ranges, *self._targets(cells)])]

    def _stores(self, position: tuple[Expr, ...]) -> tuple[Store, Store]:
        name = self.compute.family
        total = build.op("add", Read(name, position, self.start.dtype), self.scatter.term)
        return Store(name, position, self.start), Store(name, position, total)

    def _targets(self, cells: Sequence[Range]) -> Iterator[Range]:
        """A loop for each, which runs once if the target lies among the cells."""
        spans = {span.name: span for span in cells}
        for name, target in self.scatter.targets.items():
            at = build.select(self.scatter.guard, target, spans[name].stop)
            # Clamped first, so that one more cannot overflow.
            stop = _next(build.op("min", at, build.op("sub", spans[name].stop, integer(1))))
            yield Range(name, build.op("max", at, spans[name].start), stop)


@dataclass(frozen=True)
class _Pushing(Scattering):
    """The first step clears all cells and adds the terms known by then. Each later one adds its newest."""

    push: Push

    def passes(self, cells: Sequence[Range]) -> list[Pass]:
        push, (name,) = self.push, self.scatter.targets
        now, (starts, stops) = index(push.time), ends(self.compute.domain, push.time)
        start, stop = greatest(starts), least(stops)
        is_first = build.op("eq", now + 1, stop) if push.reverse else build.op("eq", now, start)
        ahead = Range(name, start, now + 1) if push.reverse else Range(name, now, stop)
        moving = push.moving
        if push.reverse:
            moving = moving._replace(
                stop=least([moving.stop, build.select(is_first, moving.stop, push.newest + 1)])
            )
        else:
            moving = moving._replace(
                start=greatest([moving.start, build.select(is_first, moving.start, push.newest)])
            )
        terms = [moving if span.name == moving.name else span for span in self.scatter.ranges]
        first, added = self._stores(tuple(index(name if n == push.time else n) for n in self.compute.indices))
        cleared = Range(name, start, build.select(is_first, stop, start))
        return [(first, [cleared]), (added, [*terms, *self._targets([ahead])])]


def _next(value: Expr) -> Expr:
    return build.op("add", value, integer(1))


def scattering_of(step: Independent) -> Scattering | None:
    (compute,) = computes(step)
    total, start = compute.body, build.const(0, compute.body.dtype)
    if not step.indices and (push := as_push(total, compute.indices)):
        targets = {f"{push.time}#target": push.scatter.targets[push.time]}
        return _Pushing(compute, start, replace(push.scatter, targets=targets), push)
    if isinstance(total, Op) and total.name == "add":
        total, start = total.operands
    scatter = as_scatter(total, step.indices)
    return (
        Scattering(compute, start, scatter) if scatter and len(scatter.targets) == len(step.indices) else None
    )


def with_pushes(context: Context, step: Step, around: tuple[Time, ...] = ()) -> Step:
    """Marks as scattered each sum that a time loop can push."""
    if isinstance(step, Compute):
        is_pushed = any(_can_push(context, step, time) for time in around)
        return Independent((), (step,), scattered=True) if is_pushed else step
    if isinstance(step, Independent) and step.scattered:
        return step
    around = (*around, step) if isinstance(step, Time) else around
    body = tuple(with_pushes(context, inner, around) for inner in step.body)
    return step if body == step.body else replace(step, body=body)


def _can_push(context: Context, compute: Compute, time: Time) -> bool:
    push, families = as_push(compute.body, compute.indices), context.program.families
    if not push or (push.time, push.reverse) != (time.index, time.reverse):
        return False
    axes = {member.family: member.indices.index(time.index) for member in computes(time)}
    limits = [member for member in compute.domain if member.coefficient(time.index)]

    def is_earlier(at: Expr) -> bool:
        gap = build.literal(build.op("sub", at, index(push.moving.name) - push.newest + index(time.index)))
        return gap is not None and (gap > 0 if time.reverse else gap < 0)

    return (
        # Going backward, the terms of a cell come last first.
        not (time.reverse and context.machine.exact)
        and len(families[compute.family].equations) == 1
        and not any(families[name].settling for name in axes)
        and all(len(free_indices(limit)) == abs(limit.coefficient(time.index)) == 1 for limit in limits)
        and all(is_earlier(r.subscripts[axes[r.array]]) for r in reads(compute.body) if r.array in axes)
    )


def has_scatter(step: Step) -> bool:
    if isinstance(step, Compute):
        return False
    return (isinstance(step, Independent) and step.scattered) or any(map(has_scatter, step.body))
