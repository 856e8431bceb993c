"""The native function through which XLA's FFI calls any kernel, by the tables of `runtime/xla.py`.

The layouts are those of version 0.3 in jaxlib's `include/xla/ffi/api/c_api.h`, in words. A scalar input comes
as one i64 or f64. The last output is bytes that the kernel never sees, and that only get huge pages.
"""

from enum import IntEnum

from llvmlite import ir

from einc.compiler.cpu.allocation import HUGE_PAGE, MADV_HUGEPAGE
from einc.compiler.cpu.objects import object_code
from einc.compiler.cpu.processor import Processor
from einc.compiler.cpu.words import WORD, WordFunction
from einc.runtime.abi import Slot
from einc.runtime.xla import END, FIRST_TABLE, HANDLER, Field, PortField

_INT = ir.IntType(32)
_MAJOR_VERSION, _MINOR_VERSION = 0, 3
_METADATA_EXTENSION = 1
_INVALID_ARGUMENT = 3
_UNKNOWN_KERNEL = "this process has not traced the einc kernel that the computation calls"


class _CallFrame(IntEnum):
    EXTENSION = 1
    API = 2
    INPUT_COUNT = 7
    INPUTS = 9
    OUTPUT_COUNT = 12
    OUTPUTS = 14
    ATTRIBUTES = 20


class _Extension(IntEnum):
    TYPE = 1
    METADATA = 3


class _Metadata(IntEnum):
    VERSION_SIZE = 1
    VERSION_EXTENSION = 2
    VERSION = 3
    TRAITS = 4


class _Buffer(IntEnum):
    DATA = 3
    RANK = 4
    SHAPE = 5


class _ErrorArguments(IntEnum):
    SIZE = 0
    EXTENSION = 1
    MESSAGE = 2
    CODE = 3


_SCALAR_VALUE = 1
_API_ERROR_CREATE = 6
# XLA counts a struct up to the end of its last field.
_VERSION_BYTES, _ERROR_ARGUMENTS_BYTES = 24, 28


def handler_object(processor: Processor) -> bytes:
    """Object code that defines `HANDLER`, an `XLA_FFI_Handler`, and the word `FIRST_TABLE`."""
    module = ir.Module("xla")
    _Handler(module, "linux" in processor.triple).emit()
    return object_code([module], processor, [HANDLER, FIRST_TABLE])


