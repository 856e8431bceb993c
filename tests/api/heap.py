"""How much memory the C library has handed out, where it tells."""

import ctypes
import sys


class _Heap(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def allocated_bytes():
    if sys.platform != "linux":
        return 0
    *_, mapped, _, _, used, _, _ = ctypes.CFUNCTYPE(_Heap)(("mallinfo2", ctypes.CDLL(None)))().counts
    return mapped + used
