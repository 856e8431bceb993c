"""The process's pool of native threads, which kernels reach through `Slot.POOL` and `Slot.SPREAD`."""

import ctypes
import os
import sys
from collections.abc import Mapping
from functools import cache

from einc.runtime.abi import Slot
from einc.runtime.loading import load

POOL = "einc_pool"
SPREAD = "einc_spread"

# A pool whose bytes are all zero has no workers, and is not in use.
POOL_BYTES = 24


def available_cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@cache
def slots(pool_object: bytes) -> Mapping[Slot, int]:
    """Loads the compiled pool. Its threads start when first needed, and end with the process."""
    library = load(pool_object)
    pool = library[POOL]
    # A child has none of its parent's threads, not even one that was using the pool.
    os.register_at_fork(after_in_child=lambda: ctypes.memset(pool, 0, POOL_BYTES))
    return {Slot.POOL: pool, Slot.SPREAD: library[SPREAD]}
