"""Arrays laid out so that a stray access shows: canaries on one side, and a guard page on the other."""

import ctypes
import mmap

import numpy as np

from einc.runtime.abi import NEEDS_OUTPUTS, Slot
from einc.runtime.dtypes import NUMPY_TYPES

# As a float this is NaN, and as a position it is out of bounds.
CANARY = 0xFF
_NO_ACCESS = 0
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


class Fenced:
    """A copy of an array, as `array`, that ends at a guard page or else starts at one."""

    def __init__(self, values, at_end):
        page = mmap.PAGESIZE
        room = (values.nbytes // page + 2) * page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for guard in (0, page + room):
            assert _mprotect(memory.ctypes.data + guard, page, _NO_ACCESS) == 0
        self._room = memory[page:-page]
        self._room[:] = CANARY
        start = room - values.nbytes if at_end else 0
        self._canaries = self._room[:start] if at_end else self._room[values.nbytes :]
        self.array = np.ndarray(values.shape, values.dtype, self._room, start)
        self.array[...] = values
        self._before = self._room.tobytes()

    def is_untouched(self):
        return self._room.tobytes() == self._before

    def has_its_canaries(self):
        return bool(np.all(self._canaries == CANARY))


def unwritten(shape, dtype):
    return np.full((*shape, np.dtype(dtype).itemsize), CANARY, np.uint8).view(dtype).reshape(shape)


def run_between_fences(executable, inputs, threads, at_end):
    """As `executable.run`, but with fences round each input, each output and the frame."""
    manifest, entry = executable.artifact.manifest, _Entry(executable.entry)
    given = [Fenced(np.asarray(values), at_end) for values in inputs]
    fenced_frame = Fenced(unwritten((manifest.frame_slots,), np.int64), at_end)
    frame = fenced_frame.array
    frame[: Slot.FIRST_INPUT] = 0
    for slot, value in executable.header(threads).items():
        frame[slot] = value
    for port, each in zip(manifest.inputs, given, strict=True):
        if port.rank:
            frame[port.slot : port.slot + 1 + port.rank] = each.array.ctypes.data, *each.array.shape
        else:
            is_float = each.array.dtype.kind == "f"
            frame[port.slot] = each.array.astype("f8").view("i8") if is_float else each.array
    frame[[port.slot for port in manifest.outputs]] = 0
    outputs = []
    if (status := entry(frame.ctypes.data)) == NEEDS_OUTPUTS:
        for port in manifest.outputs:
            shape = frame[port.slot + 1 : port.slot + 1 + port.rank].tolist()
            outputs.append(Fenced(unwritten(shape, NUMPY_TYPES[port.dtype]), at_end))
            frame[port.slot] = outputs[-1].array.ctypes.data
        status = entry(frame.ctypes.data)
    assert all(each.is_untouched() for each in given), "wrote to an input"
    assert all(each.has_its_canaries() for each in outputs), "wrote beside an output"
    assert fenced_frame.has_its_canaries(), "wrote beside its frame"
    return executable.finish(frame.tobytes() if status else [each.array.copy() for each in outputs])
