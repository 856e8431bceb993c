"""Lets Python's signal handlers run during a long call on the main thread, so that Ctrl-C stops it.

No loop polls for this. `compiler/cpu/watch.py` says how it is done.
"""

import ctypes
import os
import threading
from enum import IntEnum
from functools import cache

from einc.runtime.loading import load

WATCH = "einc_watch"
GUARD = "einc_guard"

PYTHON_FUNCTIONS = ("PyGILState_Ensure", "PyErr_CheckSignals", "PyGILState_Release")


class WatchField(IntEnum):
    """Offsets in bytes. All start as zero, but for the two that are set here."""

    MAIN_THREAD = 0
    PROGRESS = 8
    FRAME = 16
    FLOAT_MODE = 24
    PYTHON_FUNCTIONS = 32
    LANDING = PYTHON_FUNCTIONS + 32


@cache
def guard(pool_object: bytes) -> int:
    """The value of `Slot.GUARD`, for calls from Python on any thread."""
    library = load(pool_object)
    watch = library[WATCH]

    def put(place: int, *words: int | None) -> None:
        (ctypes.c_void_p * len(words)).from_address(watch + place)[:] = list(words)

    def forget_the_parent() -> None:
        put(WatchField.MAIN_THREAD, threading.get_ident())
        put(WatchField.PROGRESS, 0)
        put(WatchField.FRAME, 0)

    functions = (ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in PYTHON_FUNCTIONS)
    put(WatchField.PYTHON_FUNCTIONS, *functions)
    put(WatchField.MAIN_THREAD, threading.main_thread().ident)
    os.register_at_fork(after_in_child=forget_the_parent)
    return library[GUARD]
