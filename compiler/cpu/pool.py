"""The thread pool behind `spread` (see runtime/abi.py), in LLVM IR over pthreads.

Workers form a list that only grows. Each has a mailbox, whose state moves like this:

    IDLE or ASLEEP -> OFFERED    the caller, after it has written the task
    OFFERED -> RUNNING -> IDLE   the worker
    OFFERED -> IDLE              the caller, when its own share is done and the worker has not begun
    IDLE -> ASLEEP               the worker, after a while without work

When a call is interrupted (see `watch.py`), each running worker is nudged, and jumps out of its task.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from llvmlite import ir

from einc.compiler.cpu.float_mode import get_float_mode, set_float_mode
from einc.compiler.cpu.instructions import constant, llvm_type
from einc.compiler.cpu.objects import object_code
from einc.compiler.cpu.processor import Processor
from einc.compiler.cpu.system import (
    JUMP_BYTES,
    NULL,
    OPAQUE_BYTES,
    POINTER,
    VOID,
    WORD,
    SystemFunction,
    record,
    word,
)
from einc.compiler.cpu.watch import Pool, define_watch
from einc.runtime.interrupts import GUARD, WATCH
from einc.runtime.threads import POOL, POOL_BYTES, SPREAD

_TASK = ir.FunctionType(VOID, [POINTER, WORD])
_CACHE_LINE = 128

# A waiting thread spins for some microseconds. Then it yields, in case the thread that it waits for needs its
# core. A worker sleeps after a few hundred microseconds of that.
_SPINS = 256
_YIELDS = 1024
_PATIENCE_MICROSECONDS = 100
_ALL = word(2**62)


class _State(IntEnum):
    IDLE = 0
    OFFERED = 1
    RUNNING = 2
    ASLEEP = 3


class _Phase(IntEnum):
    """Of the thread that is using the pool."""

    HANDING_OUT = 0
    WORKING = 1
    ABANDONING = 2


class _Field(IntEnum):
    """Offsets in bytes. The pool itself has only the first three, and serves as the head of the list."""

    NEXT = 0
    THREAD = 8  # the worker's own, or that which is using the pool
    PHASE = 16
    NUMBER = 24
    MUTEX = _CACHE_LINE
    CONDITION = MUTEX + OPAQUE_BYTES
    STATE = CONDITION + OPAQUE_BYTES
    TASK = STATE + 8
    FRAME = STATE + 16
    FLOAT_MODE = STATE + 24
    LANDING = STATE + _CACHE_LINE
    END = LANDING + JUMP_BYTES


def pool_object(processor: Processor) -> bytes:
    """What `runtime.threads` and `runtime.interrupts` load."""
    return object_code([pool_module(processor)], processor, (POOL, SPREAD, WATCH, GUARD))


def pool_module(processor: Processor) -> ir.Module:
    module = ir.Module("pool")
    pool = record(module, POOL, POOL_BYTES)
    _define_spread(module, processor, _define_start(module, processor, _define_work(module, processor)))
    services = (_define_is_handing_out, _define_abandon, _define_leave)
    define_watch(module, processor, Pool(*(define(module, processor, pool) for define in services)))
    return module


class _Function(SystemFunction):
    """With the statements about workers."""

    def is_in(self, worker: ir.Value, state: _State) -> ir.Value:
        return self.equal(self.read(worker, _Field.STATE), word(state))

    def is_mine(self, record: ir.Value) -> ir.Value:
        return self.equal(self.read(record, _Field.THREAD), self.this_thread())

    def is_in_phase(self, pool: ir.Value, phase: _Phase) -> ir.Value:
        return self.equal(self.read(pool, _Field.PHASE), word(phase))

    def release(self, pool: ir.Value) -> None:
        self.exchange(pool, _Field.PHASE, word(_Phase.HANDING_OUT))
        self.exchange(pool, _Field.THREAD, word(0))

    def move(self, worker: ir.Value, old: _State, new: _State) -> ir.Value:
        """Whether the worker was in the state `old`, and so has moved."""
        return self.replace(worker, _Field.STATE, word(old), word(new))

    @contextmanager
    def each_worker(self, pool: ir.Value, limit: ir.Value, start: ir.Function | None) -> Iterator[ir.Value]:
        """The first `limit` workers, or as many as there are. `start` adds those that are missing."""
        builder = self.builder
        cursor = self.space(8)
        builder.store(pool, cursor)

        def advance(count: ir.Value) -> ir.Value:
            wanted, last = builder.icmp_signed("<", count, limit), builder.load(cursor, typ=POINTER)
            if start is not None:
                with builder.if_then(builder.and_(wanted, self.equal(self.get(last, _Field.NEXT), NULL))):
                    self.put(last, _Field.NEXT, builder.call(start, [builder.add(count, word(1))]))
            worker = self.get(last, _Field.NEXT)
            builder.store(worker, cursor)
            return builder.and_(wanted, builder.not_(self.equal(worker, NULL)))

        with self.loop(advance):
            yield builder.load(cursor, typ=POINTER)

    def back_off(self, processor: Processor, rounds: ir.Value) -> None:
        with self.builder.if_else(self.builder.icmp_unsigned("<", rounds, word(_SPINS))) as (early, late):
            with early:
                if processor.is_x86:
                    self.call("llvm.x86.sse2.pause", result=VOID)
                else:
                    self.call("llvm.aarch64.isb", constant(15, "i32"), result=VOID)
            with late:
                self.call("sched_yield")


def _define_work(module: ir.Module, processor: Processor) -> ir.Function:
    """What a worker's thread does for ever."""
    code = _Function(module, "einc.work", POINTER, POINTER)
    builder, (worker,) = code.builder, code.function.args
    mutex, condition = code.address(worker, _Field.MUTEX), code.address(worker, _Field.CONDITION)

    def keeps_waiting(rounds: ir.Value) -> ir.Value:
        patient = builder.icmp_unsigned("<", rounds, word(_SPINS + _YIELDS))
        return builder.and_(patient, code.is_in(worker, _State.IDLE))

    code.exchange(worker, _Field.THREAD, code.this_thread())
    code.allow_nudges(processor)
    with builder.if_then(code.land(code.address(worker, _Field.LANDING))):
        code.exchange(worker, _Field.STATE, word(_State.IDLE))
    with code.loop(lambda _: constant(True, "bool")):
        with code.loop(keeps_waiting) as rounds:
            code.back_off(processor, rounds)
        with builder.if_then(code.move(worker, _State.OFFERED, _State.RUNNING)):
            set_float_mode(builder, code.get(worker, _Field.FLOAT_MODE, WORD))
            task = code.get(worker, _Field.TASK, _TASK.as_pointer())
            builder.call(task, [code.get(worker, _Field.FRAME), code.get(worker, _Field.NUMBER, WORD)])
            code.exchange(worker, _Field.STATE, word(_State.IDLE))
        with builder.if_then(code.equal(rounds, word(_SPINS + _YIELDS))):
            code.call("pthread_mutex_lock", mutex)
            code.move(worker, _State.IDLE, _State.ASLEEP)
            with code.loop(lambda _: code.is_in(worker, _State.ASLEEP)):
                code.call("pthread_cond_wait", condition, mutex)
            code.call("pthread_mutex_unlock", mutex)
    builder.unreachable()
    return code.function


