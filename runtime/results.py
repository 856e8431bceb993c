"""Memory for the arrays that a call returns.

The C library gives large blocks back to the system as soon as they are dropped, and clearing fresh pages can
take longer than a kernel does. So those of the last few large results are used again. Meanwhile the system
may take them whenever it needs to.
"""

import math
import mmap
import sys
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

_REUSED_FROM = 2**25
_HUGE_PAGE = 2**21

_spares: deque[mmap.mmap] = deque(maxlen=4)


def allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """As `np.empty`."""
    length = math.prod(shape) * dtype.itemsize
    if length < _REUSED_FROM:
        return np.empty(shape, dtype)
    pages = _pages(length + -length % _HUGE_PAGE)
    # Every view of the result refers to this array.
    cells = np.frombuffer(pages, dtype, length // dtype.itemsize)
    weakref.finalize(cells, _keep, pages).atexit = False
    return cells.reshape(shape)


def _pages(length: int) -> mmap.mmap:
    """Spares of other lengths are dropped on the way, so they never add to the peak of a later call."""
    with suppress(IndexError):
        while True:
            if len(pages := _spares.pop()) == length:
                return pages
    pages = mmap.mmap(-1, length, mmap.MAP_PRIVATE)
    if sys.platform == "linux":
        with suppress(OSError):  # a kernel without huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def _keep(pages: mmap.mmap) -> None:
    with suppress(OSError):  # pages that are locked in memory
        pages.madvise(mmap.MADV_FREE)
        _spares.append(pages)
