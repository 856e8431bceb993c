"""A routine that measures itself.

It is the same code with one more input, the record. Between stages it reads the clock and adds the time to a
cell of the record, and it notes there each variant that it picks and the size of each allocation.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby

from einc.compiler.ir import build
from einc.compiler.ir.equations import Input, Origin
from einc.compiler.ir.expressions import Expr, Read, integer
from einc.compiler.ir.loops import (
    Allocate,
    Block,
    Clock,
    For,
    If,
    Nest,
    Release,
    Routine,
    Statement,
    Store,
    rebuild,
    statements,
)
from einc.compiler.lower.routine import Lowered
from einc.compiler.lower.storage import whole_buffer

_RECORD = "#record"
_SECONDS, _NANOSECONDS, _LAST_READING, _FIRST_FREE = range(4)


@dataclass(frozen=True)
class StageRun:
    seconds: float
    variant: int
    threads: int


@dataclass(frozen=True)
class Run:
    """`allocated` has the bytes of each buffer of scratch memory, and `peak` the most held at once."""

    stages: tuple[StageRun, ...]
    allocated: Mapping[str, int]
    peak: int


class TimedRoutine:
    """Its last input is `cells` zeros, of type i64. It prints nothing, and returns a tuple of all outputs."""

    def __init__(self, lowered: Lowered) -> None:
        self._lowered = lowered
        body, program = lowered.routine.body, lowered.routine.program
        free = count(_FIRST_FREE)
        self._stage_cells = [(next(free), next(free), next(free)) for _ in lowered.stages]
        self._allocation_cells = {s: next(free) for s in statements(body) if isinstance(s, Allocate)}
        self.cells = next(free)
        self._stage_of = {
            store: number
            for number, stage in enumerate(lowered.stages)
            for variant in stage.variants
            for store in statements(variant.block)
            if isinstance(store, Store)
        }
        record = Input(_RECORD, "i64", (integer(self.cells),), Origin("", program.span))
        self._buffers = {_RECORD: whole_buffer(record, "input")}
        outputs = tuple(range(len(program.outputs)))
        program = replace(program, inputs=(*program.inputs, record), result=outputs, prints=())
        self.routine = Routine(program, tuple(self._with_clocks(rebuild(body, self._noting_allocations))))

    def read(self, record: Sequence[int]) -> Run:
        stages = (StageRun(record[time] / 1e9, record[v], record[n]) for time, v, n in self._stage_cells)
        allocated: dict[str, int] = {}
        held: dict[str, int] = {}
        peak = 0
        for statement in statements(self._lowered.routine.body):
            if isinstance(statement, Release):
                held.pop(statement.buffer.name, None)
            elif isinstance(statement, Allocate) and (taken := record[self._allocation_cells[statement]]):
                held[statement.buffer.name] = allocated[statement.buffer.name] = taken
                peak = max(peak, sum(held.values()))
        return Run(tuple(stages), allocated, peak)

    def _noting_allocations(self, statement: Statement) -> list[Statement]:
        match statement:
            case Nest(body, buffers) if any(isinstance(inner, Allocate) for inner in statements(body)):
                body = rebuild(body, self._noting_allocations)
                return [replace(statement, body=body, buffers={**buffers, **self._buffers})]
            case Allocate(buffer, copies):
                taken = build.op("mul", build.cast(buffer.bytes, "i64"), copies)
                return [statement, _set(self._allocation_cells[statement], taken)]
        return [statement]

    def _with_clocks(self, body: Block) -> Iterator[Statement]:
        for numbers, run in groupby(body, self._stages_in):
            if len(numbers) == 1:
                yield from self._timed(tuple(run), *numbers)
                continue
            for statement in run:
                if numbers and isinstance(statement, For | If):
                    statement = replace(statement, body=tuple(self._with_clocks(statement.body)))
                yield statement

    def _stages_in(self, statement: Statement) -> frozenset[int]:
        stores = (inner for inner in statements([statement]) if isinstance(inner, Store))
        return frozenset(self._stage_of[store] for store in stores if store in self._stage_of)

    def _timed(self, body: Block, number: int) -> Block:
        stage, (time, variant, threads) = self._lowered.stages[number], self._stage_cells[number]
        buffers = {**self._lowered.shared, **self._buffers}
        clock = Clock(_cell(_SECONDS))
        now = build.op("add", build.op("mul", _cell(_SECONDS), integer(10**9)), _cell(_NANOSECONDS))
        total = build.op("add", _cell(time), build.op("sub", now, _cell(_LAST_READING)))
        after = clock, _set(time, total), _set(variant, stage.chosen), _set(threads, stage.workers)
        return Nest((clock, _set(_LAST_READING, now)), buffers), *body, Nest(after, buffers)


def _cell(number: int) -> Read:
    return Read(_RECORD, (integer(number),), "i64")


def _set(number: int, value: Expr) -> Store:
    return Store(_RECORD, (integer(number),), value)
