"""Loops, conditions and stores as LLVM instructions.

Inside loops that take several vectors or rows at a time, a statement has an *instance* for each: the offsets
of those loops' indices from their first values.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from llvmlite import ir

from einc.compiler.cpu import allocation, progress
from einc.compiler.cpu.carried import read_back
from einc.compiler.cpu.clock import read_clock
from einc.compiler.cpu.code import I64, Code, Lanes, Values, repeat, smaller
from einc.compiler.cpu.code_size import is_written_out
from einc.compiler.cpu.instructions import llvm_type
from einc.compiler.cpu.scan_loop import ScanLoop
from einc.compiler.cpu.tile_copies import TileCopies, are_one_row
from einc.compiler.cpu.values import Emitter
from einc.compiler.cpu.wide_loops import Instance, WideLoop
from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import FALSE, TRUE, Affine, Expr, Op, Read, Select, Variable, integer
from einc.compiler.ir.intervals import upper_bounds
from einc.compiler.ir.loops import (
    Advance,
    Allocate,
    Await,
    Block,
    ClaimOutputs,
    Clock,
    Evaluate,
    For,
    If,
    Prefetch,
    Release,
    Report,
    Scan,
    Settled,
    Store,
)
from einc.compiler.ir.traversal import free_indices, substitute, variables, walk
from einc.compiler.lower.access import literal_count

_STEPS_AFTER_A_REFUSAL = 1024
# The divider works beside the multipliers, so a few quotients are best left to it.
_MANY_QUOTIENTS = 6


class Statements:
    def __init__(self, code: Code, emitter: Emitter, program: Program) -> None:
        self.code, self.emitter, self.program = code, emitter, program
        self.memory = emitter.memory
        # For each stop flag, a variable that says whether it was false anywhere in this step.
        self._moving: dict[str, ir.Value] = {}
        # The indices of loops with one iteration, whose value may differ between instances.
        self._derived: dict[Variable, Expr] = {}
        # The lengths of the loops round the statement at hand that are written out.
        self._counts: dict[str, int] = {}

    def block(self, block: Block, instances: Sequence[Instance]) -> Values:
        for statement in block:
            match statement:
                case Store():
                    self._store(statement, instances)
                case If():
                    self._if(statement, instances)
                case For(order="transposed") if self.code.lanes.are_leading:
                    for instance in instances:
                        self._copies(instance).of_rows(statement)
                case For(body=(For(order="transposed") as fields,)) if are_one_row(
                    self.memory, statement, fields
                ):
                    for instance in instances:
                        self._copies(instance).of_records(statement, fields)
                case For():
                    self._for(statement, instances)
                case Advance(array):
                    self.memory.advance(array)
                case Prefetch(array, subscripts, vectors, soon):
                    for instance in instances:
                        self.memory.prefetch(
                            array, tuple(self._at(at, instance) for at in subscripts), vectors, soon
                        )
                case Report(cell, value) | Await(cell, value):
                    act = progress.report if isinstance(statement, Report) else progress.wait_for
                    act(
                        self.code.builder,
                        self.memory.address(cell.array, cell.subscripts),
                        self._value(value),
                    )
                case Clock(cell):
                    read_clock(self.code.builder, self.memory.address(cell.array, cell.subscripts))
                case Evaluate(value):
                    self.emitter.values([value])
                case Allocate():
                    allocation.allocate(self.code, self.emitter, statement)
                case Release(buffer):
                    allocation.release(self.code, buffer)
                case ClaimOutputs():
                    allocation.claim_outputs(self.code, self.emitter, self.program)
        return ()

    def _at(self, expr: Expr, instance: Instance) -> Expr:
        unrolled = self.memory.unrolled
        moved = {name: unrolled.get(name, Affine(((name, 1),))) + shift for name, shift in instance.items()}
        return substitute(substitute(expr, self._derived), {**unrolled, **moved})

    def _copies(self, instance: Instance) -> TileCopies:
        return TileCopies(self.memory, lambda expr: self._at(expr, instance))

    def _value(self, expr: Expr) -> ir.Value:
        return self.emitter.values([self._at(expr, {})])[0]

    def _store(self, store: Store, instances: Sequence[Instance]) -> None:
        code, emitter = self.code, self.emitter
        exprs = [self._at(store.value, instance) for instance in instances]
        # A branch not taken may read a cell before it is written, so what it made must not be used again.
        speculates = any(isinstance(node, Select) and node.eager for node in walk(store.value))
        emitter.shared_divisors = frozenset(
            self._at(divisor, each) for divisor in self._shared_divisors(store) for each in instances
        )
        with code.scope() if speculates else nullcontext():
            if len(instances) > 1 and code.lanes.width > 1:
                emitter.share_loads(exprs)
            emitter.interleave(exprs)
            values = emitter.values(exprs)
        for instance, value in zip(instances, values, strict=True):
            cell = Read(
                store.array, tuple(self._at(at, instance) for at in store.subscripts), store.value.dtype
            )
            self.memory.store(cell.array, cell.subscripts, value)
            code.made[cell] = emitter.shaped_for(cell, value)
            if flag := self._moving.get(store.array):
                moving = code.any_active(code.builder.not_(value))
                code.builder.store(code.builder.or_(code.builder.load(flag, typ=moving.type), moving), flag)

    def _shared_divisors(self, store: Store) -> Iterator[Expr]:
        """Those that stay the same while loops that are written out go through several dividends."""
        if self._counts and self.code.processor.divides_slowly and not self.code.machine.exact:
            for node in walk(store.value):
                if isinstance(node, Op) and node.name == "div":
                    dividend, divisor = map(free_indices, node.operands)
                    if math.prod(self._counts.get(name, 1) for name in dividend - divisor) >= _MANY_QUOTIENTS:
                        yield node.operands[1]

    def _if(self, statement: If, instances: Sequence[Instance]) -> None:
        groups: dict[Expr, list[Instance]] = defaultdict(list)
        for instance in instances:
            groups[_eagerly(self._at(build.inside(statement.domain), instance))].append(instance)
        for condition, group in groups.items():
            if condition == TRUE:
                self.block(statement.body, group)
            elif condition != FALSE:
                self.code.where(self.emitter.value(condition), lambda: self.block(statement.body, group))  # noqa: B023

    def _for(self, loop: For, instances: Sequence[Instance]) -> None:
        start, stop = self._at(loop.start, {}), self._at(loop.stop, {})
        count = literal_count(start, stop)
        if loop.width > 1:
            self._wide(loop, instances, start, stop)
        elif count == 1 and not variables(loop.start).isdisjoint(instances[0]):
            self._derived[Variable(loop.index)] = loop.start
            self.block(loop.body, instances)
            del self._derived[Variable(loop.index)]
        elif loop.scan:
            self._scanned(loop, loop.scan, *self.emitter.values([start, stop]))
        elif count is not None and isinstance(start, Affine) and is_written_out(loop, count, len(instances)):
            self._written_out(loop, instances, start, count)
        elif loop.tile is None and integer(1) in upper_bounds(build.op("sub", stop, start)):
            self._at_most_once(loop, instances, *self.emitter.values([start, stop]))
        else:
            self._narrow(loop, instances, *self.emitter.values([start, stop]))

    def _at_most_once(
        self, loop: For, instances: Sequence[Instance], start: ir.Value, stop: ir.Value
    ) -> None:
        def once() -> Values:
            self.code.bind(loop.index, start)
            return self.block(loop.body, instances)

        self.code.where(self.code.builder.icmp_signed("<", start, stop), once)

    def _written_out(self, loop: For, instances: Sequence[Instance], start: Affine, count: int) -> None:
        self._counts[loop.index] = count
        for number in reversed(range(count)) if loop.order == "reverse" else range(count):
            with self._unrolled(loop.index, start + number):
                self.block(loop.body, instances)
        del self._counts[loop.index]

    @contextmanager
    def _unrolled(self, name: str, value: Affine) -> Iterator[None]:
        self.memory.unrolled[Variable(name)] = value
        yield
        del self.memory.unrolled[Variable(name)]

    def _narrow(self, loop: For, instances: Sequence[Instance], start: ir.Value, stop: ir.Value) -> None:
        code, builder = self.code, self.code.builder
        backward = loop.order == "reverse"
        step = self._value(loop.tile or integer(1))
        first = start
        if backward:
            beyond = builder.srem(builder.sub(builder.sub(stop, start), I64(1)), step)
            last = builder.sub(builder.sub(stop, I64(1)), beyond)
            first = builder.select(builder.icmp_signed("<", start, stop), last, builder.sub(start, I64(1)))

        def goes_on(carried: Values) -> ir.Value:
            return builder.icmp_signed(*((">=", carried[0], start) if backward else ("<", carried[0], stop)))

        def body(carried: Values) -> Values:
            here, quiet, *cells = carried
            following = (builder.sub if backward else builder.add)(here, step)
            with code.scope():
                code.bind(loop.index, here)
                if loop.settled is None:
                    code.made.update(zip(kept, cells, strict=True))
                    self.block(loop.body, instances)
                    return following, quiet, *self.emitter.values(list(kept.values()))
                moving = code.local(llvm_type("bool"))
                since = builder.icmp_signed(">=" if backward else "<", here, self._value(loop.settled.since))
                builder.store(since, moving)
                self._moving.update(dict.fromkeys(loop.settled.flags, moving))
                self.block(loop.body, instances)
                quiet = builder.select(
                    builder.load(moving, typ=since.type), I64(0), builder.add(quiet, I64(1))
                )
                ahead = self._next_needed(
                    loop.settled, following, builder.sub(start, I64(1)) if backward else stop, backward
                )
                rests = builder.icmp_signed(">", quiet, self._value(loop.settled.patience))
                return builder.select(rests, ahead, following), quiet

        def steps() -> Values:
            with code.scope():
                code.bind(loop.index, first)
                cells = self.emitter.values(list(kept))
            repeat(builder, [first, I64(0), *cells], goes_on, body)
            return ()

        kept = {
            self._at(earlier, instance): self._at(cell, instance)
            for earlier, cell in read_back(loop, self.memory.buffers).items()
            for instance in instances
        }
        # The cells before the first step need not exist when there is none.
        if kept:
            code.where(goes_on([first]), steps)
        else:
            steps()

    def _scanned(self, loop: For, scan: Scan, start: ir.Value, stop: ir.Value) -> None:
        """Vectors of steps, and after each that is refused, and at the end, a stretch of single steps."""
        builder, operations = self.code.builder, self.code.operations
        vectors = ScanLoop(self.code, self.emitter, loop, scan, self._at, self.block)

        backward = loop.order == "reverse"

        def stretch(carried: Values) -> Values:
            with self.code.scope():
                if backward:
                    high = builder.add(vectors.run(builder.sub(carried[0], I64(1))), I64(1))
                    low = operations.apply(
                        "max", "i64", [builder.sub(high, I64(_STEPS_AFTER_A_REFUSAL)), start]
                    )
                else:
                    low = vectors.run(carried[0])
                    high = smaller(builder, builder.add(low, I64(_STEPS_AFTER_A_REFUSAL)), stop)
                self._narrow(loop, [{}], low, high)
            return [low if backward else high]

        relation, first, end = (">", stop, start) if backward else ("<", start, stop)
        repeat(builder, [first], lambda carried: builder.icmp_signed(relation, carried[0], end), stretch)

    def _next_needed(self, settled: Settled, following: ir.Value, end: ir.Value, backward: bool) -> ir.Value:
        builder, operations = self.code.builder, self.code.operations
        nearer, further = ("max", "min") if backward else ("min", "max")
        for span in settled.needed:
            start, stop = map(self._value, span)
            step = operations.apply(
                further, "i64", [following, builder.sub(stop, I64(1)) if backward else start]
            )
            inside = builder.and_(
                builder.icmp_signed("<=", start, step), builder.icmp_signed("<", step, stop)
            )
            end = builder.select(inside, operations.apply(nearer, "i64", [step, end]), end)
        return end

    def _wide(self, loop: For, instances: Sequence[Instance], start: Expr, stop: Expr) -> None:
        wide, count = (
            WideLoop(self.code, self.memory, loop, instances, self.block),
            literal_count(start, stop),
        )
        if count == loop.width and isinstance(start, Affine):
            # With no register for the index, the positions in local buffers are constants.
            with (
                self.code.scope(Lanes(loop.lanes) if loop.lanes > 1 else None),
                self._unrolled(loop.index, start),
            ):
                self.block(loop.body, wide.tile(loop.copies))
        else:
            first, end = self.emitter.values([start, stop])
            wide.emit(first, end, count)


def _eagerly(condition: Expr) -> Expr:
    """A conjunction of affine tests needs no branches."""
    if isinstance(condition, Select):
        return Select(
            _eagerly(condition.condition), _eagerly(condition.then), condition.otherwise, eager=True
        )
    return condition
