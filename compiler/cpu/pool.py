"""The thread pool behind `spread` (see runtime/abi.py), in LLVM IR over pthreads.

Workers form a list that only grows. Each has a mailbox, whose state moves like this:

    IDLE or ASLEEP -> OFFERED    the caller, after it has written the task
    OFFERED -> RUNNING -> IDLE   the worker
    OFFERED -> IDLE              the caller, when its own share is done and the worker has not begun
    IDLE -> ASLEEP               the worker, after a while without work
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum

from llvmlite import ir

from einc.compiler.cpu.builder import Builder
from einc.compiler.cpu.float_mode import get_float_mode, set_float_mode
from einc.compiler.cpu.instructions import constant, intrinsic, llvm_type
from einc.compiler.cpu.objects import object_code
from einc.compiler.cpu.processor import Processor
from einc.runtime.threads import POOL, POOL_BYTES, SPREAD

_WORD = llvm_type("i64")
_INT = llvm_type("i32")
_VOID = ir.VoidType()
_POINTER = ir.PointerType()
_NULL = ir.Constant(_POINTER, None)
_TASK = ir.FunctionType(_VOID, [_POINTER, _WORD])

_STACK_BYTES = 16 << 20
_CACHE_LINE = 128
# Enough for a mutex, a condition, thread attributes or a set of signals, on Linux and on macOS.
_OPAQUE_BYTES = 128

# A waiting thread spins for some microseconds. Then it yields, in case the thread that it waits for needs its
# core. A worker sleeps after a few hundred microseconds of that.
_SPINS = 256
_YIELDS = 1024


class _State(IntEnum):
    IDLE = 0
    OFFERED = 1
    RUNNING = 2
    ASLEEP = 3


class _Field(IntEnum):
    """Offsets in bytes. The pool itself has only the first two, so it serves as the head of the list."""

    NEXT = 0
    BUSY = 8
    NUMBER = 16
    MUTEX = _CACHE_LINE
    CONDITION = MUTEX + _OPAQUE_BYTES
    STATE = CONDITION + _OPAQUE_BYTES
    TASK = STATE + 8
    FRAME = STATE + 16
    FLOAT_MODE = STATE + 24
    END = STATE + _CACHE_LINE


def pool_object(processor: Processor) -> bytes:
    """What `runtime.threads.slots` loads."""
    return object_code([pool_module(processor)], processor, (POOL, SPREAD))


def pool_module(processor: Processor) -> ir.Module:
    module = ir.Module("pool")
    pool = ir.GlobalVariable(module, ir.ArrayType(llvm_type("u8"), POOL_BYTES), POOL)
    pool.initializer = ir.Constant(pool.value_type, None)
    pool.align = _CACHE_LINE
    _define_spread(module, processor, _define_start(module, processor, _define_work(module, processor)))
    return module


class _Function:
    """A function being written, with the few kinds of statement that the pool needs."""

    def __init__(self, module: ir.Module, name: str, result: ir.Type, *parameters: ir.Type) -> None:
        self.function = ir.Function(module, ir.FunctionType(result, parameters), name)
        self.builder = Builder(self.function.append_basic_block())

    def call(self, name: str, *operands: ir.Value, result: ir.Type = _INT) -> ir.Value:
        return intrinsic(self.builder, name, result, operands)

    def address(self, record: ir.Value, field: _Field) -> ir.Value:
        return self.builder.gep(record, [_word(field)], source_etype=llvm_type("u8"))

    def get(self, record: ir.Value, field: _Field, kind: ir.Type = _POINTER) -> ir.Value:
        return self.builder.load(self.address(record, field), typ=kind)

    def put(self, record: ir.Value, field: _Field, value: ir.Value) -> None:
        self.builder.store(value, self.address(record, field))

    def exchange(self, record: ir.Value, field: _Field, value: int) -> ir.Value:
        return self.builder.atomic_rmw("xchg", self.address(record, field), _word(value), "acq_rel")

    def equal(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.icmp_unsigned("==", a, b)

    def is_in(self, worker: ir.Value, state: _State) -> ir.Value:
        current = self.builder.load_atomic(self.address(worker, _Field.STATE), "acquire", 8, typ=_WORD)
        return self.equal(current, _word(state))

    def move(self, worker: ir.Value, old: _State, new: _State) -> ir.Value:
        """Whether the worker was in the state `old`, and so has moved."""
        state = self.address(worker, _Field.STATE)
        outcome = self.builder.cmpxchg(state, _word(old), _word(new), "acq_rel", "acquire")
        return self.builder.extract_value(outcome, 1)

    @contextmanager
    def loop(self, condition: Callable[[ir.Value], ir.Value]) -> Iterator[ir.Value]:
        """Repeats while `condition(round)` holds, counting rounds from 0."""
        builder = self.builder
        before = builder.block
        test, body, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        count = builder.phi(_WORD)
        count.add_incoming(_word(0), before)
        builder.cbranch(condition(count), body, done)
        builder.position_at_end(body)
        yield count
        count.add_incoming(builder.add(count, _word(1)), builder.block)
        builder.branch(test)
        builder.position_at_end(done)

    @contextmanager
    def each_worker(self, pool: ir.Value, limit: ir.Value, start: ir.Function | None) -> Iterator[ir.Value]:
        """The first `limit` workers, or as many as there are. `start` adds those that are missing."""
        builder = self.builder
        with builder.goto_entry_block():
            cursor = builder.alloca(_POINTER)
        builder.store(pool, cursor)

        def advance(count: ir.Value) -> ir.Value:
            wanted, last = builder.icmp_signed("<", count, limit), builder.load(cursor)
            if start is not None:
                with builder.if_then(builder.and_(wanted, self.equal(self.get(last, _Field.NEXT), _NULL))):
                    self.put(last, _Field.NEXT, builder.call(start, [builder.add(count, _word(1))]))
            worker = self.get(last, _Field.NEXT)
            builder.store(worker, cursor)
            return builder.and_(wanted, builder.not_(self.equal(worker, _NULL)))

        with self.loop(advance):
            yield builder.load(cursor)

    def back_off(self, processor: Processor, rounds: ir.Value) -> None:
        with self.builder.if_else(self.builder.icmp_unsigned("<", rounds, _word(_SPINS))) as (early, late):
            with early:
                if processor.is_x86:
                    self.call("llvm.x86.sse2.pause", result=_VOID)
                else:
                    self.call("llvm.aarch64.isb", constant(15, "i32"), result=_VOID)
            with late:
                self.call("sched_yield")


def _word(value: int) -> ir.Constant:
    return constant(value, "i64")


def _define_work(module: ir.Module, processor: Processor) -> ir.Function:
    """What a worker's thread does for ever."""
    code = _Function(module, "einc.work", _POINTER, _POINTER)
    builder, (worker,) = code.builder, code.function.args
    mutex, condition = code.address(worker, _Field.MUTEX), code.address(worker, _Field.CONDITION)

    def keeps_waiting(rounds: ir.Value) -> ir.Value:
        patient = builder.icmp_unsigned("<", rounds, _word(_SPINS + _YIELDS))
        return builder.and_(patient, code.is_in(worker, _State.IDLE))

    with code.loop(lambda _: constant(True, "bool")):
        with code.loop(keeps_waiting) as rounds:
            code.back_off(processor, rounds)
        with builder.if_then(code.move(worker, _State.OFFERED, _State.RUNNING)):
            set_float_mode(builder, code.get(worker, _Field.FLOAT_MODE, _WORD))
            task = code.get(worker, _Field.TASK, _TASK.as_pointer())
            builder.call(task, [code.get(worker, _Field.FRAME), code.get(worker, _Field.NUMBER, _WORD)])
            code.exchange(worker, _Field.STATE, _State.IDLE)
        with builder.if_then(code.equal(rounds, _word(_SPINS + _YIELDS))):
            code.call("pthread_mutex_lock", mutex)
            code.move(worker, _State.IDLE, _State.ASLEEP)
            with code.loop(lambda _: code.is_in(worker, _State.ASLEEP)):
                code.call("pthread_cond_wait", condition, mutex)
            code.call("pthread_mutex_unlock", mutex)
    builder.unreachable()
    return code.function