class _Handler(WordFunction):
    def __init__(self, module: ir.Module, has_huge_pages: bool) -> None:
        super().__init__(module, HANDLER, 1)
        self.module, self.has_huge_pages = module, has_huge_pages
        [self.request] = self.function.args
        self.cursor, self.size = self.reserve(1), self.reserve(1)
        self.error_arguments = self.reserve(len(_ErrorArguments))

    def emit(self) -> None:
        b = self.builder
        self.answer_for_metadata()
        table = self.find_table()
        frame = self.reserve(self.load(table, Field.FRAME_SLOTS))
        header = self.at(table, len(Field))
        self.copy(frame, header, WORD(int(Slot.FIRST_INPUT)))
        ports = self.at(header, Slot.FIRST_INPUT)
        inputs = self.load(self.request, _CallFrame.INPUT_COUNT)
        outputs = b.sub(self.load(self.request, _CallFrame.OUTPUT_COUNT), WORD(1))
        ports = self.pass_buffers(frame, ports, inputs, _CallFrame.INPUTS)
        messages = self.pass_buffers(frame, ports, outputs, _CallFrame.OUTPUTS)
        if self.has_huge_pages:
            self.ask_for_huge_pages(self.load(self.load(self.request, _CallFrame.OUTPUTS), outputs), WORD(1))
        status = self.call(self.load(table, Field.ENTRY), WORD, frame)
        with b.if_then(self.compare("==", status, 0)):
            b.ret(WORD(0))
        pieces = self.load(messages, b.select(self.compare(">", status, 0), status, WORD(0)))
        self.fail(self.written(table, pieces, frame))

    def answer_for_metadata(self) -> None:
        """XLA asks this once, and its whole CPU back end fails to start on a wrong answer."""
        b = self.builder
        extension = self.load(self.request, _CallFrame.EXTENSION)
        with b.if_then(self.compare("!=", extension, 0)):
            kind = b.zext(b.trunc(self.load(extension, _Extension.TYPE), _INT), WORD)
            with b.if_then(self.compare("==", kind, _METADATA_EXTENSION)):
                metadata = self.load(extension, _Extension.METADATA)
                self.store(_VERSION_BYTES, metadata, _Metadata.VERSION_SIZE)
                self.store(0, metadata, _Metadata.VERSION_EXTENSION)
                self.store(_MAJOR_VERSION | _MINOR_VERSION << 32, metadata, _Metadata.VERSION)
                self.store(0, metadata, _Metadata.TRAITS)
                b.ret(WORD(0))

    def find_table(self) -> ir.Value:
        b = self.builder
        attribute = self.load(self.load(self.request, _CallFrame.ATTRIBUTES), 0)
        number = self.load(self.load(attribute, _SCALAR_VALUE), 0)
        first = ir.GlobalVariable(self.module, WORD, FIRST_TABLE)
        first.initializer = WORD(0)
        self.store(b.load(first), self.cursor, 0)
        again, found = b.append_basic_block(), b.append_basic_block()
        b.branch(again)
        b.position_at_end(again)
        table = self.load(self.cursor, 0)
        with b.if_then(self.compare("==", table, 0), likely=False):
            self.fail(self.string("unknown", _UNKNOWN_KERNEL))
        self.store(self.load(table, Field.NEXT), self.cursor, 0)
        b.cbranch(self.compare("==", self.load(table, Field.NUMBER), number), found, again)
        b.position_at_end(found)
        return table

    def pass_buffers(
        self, frame: ir.Value, ports: ir.Value, length: ir.Value, buffers: _CallFrame
    ) -> ir.Value:
        """Gives the address in the table after their rows."""
        b = self.builder
        with self.loop(length) as number:
            buffer = self.load(self.load(self.request, buffers), number)
            port = self.row(ports, number, len(PortField))
            slot = self.at(frame, self.load(port, PortField.SLOT))
            data, rank = self.load(buffer, _Buffer.DATA), self.load(buffer, _Buffer.RANK)
            # An empty buffer may have no address, which the entry would take for one yet to be allocated.
            self.store(b.select(self.compare("==", data, 0), frame, data), slot, 0)
            self.copy(self.at(slot, 1), self.load(buffer, _Buffer.SHAPE), rank)
            if buffers == _CallFrame.INPUTS:
                with b.if_then(self.compare("==", rank, 0)):
                    self.store(self.load(data, 0), slot, 0)
            elif self.has_huge_pages:
                self.ask_for_huge_pages(buffer, self.load(port, PortField.ITEM_BYTES))
        return self.row(ports, length, len(PortField))

    def ask_for_huge_pages(self, buffer: ir.Value, item_bytes: ir.Value) -> None:
        """XLA maps large outputs afresh, and a fault for each small page costs more than most kernels."""
        b = self.builder
        self.store(item_bytes, self.size, 0)
        with self.loop(self.load(buffer, _Buffer.RANK)) as axis:
            length = self.load(self.load(buffer, _Buffer.SHAPE), axis)
            self.store(b.mul(self.load(self.size, 0), length), self.size, 0)
        data = self.load(buffer, _Buffer.DATA)
        start = b.and_(b.add(data, WORD(HUGE_PAGE - 1)), WORD(-HUGE_PAGE))
        end = b.and_(b.add(data, self.load(self.size, 0)), WORD(-HUGE_PAGE))
        with b.if_then(self.compare("<", start, end)):
            madvise = self.module.declare_intrinsic("madvise", fnty=ir.FunctionType(_INT, [WORD, WORD, _INT]))
            b.call(madvise, [start, b.sub(end, start), _INT(MADV_HUGEPAGE)])

    def written(self, table: ir.Value, pieces: ir.Value, frame: ir.Value) -> ir.Value:
        """The message, as a C string on the stack."""
        b = self.builder
        room = self.load(table, Field.MESSAGE_BYTES)
        text = self.reserve(b.add(b.udiv(room, WORD(8)), WORD(1)))
        signature = ir.FunctionType(_INT, [WORD] * 3, var_arg=True)
        snprintf = b.inttoptr(self.load(table, Field.SNPRINTF), signature.as_pointer())
        with_value, alone = self.string("with_value", "%s%lld"), self.string("alone", "%s")
        before, again, done = b.block, b.append_basic_block(), b.append_basic_block()
        b.branch(again)
        b.position_at_end(again)
        piece, used = b.phi(WORD), b.phi(WORD)
        number = self.load(piece, 1)
        is_last = self.compare("==", number, END)
        value = self.load(self.at(frame, Slot.FAULT_VALUES), number)
        form = b.select(is_last, alone, with_value)
        added = b.call(snprintf, [b.add(text, used), b.sub(room, used), form, self.load(piece, 0), value])
        for phi, first, later in (
            (piece, pieces, self.at(piece, 2)),
            (used, WORD(0), b.add(used, b.sext(added, WORD))),
        ):
            phi.add_incoming(first, before)
            phi.add_incoming(later, again)
        b.cbranch(is_last, done, again)
        b.position_at_end(done)
        return text

    def fail(self, message: ir.Value) -> None:
        arguments = self.error_arguments
        self.store(_ERROR_ARGUMENTS_BYTES, arguments, _ErrorArguments.SIZE)
        self.store(0, arguments, _ErrorArguments.EXTENSION)
        self.store(message, arguments, _ErrorArguments.MESSAGE)
        self.store(_INVALID_ARGUMENT, arguments, _ErrorArguments.CODE)
        create = self.load(self.load(self.request, _CallFrame.API), _API_ERROR_CREATE)
        self.builder.ret(self.call(create, WORD, arguments))

    def string(self, name: str, text: str) -> ir.Value:
        content = bytearray(text.encode() + b"\0")
        variable = ir.GlobalVariable(self.module, ir.ArrayType(ir.IntType(8), len(content)), name)
        variable.initializer, variable.global_constant = ir.Constant(variable.value_type, content), True
        return self.builder.ptrtoint(variable, WORD)
