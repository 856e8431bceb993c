"""Find the stages whose state is linear, and compose their steps as maps of the state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from einc.compiler.analysis.formulas import all_of, any_of
from einc.compiler.cuda.formulas import plus
from einc.compiler.cuda.serial import Lanes
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Check, Expr, Read, Variable, integer
from einc.compiler.ir.intervals import Range, ends, greatest, least
from einc.compiler.ir.loops import Block, For, If, Linear, Store
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import free_indices, reads, replaced, substitute, walk
from einc.compiler.lower.access import is_unrolled, literal_count
from einc.compiler.lower.context import Context
from einc.compiler.lower.scans import linear_map
from einc.compiler.lower.unrolling import written_out
from einc.compiler.transform.editing import arithmetic, cell_or_zero

_FURTHEST, _MOST_CLAUSES = 4, 48


@dataclass(frozen=True)
class Clause:
    guard: tuple[Affine, ...]
    cell: Read
    value: Expr


@dataclass(frozen=True)
class Recurrence:
    """Each step of `loop` runs the `clauses`.

    In the `main` range, and `given` that, they come down to the `usual` ones, which map the state by `step`.
    `initial` is the state before the loop's first step.
    """

    loop: For
    clauses: tuple[Clause, ...]
    main: Range
    given: tuple[Affine, ...]
    usual: tuple[Clause, ...]
    step: Linear
    initial: tuple[Expr, ...]


def linear_recurrence(context: Context, lanes: Lanes) -> Recurrence | None:
    match lanes.body:
        case (For(settled=None) as loop,) if loop.in_order and not is_unrolled(loop.start, loop.stop):
            found = list(_clauses(loop.body, (), {}))
        case _:
            return None
    clauses = tuple(filter(None, found))
    parts = list(walk(*(clause.value for clause in clauses)))
    if len(clauses) < len(found) or len(clauses) > _MOST_CLAUSES or any(isinstance(p, Check) for p in parts):
        return None
    if any(map(free_indices, (loop.start, loop.stop, *lanes.guard))):
        return None
    sources = {loop.earlier(c.cell, lag): (c.cell, lag) for c in clauses for lag in range(_FURTHEST + 1)}
    own = [part for part in parts if isinstance(part, Read) and part.array in context.written]
    if not sources.keys() >= set(own) or _has_gaps(context, lanes, loop, clauses, sources):
        return None
    lags: dict[Read, int] = {}
    for cell, lag in filter(lambda source: source[1], map(sources.__getitem__, own)):
        lags[cell] = max(lag, lags.get(cell, 0))
    values, guard = _main_values(loop, clauses, list(lags))
    step = linear_map(context, loop, values, lags) if lags else None
    given = tuple(member for member in guard if not free_indices(member))
    starts, stops = ends((member for member in guard if free_indices(member) == {loop.index}), loop.index)
    if step is None or len(given) + len(starts) + len(stops) < len(guard):
        return None
    start = least([greatest([loop.start, *starts]), loop.stop])
    main = Range(loop.index, start, greatest([least([loop.stop, *stops]), start]))
    known = (*lanes.known.domain, *loop.range.constraints(), *guard)
    usual = tuple(
        replace(clause, guard=context.facts.simplify(clause.guard, known))
        for clause in clauses
        if not context.facts.is_empty(known + clause.guard)
    )
    initial = tuple(_left_before(context, loop, cell) for cell in step.state)
    return Recurrence(loop, clauses, main, given, usual, step, initial)


def _has_gaps(
    context: Context,
    lanes: Lanes,
    loop: For,
    clauses: Sequence[Clause],
    sources: Mapping[Read, tuple[Read, int]],
) -> bool:
    """Whether a cell that is read may lie among the loop's steps, and yet come from another stage."""
    steps = loop.range.constraints()
    for reader in clauses:
        for cell, lag in (sources[read] for read in reads(reader.value) if read in sources):
            if cell.array in context.internal:
                continue
            then = {Variable(loop.index): loop.index_before(lag)}
            guards = (writer.guard for writer in clauses if writer.cell == cell)
            written = any_of(all_of(member.substitute(then) for member in guard) for guard in guards)
            within = (member.substitute(then) for member in steps)
            if not context.facts.holds(written, (*lanes.known.domain, *steps, *reader.guard, *within)):
                return True
    return False


def _left_before(context: Context, loop: For, cell: Read) -> Expr:
    """A cell of the state as an earlier stage may have stored it."""
    if cell.array in context.internal:
        return build.const(0, cell.dtype)
    first = build.op("sub", loop.stop, integer(1)) if loop.order == "reverse" else loop.start
    return substitute(cell_or_zero(context.program, cell), {Variable(loop.index): first})


