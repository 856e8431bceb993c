"""The guard round calls on the main thread (see runtime/abi.py), and the thread that watches them.

A test for Ctrl-C in every loop would slow both the loops and their compilation. So a call is pre-empted:

1. While calls are being made, a watcher wakes a few times a second. It ends once they have stopped.
2. If it finds the same call still running, it nudges the main thread with SIGURG, which programs otherwise
   ignore. A process that has its own handler for that is left alone, and its calls run to their end.
3. Our handler has Python run the handlers of pending signals. Unless one raises, the call then goes on.
4. Otherwise it has the pool's workers leave their tasks, and jumps back into the guard.

A signal handler may do all that as long as the code it interrupts holds no lock and owns nothing. That is so
except while the frame is `HELD` or the pool hands out work, and then it waits for the next nudge.
"""

from dataclasses import dataclass

from llvmlite import ir

from einc.compiler.cpu.float_mode import get_float_mode, set_float_mode
from einc.compiler.cpu.instructions import constant
from einc.compiler.cpu.processor import Processor
from einc.compiler.cpu.system import (
    INT,
    JUMP_BYTES,
    NULL,
    POINTER,
    VOID,
    WORD,
    SystemFunction,
    c_constant,
    record,
    word,
)
from einc.runtime.abi import INTERRUPTED, Slot
from einc.runtime.interrupts import GUARD, PYTHON_FUNCTIONS, WATCH, WatchField

_BODY = ir.FunctionType(VOID, [POINTER])

# Each nudge takes the GIL, which costs 5 ms when another thread is using it.
_PERIOD_MICROSECONDS = 150_000
_IDLE_PERIODS = 8

# `PROGRESS` has a bit that says that there is a watcher, under a count of the starts and ends of calls.
_WATCHED = 1
_IN_A_CALL = 2
_SIG_IGN = 1


@dataclass(frozen=True)
class Pool:
    """What the pool does for the watch, each for the thread that asks.

    `abandon` stops the workers that it has set to work. `leave_task` jumps out of a task that was abandoned.
    """

    is_handing_out: ir.Function
    abandon: ir.Function
    leave_task: ir.Function


def define_watch(module: ir.Module, processor: Processor, pool: Pool) -> None:
    watch = record(module, WATCH, WatchField.LANDING + JUMP_BYTES)
    handler = _define_handler(module, processor, watch, pool)
    _define_guard(module, processor, watch, _define_watcher(module, processor, watch, handler))


def _define_guard(module: ir.Module, processor: Processor, watch: ir.Value, watcher: ir.Function) -> None:
    code = SystemFunction(module, GUARD, VOID, _BODY.as_pointer(), POINTER)
    builder, (body, frame) = code.builder, code.function.args

    def update(operation: str, operand: int) -> ir.Value:
        return builder.atomic_rmw(
            operation, code.address(watch, WatchField.PROGRESS), word(operand), "acq_rel"
        )

    # The second is for a call made by a signal handler, during another.
    is_main = code.equal(code.this_thread(), code.read(watch, WatchField.MAIN_THREAD))
    is_outermost = code.equal(code.read(watch, WatchField.FRAME), word(0))
    with builder.if_then(builder.not_(builder.and_(is_main, is_outermost))):
        builder.call(body, [frame])
        builder.ret_void()

    with builder.if_then(code.equal(builder.and_(update("add", _IN_A_CALL), word(_WATCHED)), word(0))):
        update("or", _WATCHED)
        with builder.if_then(builder.not_(code.start_thread(processor, watcher, NULL))):
            update("and", ~_WATCHED)
    code.put(watch, WatchField.FLOAT_MODE, get_float_mode(builder))
    with builder.if_then(code.land(code.address(watch, WatchField.LANDING)), likely=False):
        update("add", _IN_A_CALL)
        code.put(frame, 8 * Slot.FAULT, word(INTERRUPTED))
        builder.ret_void()
    code.exchange(watch, WatchField.FRAME, builder.ptrtoint(frame, WORD))
    builder.call(body, [frame])
    code.exchange(watch, WatchField.FRAME, word(0))
    update("add", _IN_A_CALL)
    builder.ret_void()


def _define_watcher(
    module: ir.Module, processor: Processor, watch: ir.Value, handler: ir.Function
) -> ir.Function:
    code = SystemFunction(module, "einc.watcher", POINTER, POINTER)
    builder, action = code.builder, code.space(JUMP_BYTES)
    urgent, ours = c_constant("SIGURG", processor), builder.ptrtoint(handler, WORD)

    def nudge() -> None:
        code.call("sigaction", urgent, NULL, action)
        current = code.get(action, 0, WORD)
        is_free = builder.icmp_unsigned("<=", current, word(_SIG_IGN))
        with builder.if_then(is_free):
            code.call("signal", urgent, ours, result=WORD)
        with builder.if_then(builder.or_(is_free, code.equal(current, ours))):
            code.nudge(processor, code.read(watch, WatchField.MAIN_THREAD))

    with code.loop(lambda _: constant(True, "bool")):
        seen = code.read(watch, WatchField.PROGRESS)

        def is_unchanged(_: ir.Value) -> ir.Value:
            code.call("usleep", constant(_PERIOD_MICROSECONDS, "i32"))
            return code.equal(code.read(watch, WatchField.PROGRESS), seen)

        with code.loop(is_unchanged) as periods:
            is_idle = code.equal(builder.and_(seen, word(_IN_A_CALL)), word(0))
            with builder.if_then(builder.not_(is_idle)):
                nudge()
            with builder.if_then(builder.and_(is_idle, code.equal(periods, word(_IDLE_PERIODS)))):
                unwatched = builder.and_(seen, word(~_WATCHED))
                with builder.if_then(code.replace(watch, WatchField.PROGRESS, seen, unwatched)):
                    builder.ret(NULL)
    builder.unreachable()
    return code.function


def _define_handler(module: ir.Module, processor: Processor, watch: ir.Value, pool: Pool) -> ir.Function:
    code = SystemFunction(module, "einc.on_nudge", VOID, INT)
    builder = code.builder

    def return_if(condition: ir.Value) -> None:
        with builder.if_then(condition):
            builder.ret_void()

    def python(name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        place = WatchField.PYTHON_FUNCTIONS + 8 * PYTHON_FUNCTIONS.index(name)
        return builder.call(code.get(watch, place, signature.as_pointer()), operands)

    builder.call(pool.leave_task, [])
    frame = code.read(watch, WatchField.FRAME)
    return_if(builder.not_(code.equal(code.this_thread(), code.read(watch, WatchField.MAIN_THREAD))))
    return_if(code.equal(frame, word(0)))
    return_if(builder.not_(code.equal(code.read(builder.inttoptr(frame, POINTER), 8 * Slot.HELD), word(0))))
    return_if(builder.call(pool.is_handing_out, []))

    # Returning from a signal handler restores the kernel's mode; a jump keeps this one.
    set_float_mode(builder, code.get(watch, WatchField.FLOAT_MODE, WORD))
    earlier = python("PyGILState_Ensure", INT)
    status = python("PyErr_CheckSignals", INT)
    python("PyGILState_Release", VOID, earlier)
    return_if(code.equal(status, constant(0, "i32")))

    code.exchange(watch, WatchField.FRAME, word(0))
    builder.call(pool.abandon, [])
    code.jump(processor, code.address(watch, WatchField.LANDING))
    return code.function
