"""A place in the tensor program: the loops around it, and what has been computed before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from einc.compiler.export.grids import Axis, Field, difference, grid_of
from einc.compiler.export.layers import Layer, Layers, resolved
from einc.compiler.export.ranges import Ranges
from einc.compiler.export.tensors import Loop, Value
from einc.compiler.export.vectors import Vectoriser
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Affine, Expr, Read, index
from einc.compiler.ir.intervals import Range


@dataclass(frozen=True)
class Extent:
    """A range of one of a family's axes, made of sizes."""

    axis: int
    name: str
    start: Affine
    stop: Affine


@dataclass(frozen=True)
class Scope:
    """`bound` gives, for the axes of families that the loops run along, the index of the loop."""

    program: Program
    vectors: Vectoriser
    layers: Layers
    loop: Loop | None
    steps: Ranges
    bound: Mapping[tuple[str, int], str]

    def with_layer(self, family: str, layer: Layer) -> "Scope":
        return replace(self, layers={**self.layers, family: (*self.layers[family], layer)})

    def position(self, family: Family) -> list[Affine]:
        """The cell at the present step of each loop, and at the family's own indices elsewhere."""
        return [index(self.bound.get((family.name, axis), name)) for axis, name in enumerate(family.indices)]

    def present(self, family: Family) -> tuple[Affine, ...]:
        """The cells of the present step."""
        gaps = (at - index(name) for at, name in zip(self.position(family), family.indices, strict=True))
        return tuple(side for gap in gaps if gap.terms for side in (gap, -gap))

    def row(self, family: Family) -> list[Extent]:
        """The axes that no loop runs along."""
        sides = enumerate(zip(family.indices, family.lower, family.upper, strict=True))
        return [Extent(axis, *side) for axis, side in sides if (family.name, axis) not in self.bound]

    def ranges(self, extents: Sequence[Extent]) -> Ranges:
        return (*self.steps, *(Range(each.name, each.start, each.stop) for each in extents))

    def axes(self, extents: Sequence[Extent]) -> list[Axis]:
        return [self.vectors.proofs.axis(each.name, each.start, each.stop) for each in extents]

    def field(self, body: Expr, extents: Sequence[Extent], given: Sequence[Affine] = ()) -> Field:
        """An expression that reads families, over a box. It is right wherever `given` holds."""
        vectors = self.vectors
        body = resolved(body, self.ranges(extents), given, self.layers, self.program, vectors.proofs)
        return vectors.field(body, grid_of(self.axes(extents)))

    def cells(self, read: Read, extents: Sequence[Extent]) -> Value:
        return self.vectors.whole(self.field(read, extents), self.axes(extents))


@dataclass(frozen=True)
class Stored:
    """A tensor that holds cells of a family: its name among the arrays, and what each of its axes covers."""

    array: str
    value: Value
    extents: tuple[Extent, ...]

    @staticmethod
    def of(vectors: Vectoriser, value: Value, extents: Sequence[Extent]) -> "Stored":
        return Stored(
            vectors.array(value, [each.stop - each.start for each in extents]), value, tuple(extents)
        )

    def read(self, subscripts: Sequence[Expr]) -> Read:
        offsets = tuple(difference(subscripts[each.axis], each.start) for each in self.extents)
        return Read(self.array, offsets, self.value.dtype)
