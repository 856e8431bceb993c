"""Tables by which XLA's one handler (`compiler/cpu/xla_handler.py`) finds and calls a kernel.

A call carries a number that is the same in every process, so that a compiled graph holds no address. The
handler looks for it in a linked list. A table is 64-bit words: the `Field`s, the header of the frame, the
`PortField`s of each input and then of each output, and the address of each fault's message.

A message is a row of pieces: the address of a C string, then the number of the fault's value that follows it,
or `END`.
"""

import ctypes
import re
from enum import IntEnum

import numpy as np

from einc.runtime.abi import MAX_FAULT_VALUES, Slot
from einc.runtime.calls import Executable
from einc.runtime.errors import Diagnostic, render
from einc.runtime.loading import Library
from einc.runtime.locking import TOOLCHAIN
from einc.runtime.signature import ITEM_BYTES

HANDLER = "einc_xla_handler"
FIRST_TABLE = "einc_xla_tables"
END = -1

# No text that came from UTF-8 has it.
_MARK = "\udfff"
_DIGITS = 21
_WRONG_SHAPES = Diagnostic("shape-mismatch", "the results do not have the shapes that were traced")


class Field(IntEnum):
    NEXT = 0
    NUMBER = 1
    ENTRY = 2
    FRAME_SLOTS = 3
    MESSAGE_BYTES = 4
    SNPRINTF = 5


class PortField(IntEnum):
    SLOT = 0
    ITEM_BYTES = 1


class _Blank:
    def __init__(self, number: int) -> None:
        self.text = f"{_MARK}{number}{_MARK}"

    def __format__(self, specification: str) -> str:
        return self.text


# By number, each table and all that it points to.
_tables: dict[int, list[object]] = {}


def enlist(handler: Library, number: int, executable: Executable, threads: int) -> None:
    """Lets calls that carry the number reach the code. Message 0 is for outputs of the wrong shapes."""
    with TOOLCHAIN:
        if number in _tables:
            return
        held = _tables[number] = [executable]
        manifest, first = executable.artifact.manifest, ctypes.c_int64.from_address(handler[FIRST_TABLE])
        messages = [_pieces(fault) for fault in (_WRONG_SHAPES, *manifest.faults)]
        fields = {
            Field.NEXT: first.value,
            Field.NUMBER: number,
            Field.ENTRY: executable.entry,
            Field.FRAME_SLOTS: manifest.frame_slots,
            Field.MESSAGE_BYTES: max(sum(len(text) + _DIGITS for text, _ in each) for each in messages),
            Field.SNPRINTF: ctypes.cast(ctypes.CDLL(None).snprintf, ctypes.c_void_p).value or 0,
        }
        header = executable.header(threads)

        def address(cells: np.ndarray) -> int:
            held.append(cells)
            return cells.ctypes.data

        def message(pieces: list[tuple[bytes, int]]) -> int:
            rows = [(address(np.frombuffer(text + b"\0", np.uint8)), value) for text, value in pieces]
            return address(np.array(rows, np.int64))

        words = [fields[field] for field in Field]
        words += [header.get(slot, 0) for slot in range(Slot.FIRST_INPUT)]
        for port in (*manifest.inputs, *manifest.outputs):
            words += [port.slot, ITEM_BYTES[port.dtype]]
        words += map(message, messages)
        first.value = address(np.array(words, np.int64))


def _pieces(fault: Diagnostic) -> list[tuple[bytes, int]]:
    blanks = [_Blank(number) for number in range(MAX_FAULT_VALUES)]
    parts = re.split(rf"{_MARK}(\d+){_MARK}", render(fault.filled(blanks)))
    texts = [text.encode(errors="replace") for text in parts[::2]]
    return list(zip(texts, [*map(int, parts[1::2]), END], strict=True))
