"""The native function that follows a route (`runtime/routes.py`) from Python objects to a kernel's entry.

It is the same for every kernel. Every value, addresses included, is an i64.
"""

from enum import IntEnum

from llvmlite import ir

from einc.compiler.cpu.objects import object_code
from einc.compiler.cpu.processor import Processor
from einc.compiler.cpu.words import WordFunction
from einc.runtime.abi import INTERRUPTED, NEEDS_OUTPUTS, Slot
from einc.runtime.routes import CALLER, PYTHON_FUNCTIONS, Action, Header, OutputField, StepField

_WORD, _INT = ir.IntType(64), ir.IntType(32)
_C_TYPES = {"word": _WORD, "int": _INT, "double": ir.DoubleType(), "void": ir.VoidType()}
_PY_EQ = 2
_C_ORDER_AND_ALIGNED = 0x001 | 0x100


class _ArrayField(IntEnum):
    """Where NumPy's array struct keeps each field, in words after the object's head."""

    CLASS = -1
    DATA = 0
    RANK = 1
    SHAPE = 2
    DTYPE = 5
    FLAGS = 6


def caller_object(processor: Processor) -> bytes:
    """Object code that defines `CALLER`, with the C signature of a `METH_O` function."""
    module = ir.Module("caller")
    _Caller(module).emit()
    return object_code([module], processor, [CALLER])