def _define_start(module: ir.Module, processor: Processor, work: ir.Function) -> ir.Function:
    """Gives a new worker of that number, or null if the system has no thread or memory to spare."""
    code = _Function(module, "einc.start_worker", _POINTER, _WORD)
    builder, (number,) = code.builder, code.function.args
    attributes, blocked, earlier, thread = (builder.alloca(_WORD, _OPAQUE_BYTES // 8) for _ in range(4))

    worker = code.call("aligned_alloc", _word(_CACHE_LINE), _word(_Field.END), result=_POINTER)
    with builder.if_then(code.equal(worker, _NULL)):
        builder.ret(_NULL)
    code.put(worker, _Field.NEXT, _NULL)
    code.put(worker, _Field.NUMBER, number)
    code.put(worker, _Field.STATE, _word(_State.IDLE))
    code.call("pthread_mutex_init", code.address(worker, _Field.MUTEX), _NULL)
    code.call("pthread_cond_init", code.address(worker, _Field.CONDITION), _NULL)

    code.call("pthread_attr_init", attributes)
    code.call("pthread_attr_setstacksize", attributes, _word(_STACK_BYTES))
    # A thread inherits its signal mask. Signals must go to Python's threads, to interrupt what they wait for.
    set_mask = constant(2 if "linux" in processor.triple else 3, "i32")
    code.call("sigfillset", blocked)
    code.call("pthread_sigmask", set_mask, blocked, earlier)
    failure = code.call("pthread_create", thread, attributes, work, worker)
    code.call("pthread_sigmask", set_mask, earlier, blocked)
    code.call("pthread_attr_destroy", attributes)

    with builder.if_then(code.equal(failure, constant(0, "i32"))):
        builder.ret(worker)
    code.call("free", worker, result=_VOID)
    builder.ret(_NULL)
    return code.function


def _define_spread(module: ir.Module, processor: Processor, start: ir.Function) -> None:
    code = _Function(module, SPREAD, _VOID, _POINTER, _TASK.as_pointer(), _POINTER, _WORD)
    builder, (pool, task, frame, workers) = code.builder, code.function.args

    def run_alone_if(condition: ir.Value) -> None:
        with builder.if_then(condition):
            builder.call(task, [frame, _word(0)])
            builder.ret_void()

    run_alone_if(builder.icmp_signed("<=", workers, _word(1)))
    run_alone_if(code.equal(code.exchange(pool, _Field.BUSY, 1), _word(1)))

    helpers, float_mode = builder.sub(workers, _word(1)), get_float_mode(builder)
    with code.each_worker(pool, helpers, start) as worker:
        code.put(worker, _Field.TASK, task)
        code.put(worker, _Field.FRAME, frame)
        code.put(worker, _Field.FLOAT_MODE, float_mode)
        earlier = code.exchange(worker, _Field.STATE, _State.OFFERED)
        with builder.if_then(code.equal(earlier, _word(_State.ASLEEP))):
            # Once the worker has let go of the mutex, it is either waiting or has seen the offer.
            code.call("pthread_mutex_lock", code.address(worker, _Field.MUTEX))
            code.call("pthread_mutex_unlock", code.address(worker, _Field.MUTEX))
            code.call("pthread_cond_signal", code.address(worker, _Field.CONDITION))

    builder.call(task, [frame, _word(0)])

    with code.each_worker(pool, helpers, None) as worker:
        code.move(worker, _State.OFFERED, _State.IDLE)
    with (
        code.each_worker(pool, helpers, None) as worker,
        code.loop(lambda _: code.is_in(worker, _State.RUNNING)) as rounds,
    ):
        code.back_off(processor, rounds)
    code.exchange(pool, _Field.BUSY, 0)
    builder.ret_void()
