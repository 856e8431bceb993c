"""The body of a kernel as LLVM IR."""

from collections.abc import Sequence

from llvmlite import ir

from einc.compiler.cuda.code import (
    BLOCK,
    RANK,
    SMALL,
    THREAD,
    Barrier,
    Code,
    Jointly,
    Launch,
    Let,
    Loop,
    Prefetch,
    Shuffle,
    Spread,
    Statement,
    When,
    bind,
    name_of,
    statements,
)
from einc.compiler.cuda.collectives import Collectives
from einc.compiler.cuda.drafts import MEETING
from einc.compiler.cuda.formulas import unflattened, volume
from einc.compiler.cuda.instructions import I64, Instructions, Unrolling
from einc.compiler.cuda.memory import Memories
from einc.compiler.cuda.parameters import STATUS, Parameter, used_memories
from einc.compiler.cuda.translation import written_out_size
from einc.compiler.cuda.values import Evaluation
from einc.compiler.ir.expressions import Read, index, integer, size
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Advance, Store
from einc.compiler.ir.operators import is_float
from einc.runtime.errors import Diagnostic

# NVVM may write a few iterations of a loop out, where that makes little code.
_SMALL_BODY = 100


def emit(
    builder: ir.IRBuilder,
    kernel: Launch,
    parameters: Sequence[Parameter],
    arguments: Sequence[ir.Value],
    exact: bool,
    faults: dict[Diagnostic, int],
) -> None:
    code = Instructions(builder, exact)
    pairs = list(zip(parameters, arguments, strict=True))
    pointers = {parameter.name: argument for parameter, argument in pairs if parameter.value is None}
    given = {
        parameter.value: argument
        if is_float(parameter.dtype)
        else code.cast(argument, "i64", parameter.dtype)
        for parameter, argument in pairs
        if parameter.value
    }
    for name in filter(given.__contains__, map(size, sorted(kernel.small_sizes))):
        given[name] = builder.and_(given[name], I64(SMALL))
    team = Collectives(code, kernel.team.kind, pointers.get(MEETING))
    written = {s.array for s in statements(kernel.body) if isinstance(s, Store | Advance)}
    written |= {s.cell.array for s in statements(kernel.body) if isinstance(s, Shuffle)}
    memories = Memories(code, used_memories(kernel), pointers, written, team.shared)
    values = Evaluation(code, team, memories, given, pointers.get(STATUS), faults)
    values.indices = {name_of(THREAD): team.thread, name_of(BLOCK): team.block}
    team.form(values.value(kernel.team.size))
    _Emitter(kernel, values).block(kernel.body)


class _Emitter:
    def __init__(self, kernel: Launch, values: Evaluation) -> None:
        self.kernel, self.values, self.value = kernel, values, values.value
        self.code, self.team, self.memories = values.code, values.team, values.memories

    def block(self, code: Code) -> None:
        outer = self.values.indices
        for statement in code:
            self._statement(statement)
        self.values.indices = outer

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Store(array, subscripts, value):
                self.memories.store(Read(array, subscripts, value.dtype), self.value(value), self.value)
            case Jointly(Store(array, subscripts, value)):
                self._renew_rank()
                total = self.value(value, rank=self.value(RANK))
                self.memories.store(Read(array, subscripts, value.dtype), total, self.value)
            case Advance(array):
                self.memories.advance(array, self.value)
            case Let(name, value):
                self._bind(name, self.value(value))
            case When(condition, body):
                with self.code.when(self.value(condition)):
                    self.block(body)
            case Loop():
                is_small = written_out_size(statement.body) <= _SMALL_BODY and not any(
                    isinstance(inner, Loop | Spread | Jointly | Barrier)
                    and not (isinstance(inner, Loop) and inner.unrolled)
                    for inner in statements(statement.body)
                )
                may_unroll = is_small and statement.step == integer(1)
                self._loop(statement, "full" if statement.unrolled else None if may_unroll else "disable")
            case Spread(spans, body):
                self._renew_rank()
                point = bind(unflattened(index("#cell"), spans))
                self._loop(
                    Loop(Range("#cell", RANK, volume(spans)), (*point, *body), self.kernel.team.size),
                    "disable",
                )
            case Shuffle(cell, value, source):
                self.memories.store(
                    cell, self.team.shuffled(self.value(value), self.value(source)), self.value
                )
            case Barrier():
                self.team.barrier()
            case Prefetch(cell, far_ahead):
                self.memories.prefetch(cell, far_ahead, self.value)

    def _loop(self, loop: Loop, unrolling: Unrolling) -> None:
        builder, outer = self.code.builder, self.values.indices
        start, stop = self.value(loop.span.start), self.value(loop.span.stop)

        def step(here: ir.Value) -> ir.Value:
            self._bind(loop.span.name, here)
            self.block(loop.body)
            return (builder.sub if loop.reverse else builder.add)(here, self.value(loop.step))

        first, relation, end = (
            (builder.sub(stop, I64(1)), ">=", start) if loop.reverse else (start, "<", stop)
        )
        self.code.loop(first, lambda here: builder.icmp_signed(relation, here, end), step, unrolling)
        self.values.indices = outer

    def _renew_rank(self) -> None:
        """NVVM would keep every address that follows from it in registers, which weights need more."""
        if self.kernel.team.kind == "block":
            self._bind(name_of(RANK), self.team.thread_again())

    def _bind(self, name: str, value: ir.Value) -> None:
        self.values.indices = {**self.values.indices, name: value}
