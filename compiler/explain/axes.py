"""The role of each axis of each family in a tree of loops."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Check
from einc.compiler.ir.intervals import ends
from einc.compiler.ir.plan import Compute, Independent, Step, Time
from einc.compiler.schedule.stages import schedule


@dataclass(frozen=True)
class Placed:
    """An equation and the loops around it, outermost first."""

    compute: Compute
    around: tuple[Independent | Time, ...]

    @property
    def times(self) -> dict[int, Time]:
        """The time loops, by the axis along which each runs."""
        loops = (loop for loop in self.around if isinstance(loop, Time))
        return {self.compute.indices.index(loop.index): loop for loop in loops}

    @property
    def is_one_step(self) -> bool:
        limits = (ends(self.compute.domain, loop.index) for loop in self.times.values())
        return any(start + 1 in stops for starts, stops in limits for start in starts)


def placed(step: Step, around: tuple[Independent | Time, ...] = ()) -> Iterator[Placed]:
    if isinstance(step, Compute):
        yield Placed(step, around)
    else:
        for inner in step.body:
            yield from placed(inner, (*around, step))


class Axes:
    def __init__(self, stages: Iterable[Step | Check]) -> None:
        self.equations = [each for step in stages if not isinstance(step, Check) for each in placed(step)]
        self._by_family: dict[str, list[Placed]] = defaultdict(list)
        for each in self.equations:
            self._by_family[each.compute.family].append(each)

    def __contains__(self, name: str) -> bool:
        return name in self._by_family

    def times(self, name: str) -> dict[int, Time]:
        """Outermost first. Base cases may stand outside the loops, so the deepest equation says."""
        return self._deepest(name).times if name in self else {}

    def roles(self, family: Family) -> tuple[str, ...]:
        if family.name not in self:
            return ("batch",) * len(family.indices)
        deepest = self._deepest(family.name)
        outermost = deepest.around[0] if deepest.around else None
        batch = outermost.indices if isinstance(outermost, Independent) else ()
        times = deepest.times

        def role(axis: int, name: str) -> str:
            if axis in times:
                return "reversed time" if times[axis].reverse else "forward time"
            # With no recurrence around it, a family's cells do not need each other.
            return "batch" if name in batch or not times else "mixed"

        return tuple(role(axis, name) for axis, name in enumerate(deepest.compute.indices))

    def _deepest(self, name: str) -> Placed:
        return max(self._by_family[name], key=lambda each: (len(each.times), not each.is_one_step))


def axes_as_written(program: Program, facts: Facts) -> Axes:
    """Of a program that no pass has optimised. Its results need no memory, so nothing waits for them."""
    return Axes(schedule(replace(program, outputs=()), facts))
