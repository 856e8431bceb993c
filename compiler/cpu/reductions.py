"""Reductions that have the same range, as one loop with an accumulator for each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from typing import Protocol

from llvmlite import ir

from einc.compiler.cpu.across import sums_across
from einc.compiler.cpu.code import I64, LANE, Code, Lanes, Values, first_lanes, repeat, smaller
from einc.compiler.cpu.extremes import may_expect_no_nan, unless_nan
from einc.compiler.cpu.instructions import constant, lanes_of, llvm_type
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Reduce, Variable, index
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import children, substitute, variables
from einc.compiler.lower.access import UnitAxis, is_unrolled, literal_count, reduction_lanes
from einc.compiler.transform.contractions import nested_sums
from einc.runtime.signature import DType

_OPERATOR = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "argmax": "max", "argmin": "min"}
_LARGEST_UNROLLED = 600
# With fewer terms than this, combining the lanes costs more than they save.
_FEWEST_FOR_LANES = 8
_IN_FLIGHT = 4
_LIGHT_TERM = 6
_NO_POSITION = 2**63 - 1
# With the terms on the lanes, positions are i32.
_NO_LANE_POSITION = 2**31 - 1


class Source(Protocol):
    """What reductions need from the emitter of expressions."""

    def values(self, exprs: Sequence[Expr]) -> list[ir.Value]: ...
    def prepare(self, exprs: Sequence[Expr]) -> None: ...
    def alike(self, *values: ir.Value) -> list[ir.Value]: ...
    def add_to(self, total: ir.Value, term: Expr) -> ir.Value: ...


def written_out_size(expr: Expr, seen: set[Expr] | None = None) -> int:
    """The number of nodes once short reductions are written out."""
    seen = set() if seen is None else seen
    if expr in seen:
        return 0
    seen.add(expr)
    if not isinstance(expr, Reduce):
        return 1 + sum(
            written_out_size(child, seen) for child in children(expr) if not isinstance(child, Affine)
        )
    term = written_out_size(expr.body) + 1
    whole = term * (literal_count(expr.start, expr.stop) or 0)
    return (
        whole
        if is_unrolled(expr.start, expr.stop) and whole <= _LARGEST_UNROLLED
        else term + _LARGEST_UNROLLED // 10
    )


class Reductions:
    """The state of a reduction is its total or, for `argmax` and `argmin`, the best term and its position."""

    def __init__(self, code: Code, source: Source, unit_axis: UnitAxis) -> None:
        self.code, self.source, self.unit_axis = code, source, unit_axis
        self._numbers = count()

    def emit(self, nodes: Sequence[Reduce]) -> Values:
        code = self.code
        start, stop = self.source.values([nodes[0].start, nodes[0].stop])
        summed = [self._widened(node) for node in nodes]
        lanes = min(reduction_lanes(node, code.machine, self.unit_axis) for node in nodes)
        terms = literal_count(nodes[0].start, nodes[0].stop)
        if lanes_of(start) > 1 or lanes_of(stop) > 1:
            states = self._in_order([_within_own_range(node) for node in summed], *self._hull(start, stop))
        elif (
            terms is not None
            and is_unrolled(nodes[0].start, nodes[0].stop)
            and self._is_small(nodes[0], terms)
        ):
            states = [self._first(node, LANE in variables(node)) for node in summed]
            for number in range(terms):
                states = self._step(
                    summed, states, [build.op("add", nodes[0].start, Affine((), number))] * len(nodes)
                )
        elif lanes > 1 and code.lanes.width == 1:
            many = code.builder.icmp_signed(">=", code.builder.sub(stop, start), I64(_FEWEST_FOR_LANES))
            if any(map(_finds_position, nodes)):
                for relation, end, limit in (
                    (">", start, -_NO_LANE_POSITION),
                    ("<", stop, _NO_LANE_POSITION),
                ):
                    many = code.builder.and_(many, code.builder.icmp_signed(relation, end, I64(limit)))
            flat = code.branch(
                many,
                lambda: self._combined(summed, self._on_lanes(summed, start, stop, lanes)),
                lambda: _flat(self._in_order(summed, start, stop)),
            )
            states = _regrouped(flat, summed)
        elif code.lanes.width == 1 and (lanes := self._inner_lanes(summed)) > 1:
            with code.scope():
                states = _regrouped(
                    self._combined(summed, self._row_by_row(summed, start, stop, lanes)), summed
                )
        elif may_expect_no_nan(code, summed):
            name, first = (
                f"{nodes[0].index}#{next(self._numbers)}",
                _flat([self._first(n, True) for n in summed]),
            )
            careful = lambda: _flat(self._in_order(summed, start, stop))  # noqa: E731
            states = _regrouped(unless_nan(code, self.source.values, summed, name, first, careful), summed)
        elif self._would_wait(summed):
            states = self._interleaved(summed, start, stop)
        else:
            states = self._in_order(summed, start, stop)
        return [self._result(*parts, start) for parts in zip(nodes, summed, states, strict=True)]

    def _is_small(self, node: Reduce, terms: int) -> bool:
        return terms * (written_out_size(node.body) + 1) <= _LARGEST_UNROLLED

    def _widened(self, node: Reduce) -> Reduce:
        """A sum that may not be split into parts needs a wider total to stay accurate."""
        widens = self.code.machine.exact and node.reducer == "sum" and node.dtype == "f32"
        return replace(node, body=build.cast(node.body, "f64")) if widens else node

    def _result(self, node: Reduce, summed: Reduce, state: Values, start: ir.Value) -> ir.Value:
        builder = self.code.builder
        if not _finds_position(node):
            return self.code.operations.cast(state[0], summed.dtype, node.dtype)
        position, first = self.source.alike(state[1], start)
        width = lanes_of(position)
        nothing = builder.icmp_signed("==", position, constant(_NO_POSITION, "i64", width))
        return builder.select(nothing, builder.sub(first, constant(1, "i64", width)), position)

    def _hull(self, start: ir.Value, stop: ir.Value) -> tuple[ir.Value, ir.Value]:
        """A range that covers those of all active lanes."""
        code, width = self.code, self.code.lanes.width
        start, stop = code.wide(start), code.wide(stop)
        used = code.active(code.builder.icmp_signed("<", start, stop))
        low = code.builder.select(used, start, constant(_NO_POSITION, "i64", width))
        high = code.builder.select(used, stop, constant(-_NO_POSITION, "i64", width))
        return code.operations.horizontal("min", "i64", low), code.operations.horizontal("max", "i64", high)

    def _first(self, node: Reduce, wide: bool) -> Values:
        width, dtype = self.code.lanes.width if wide else 1, node.body.dtype
        identity = build.literal(build.identity(node.reducer, dtype))
        assert identity is not None
        total = constant(identity, dtype, width)
        return [total, constant(_NO_POSITION, "i64", width)] if _finds_position(node) else [total]

    def _in_order(self, nodes: Sequence[Reduce], start: ir.Value, stop: ir.Value) -> list[Values]:
        states = [self._first(node, LANE in variables(node)) for node in nodes]
        return self._loop(nodes, states, [Affine()] * len(nodes), start, stop, 1)[1]

    def _would_wait(self, nodes: Sequence[Reduce]) -> bool:
        """Whether there are too few totals to keep the multipliers busy, and little else to do."""
        return (
            not self.code.machine.exact
            and len(nodes) <= _IN_FLIGHT
            and all(node.reducer == "sum" and is_float(node.dtype) for node in nodes)
            and all(LANE in variables(node) and written_out_size(node.body) <= _LIGHT_TERM for node in nodes)
        )

    def _interleaved(self, nodes: Sequence[Reduce], start: ir.Value, stop: ir.Value) -> list[Values]:
        """Terms go into several totals in turn."""
        firsts, count = [self._first(node, True) for node in nodes], len(nodes)
        ways = _IN_FLIGHT if count == 1 else 2
        offsets = [Affine((), way) for way in range(ways) for _ in nodes]
        reached, parts = self._loop([*nodes] * ways, firsts * ways, offsets, start, stop, ways)
        states = [reduce(partial(self._merged, node), parts[n::count]) for n, node in enumerate(nodes)]
        return self._loop(nodes, states, offsets[:count], reached, stop, 1)[1]

    def _on_lanes(self, nodes: Sequence[Reduce], start: ir.Value, stop: ir.Value, lanes: int) -> list[Values]:
        code, builder = self.code, self.code.builder
        code.lanes = Lanes(lanes)
        copies = max(_IN_FLIGHT // len(nodes), 1)
        lane = Affine(((LANE, 1),))
        tile = [node for node in nodes for _ in range(copies)]
        offsets = [lane + lanes * copy for _ in nodes for copy in range(copies)]

        def first(node: Reduce) -> Values:
            # Unless terms are skipped, the first is the best so far even if it is the identity.
            position = code.wide(builder.trunc(start, llvm_type("i32")))
            none = constant(_NO_LANE_POSITION, "i32", lanes)
            return [self._first(node, True)[0], position if node.where == TRUE else none][: _length(node)]

        def whole_tiles() -> Values:
            end, parts = self._loop(tile, list(map(first, tile)), offsets, start, stop, lanes * copies)
            merged = (
                reduce(partial(self._merged, node), parts[number * copies : (number + 1) * copies])
                for number, node in enumerate(nodes)
            )
            return [end, *_flat(list(merged))]

        long = builder.icmp_signed(">=", builder.sub(stop, start), I64(lanes * copies))
        reached, *flat = code.where(long, whole_tiles, [start, *_flat(list(map(first, nodes)))])
        _, states = self._loop(
            nodes, _regrouped(flat, nodes), [lane] * len(nodes), reached, stop, lanes, masked=True
        )
        return states

    def _inner_lanes(self, nodes: Sequence[Reduce]) -> int:
        """Those of `sum[j]` in `sum[i, j]`."""
        nests = [nested_sums(node) for node in nodes]
        if any(len(sums) < 2 or sums[0].where != TRUE for sums in nests):
            return 1
        return min(reduction_lanes(sums[1], self.code.machine, self.unit_axis) for sums in nests)

    def _row_by_row(
        self, nodes: Sequence[Reduce], start: ir.Value, stop: ir.Value, lanes: int
    ) -> list[Values]:
        """Sums of sums, whose totals stay on the lanes from one row to the next."""
        code, builder = self.code, self.code.builder
        name = f"{nodes[0].index}#{next(self._numbers)}"

        def row(carried: Values) -> Values:
            totals = []
            for node, total in zip(nodes, carried[1:], strict=True):
                with code.scope(Lanes()):
                    code.bind(name, carried[0])
                    inner = substitute(node.body, {Variable(node.index): index(name)})
                    assert isinstance(inner, Reduce)
                    first, last = self.source.values([inner.start, inner.stop])
                    ((part,),) = self._on_lanes([inner], first, last, lanes)
                totals.append(code.operations.apply("add", node.dtype, [total, part]))
            return [builder.add(carried[0], I64(1)), *totals]

        zeros = (constant(0, node.dtype, lanes) for node in nodes)
        _, *totals = repeat(builder, [start, *zeros], lambda c: builder.icmp_signed("<", c[0], stop), row)
        return [[total] for total in totals]

    def _combined(self, nodes: Sequence[Reduce], states: Sequence[Values]) -> Values:
        if {(node.reducer, node.dtype) for node in nodes} == {("sum", nodes[0].dtype)}:
            return sums_across(self.code.operations, nodes[0].dtype, _flat(states))
        return _flat(list(map(self._across_lanes, nodes, states)))

    def _loop(
        self,
        nodes: Sequence[Reduce],
        states: Sequence[Values],
        offsets: Sequence[Affine],
        start: ir.Value,
        stop: ir.Value,
        step: int,
        masked: bool = False,
    ) -> tuple[ir.Value, list[Values]]:
        """Takes whole steps or, when `masked`, also the last part of one. Gives the position reached."""
        code, builder = self.code, self.code.builder
        name = f"{nodes[0].index}#{next(self._numbers)}"
        last = stop if masked else builder.sub(stop, I64(step - 1))

        def body(carried: Values) -> Values:
            here, before = carried[0], _regrouped(carried[1:], nodes)
            with code.scope():
                code.bind(name, here)
                if masked:
                    left = smaller(builder, builder.sub(stop, here), I64(step))
                    code.lanes = Lanes(step, first_lanes(builder, left, step), left)
                after = _flat(self._step(nodes, before, [index(name) + shift for shift in offsets]))
                if masked:
                    after = [
                        builder.select(code.lanes.mask, new, old)
                        for new, old in zip(after, carried[1:], strict=True)
                    ]
            return [builder.add(here, I64(step)), *after]

        end, *flat = repeat(
            builder, [start, *_flat(states)], lambda c: builder.icmp_signed("<", c[0], last), body
        )
        return end, _regrouped(flat, nodes)

    def _step(
        self, nodes: Sequence[Reduce], states: Sequence[Values], positions: Sequence[Expr]
    ) -> list[Values]:
        terms, tests = [], []
        for node, position in zip(nodes, positions, strict=True):
            here = {Variable(node.index): position}
            counts = substitute(node.where, here)
            terms.append(
                build.select(
                    counts, substitute(node.body, here), build.identity(node.reducer, node.body.dtype)
                )
            )
            tests.append(counts)
        self.source.prepare(terms)
        return [
            self._with_term(*parts, many=len(nodes) > _IN_FLIGHT)
            for parts in zip(nodes, states, terms, tests, positions, strict=True)
        ]

    def _with_term(
        self, node: Reduce, state: Values, term: Expr, counts: Expr, position: Expr, many: bool
    ) -> Values:
        builder, source = self.code.builder, self.source
        if node.reducer == "sum":
            return [source.add_to(state[0], term)]
        if not _finds_position(node):
            value, total = source.alike(*source.values([term]), state[0])
            # A second operand is the quicker to wait for; a first is updated in place, which many need.
            return self._merged(node, [total], [value]) if many else self._merged(node, [value], [total])
        best, where, value, here, counted = source.alike(*state, *source.values([term, position, counts]))
        wins = self._beats(node, value, best)
        if where.type != here.type:
            here = builder.trunc(here, where.type)
        if node.where != TRUE or _position_type(where) == "i64":
            wins = builder.or_(builder.icmp_signed("==", where, _no_position(where)), wins)
        wins = wins if counts == TRUE else builder.and_(wins, counted)
        return [builder.select(wins, value, best), builder.select(wins, here, where)]

    def _beats(self, node: Reduce, value: ir.Value, best: ir.Value) -> ir.Value:
        builder, dtype = self.code.builder, node.body.dtype
        lower, higher = (best, value) if node.reducer == "argmax" else (value, best)
        if not is_float(dtype):
            return self.code.operations.apply("lt", dtype, [lower, higher])
        return builder.and_(
            builder.fcmp_unordered("<", lower, higher), builder.fcmp_ordered("ord", best, best)
        )

    def _merged(self, node: Reduce, a: Values, b: Values) -> Values:
        builder, operations = self.code.builder, self.code.operations
        if node.reducer in ("any", "all"):
            return [(builder.or_ if node.reducer == "any" else builder.and_)(a[0], b[0])]
        total = operations.apply(_OPERATOR[node.reducer], node.body.dtype, [a[0], b[0]])
        if not _finds_position(node):
            return [total]
        return [
            total,
            operations.apply("min", "i32", [self._position_of(total, s, node.body.dtype) for s in (a, b)]),
        ]

    def _position_of(self, best: ir.Value, state: Values, dtype: DType) -> ir.Value:
        """The state's position, where its term is as good as `best`."""
        builder, operations = self.code.builder, self.code.operations
        ties = operations.apply("eq", dtype, [state[0], best])
        if is_float(dtype):
            ties = builder.or_(ties, operations.apply("isnan", dtype, [state[0]]))
        return builder.select(ties, state[1], _no_position(state[1]))

    def _across_lanes(self, node: Reduce, state: Values) -> Values:
        builder, operations, dtype = self.code.builder, self.code.operations, node.body.dtype
        if node.reducer in ("any", "all"):
            return [(operations.any_lane if node.reducer == "any" else operations.all_lanes)(state[0])]
        total = operations.horizontal(_OPERATOR[node.reducer], dtype, state[0])
        if not _finds_position(node):
            return [total]
        position = operations.horizontal("min", "i32", self._position_of(self.code.wide(total), state, dtype))
        found = builder.icmp_signed("!=", position, _no_position(position))
        return [total, builder.select(found, builder.sext(position, I64), I64(_NO_POSITION))]


def _finds_position(node: Reduce) -> bool:
    return node.reducer in ("argmax", "argmin")


def _length(node: Reduce) -> int:
    """Of its state."""
    return 2 if _finds_position(node) else 1


def _position_type(position: ir.Value) -> DType:
    return "i32" if position.type == llvm_type("i32", lanes_of(position)) else "i64"


def _no_position(like: ir.Value) -> ir.Value:
    dtype = _position_type(like)
    return constant(_NO_LANE_POSITION if dtype == "i32" else _NO_POSITION, dtype, lanes_of(like))


def _within_own_range(node: Reduce) -> Reduce:
    here = index(node.index)
    where = build.all_of([build.op("le", node.start, here), build.op("lt", here, node.stop), node.where])
    return replace(node, where=where)


def _flat(states: Sequence[Values]) -> Values:
    return [value for state in states for value in state]


def _regrouped(flat: Values, nodes: Sequence[Reduce]) -> list[Values]:
    values = iter(flat)
    return [[next(values) for _ in range(_length(node))] for node in nodes]
