"""Routes: tables that let native code take a call's Python objects straight to a compiled kernel.

A route is made for one way of calling a kernel. The native caller (`compiler/cpu/caller.py`) follows it
as a built-in function of the tuple of arguments. It tests each argument and copies it to the frame, asks
the entry for the shapes of the outputs, allocates them, and runs the entry without the GIL. It returns

    None     when an argument is not what the route expects;
    a list   of the outputs, a scalar as an array of rank 0;
    bytes    after a failure: the frame, with the entry's status in `Slot.FAULT`. The status is
             `NEEDS_OUTPUTS` when an output could not be allocated.

It raises what a signal handler raises during the call, such as `KeyboardInterrupt`.

The table is 64-bit words: the `Header`, the first slots of the frame, the steps, then the outputs.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from einc.runtime.abi import Manifest, Port, Slot
from einc.runtime.dtypes import NUMPY_TYPES, integer_range
from einc.runtime.results import allocate

CALLER = "einc_caller"

# What the caller uses of Python's C interface, and the type of each result.
PYTHON_FUNCTIONS = {
    "PyBytes_FromStringAndSize": "word",
    "PyErr_Clear": "void",
    "PyErr_ExceptionMatches": "int",
    "PyErr_Occurred": "word",
    "PyEval_RestoreThread": "void",
    "PyEval_SaveThread": "word",
    "PyFloat_AsDouble": "double",
    "PyList_New": "word",
    "PyList_SetItem": "int",
    "PyLong_AsLongLong": "word",
    "PyLong_FromLongLong": "word",
    "PyObject_IsTrue": "int",
    "PyObject_RichCompareBool": "int",
    "PyObject_Vectorcall": "word",
    "PyTuple_GetItem": "word",
    "PyTuple_New": "word",
    "PyTuple_SetItem": "int",
    "PyTuple_Size": "word",
    "Py_DecRef": "void",
    "Py_IncRef": "void",
}
_PYTHON_ADDRESSES = (ctypes.c_void_p * len(PYTHON_FUNCTIONS))(
    *(ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p) for name in PYTHON_FUNCTIONS)
)

Outcome: TypeAlias = list[np.ndarray] | bytes
NativeCall: TypeAlias = Callable[[tuple[object, ...]], Outcome | None]


class Header(IntEnum):
    ENTRY = 0
    FRAME_SLOTS = 1
    PRESET_SLOTS = 2
    STEPS = 3
    OUTPUTS = 4
    SHAPES_ARE_CHEAP = 5
    ALLOCATE = 6
    NONE = 7
    PYTHON_FUNCTIONS = 8
    NO_MEMORY = 9


class StepField(IntEnum):
    ACTION = 0
    TYPE = 1
    SLOT = 2
    OBJECT = 3
    LOW = 4
    HIGH = 5


class OutputField(IntEnum):
    SLOT = 0
    RANK = 1
    DTYPE = 2


class Action(IntEnum):
    TUPLE = 0  # has `low` items, which the next steps take, depth first
    EQUAL = 1  # equals `expected`, and is no input
    ARRAY = 2  # has the dtype `expected` and `low` axes, and is aligned and in C order
    FLOAT = 3
    INTEGER = 4  # lies in `low..=high`
    TRUTH = 5


@dataclass(frozen=True)
class Step:
    """What to do with one object, whose class must be exactly `of_class`."""

    action: Action
    of_class: type
    slot: int = 0
    expected: object = None
    low: int = 0
    high: int = 0


def tuple_step(length: int) -> Step:
    return Step(Action.TUPLE, tuple, low=length)


def input_step(port: Port, of_class: type) -> Step:
    """The step that passes an array, or a number of the given class, to the port."""
    dtype = NUMPY_TYPES[port.dtype]
    if port.rank:
        return Step(Action.ARRAY, np.ndarray, port.slot, dtype, low=port.rank)
    if dtype.kind == "f":
        return Step(Action.FLOAT, of_class, port.slot)
    if of_class in (bool, np.bool_):
        return Step(Action.TRUTH, of_class, port.slot)
    low, high = integer_range(dtype)
    return Step(Action.INTEGER, of_class, port.slot, low=low, high=high)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Table(np.ndarray):
    """The `self` of the native function. It keeps alive the objects whose addresses it holds."""

    kept: tuple[object, ...]


# How `allocate` refuses. Any other exception in it comes from a signal handler.
_NO_MEMORY = (MemoryError, OverflowError, ValueError, OSError)
_TAKES_ONE_OBJECT = 0x8  # METH_O
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def native_call(
    caller: int, entry: int, manifest: Manifest, steps: Sequence[Step], presets: Mapping[int, int]
) -> NativeCall:
    """The function that follows the steps. `presets` holds the slots that are the same at every call."""
    ends = [port.slot + 1 + port.rank for port in manifest.outputs]
    preset_slots = max([Slot.FIRST_INPUT, *ends, *(slot + 1 for slot in presets)])
    header = {
        Header.ENTRY: entry,
        Header.FRAME_SLOTS: max(manifest.frame_slots, preset_slots),
        Header.PRESET_SLOTS: preset_slots,
        Header.STEPS: len(steps),
        Header.OUTPUTS: len(manifest.outputs),
        Header.SHAPES_ARE_CHEAP: bool(manifest.outputs) and not manifest.shapes_need_data,
        Header.ALLOCATE: id(allocate),
        Header.NONE: id(None),
        Header.NO_MEMORY: id(_NO_MEMORY),
        Header.PYTHON_FUNCTIONS: ctypes.addressof(_PYTHON_ADDRESSES),
    }
    words = [header[field] for field in Header]
    words += [presets.get(slot, 0) for slot in range(preset_slots)]
    for step in steps:
        words += [step.action, id(step.of_class), step.slot, id(step.expected), step.low, step.high]
    for port in manifest.outputs:
        words += [port.slot, port.rank, id(NUMPY_TYPES[port.dtype])]
    definition = _MethodDefinition(b"call", caller, _TAKES_ONE_OBJECT, None)
    table = np.array(words, np.int64).view(_Table)
    table.kept = (definition, *steps)
    function: NativeCall = _new_builtin(ctypes.addressof(definition), table, None)
    return function