def _clauses(
    block: Block, guard: tuple[Affine, ...], values: Mapping[Variable, Affine]
) -> Iterator[Clause | None]:
    """With short loops written out. None stands for any other loop."""
    for statement in block:
        match statement:
            case If(domain, body):
                members = [member.substitute(values) for member in domain]
                if all(member.terms or member.constant >= 0 for member in members):
                    yield from _clauses(
                        body, (*guard, *(member for member in members if member.terms)), values
                    )
            case For(name, Affine((), first) as start, stop, body, "any") if is_unrolled(start, stop):
                for at in range(first, first + (literal_count(start, stop) or 0)):
                    yield from _clauses(body, guard, {**values, Variable(name): Affine((), at)})
            case Store():
                (store,) = written_out((statement,), values)
                assert isinstance(store, Store)
                yield Clause(guard, Read(store.array, store.subscripts, store.value.dtype), store.value)
            case _:
                yield None


def _main_values(
    loop: For, clauses: Sequence[Clause], carried: Sequence[Read]
) -> tuple[dict[Read, Expr], list[Affine]]:
    """The carried cells in terms of earlier steps, by their usual clauses, and where those hold."""

    def weight(clause: Clause) -> tuple[bool, int]:
        starts, stops = ends(clause.guard, loop.index)
        pairs = ((start, stop) for start in (loop.start, *starts) for stop in (loop.stop, *stops))
        return not any(is_unrolled(*pair) for pair in pairs), arithmetic(clause.value)

    main = {clause.cell: clause for clause in sorted(clauses, key=weight)}
    values: dict[Expr, Expr] = {}
    guard: dict[Affine, None] = {}

    def value_of(cell: Read) -> Expr:
        if cell not in values:
            clause = main[cell]
            guard.update(dict.fromkeys(clause.guard))
            # A clause that is never reached could otherwise lead in a circle.
            values[cell] = cell
            values[cell] = replaced(clause.value, {r: value_of(r) for r in reads(clause.value) if r in main})
        return values[cell]

    return {cell: value_of(cell) for cell in carried}, list(guard)


class Maps:
    """Maps of the state, each as a flat list: the terms, and then the gains by rows.

    A gain that never changes is kept as its distance from the identity. Its rounding would otherwise add up
    over the many steps that a slow decay remembers. A single one is also kept as it is, for when it is small.
    """

    def __init__(self, recurrence: Recurrence) -> None:
        self.linear = step = recurrence.step
        self.order, self.dtype = len(step.state), step.state[0].dtype
        self.zero, self.one = (build.const(value, self.dtype) for value in (0, 1))
        self.gains = [gain or self.zero for row in step.gains for gain in row]
        self.unit = [self.one if r == c else self.zero for r in range(self.order) for c in range(self.order)]
        self.has_gains = step.operator == "add" and self.gains != self.unit
        varies = any(recurrence.loop.index in free_indices(gain) for gain in self.gains)
        self.is_steady = is_float(self.dtype) and not varies
        self.length = len(self.step)

    @property
    def identity(self) -> list[Expr]:
        nothing = build.identity("max" if self.linear.operator == "max" else "min", self.dtype)
        return [self.zero if self.linear.operator == "add" else nothing] * self.order + self._kept(self.unit)

    @property
    def step(self) -> list[Expr]:
        return [term or self.zero for term in self.linear.terms] + self._kept(self.gains)

    def gains_of(self, function: Sequence[Expr]) -> list[Expr]:
        kept = list(function[self.order :])
        return kept if not self.is_steady else kept[1:] if self.order == 1 else self._distances(kept)

    def applied(self, function: Sequence[Expr], state: Sequence[Expr]) -> list[Expr]:
        moved = self.product(self.gains_of(function), state) if self.has_gains else state
        return [
            build.op(self.linear.operator, a, b) for a, b in zip(moved, function[: self.order], strict=True)
        ]

    def composed(self, first: Sequence[Expr], second: Sequence[Expr]) -> list[Expr]:
        terms = self.applied(second, first[: self.order])
        if not self.has_gains:
            return terms
        matrix = slice(self.order, self.order + len(self.unit))
        gains = self.product(second[matrix], self.gains_of(first))
        if not self.is_steady:
            return terms + gains
        distances = list(map(plus, gains, first[matrix]))
        if self.order > 1:
            return terms + distances
        is_near = build.op("lt", build.op("abs", *distances), build.const(0.5, self.dtype))
        gain = build.select(is_near, self._distances(distances)[0], build.op("mul", first[-1], second[-1]))
        return [*terms, *distances, gain]

    def product(self, matrix: Sequence[Expr], other: Sequence[Expr]) -> list[Expr]:
        """`other` is a matrix or a vector."""
        order, width = self.order, len(other) // self.order
        return [
            reduce(plus, (build.op("mul", matrix[r * order + k], other[k * width + c]) for k in range(order)))
            for r in range(order)
            for c in range(width)
        ]

    def _kept(self, gains: list[Expr]) -> list[Expr]:
        if not self.has_gains:
            return []
        return self._distances(gains) + gains * (self.order == 1) if self.is_steady else gains

    def _distances(self, gains: Sequence[Expr]) -> list[Expr]:
        """From gains to their distances from the identity, and back."""
        return [build.op("sub", a, b) for a, b in zip(self.unit, gains, strict=True)]
