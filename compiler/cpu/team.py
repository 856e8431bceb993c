"""A `spread` (see runtime/abi.py) on a team of OpenMP threads that another library keeps.

Its pool is two addresses: those of `GOMP_parallel` and of `omp_get_thread_num`.
"""

from enum import IntEnum

from llvmlite import ir

from einc.compiler.cpu.float_mode import get_float_mode, set_float_mode
from einc.compiler.cpu.instructions import constant
from einc.compiler.cpu.objects import object_code
from einc.compiler.cpu.processor import Processor
from einc.compiler.cpu.system import INT, POINTER, VOID, WORD, SystemFunction
from einc.runtime.threads import SPREAD

_TASK = ir.FunctionType(VOID, [POINTER, WORD])
_MEMBER = ir.FunctionType(VOID, [POINTER])
_PARALLEL = ir.FunctionType(VOID, [_MEMBER.as_pointer(), POINTER, INT, INT])
_THREAD_NUMBER = ir.FunctionType(INT, [])
_PARALLEL_OFFSET, _THREAD_NUMBER_OFFSET = 0, 8


class _Job(IntEnum):
    """Offsets in bytes. The first four are the arguments of `spread`."""

    POOL = 0
    TASK = 8
    FRAME = 16
    WORKERS = 24
    FLOAT_MODE = 32
    END = 40


def team_object(processor: Processor) -> bytes:
    module = ir.Module("team")
    member = _define_member(module)
    code = SystemFunction(module, SPREAD, VOID, POINTER, _TASK.as_pointer(), POINTER, WORD)
    job = code.space(_Job.END)
    for field, value in zip(_Job, (*code.function.args, get_float_mode(code.builder)), strict=False):
        code.put(job, field, value)
    parallel = code.get(code.function.args[0], _PARALLEL_OFFSET, _PARALLEL.as_pointer())
    # The whole team, however few are needed: OpenMP ends the threads that a smaller one leaves out.
    code.builder.call(parallel, [member, job, constant(0, "i32"), constant(0, "i32")])
    code.builder.ret_void()
    return object_code([module], processor, [SPREAD])


def _define_member(module: ir.Module) -> ir.Function:
    code = SystemFunction(module, "einc.member", VOID, POINTER)
    builder, (job,) = code.builder, code.function.args
    thread_number = code.get(code.get(job, _Job.POOL), _THREAD_NUMBER_OFFSET, _THREAD_NUMBER.as_pointer())
    number = builder.sext(builder.call(thread_number, []), WORD)
    with builder.if_then(builder.icmp_signed("<", number, code.get(job, _Job.WORKERS, WORD))):
        own_mode = get_float_mode(builder)
        set_float_mode(builder, code.get(job, _Job.FLOAT_MODE, WORD))
        builder.call(code.get(job, _Job.TASK, _TASK.as_pointer()), [code.get(job, _Job.FRAME), number])
        set_float_mode(builder, own_mode)
    builder.ret_void()
    return code.function
