"""parasail's striped Smith-Waterman, with 32-bit scores as in the kernel."""

import numpy as np
import parasail  # type: ignore[import-untyped]

from benchmarks.peers import Entry, Run
from benchmarks.references import Array

_BASES = "ACGT"


def _align(a: Array, b: Array, same: int, differ: int, open: int, extend: int) -> Run:
    first, second = ("".join(np.array(list(_BASES))[strand]) for strand in (a, b))
    scores = parasail.matrix_create(_BASES, same, differ)
    return lambda: parasail.sw_striped_32(first, second, open, extend, scores).score


ENTRIES: dict[str, Entry] = {"align": _align}
