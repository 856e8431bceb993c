"""A loop as a cell for `keras.layers.RNN`.

An RNN gives its cell one tensor of inputs and a list of states, all floats, and takes one tensor of outputs.
So sequences are packed into one tensor, and so are histories. The cell holds the weights that it uses, and
works out again what follows from them and from sizes. What else it reads goes round as a state that never
changes. A loop that carries integers, stops early or has shapes that depend on data cannot be a cell.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from einc.compiler.export.blocks import Scan, values_in
from einc.compiler.export.tensors import Graph, Loop, Value
from einc.compiler.ir.operators import is_float

_ORIGINS = ("input", "final", "history")


@dataclass(frozen=True)
class Cell:
    """`batch` is the length of the first axis of every state. Without one, such an axis is added.

    `sizes` gives those that a step or a state shows, and along which axis. Others are `carried`, each as the
    shape of an empty state.
    """

    scan: Scan
    shapes: Mapping[Value, tuple[Value, ...]]
    batch: Value | None
    weights: tuple[Value, ...] = ()
    constants: tuple[Value, ...] = ()
    carried: tuple[Value, ...] = ()
    sizes: Mapping[Value, tuple[Value, int]] = field(default_factory=dict)

    @property
    def sequences(self) -> tuple[Value, ...]:
        return (*self.scan.steps, *filter(None, [self.scan.counter]))

    @property
    def is_direct(self) -> bool:
        """Whether the one sequence is as an RNN wants it: floats, with a batch and one more axis at least."""
        match self.sequences:
            case [step]:
                return self.has_batch(step) and step.rank > 1 and is_float(step.dtype)
        return False

    @property
    def initial_values(self) -> list[Value]:
        return [*(state.operands[0] for state in self.scan.states), *self.constants, *self.carried]

    @property
    def needs(self) -> list[Value]:
        """What the layer computes before it calls the RNN."""
        loop, wholes = self.scan.loop, (step.operands[0] for step in self.scan.steps)
        ends = [loop.start, loop.stop] if self.scan.counter else []
        return [*self.initial_values, *wholes, loop.count, *ends, *filter(None, [self.batch])]

    def has_batch(self, port: Value) -> bool:
        return self.shapes[port][:1] == (self.batch,)

    def row(self, port: Value) -> tuple[Value, ...]:
        """The shape of one step of one sequence."""
        return self.shapes[port][self.has_batch(port) :]


def as_cell(scan: Scan, graph: Graph, free_weights: Collection[Value]) -> Cell | None:
    """`free_weights` are those that no other cell holds."""
    if (
        scan.loop.done
        or not scan.states
        or not all(map(_fits_a_float, (*scan.steps, *scan.states, *scan.histories)))
    ):
        return None
    shapes = {port: graph.shapes[port] for port in (*scan.steps, *scan.states)}
    shapes |= {history: history.operands[1:] for history in scan.histories}
    shapes |= dict.fromkeys(filter(None, [scan.counter]), ())
    cell = Cell(scan, shapes, _batch(scan, shapes, free_weights))
    ports = (*(scan.steps if cell.is_direct else ()), *scan.states)
    shown = {length: (port, axis) for port in ports for axis, length in enumerate(shapes[port])}

    @cache
    def is_own(value: Value) -> bool:
        """Whether it needs no data but the cell's weights."""
        if value.op in _ORIGINS:
            return value in free_weights
        return value.op == "dim" or all(map(is_own, value.operands))

    starts = origins([state.operands[0] for state in scan.states if is_own(state.operands[0])])
    pending = [*_read_by(cell), *(origin for origin in starts if origin in free_weights)]
    weights, constants, carried, sizes, seen = [], [], [], {}, set()
    while pending:
        value = pending.pop()
        if value in seen or value.loop:
            continue
        seen.add(value)
        if value in free_weights:
            weights.append(value)
        elif value in shown and origins([value], free_weights):
            sizes[value] = shown[value]
        elif value.op == "dim" and value.operands[0] not in free_weights:
            carried.append(value)
        elif is_own(value):
            pending += value.operands
        elif _fits_a_float(value):
            constants.append(value)
        else:
            return None
    return Cell(scan, shapes, cell.batch, _in_order(weights), _in_order(constants), _in_order(carried), sizes)


def _read_by(cell: Cell) -> Iterator[Value]:
    scan = cell.scan
    yield from scan.results_of_a_step
    yield from (length for step in scan.steps for length in cell.row(step))
    for value in values_in(scan.body):
        yield from value.operands
        if value.op in ("final", "history"):
            inner: Loop = value.detail[0]
            yield from (inner.start, inner.stop, inner.count)
        elif value.loop and value.op == "state":
            yield value.loop.following[value]


def origins(values: Sequence[Value], given: Collection[Value] = ()) -> set[Value]:
    """The inputs and the results of loops that some values are made of, besides those `given`."""
    pending, seen, found = list(values), set(given), set()
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            if value.op in _ORIGINS:
                found.add(value)
            else:
                pending += value.operands
    return found


def _fits_a_float(value: Value) -> bool:
    return value.dtype not in ("i32", "i64")


def _batch(scan: Scan, shapes: Mapping[Value, tuple[Value, ...]], weights: Collection[Value]) -> Value | None:
    first = shapes[scan.states[0]][:1]
    if not origins(first, weights) or any(
        shapes[port][:1] != first for port in (*scan.states, *scan.histories)
    ):
        return None
    return first[0] if not scan.steps or any(shapes[step][:1] == first for step in scan.steps) else None


def _in_order(values: list[Value]) -> tuple[Value, ...]:
    return tuple(sorted(values, key=lambda value: value.number))