def _define_start(module: ir.Module, processor: Processor, work: ir.Function) -> ir.Function:
    """Gives a new worker of that number, or null if the system has no thread or memory to spare."""
    code = _Function(module, "einc.start_worker", POINTER, WORD)
    builder, (number,) = code.builder, code.function.args

    worker = code.call("aligned_alloc", word(_CACHE_LINE), word(_Field.END), result=POINTER)
    with builder.if_then(code.equal(worker, NULL)):
        builder.ret(NULL)
    code.put(worker, _Field.NEXT, NULL)
    code.put(worker, _Field.THREAD, word(0))
    code.put(worker, _Field.NUMBER, number)
    code.put(worker, _Field.STATE, word(_State.IDLE))
    code.call("pthread_mutex_init", code.address(worker, _Field.MUTEX), NULL)
    code.call("pthread_cond_init", code.address(worker, _Field.CONDITION), NULL)

    with builder.if_then(code.start_thread(processor, work, worker)):
        builder.ret(worker)
    code.call("free", worker, result=VOID)
    builder.ret(NULL)
    return code.function


def _define_spread(module: ir.Module, processor: Processor, start: ir.Function) -> None:
    code = _Function(module, SPREAD, VOID, POINTER, _TASK.as_pointer(), POINTER, WORD)
    builder, (pool, task, frame, workers) = code.builder, code.function.args

    def run_alone_if(condition: ir.Value) -> None:
        with builder.if_then(condition):
            builder.call(task, [frame, word(0)])
            builder.ret_void()

    run_alone_if(builder.icmp_signed("<=", workers, word(1)))
    run_alone_if(builder.not_(code.replace(pool, _Field.THREAD, word(0), code.this_thread())))

    helpers, float_mode = builder.sub(workers, word(1)), get_float_mode(builder)
    with code.each_worker(pool, helpers, start) as worker:
        code.put(worker, _Field.TASK, task)
        code.put(worker, _Field.FRAME, frame)
        code.put(worker, _Field.FLOAT_MODE, float_mode)
        earlier = code.exchange(worker, _Field.STATE, word(_State.OFFERED))
        with builder.if_then(code.equal(earlier, word(_State.ASLEEP))):
            # Once the worker has let go of the mutex, it is either waiting or has seen the offer.
            code.call("pthread_mutex_lock", code.address(worker, _Field.MUTEX))
            code.call("pthread_mutex_unlock", code.address(worker, _Field.MUTEX))
            code.call("pthread_cond_signal", code.address(worker, _Field.CONDITION))

    code.exchange(pool, _Field.PHASE, word(_Phase.WORKING))
    builder.call(task, [frame, word(0)])

    with code.each_worker(pool, helpers, None) as worker:
        code.move(worker, _State.OFFERED, _State.IDLE)
    with (
        code.each_worker(pool, helpers, None) as worker,
        code.loop(lambda _: code.is_in(worker, _State.RUNNING)) as rounds,
    ):
        code.back_off(processor, rounds)
    code.release(pool)
    builder.ret_void()


