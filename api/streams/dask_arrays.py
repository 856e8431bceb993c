"""Dask arrays in, and lazy Dask arrays out.

Each block is one task. Along an independent axis the tasks share nothing; along time each takes the state
of the one before; any other axis is put in one chunk.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, product
from operator import getitem
from typing import Any

import dask.array
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from einc.calls import Argument, Call, Code
from einc.runtime.arrays import Place, converted, real_array, refuse_masked
from einc.runtime.foreign import Foreign
from einc.runtime.signature import DType
from einc.runtime.structures import leaves, mapped
from einc.runtime.transforms import Streamed
from einc.streams.splitting import Cut, cuts
from einc.streams.stepping import State, advanced
from einc.streams.wholes import Whole

da: Any = dask.array  # its functions have no types


def describe(array: Any, place: Place) -> Foreign:
    refuse_masked(da.utils.meta_from_array(array), place)
    if any(map(math.isnan, array.shape)):
        hint = "call its `compute_chunk_sizes()` first"
        raise place.refusal("is a Dask array of unknown shape", hint, code="unsupported")
    return Foreign(array, real_array(np.empty(0, array.dtype), place, False).dtype, array.shape, _computed)


def from_numpy(array: np.ndarray, place: Place) -> object:
    return da.from_array(array)


def run(call: Call) -> Any:
    whole = Whole(call)
    lazy = {n: each.array.value for n, each in enumerate(call.inputs) if isinstance(each.array, Foreign)}
    found = cuts(whole, {number: array.chunks for number, array in lazy.items()})
    arrays = []
    for number, argument in enumerate(call.inputs):
        chunks: list[int | tuple[int, ...]] = [-1] * argument.array.ndim
        for cut in found:
            if number in cut.axes:
                chunks[cut.axes[number]] = cut.chunks
        given = lazy.get(number, argument.array)
        arrays.append(given.rechunk(tuple(chunks)) if number in lazy else da.from_array(given, tuple(chunks)))
    graph = _Graph(call, found, arrays)
    results = iter(
        [graph.result(n, *each) for n, each in enumerate(zip(whole.shapes, whole.dtypes, strict=True))]
    )
    return mapped(lambda _: next(results), whole.program.result)


def _computed(array: Any, place: Place) -> np.ndarray:
    return np.asarray(array.compute())


@dataclass(frozen=True)
class _Job:
    """What all tasks of a call share. As one node of the graph, it goes to each worker once."""

    code: Code
    ports: tuple[tuple[DType, Place], ...]
    request: Streamed | None


def _run_block(
    job: _Job, blocks: list[Any], state: State | int, closing: bool
) -> tuple[list[np.ndarray], State]:
    inputs = (
        Argument(converted(np.asarray(block), dtype, place), dtype, place)
        for block, (dtype, place) in zip(blocks, job.ports, strict=True)
    )
    call, after = Call(job.code, tuple(inputs)), ()
    if job.request:
        result, after = advanced(call, job.request, (state,) if isinstance(state, int) else state, closing)
    else:
        result = call.run()
    return [np.asarray(array) for array in leaves(result)], after


def _piece(outcome: tuple[list[np.ndarray], State], number: int) -> np.ndarray:
    return outcome[0][number]


class _Graph:
    """A block is a position in the chunks of each cut."""

    def __init__(self, call: Call, found: Sequence[Cut], arrays: Sequence[Any]) -> None:
        code, self._cuts, self._arrays = call.code, found, arrays
        stamps = [unit.stamp for unit in (code.unit, *code.functions)]
        token = tokenize(stamps, repr(code.signature), repr(code.options), [array.name for array in arrays])
        self._name = f"{code.signature.kernel}-{token}"
        time = found[-1] if found and found[-1].request else None
        job = _Job(
            code, tuple((each.dtype, each.place) for each in call.inputs), time.request if time else None
        )
        tasks: dict[Any, object] = {f"job-{self._name}": job}
        starts = list(accumulate(time.chunks, initial=0)) if time else []
        for block in product(*(range(len(cut.chunks)) for cut in found)):
            state: object = starts[block[-1]] if time else 0
            if time and time.carries and block[-1]:
                state = (f"state-{self._name}", *block)
                tasks[state] = (getitem, (self._name, *block[:-1], block[-1] - 1), 1)
            inputs = [self._input(number, block) for number in range(len(arrays))]
            closing = not time or block[-1] == len(time.chunks) - 1
            tasks[self._name, *block] = (_run_block, f"job-{self._name}", inputs, state, closing)
        self._graph = HighLevelGraph.from_collections(self._name, tasks, arrays)

    def result(self, number: int, shape: tuple[int | None, ...], dtype: np.dtype) -> object:
        """A result that lacks the axis of a cut is taken from the last chunk."""
        chunks: list[tuple[float, ...]] = [(math.nan if length is None else length,) for length in shape]
        own = [(cut.results[number], cut.pieces[number]) for cut in self._cuts]
        for axis, pieces in own:
            if axis is not None and pieces:
                chunks[axis] = tuple(pieces)
        name = f"result{number}-{self._name}"
        tasks: dict[Any, object] = {}
        for place in product(*(range(len(lengths)) for lengths in chunks)):
            ends = zip(own, self._cuts, strict=True)
            block = [len(cut.chunks) - 1 if axis is None else place[axis] for (axis, _), cut in ends]
            tasks[name, *place] = (_piece, (self._name, *block), number)
        graph = HighLevelGraph(
            {**self._graph.layers, name: tasks}, {**self._graph.dependencies, name: {self._name}}
        )
        return da.Array(graph, name, tuple(chunks), meta=np.empty((0,) * len(shape), dtype))

    def _input(self, number: int, block: tuple[int, ...]) -> object:
        place = [0] * self._arrays[number].ndim
        for cut, position in zip(self._cuts, block, strict=True):
            if number == cut.counter:
                return cut.chunks[position]
            if number in cut.axes:
                place[cut.axes[number]] = position
        return (self._arrays[number].name, *place)
