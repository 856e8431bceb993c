"""Inputs laid out so that a stray access shows: canaries on one side, and a guard page on the other."""

import ctypes
import mmap

import numpy as np

# As a float this is NaN, and as a position it is out of bounds.
_CANARY = 0xFF
_NO_ACCESS = 0
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Fenced:
    """A copy of an array, as `array`, that ends at a guard page or else starts at one."""

    def __init__(self, values, at_end):
        page = mmap.PAGESIZE
        room = (values.nbytes // page + 2) * page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for guard in (0, page + room):
            assert _mprotect(memory.ctypes.data + guard, page, _NO_ACCESS) == 0
        self._room = memory[page:-page]
        self._room[:] = _CANARY
        self.array = np.ndarray(values.shape, values.dtype, self._room, room - values.nbytes if at_end else 0)
        self.array[...] = values
        self._before = self._room.tobytes()

    def is_untouched(self):
        return self._room.tobytes() == self._before
