"""Roughly how many instructions loops will run, as a polynomial in their trip counts.

The same polynomial is evaluated at typical sizes while compiling, and at the real ones in each call.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Check, Expr, Op, Read, Reduce, Select, integer
from einc.compiler.ir.intervals import Range, least, lower_bounds, of_sizes, upper_bounds
from einc.compiler.ir.loops import (
    Block,
    For,
    If,
    Linear,
    Machine,
    Scan,
    Statement,
    Store,
    statements,
    tile_of,
)
from einc.compiler.ir.operators import OPERATORS
from einc.compiler.ir.phases import FIRST_STEP
from einc.compiler.ir.traversal import children, free_indices, reads, rewrite, sizes_in
from einc.compiler.lower.access import Pattern, UnitAxis, is_unrolled, pattern, reduction_lanes
from einc.compiler.lower.context import typical

_UNKNOWN_TRIPS = 16
_LOOP = 4
# The share left of what the innermost loop does not change.
_HOISTED = 0.1
# Instructions that could have run while one step waits for the one before it.
_STEP_LATENCY = 14
_STATE_IN_MEMORY = 30
_ACROSS_LANES = 30
_TRANSPOSED_VECTOR = 10
_GATHERED_LANE = 8
# A vector in a row far from the last one is a cache line that nothing has fetched ahead.
_FAR_ROW = 7
# Packed operands seldom fit in the first-level cache.
_STREAMED = 3


class Trips(NamedTuple):
    """The least of `counts`, in whole vectors of `lanes`."""

    counts: tuple[Affine, ...]
    lanes: int = 1

    def at(self, size: Callable[[str], float]) -> float:
        count = min(c.constant + sum(factor * size(v.name) for v, factor in c.terms) for c in self.counts)
        return math.ceil(max(count, 0) / self.lanes)

    def expr(self) -> Expr:
        count = build.op("max", least(self.counts), integer(0))
        return build.op("quot", build.op("add", count, integer(self.lanes - 1)), integer(self.lanes))


@dataclass(frozen=True)
class Work:
    terms: Mapping[tuple[Trips, ...], float] = field(default_factory=dict)

    @staticmethod
    def of(amount: float) -> "Work":
        return Work({(): amount})

    @staticmethod
    def total(parts: Iterable["Work"]) -> "Work":
        terms: dict[tuple[Trips, ...], float] = defaultdict(float)
        for part in parts:
            for trips, amount in part.terms.items():
                terms[trips] += amount
        return Work(dict(terms))

    def __add__(self, other: "Work") -> "Work":
        return Work.total((self, other))

    def times(self, factor: float) -> "Work":
        return Work({trips: amount * factor for trips, amount in self.terms.items()})

    def repeated(self, trips: Trips) -> "Work":
        if not any(count.terms for count in trips.counts):
            return self.times(trips.at(lambda _: 0))
        return Work({(trips, *inner): amount for inner, amount in self.terms.items()})

    def at_least(self, amount: float) -> "Work":
        """Raises the cost of a body that has no loops in it."""
        return self if any(self.terms) else Work.of(max(self.terms.get((), 0), amount))

    def at(self, size: Callable[[str], float]) -> float:
        return sum(amount * math.prod(t.at(size) for t in trips) for trips, amount in self.terms.items())

    def expr(self) -> Expr:
        products = (
            reduce(
                lambda a, b: build.op("mul", a, build.cast(b.expr(), "f64")),
                trips,
                build.const(amount, "f64"),
            )
            for trips, amount in self.terms.items()
        )
        return reduce(lambda a, b: build.op("add", a, b), products, build.const(0, "f64"))


@dataclass(frozen=True)
class Estimator:
    """`lane` and `copies` describe the loops around; `far` names the arrays with long rows."""

    machine: Machine
    unit_axis: UnitAxis
    far: frozenset[str] = frozenset()
    streamed: frozenset[str] = frozenset()
    packed: Callable[[Read, str], bool] = lambda read, lane: False
    lane: str | None = None
    lanes: int = 1
    copies: Mapping[str, int] = field(default_factory=dict)
    ranges: tuple[Range, ...] = ()
    tiles: Mapping[str, Range] = field(default_factory=dict)
    innermost: frozenset[str] = frozenset()

    def block(self, block: Block) -> Work:
        return Work.total(map(self._statement, block))

    def _statement(self, statement: Statement) -> Work:
        match statement:
            case Store(array, subscripts, value):
                store = self._access(Read(array, subscripts, value.dtype), loads=False)
                return self.expr(value) + Work.of(store * math.prod(self.copies.values()))
            case If(domain, body):
                pinned = any(not (a + b).terms and free_indices(a) for a in domain for b in domain)
                return self.block(body).times(0.01 if pinned or any(map(self._is_an_edge, domain)) else 1)
            case For(tile=Affine()):
                return replace(self, tiles={**self.tiles, statement.index: statement.range}).block(
                    statement.body
                )
            case For(order="transposed"):
                copy = Work.of(_TRANSPOSED_VECTOR * math.prod(self.copies.values()))
                few = is_unrolled(statement.start, statement.stop)
                trips = self.trips(statement.range, 1 if few else self.lanes)
                return copy.times(1 if few else self.lanes).repeated(trips)
            case For(order="scattered") if reads(statement.start):
                return self._inside(statement.range).block(statement.body) + Work.of(_LOOP)
            case For():
                return self._loop(statement)
        return Work()

    def _is_an_edge(self, member: Affine) -> bool:
        """Whether a condition holds only for the last few positions at one end of a long range."""
        if all(bound.terms for bound in upper_bounds(member, self.ranges)):
            return False
        return FIRST_STEP in sizes_in(member) or all(low.terms for low in lower_bounds(member, self.ranges))

    def _loop(self, loop: For) -> Work:
        if loop.scan:
            return self._scan(loop, loop.scan)
        trips = self.trips(loop.range, loop.lanes)
        copies = max(min(loop.copies, int(trips.at(typical))), 1)
        overhead = 0 if is_unrolled(loop.start, loop.stop) else _LOOP

        def share(together: int) -> Work:
            inner = replace(self._inside(loop.range), copies={**self.copies, loop.index: together})
            if loop.lanes > 1:
                inner = replace(inner, lane=loop.index, lanes=loop.lanes)
            body = inner.block(loop.body).at_least(_STEP_LATENCY * loop.in_order)
            if loop.in_order and any(isinstance(s, For) and s.lanes > 1 for s in statements(loop.body)):
                body += Work.of(_STATE_IN_MEMORY)
            return (body + Work.of(overhead / 4)).times(1 / together)

        each = share(copies)
        # One trip is taken to be left over from the tiles, which is exact for a batch of one.
        left_over = share(1) + each.times(-1) if copies > 1 and overhead else Work()
        return each.repeated(trips) + left_over + Work.of(overhead)

    def _scan(self, loop: For, scan: Scan) -> Work:
        inner = replace(self._inside(loop.range), lane=loop.index, lanes=scan.lanes, packed=lambda *_: True)
        body = inner.expr(*(store.value for store in statements(loop.body) if isinstance(store, Store)))
        cells = sum(len(part.state) ** 2 for part in scan.parts if isinstance(part, Linear))
        rounds = Work.of(3 * cells * scan.lanes.bit_length())
        vector = min(scan.lanes, max(self.machine.vector_bytes // 4, 1))
        in_order = Work.of(scan.lanes * _STEP_LATENCY / 2)
        return (body + rounds).repeated(self.trips(loop.range, vector)) + in_order

    def _inside(self, span: Range) -> "Estimator":
        """Tiles only cut a loop into pieces, so their bounds are left out of its range."""
        innermost = {span.name, *(self.innermost if is_unrolled(span.start, span.stop) else ())}
        starts, stops = self._ends(_in_a_segment(span))
        if starts and stops:
            span = Range(span.name, starts[0], least(stops))
        return replace(self, ranges=(*self.ranges, span), innermost=frozenset(innermost))

    def _ends(self, span: Range) -> tuple[list[Affine], list[Affine]]:
        starts, stops = lower_bounds(span.start), upper_bounds(span.stop)
        if whole := self.tiles.get(tile_of(span.name)):
            starts += lower_bounds(whole.start) + lower_bounds(_in_a_segment(whole).start)
            stops += upper_bounds(whole.stop) + upper_bounds(_in_a_segment(whole).stop)
        return (
            [start for start in starts if free_indices(start).isdisjoint(self.tiles)],
            [stop for stop in stops if free_indices(stop).isdisjoint(self.tiles)],
        )

    def trips(self, span: Range, lanes: int = 1) -> Trips:
        counts = []
        for each in dict.fromkeys((span, _in_a_segment(span))):
            starts, stops = self._ends(each)
            gaps = (upper_bounds(stop - start, self.ranges) for stop in stops for start in starts)
            counts += [count for gap in gaps for count in of_sizes(gap) if FIRST_STEP not in sizes_in(count)]
        return Trips(tuple(dict.fromkeys(counts))[:4] or (integer(_UNKNOWN_TRIPS),), lanes)

    def expr(self, *roots: Expr) -> Work:
        parts, plain = [], 0.0
        seen: set[Expr] = set()
        stack = list(roots)
        while stack:
            node = stack.pop()
            if node in seen:
                continue
            seen.add(node)
            if isinstance(node, Reduce):
                parts.append(self._reduction(node))
            else:
                moves = not self.innermost or not free_indices(node).isdisjoint(self.innermost)
                plain += self._own(node) * self._instances(node) * (1 if moves else _HOISTED)
                stack += children(node)
        return Work.total([Work.of(plain), *parts])

    def _instances(self, node: Expr) -> int:
        return math.prod(self.copies.get(name, 1) for name in free_indices(node))

    def _own(self, node: Expr) -> float:
        match node:
            case Read(_, subscripts) if subscripts:
                return self._access(node, loads=True)
            case Op("mul"):
                return 0.5  # usually fused with a sum
            case Op(name) if name != "cast":
                return OPERATORS[name].cost
            case Op() | Select() | Check():
                return 1
        return 0

    def _access(self, cell: Read, loads: bool) -> float:
        if self.lane is None:
            return 1
        kind: Pattern = pattern(cell.subscripts, self.lane, self.unit_axis(cell.array))
        if kind == "scattered":
            return 1 if loads and self.packed(cell, self.lane) else _GATHERED_LANE * self.lanes
        if kind != "uniform" and cell.array in self.streamed:
            return _STREAMED
        names = [span.name for span in self.ranges]
        within_lanes = set(names[names.index(self.lane) + 1 :]) if self.lane in names else set()
        jumps = (
            kind != "uniform" and cell.array in self.far and not within_lanes.isdisjoint(free_indices(cell))
        )
        return _FAR_ROW if jumps else 1

    def _reduction(self, node: Reduce) -> Work:
        span, instances = Range(node.index, node.start, node.stop), self._instances(node)
        inner = replace(self._inside(span), far=frozenset())
        lanes = reduction_lanes(node, self.machine, self.unit_axis, self.packed) if self.lane is None else 1
        if lanes > 1:
            inner = replace(inner, lane=node.index, lanes=lanes)
        term = inner.expr(node.body, node.where) + Work.of(instances * (1 if node.reducer == "sum" else 3))
        if is_unrolled(node.start, node.stop):
            return term.repeated(self.trips(span))
        if lanes == 1:
            term = term.at_least(_STEP_LATENCY / 2)
        return term.repeated(self.trips(span, lanes)) + Work.of(
            _LOOP + instances * _ACROSS_LANES * (lanes > 1)
        )


def _in_a_segment(span: Range) -> Range:
    """The range in a segment that is far from both ends of its axis."""

    def rule(node: Expr) -> Expr:
        if isinstance(node, Op) and node.name in ("min", "max"):
            moving = [part for part in node.operands if FIRST_STEP in sizes_in(part)]
            return moving[0] if len(moving) == 1 else node
        return node

    if FIRST_STEP not in sizes_in(span.start, span.stop):
        return span
    return Range(span.name, rewrite(span.start, rule), rewrite(span.stop, rule))
