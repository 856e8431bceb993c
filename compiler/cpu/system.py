"""What the thread pool and the watch share: records, threads and signals, in LLVM IR over the C library."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from llvmlite import ir

from einc.compiler.cpu.builder import Builder
from einc.compiler.cpu.instructions import constant, intrinsic, llvm_type, rounds_while
from einc.compiler.cpu.processor import Processor

WORD = llvm_type("i64")
INT = llvm_type("i32")
VOID = ir.VoidType()
POINTER = ir.PointerType()
NULL = ir.Constant(POINTER, None)

# Enough on Linux and on macOS for a mutex, a condition, thread attributes or a set of signals; and for a
# `jmp_buf` or a `struct sigaction`.
OPAQUE_BYTES = 128
JUMP_BYTES = 512

_STACK_BYTES = 16 << 20
# The value on Linux, and that on macOS.
_C_CONSTANTS = {"SIGURG": (23, 16), "SIG_UNBLOCK": (1, 2), "SIG_SETMASK": (2, 3)}


def word(value: int) -> ir.Constant:
    return constant(int(value), "i64")


def c_constant(name: str, processor: Processor) -> ir.Constant:
    return constant(_C_CONSTANTS[name]["linux" not in processor.triple], "i32")


def record(module: ir.Module, name: str, length: int) -> ir.GlobalVariable:
    """That many bytes of zeros, on cache lines of their own."""
    variable = ir.GlobalVariable(module, ir.ArrayType(llvm_type("u8"), length), name)
    variable.initializer, variable.align = ir.Constant(variable.value_type, None), 128
    return variable


class SystemFunction:
    """A function being written, that keeps its state in records and calls the C library."""

    def __init__(self, module: ir.Module, name: str, result: ir.Type, *parameters: ir.Type) -> None:
        self.function = ir.Function(module, ir.FunctionType(result, parameters), name)
        self.builder = Builder(self.function.append_basic_block())

    def call(self, name: str, *operands: ir.Value, result: ir.Type = INT) -> ir.Value:
        return intrinsic(self.builder, name, result, operands)

    def address(self, record: ir.Value, field: int) -> ir.Value:
        return self.builder.gep(record, [word(field)], source_etype=llvm_type("u8"))

    def get(self, record: ir.Value, field: int, kind: ir.Type = POINTER) -> ir.Value:
        return self.builder.load(self.address(record, field), typ=kind)

    def put(self, record: ir.Value, field: int, value: ir.Value) -> None:
        self.builder.store(value, self.address(record, field))

    def exchange(self, record: ir.Value, field: int, value: ir.Value) -> ir.Value:
        return self.builder.atomic_rmw("xchg", self.address(record, field), value, "acq_rel")

    def equal(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.icmp_unsigned("==", a, b)

    def loop(self, condition: Callable[[ir.Value], ir.Value]) -> AbstractContextManager[ir.Value]:
        return rounds_while(self.builder, condition)

    def read(self, record: ir.Value, field: int) -> ir.Value:
        """A word that another thread, or a signal handler, may write."""
        return self.builder.load_atomic(self.address(record, field), "acquire", 8, typ=WORD)

    def replace(self, record: ir.Value, field: int, old: ir.Value, new: ir.Value) -> ir.Value:
        """Whether the word was `old`, and so has become `new`."""
        outcome = self.builder.cmpxchg(self.address(record, field), old, new, "acq_rel", "acquire")
        return self.builder.extract_value(outcome, 1)

    def space(self, length: int) -> ir.Value:
        with self.builder.goto_entry_block():
            space = self.builder.alloca(WORD, length // 8)
        space.type = POINTER
        return space

    def this_thread(self) -> ir.Value:
        return self.call("pthread_self", result=WORD)

    def start_thread(self, processor: Processor, function: ir.Function, argument: ir.Value) -> ir.Value:
        """Whether the system had a thread to spare. Nothing waits for its end."""
        attributes, blocked, earlier, thread = (self.space(OPAQUE_BYTES) for _ in range(4))
        self.call("pthread_attr_init", attributes)
        self.call("pthread_attr_setstacksize", attributes, word(_STACK_BYTES))
        # A thread inherits its mask. Signals must go to Python's threads, to interrupt what they wait for.
        self.call("sigfillset", blocked)
        self.call("pthread_sigmask", c_constant("SIG_SETMASK", processor), blocked, earlier)
        failure = self.call(
            "pthread_create", thread, attributes, self.builder.bitcast(function, POINTER), argument
        )
        self.call("pthread_sigmask", c_constant("SIG_SETMASK", processor), earlier, blocked)
        self.call("pthread_attr_destroy", attributes)
        started = self.equal(failure, constant(0, "i32"))
        with self.builder.if_then(started):
            self.call("pthread_detach", self.builder.load(thread, typ=WORD))
        return started

    def nudge(self, processor: Processor, thread: ir.Value) -> None:
        self.call("pthread_kill", thread, c_constant("SIGURG", processor))

    def allow_nudges(self, processor: Processor) -> None:
        signals = self.space(OPAQUE_BYTES)
        self.call("sigemptyset", signals)
        self.call("sigaddset", signals, c_constant("SIGURG", processor))
        self.call("pthread_sigmask", c_constant("SIG_UNBLOCK", processor), signals, NULL)

    def land(self, place: ir.Value) -> ir.Value:
        """False at first, and true when `jump` comes back here."""
        returned = self.call("_setjmp", place)
        self.builder.module.globals["_setjmp"].attributes.add("returns_twice")
        return self.builder.not_(self.equal(returned, constant(0, "i32")))

    def jump(self, processor: Processor, place: ir.Value) -> None:
        """Out of the handler of a nudge, which blocks further ones."""
        self.allow_nudges(processor)
        self.call("_longjmp", place, constant(1, "i32"), result=VOID)
        self.builder.unreachable()