class _Caller(WordFunction):
    def __init__(self, module: ir.Module) -> None:
        super().__init__(module, CALLER, 2)
        table_array, self.arguments = self.function.args
        self.table = self.field(table_array, _ArrayField.DATA)
        self.presets = self.at(self.table, len(Header))
        self.steps = self.at(self.presets, self.header(Header.PRESET_SLOTS))
        self.outputs = self.row(self.steps, self.header(Header.STEPS), len(StepField))
        self.frame = self.reserve(self.header(Header.FRAME_SLOTS))
        # The objects that steps have yet to take, as a stack.
        self.pending = self.reserve(self.header(Header.STEPS))
        self.pending_count = self.reserve(1)
        self.allocation_arguments = self.reserve(2)

    def emit(self) -> None:
        self.copy(self.frame, self.presets, self.header(Header.PRESET_SLOTS))
        self.store(0, self.pending_count, 0)
        self.push(self.arguments)
        with self.loop(self.header(Header.STEPS)) as number:
            self.take_step(self.row(self.steps, number, len(StepField)))
        self.run()

    def take_step(self, step: ir.Value) -> None:
        b = self.builder
        value = self.pop()
        self.expect("==", self.field(value, _ArrayField.CLASS), self.load(step, StepField.TYPE))
        slot = self.at(self.frame, self.load(step, StepField.SLOT))
        for action in Action:
            with b.if_then(self.compare("==", self.load(step, StepField.ACTION), action)):
                self.act(action, step, value, slot)

    def act(self, action: Action, step: ir.Value, value: ir.Value, slot: ir.Value) -> None:
        b = self.builder
        expected, low = self.load(step, StepField.OBJECT), self.load(step, StepField.LOW)
        match action:
            case Action.TUPLE:
                self.expect("==", self.c("PyTuple_Size", value), low)
                with self.loop(low) as taken:
                    self.push(self.c("PyTuple_GetItem", value, b.sub(b.sub(low, _WORD(1)), taken)))
            case Action.EQUAL:
                self.expect("==", self.c("PyObject_RichCompareBool", value, expected, _PY_EQ), 1)
            case Action.ARRAY:
                self.expect("==", b.sext(b.trunc(self.field(value, _ArrayField.RANK), _INT), _WORD), low)
                flags = b.and_(self.field(value, _ArrayField.FLAGS), _WORD(_C_ORDER_AND_ALIGNED))
                self.expect("==", flags, _C_ORDER_AND_ALIGNED)
                dtype = self.field(value, _ArrayField.DTYPE)
                self.expect("==", self.c("PyObject_RichCompareBool", dtype, expected, _PY_EQ), 1)
                self.store(self.field(value, _ArrayField.DATA), slot, 0)
                self.copy(self.at(slot, 1), self.field(value, _ArrayField.SHAPE), low)
            case Action.FLOAT:
                self.store(b.bitcast(self.c("PyFloat_AsDouble", value), _WORD), slot, 0)
                self.expect("==", self.c("PyErr_Occurred"), 0)
            case Action.INTEGER:
                number = self.c("PyLong_AsLongLong", value)
                self.expect("==", self.c("PyErr_Occurred"), 0)
                self.expect(">=", number, low)
                self.expect("<=", number, self.load(step, StepField.HIGH))
                self.store(number, slot, 0)
            case Action.TRUTH:
                self.store(self.c("PyObject_IsTrue", value), slot, 0)

    def expect(self, relation: str, left: ir.Value, right: ir.Value | int) -> None:
        """Unless the relation holds, return None: Python's general path finds out what is different."""
        b = self.builder
        with b.if_then(b.not_(self.compare(relation, left, right)), likely=False):
            self.c("PyErr_Clear")
            none = self.header(Header.NONE)
            self.c("Py_IncRef", none)
            b.ret(none)

    def run(self) -> None:
        b = self.builder
        results = self.c("PyList_New", self.header(Header.OUTPUTS))
        with b.if_then(self.compare("==", results, 0), likely=False):
            b.ret(results)
        # Giving up the GIL costs milliseconds when another thread wants it, so a mere question keeps it.
        with b.if_then(self.compare("!=", self.header(Header.SHAPES_ARE_CHEAP), 0)):
            self.respond(self.enter(), results)
        again = b.append_basic_block()
        b.branch(again)
        b.position_at_end(again)
        thread = self.c("PyEval_SaveThread")
        status = self.enter()
        self.c("PyEval_RestoreThread", thread)
        self.respond(status, results)
        b.branch(again)

    def enter(self) -> ir.Value:
        return self.call(self.header(Header.ENTRY), _WORD, self.frame)

    def respond(self, status: ir.Value, results: ir.Value) -> None:
        """Return to Python, or go on with outputs of the shapes that the entry asks for."""
        b = self.builder
        with b.if_then(self.compare("==", status, 0)):
            b.ret(results)
        with b.if_then(self.compare("==", status, INTERRUPTED), likely=False):
            self.pass_on_exception(results)
        with b.if_then(self.compare("!=", status, NEEDS_OUTPUTS), likely=False):
            self.fail(status, results)
        with self.loop(self.header(Header.OUTPUTS)) as number:
            output = self.row(self.outputs, number, len(OutputField))
            slot = self.at(self.frame, self.load(output, OutputField.SLOT))
            array = self.allocate(output, slot, results)
            self.store(self.field(array, _ArrayField.DATA), slot, 0)
            self.c("PyList_SetItem", results, number, array)

    def allocate(self, output: ir.Value, slot: ir.Value, results: ir.Value) -> ir.Value:
        rank = self.load(output, OutputField.RANK)
        shape = self.c("PyTuple_New", rank)
        self.need_memory(shape, results)
        with self.loop(rank) as axis:
            extent = self.c("PyLong_FromLongLong", self.load(self.at(slot, 1), axis))
            self.need_memory(extent, results, shape)
            self.c("PyTuple_SetItem", shape, axis, extent)
        self.store(shape, self.allocation_arguments, 0)
        self.store(self.load(output, OutputField.DTYPE), self.allocation_arguments, 1)
        array = self.c("PyObject_Vectorcall", self.header(Header.ALLOCATE), self.allocation_arguments, 2, 0)
        self.c("Py_DecRef", shape)
        self.need_memory(array, results)
        return array

    def need_memory(self, created: ir.Value, *held: ir.Value) -> None:
        with self.builder.if_then(self.compare("==", created, 0), likely=False):
            is_refusal = self.c("PyErr_ExceptionMatches", self.header(Header.NO_MEMORY))
            with self.builder.if_then(self.compare("==", is_refusal, 0)):
                self.pass_on_exception(*held)
            self.c("PyErr_Clear")
            self.fail(_WORD(NEEDS_OUTPUTS), *held)

    def pass_on_exception(self, *held: ir.Value) -> None:
        for reference in held:
            self.c("Py_DecRef", reference)
        self.builder.ret(_WORD(0))

    def fail(self, status: ir.Value, *held: ir.Value) -> None:
        for reference in held:
            self.c("Py_DecRef", reference)
        self.store(status, self.frame, Slot.FAULT)
        size = self.bytes_of(self.header(Header.PRESET_SLOTS))
        self.builder.ret(self.c("PyBytes_FromStringAndSize", self.frame, size))

    def push(self, value: ir.Value) -> None:
        count = self.load(self.pending_count, 0)
        self.store(value, self.pending, count)
        self.store(self.builder.add(count, _WORD(1)), self.pending_count, 0)

    def pop(self) -> ir.Value:
        count = self.builder.sub(self.load(self.pending_count, 0), _WORD(1))
        self.store(count, self.pending_count, 0)
        return self.load(self.pending, count)

    def header(self, field: Header) -> ir.Value:
        return self.load(self.table, field)

    def field(self, array: ir.Value, field: _ArrayField) -> ir.Value:
        return self.load(self.builder.add(array, _WORD(object.__basicsize__)), field)

    def c(self, name: str, *words: ir.Value | int) -> ir.Value:
        address = self.load(self.header(Header.PYTHON_FUNCTIONS), list(PYTHON_FUNCTIONS).index(name))
        result = self.call(address, _C_TYPES[PYTHON_FUNCTIONS[name]], *words)
        return self.builder.sext(result, _WORD) if result.type == _INT else result
