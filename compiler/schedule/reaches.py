"""How far along a time axis reads lie from the step that makes them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Expr, index
from einc.compiler.ir.intervals import (
    Range,
    ends,
    greatest,
    least,
    of_sizes,
    reads_in_reductions,
    upper_bounds,
)
from einc.compiler.transform.editing import given_sizes


@dataclass(frozen=True)
class Reach:
    """Reads of `family` lie within `t - below..=t + above`. None stands for as far as the axis is long."""

    family: str
    below: Affine | None
    above: Affine | None

    @property
    def is_bounded(self) -> bool:
        return self.below is not None and self.above is not None

    def behind(self, reverse: bool) -> Affine | None:
        return self.above if reverse else self.below

    def ahead(self, reverse: bool) -> Affine | None:
        return self.below if reverse else self.above


def reaches_of(program: Program, family: Family, axis: int, axes: Mapping[str, int]) -> Iterator[Reach]:
    """Of each read that a family makes of those in `axes`, which gives their time axes."""
    for equation in family.equations:
        yield from reaches_in(program, equation.body, family.indices[axis], _ranges(family, equation), axes)


def reaches_in(
    program: Program, body: Expr, time: str, ranges: Sequence[Range], axes: Mapping[str, int]
) -> Iterator[Reach]:
    for read, around in reads_in_reductions(body):
        if read.array not in axes:
            continue
        if any(span.name == time for span in around):
            yield Reach(read.array, None, None)
            continue
        at, grows = read.subscripts[axes[read.array]], _growing(program, read.array, axes[read.array])
        gaps = build.op("sub", index(time), at), build.op("sub", at, index(time))
        yield Reach(read.array, *(_bound(gap, [*ranges, *around], grows) for gap in gaps))


def _bound(gap: Expr, ranges: Sequence[Range], grows: Callable[[Affine], bool]) -> Affine | None:
    bounds = [bound for bound in of_sizes(upper_bounds(gap, ranges)) if not grows(bound)]
    return min(bounds, key=lambda bound: len(bound.terms), default=None)


def _growing(program: Program, name: str, axis: int) -> Callable[[Affine], bool]:
    """Tells whether a distance grows with the length of the axis."""
    family = program.families[name]
    length = family.upper[axis] - family.lower[axis]
    sizes = given_sizes(program, family.upper[axis]) - given_sizes(program, family.lower[axis])

    def grows(distance: Affine) -> bool:
        if not length.terms:
            return 2 * distance.constant > length.constant
        rising = Affine(tuple(term for term in distance.terms if term[1] > 0))
        return bool(sizes) and sizes <= given_sizes(program, rising)

    return grows


def _ranges(family: Family, equation: Equation) -> list[Range]:
    found = []
    for name, lower, upper in zip(family.indices, family.lower, family.upper, strict=True):
        starts, stops = ends(equation.domain, name)
        found.append(Range(name, greatest([*of_sizes(starts), lower]), least([*of_sizes(stops), upper])))
    return found
