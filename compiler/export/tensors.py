"""The tensor program: whole-array operators and loops, the same for every target.

It is a graph with no order of its own; `blocks` gives it one. Equal values are made once, and each stands in
the outermost loop that its operands allow, so no operator may fail, whatever guard it stood under.

    input, constant                 `detail` is the name, or the number
    dim(x)                          the length of axis `detail`
    elementwise                     those of `ir.operators`, and cast, where, and, or, floordiv, floormod
    arange(start, stop), expand(x, *shape), transpose(x), unsqueeze(x), concat(*parts)
    index(x, *bounds)               `detail` says of each axis: "all", "at" one bound, or "between" two
    take(x, positions)              along axis `detail`, as `numpy.take`
    gather(x, *positions)           along the first axes, as `x[i, j]`
    nonempty(x, fill)               `x`, or one slice of `fill` if axis `detail` has no length
    reduce(x)                       `detail` is the reducer and the axis
    matmul(a, b), einsum(a, b)      for `matmul`, `b` has one axis or two
    counter, step(sequence), state(initial)          what a loop gives its body
    final(state), history(row, *shape of a row)      what it gives afterwards
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from einc.compiler.ir.operators import OPERATORS, convert
from einc.runtime.errors import Span
from einc.runtime.signature import DType


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """`loop` is the innermost in which it changes. `number` counts the values in the order of making.

    `span` and `part_of` tell of the definition for which it was first made.
    """

    op: str
    operands: tuple["Value", ...]
    dtype: DType
    rank: int
    detail: tuple[Any, ...]
    loop: "Loop | None"
    number: int
    span: Span
    part_of: str

    @property
    def literal(self) -> float | int | bool | None:
        return self.detail[0] if self.op == "constant" else None


@dataclass(eq=False, repr=False)
class Loop:
    """`count` steps over the positions from `start` to `stop`; under `reverse`, the last one first.

    `following` gives each state its value for the next step. With `done`, the loop ends after the first step
    at which that is true, and its histories hold the steps taken, in the order of taking.
    """

    index_name: str
    outer: "Loop | None"
    start: Value
    stop: Value
    count: Value
    reverse: bool
    may_be_empty: bool
    following: dict[Value, Value] = field(default_factory=dict)
    done: Value | None = None


def depth(loop: Loop | None) -> int:
    return 1 + depth(loop.outer) if loop else 0


def innermost(loops: Iterable[Loop | None]) -> Loop | None:
    return max(loops, key=depth, default=None)


class Graph:
    """Makes values. `names` has the user's for some, and `shapes` those of steps, states and results."""

    def __init__(self, span: Span) -> None:
        self.span, self.part_of = span, ""
        self.names: dict[Value, str] = {}
        self.shapes: dict[Value, tuple[Value, ...]] = {}
        self._made: dict[tuple[object, ...], Value] = {}

    def make(self, op: str, operands: Sequence[Value], dtype: DType, rank: int, *detail: object) -> Value:
        return self._placed(innermost(each.loop for each in operands), op, operands, dtype, rank, *detail)

    def _placed(
        self, loop: Loop | None, op: str, operands: Sequence[Value], dtype: DType, rank: int, *detail: object
    ) -> Value:
        # As text, NaN equals itself and -0.0 is not 0.0.
        key = (loop, op, dtype, repr(detail) if op == "constant" else detail, *operands)
        if key not in self._made:
            self._made[key] = Value(
                op, tuple(operands), dtype, rank, detail, loop, len(self._made), self.span, self.part_of
            )
        return self._made[key]

    def named(self, value: Value, name: str) -> Value:
        if name and value.op != "constant":
            self.names.setdefault(value, name)
        return value

    def constant(self, number: float, dtype: DType = "i64") -> Value:
        return self.make("constant", (), dtype, 0, convert(number, dtype).item())

    def elementwise(self, op: str, *operands: Value | float) -> Value:
        """A Python number takes the type of the last value among the operands."""
        dtype = [each for each in operands if isinstance(each, Value)][-1].dtype
        values = [each if isinstance(each, Value) else self.constant(each, dtype) for each in operands]
        result = "bool" if op in OPERATORS and OPERATORS[op].predicate else dtype
        return self.make(op, values, result, max(each.rank for each in values))

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.literal is not None:
            return self.constant(value.literal, dtype)
        return value if value.dtype == dtype else self.make("cast", (value,), dtype, value.rank)

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        if value.op == "transpose" and value not in self.names:
            value, order = value.operands[0], [value.detail[axis] for axis in order]
        if list(order) == sorted(order):
            return value
        return self.make("transpose", (value,), value.dtype, value.rank, *order)

    def unsqueeze(self, value: Value, axes: Sequence[int]) -> Value:
        return self.make("unsqueeze", (value,), value.dtype, value.rank + len(axes), *axes) if axes else value

    def index(self, value: Value, bounds: Sequence[Sequence[Value]]) -> Value:
        """For each axis: no bound, a position, or a start and a stop."""
        if not any(bounds):
            return value
        kinds = [("all", "at", "between")[len(each)] for each in bounds]
        operands = (value, *(bound for each in bounds for bound in each))
        return self.make("index", operands, value.dtype, value.rank - kinds.count("at"), *kinds)

    def nonempty(self, value: Value, axis: int, fill: float = 0) -> Value:
        return self.make("nonempty", (value, self.constant(fill, value.dtype)), value.dtype, value.rank, axis)

    def reduce(self, reducer: str, value: Value, axis: int) -> Value:
        dtype = "i64" if reducer in ("argmax", "argmin") else value.dtype
        return self.make("reduce", (value,), dtype, value.rank - 1, reducer, axis)

    def counter(self, loop: Loop) -> Value:
        return self.named(self._placed(loop, "counter", (), "i64", 0), loop.index_name)

    def step(self, loop: Loop, sequence: Value, axis: int, shape: Sequence[Value]) -> Value:
        step = self._placed(loop, "step", (sequence,), sequence.dtype, len(shape), axis)
        self.shapes[step] = tuple(shape)
        return step

    def state(self, loop: Loop, initial: Value, shape: Sequence[Value]) -> Value:
        # Two states that start alike are still two.
        state = self._placed(loop, "state", (initial,), initial.dtype, len(shape), len(self._made))
        self.shapes[state] = tuple(shape)
        return state

    def final(self, loop: Loop, state: Value) -> Value:
        return self._placed(loop.outer, "final", (state,), state.dtype, state.rank, loop)

    def history(self, loop: Loop, row: Value, axis: int, shape: Sequence[Value]) -> Value:
        return self._placed(loop.outer, "history", (row, *shape), row.dtype, len(shape) + 1, loop, axis)


def bounds_by_axis(index: Value) -> list[tuple[Value, ...]]:
    """What `Graph.index` was given."""
    remaining = iter(index.operands[1:])
    counts = (("all", "at", "between").index(kind) for kind in index.detail)
    return [tuple(next(remaining) for _ in range(count)) for count in counts]
