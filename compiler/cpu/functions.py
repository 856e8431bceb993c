"""Each nest as a native function `void nest(frame)`, with the task that threads run where it has them."""

from collections.abc import Mapping, Sequence

from llvmlite import ir

from einc.compiler.cpu.code import I64, POINTER, Code, Values, offset, repeat
from einc.compiler.cpu.frame import Frame
from einc.compiler.cpu.processor import Processor
from einc.compiler.cpu.statements import Statements
from einc.compiler.cpu.values import Emitter
from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Reduce, integer
from einc.compiler.ir.loops import (
    Advance,
    Await,
    Block,
    Buffer,
    For,
    Machine,
    Nest,
    Store,
    expressions,
    statements,
)
from einc.compiler.ir.traversal import reads, walk
from einc.compiler.lower.storage import CACHE_LINE
from einc.runtime.abi import Slot

_BYTE = ir.IntType(8)
_SPREAD = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, POINTER, I64])


class Functions:
    def __init__(
        self, module: ir.Module, program: Program, frame: Frame, processor: Processor, machine: Machine
    ) -> None:
        self.module, self.program, self.frame = module, program, frame
        self.processor, self.machine = processor, machine

    def nest(self, nest: Nest, name: str) -> ir.Function:
        shared: list[For] = []
        body = nest.body
        while isinstance(body[0], For) and body[0].order == "threads":
            shared.append(body[0])
            body = body[0].body
        arrays = _arrays(nest)
        work = self._work(f"{name}.work", body, nest.buffers, arrays, [loop.index for loop in shared])
        function, code, emitter = self._function(name, [], nest.buffers)
        if shared:
            self._spread(
                code, emitter, shared[0], self._task(f"{name}.task", work, arrays, shared, nest.buffers)
            )
        else:
            code.builder.call(work, [code.frame_pointer, *self._pointers(code, arrays, I64(0))])
        code.builder.ret_void()
        return function

    def _function(
        self, name: str, parameters: Sequence[ir.Type], buffers: Mapping[str, Buffer]
    ) -> tuple[ir.Function, Code, Emitter]:
        function = self._declare(name, parameters)
        function.attributes.add("cold")
        code = Code(function, self.frame, self.processor, self.machine)
        return function, code, Emitter(code, buffers, {}, frozenset())

    def _declare(self, name: str, parameters: Sequence[ir.Type]) -> ir.Function:
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [POINTER, *parameters]), name)
        function.attributes.add("nounwind")
        return function

    def _work(
        self,
        name: str,
        body: Block,
        buffers: Mapping[str, Buffer],
        arrays: Sequence[Buffer],
        tiles: Sequence[str],
    ) -> ir.Function:
        """The arrays are arguments so that LLVM can be told that they do not overlap."""
        function = self._declare(name, [POINTER] * len(arrays) + [I64] * len(tiles))
        if not _has_loops(body):
            function.attributes.add("cold")
        # Spilled vectors should not straddle cache lines, nor short loops become calls of memcpy.
        function.attributes.alignstack = CACHE_LINE
        set.add(function.attributes, '"no-builtins"')
        function.args[0].add_attribute("noalias")
        follows_others = any(isinstance(statement, Await) for statement in statements(body))
        for buffer, argument in zip(arrays, function.args[1:], strict=False):
            if not (follows_others and buffer.home in ("heap", "output")):
                argument.add_attribute("noalias")
        code = Code(function, self.frame, self.processor, self.machine)
        pointers = {
            buffer.name: argument for buffer, argument in zip(arrays, function.args[1:], strict=False)
        }
        stored = frozenset(statement.array for statement in statements(body) if isinstance(statement, Store))
        for tile, argument in zip(tiles, function.args[1 + len(arrays) :], strict=True):
            code.bind(tile, argument)
        emitter = Emitter(code, buffers, pointers, stored)
        emitter.memory.is_alone = not tiles
        Statements(code, emitter, self.program).block(body, [{}])
        code.builder.ret_void()
        return function

    def _pointers(self, code: Code, arrays: Sequence[Buffer], worker: ir.Value) -> Values:
        builder = code.builder
        pointers = []
        for buffer in arrays:
            pointer = builder.load(code.slot(self.frame.value(buffer.name)), typ=POINTER)
            if buffer.home == "worker":
                share = builder.load(code.slot(self.frame.share(buffer.name)), typ=I64)
                pointer = offset(builder, pointer, builder.mul(share, worker), _BYTE)
            pointers.append(pointer)
        return pointers

    def _task(
        self,
        name: str,
        work: ir.Function,
        arrays: Sequence[Buffer],
        loops: Sequence[For],
        buffers: Mapping[str, Buffer],
    ) -> ir.Function:
        """Takes tiles from the counter until there are none, or a thread has failed."""
        function, code, emitter = self._function(name, [I64], buffers)
        builder = code.builder
        pointers = self._pointers(code, arrays, function.args[1])
        axes = []
        total = I64(1)
        for loop in loops:
            assert loop.tile
            length = build.op("max", build.op("sub", loop.stop, loop.start), integer(0))
            tiles = build.op("quot", build.op("add", length, loop.tile - 1), loop.tile)
            axes.append(emitter.values([loop.start, loop.tile, tiles]))
            total = builder.mul(total, axes[-1][2])

        def take() -> ir.Value:
            return builder.atomic_rmw("add", code.typed_slot(self.frame.counter), I64(1), "monotonic")

        def goes_on(carried: Values) -> ir.Value:
            fault = builder.load_atomic(code.slot(Slot.FAULT), "monotonic", 8, typ=I64)
            return builder.and_(
                builder.icmp_signed("<", carried[0], total), builder.icmp_signed("==", fault, I64(0))
            )

        def run(carried: Values) -> Values:
            number, firsts = carried[0], []
            for start, length, count in reversed(axes):
                firsts.append(builder.add(start, builder.mul(builder.urem(number, count), length)))
                number = builder.udiv(number, count)
            builder.call(work, [code.frame_pointer, *pointers, *reversed(firsts)])
            return [take()]

        repeat(builder, [take()], goes_on, run)
        builder.ret_void()
        return function

    def _spread(self, code: Code, emitter: Emitter, loop: For, task: ir.Function) -> None:
        assert loop.workers
        builder, workers = code.builder, emitter.value(loop.workers)
        builder.store(I64(0), code.slot(self.frame.counter))
        with builder.if_else(builder.icmp_signed(">", workers, I64(1))) as (many, one):
            with many:
                spread = builder.load(code.slot(Slot.SPREAD), typ=_SPREAD.as_pointer())
                pool = builder.load(code.slot(Slot.POOL), typ=POINTER)
                builder.call(spread, [pool, builder.bitcast(task, POINTER), code.frame_pointer, workers])
            with one:
                builder.call(task, [code.frame_pointer, I64(0)])


def _has_loops(body: Block) -> bool:
    return any(
        isinstance(statement, For) or any(isinstance(node, Reduce) for node in walk(*expressions(statement)))
        for statement in statements(body)
    )


def _arrays(nest: Nest) -> list[Buffer]:
    """The buffers that a nest reaches through addresses in the frame."""
    names: list[str] = []
    for statement in statements(nest.body):
        names += [statement.array] if isinstance(statement, Store | Advance) else []
        names += [read.array for read in reads(*expressions(statement))]
    buffers = [nest.buffers[name] for name in dict.fromkeys(names) if name in nest.buffers]
    return [b for b in buffers if b.home in ("output", "heap", "worker") or (b.home == "input" and b.extents)]
