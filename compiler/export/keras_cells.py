"""A loop as a cell for `keras.layers.RNN`.

An RNN gives its cell one tensor of inputs and a list of states, all floats, and takes one tensor of outputs.
So sequences are packed into one tensor, and so are histories. The cell holds the weights that it uses, and
works out again what follows from them and from sizes. What else it reads goes round as a state that never
changes. A loop that carries integers, stops early or has shapes that depend on data cannot be a cell.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from einc.compiler.export.blocks import Scan, values_in
from einc.compiler.export.tensors import Graph, Value
from einc.compiler.ir.operators import is_float


@dataclass(frozen=True)
class Cell:
    """`sizes` gives those that a step or a state shows, and along which axis. Others are `carried`, each as
    the shape of an empty state. Without a `batch`, the size of the first axis of everything, one is added.
    """

    scan: Scan
    weights: tuple[Value, ...]
    constants: tuple[Value, ...]
    sizes: Mapping[Value, tuple[Value, int]]
    carried: tuple[Value, ...]
    batch: Value | None

    @property
    def sequences(self) -> tuple[Value, ...]:
        """With nothing else to step through, a cell gets the loop's index."""
        return (*self.scan.steps, *filter(None, [self.scan.counter]))


def as_cell(scan: Scan, graph: Graph, free_weights: Collection[Value]) -> Cell | None:
    rows = [history.operands[0] for history in scan.histories]
    if scan.loop.done or not scan.states or not all(map(_fits_a_float, (*scan.steps, *scan.states, *rows))):
        return None

    @cache
    def is_own(value: Value) -> bool:
        """Whether it needs no data but the cell's weights."""
        if value.op in ("input", "final", "history"):
            return value in free_weights
        return value.op == "dim" or all(map(is_own, value.operands))

    batch = _batch(scan, graph, free_weights)
    shown = {
        length: (state, axis) for state in scan.states for axis, length in enumerate(graph.shapes[state])
    }
    if (
        len(scan.steps) == 1
        and is_direct(scan.steps[0], graph.shapes[scan.steps[0]], batch)
        and not scan.counter
    ):
        shown = {
            length: (scan.steps[0], axis) for axis, length in enumerate(graph.shapes[scan.steps[0]])
        } | shown
    inner = list(values_in((scan,)))
    pending = [*scan.results_of_a_step, *(length for step in scan.steps for length in graph.shapes[step])]
    pending += (
        operand
        for value in inner
        if value.loop and value not in (*scan.steps, *scan.states)
        for operand in value.operands
    )
    pending += (
        end
        for value in inner
        if value.loop and value.loop is not scan.loop
        for end in (value.loop.start, value.loop.stop, value.loop.count)
    )
    pending += (
        state.operands[0]
        for state in scan.states
        if set(origins([state.operands[0]])) & set(free_weights) and is_own(state.operands[0])
    )
    weights, constants, carried, sizes, seen = [], [], [], {}, set()
    while pending:
        value = pending.pop()
        if value in seen or value.loop:
            continue
        seen.add(value)
        if value in free_weights:
            weights.append(value)
        elif value in shown and not set(origins([value])) <= set(free_weights):
            sizes[value] = shown[value]
        elif value.op == "dim" and value.operands[0] not in free_weights:
            carried.append(value)
        elif is_own(value):
            pending += value.operands
        elif _fits_a_float(value):
            constants.append(value)
        else:
            return None
    return Cell(scan, _in_order(weights), _in_order(constants), sizes, _in_order(carried), batch)


def is_direct(value: Value, shape: Sequence[Value], batch: Value | None) -> bool:
    """Whether a step is as an RNN wants it: the batch, and at least one more axis."""
    return len(shape) > 1 and shape[0] is batch and is_float(value.dtype)


def origins(values: Sequence[Value], given: Collection[Value] = ()) -> set[Value]:
    """The inputs and the results of loops that some values are made of, besides those `given`."""
    pending, seen, found = list(values), set(given), set()
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            if value.op in ("input", "final", "history"):
                found.add(value)
            else:
                pending += value.operands
    return found


def _fits_a_float(value: Value) -> bool:
    return value.dtype not in ("i32", "i64")


def _batch(scan: Scan, graph: Graph, weights: Collection[Value]) -> Value | None:
    shapes = [
        *(graph.shapes[state] for state in scan.states),
        *(each.operands[1:] for each in scan.histories),
    ]
    first = shapes[0][:1]
    if not first or any(shape[:1] != first for shape in shapes) or origins(first) <= set(weights):
        return None
    return first[0] if not scan.steps or any(graph.shapes[step][:1] == first for step in scan.steps) else None


def _in_order(values: list[Value]) -> tuple[Value, ...]:
    return tuple(sorted(values, key=lambda value: value.number))
