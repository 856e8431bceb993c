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
    Clock,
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

    def _with_clocks(self, body: Sequence[Statement]) -> Iterator[Statement]:
        stage_of = {
            store: number
            for number, stage in enumerate(self._lowered.stages)
            for variant in stage.variants
            for store in statements(variant.block)
            if isinstance(store, Store)
        }

        def stage_number(statement: Statement) -> int | None:
            stores = (inner for inner in statements([statement]) if isinstance(inner, Store))
            return next((stage_of[store] for store in stores if store in stage_of), None)

        clock = Clock(_cell(_SECONDS))
        now = build.op("add", build.op("mul", _cell(_SECONDS), integer(10**9)), _cell(_NANOSECONDS))
        buffers = {**self._lowered.shared, **self._buffers}
        for number, run in groupby(body, stage_number):
            if number is None:
                yield from run
                continue
            stage, (time, variant, threads) = self._lowered.stages[number], self._stage_cells[number]
            total = build.op("add", _cell(time), build.op("sub", now, _cell(_LAST_READING)))
            yield Nest((clock, _set(_LAST_READING, now)), buffers)
            yield from run
            yield Nest(
                (clock, _set(time, total), _set(variant, stage.chosen), _set(threads, stage.workers)), buffers
            )


def _cell(number: int) -> Read:
    return Read(_RECORD, (integer(number),), "i64")


def _set(number: int, value: Expr) -> Store:
    return Store(_RECORD, (integer(number),), value)
