"""Integer points of conjunctions. This is the only module that uses isl.

A conjunction reaches isl as a matrix of numbers, which it reads forty times faster than its own notation,
and which holds no name. Each thread has its own context. A question that takes isl more than its allowance
of operations raises `Undecided`.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Variable, integer
from einc.runtime.postponing import ctrl_c_postponed

with ctrl_c_postponed():
    import islpy as isl

# For each constraint. They are kept low since the numbers in a hard question grow as it goes on.
_OPERATIONS_TO_SAMPLE = 40
_OPERATIONS_TO_PROJECT = 500

Point: TypeAlias = dict[Variable, int]


class Undecided(Exception):
    """The question is too hard for the effort allowed."""


@dataclass(frozen=True)
class Solution:
    """Wherever every member of `domain` is at least 0, `values` satisfies the constraints."""

    domain: tuple[Expr, ...]
    values: dict[Variable, Expr]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.context = isl.Context()


_thread = _Thread()


def sample(constraints: Sequence[Affine]) -> Point | None:
    """A point at which every constraint is at least 0, or None when there is none."""
    columns = _columns(constraints)
    values = _sample(_matrix(constraints, columns))
    return None if values is None else dict(zip(columns, values, strict=True))


def eliminate(constraints: Sequence[Affine], unwanted: frozenset[Variable]) -> tuple[Affine, ...]:
    """A convex superset of the shadow on the other variables."""
    kept = [variable for variable in _columns(constraints) if variable not in unwanted]
    with _parsed(_matrix(constraints, [*kept, *sorted(unwanted)]), _OPERATIONS_TO_PROJECT) as points:
        shadow = points.project_out(isl.dim_type.set, len(kept), len(unwanted)).remove_divs()
        rows = _rows(shadow.remove_redundancies())
        return tuple(_linear(row, isl.dim_type.in_, kept) for row in rows)


def solve_for(constraints: Sequence[Affine], unknowns: Sequence[Variable]) -> list[Solution]:
    """Exactly the values of the other variables for which there is a point, each with one such point."""
    known = [variable for variable in _columns(constraints) if variable not in unknowns]
    with _parsed(_matrix(constraints, [*known, *unknowns]), _OPERATIONS_TO_PROJECT) as points:
        points = points.move_dims(isl.dim_type.param, 0, isl.dim_type.set, 0, len(known))
        extremes = points.to_set().lexmin_pw_multi_aff(), points.to_set().lexmax_pw_multi_aff()
        pieces: list[tuple[isl.Set, isl.MultiAff]] = []
        min(extremes, key=isl.PwMultiAff.n_piece).foreach_piece(lambda *piece: pieces.append(piece))
        return [
            Solution(
                tuple(_expression(row, known) for row in _rows(part)),
                {unknown: _expression(point.get_at(n), known) for n, unknown in enumerate(unknowns)},
            )
            for domain, point in pieces
            for part in domain.compute_divs().get_basic_sets()
        ]


def _columns(constraints: Sequence[Affine]) -> list[Variable]:
    return list({variable: None for constraint in constraints for variable, _ in constraint.terms})


def _matrix(constraints: Sequence[Affine], columns: Sequence[Variable]) -> str:
    """PolyLib's format: the shape, then for each inequality a 1, its coefficients and its constant."""
    places = {variable: place for place, variable in enumerate(columns, 1)}
    lines = [f"{len(constraints)} {len(columns) + 2}"]
    for constraint in constraints:
        row = ["1", *["0"] * len(columns), str(constraint.constant)]
        for variable, factor in constraint.terms:
            row[places[variable]] = str(factor)
        lines.append(" ".join(row))
    return "\n".join(lines) + "\n"


@contextmanager
def _parsed(matrix: str, operations: int) -> Iterator[isl.BasicSet]:
    context = _thread.context
    # Reading takes operations in proportion to the matrix, so the allowance starts after it.
    context.set_max_operations(0)
    points = isl.BasicSet.read_from_str(context, matrix)
    context.reset_operations()
    context.set_max_operations(operations * (matrix.count("\n") + 8))
    try:
        yield points
    except isl.Error:
        raise Undecided from None


@lru_cache(maxsize=4096)
def _sample(matrix: str) -> tuple[int, ...] | None:
    with _parsed(matrix, _OPERATIONS_TO_SAMPLE) as points:
        point = points.sample_point()
        if point.is_void():
            return None
        columns = range(points.dim(isl.dim_type.set))
        return tuple(point.get_coordinate_val(isl.dim_type.set, column).to_python() for column in columns)


def _rows(points: isl.BasicSet) -> Iterator[isl.Aff]:
    for constraint in points.get_constraints():
        yield constraint.get_aff()
        if constraint.is_equality():
            yield constraint.get_aff().neg()


def _linear(row: isl.Aff, kind: isl.dim_type, columns: Sequence[Variable]) -> Affine:
    factors = (row.get_coefficient_val(kind, place).to_python() for place in range(len(columns)))
    return Affine.of(zip(columns, factors, strict=True), row.get_constant_val().to_python())


def _expression(row: isl.Aff, parameters: Sequence[Variable]) -> Expr:
    """The floor of a sum of parameters and of other such floors."""
    denominator = row.get_denominator_val()
    row = row.scale_val(denominator)
    total: Expr = _linear(row, isl.dim_type.param, parameters)
    for place in range(row.dim(isl.dim_type.div)):
        if factor := row.get_coefficient_val(isl.dim_type.div, place).to_python():
            floor = _expression(row.get_div(place), parameters)
            total = build.op("add", total, build.op("mul", floor, integer(factor)))
    if denominator.is_one():
        return total
    divisor = integer(denominator.to_python())
    return build.op("quot", build.op("sub", total, build.op("mod", total, divisor)), divisor)