def _define_is_handing_out(module: ir.Module, processor: Processor, pool: ir.Value) -> ir.Function:
    code = _Function(module, "einc.is_handing_out", llvm_type("bool"))
    code.builder.ret(code.builder.and_(code.is_mine(pool), code.is_in_phase(pool, _Phase.HANDING_OUT)))
    return code.function


def _define_abandon(module: ir.Module, processor: Processor, pool: ir.Value) -> ir.Function:
    code = _Function(module, "einc.abandon", VOID)
    with code.builder.if_then(code.is_mine(pool)):
        code.exchange(pool, _Field.PHASE, word(_Phase.ABANDONING))
        with code.each_worker(pool, _ALL, None) as worker:
            code.move(worker, _State.OFFERED, _State.IDLE)
            with code.loop(lambda _: code.is_in(worker, _State.RUNNING)):
                code.nudge(processor, code.read(worker, _Field.THREAD))
                code.call("usleep", constant(_PATIENCE_MICROSECONDS, "i32"))
        code.release(pool)
    code.builder.ret_void()
    return code.function


def _define_leave(module: ir.Module, processor: Processor, pool: ir.Value) -> ir.Function:
    code = _Function(module, "einc.leave_task", VOID)
    builder = code.builder
    with (
        builder.if_then(code.is_in_phase(pool, _Phase.ABANDONING)),
        code.each_worker(pool, _ALL, None) as worker,
        builder.if_then(builder.and_(code.is_mine(worker), code.is_in(worker, _State.RUNNING))),
    ):
        code.jump(processor, code.address(worker, _Field.LANDING))
    builder.ret_void()
    return code.function
