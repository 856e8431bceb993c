"""What the clauses of a family, as far as they are known, say of its fields, types and extents."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from einc.compiler.frontend.promotion import join
from einc.compiler.frontend.sizes import Sizes, unknown
from einc.compiler.frontend.values import Axis, Tuple, Type, Value
from einc.compiler.ir.expressions import Affine

# Which field of a tuple, of a tuple, and so on. A family that is no tuple has the one field `()`.
Field: TypeAlias = tuple[int, ...]

MOST_PATIENT = 2


@dataclass(frozen=True)
class Reach:
    """Where a clause ends along an axis, or None while that is unknown. `early` cells may lie before 0."""

    end: Affine | None
    early: bool = False
    pointwise: bool = False


@dataclass(frozen=True)
class Outline:
    """One clause: its slots, and for each field its type and the trailing axes of its body."""

    slots: tuple[Reach, ...]
    fields: tuple[tuple[Field, Type, tuple[Reach, ...]], ...]

    def part_for(self, field: Field) -> tuple[Type, tuple[Reach, ...]] | None:
        """A scalar stands for every field of a tuple."""
        for own, type, trailing in self.fields:
            if field[: len(own)] == own:
                return type, self.slots + trailing
        return None

    def resolved(self, sizes: Sizes) -> "Outline":
        def each(reaches: tuple[Reach, ...]) -> tuple[Reach, ...]:
            return tuple(replace(reach, end=reach.end and sizes.resolve(reach.end)) for reach in reaches)

        fields = tuple((field, type, each(trailing)) for field, type, trailing in self.fields)
        return Outline(each(self.slots), fields)


@dataclass(frozen=True)
class Declared:
    """A declared type. `extents` holds None for `?`, and any number more may stand at `open_rank`."""

    type: Type
    extents: tuple[Affine | None, ...] | None = None
    open_rank: int | None = None

    def extent(self, axis: int, rank: int) -> Affine | None:
        extents = list(self.extents or ())
        if self.open_rank is not None:
            extents[self.open_rank : self.open_rank] = [None] * (rank - len(extents))
        return extents[axis] if axis < len(extents) else None


@dataclass(frozen=True)
class Survey:
    """A family's outlines, one list for each clause and None for a clause of which nothing is known.

    At `MOST_PATIENT`, an extent is unknown while any clause's is. At 1 the known ranges decide, and
    at 0 single positions too.
    """

    name: str
    clauses: Sequence[Sequence[Outline] | None]
    declared: Mapping[Field, Declared]
    sizes: Sizes
    depth: int
    patience: int

    @cached_property
    def outlines(self) -> list[Outline]:
        return [outline for clause in self.clauses for outline in clause or ()]

    @cached_property
    def fields(self) -> list[Field]:
        named = {field for outline in self.outlines for field, _, _ in outline.fields} | set(self.declared)
        return sorted(named - {field[:n] for field in named for n in range(len(field))}) or [()]

    def declaration(self, field: Field) -> Declared | None:
        return next((each for own, each in self.declared.items() if field[: len(own)] == own), None)

    def type(self, field: Field) -> Type:
        if declared := self.declaration(field):
            return declared.type
        return join([Type("bool", weak=True), *(type for type, _ in self._parts(self.outlines, field))])

    def rank(self, field: Field) -> int:
        declared = self.declaration(field)
        ranks = [len(reaches) for _, reaches in self._parts(self.outlines, field)]
        return max([len((declared and declared.extents) or ()), *ranks])

    def axes(self, field: Field, without: int | None = None) -> tuple[Axis, ...]:
        """The axes, or those that the clauses give `without` one of them."""
        clauses = [clause for number, clause in enumerate(self.clauses) if number != without]
        parts = self._parts([outline for clause in clauses for outline in clause or ()], field)
        every = [reaches for _, reaches in parts]
        declared, rank = self.declaration(field), self.rank(field)
        return tuple(
            self._axis(
                [reaches[axis] for reaches in every if axis < len(reaches)],
                declared.extent(axis, rank) if declared else None,
                None not in clauses,
                without is not None,
                f"{self.name}{field}{axis}",
            )
            for axis in range(rank)
        )

    def _axis(
        self, reaches: list[Reach], declared: Affine | None, all_seen: bool, own: bool, key: str
    ) -> Axis:
        ends = [reach.end for reach in reaches if reach.end is not None]
        early = any(reach.early for reach in reaches)
        if declared is not None:
            late = any(not self.sizes.never_negative(declared - end) for end in ends)
            return Axis(declared, own, early or late)
        pointwise = all(reach.pointwise for reach in reaches if reach.end is not None)
        complete = all_seen and len(ends) == len(reaches)
        if ends and (complete or self.patience <= (0 if pointwise else 1)):
            return Axis(self.sizes.extent(ends), own, early, pointwise)
        return Axis(unknown(self.depth, key), own, early)

    @staticmethod
    def _parts(outlines: Sequence[Outline], field: Field) -> list[tuple[Type, tuple[Reach, ...]]]:
        return [part for outline in outlines if (part := outline.part_for(field))]


def leaves(value: Value, field: Field = ()) -> Iterator[tuple[Field, Value]]:
    if isinstance(value, Tuple):
        for number, inner in enumerate(value.fields):
            yield from leaves(inner, (*field, number))
    else:
        yield field, value


def assembled(values: Mapping[Field, Value], field: Field = ()) -> Value:
    """The inverse of `leaves`."""
    if field in values:
        return values[field]
    count = 1 + max(own[len(field)] for own in values if own[: len(field)] == field)
    return Tuple(tuple(assembled(values, (*field, number)) for number in range(count)))
