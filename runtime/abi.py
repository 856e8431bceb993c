"""How compiled code is called: `int64 entry(int64 *frame)`.

The frame is an array of 64-bit slots that belongs to one call:

    header    the `Slot`s below
    inputs    for an array, the address of its cells (C order, aligned, native byte order), then its shape;
              for a scalar, an int64, or the bits of a float64 for either float type
    outputs   the address of its cells, then its shape; a scalar is one cell in memory
    the rest  the kernel's own, up to `Manifest.frame_slots`; needs no clearing

The entry works out the shapes of the outputs. Where an address is null or a shape differs from the one in
the frame, it writes all the shapes there and returns `NEEDS_OUTPUTS`; the caller allocates and calls again.
It returns 0 for success, and n > 0 when `Manifest.faults[n - 1]` happened, with the integers that the
message quotes from `Slot.FAULT_VALUES` on. It frees the scratch memory that it allocates, restores the
floating-point mode, and never touches Python.

`Slot.SPREAD` holds the address of

    void spread(void *pool, void (*task)(int64 *frame, int64 worker), int64 *frame, int64 workers)

which calls `task` on the caller's thread as worker 0, offers it to at most `workers - 1` more threads,
each with a number of its own below `workers`, and returns when every call that began has ended. Tasks take
their work from a counter, so a thread that is busy or late is simply left out.

`Slot.GUARD` is null, or else holds the address of

    void guard(void (*body)(int64 *frame), int64 *frame)

through which the entry does its work. The guard may leave `body` at any instruction, for Ctrl-C, except
while `Slot.HELD` is set, as it must be round `malloc`, `free` and whatever else takes a lock. The entry then
frees its scratch memory and returns `INTERRUPTED`.
"""

from dataclasses import dataclass
from enum import IntEnum

from einc.runtime.errors import Diagnostic, Span
from einc.runtime.signature import DType, Structure

ENTRY = "einc_entry"
NEEDS_OUTPUTS = -1
INTERRUPTED = -2
MAX_FAULT_VALUES = 12
# Packed copies that the caller keeps between calls: see `compiler/lower/lasting.py`.
NEEDS_KEPT = "needs-kept"
MOST_KEPT = 256
KEPT_ALIGNMENT = 128


class Slot(IntEnum):
    THREADS = 0
    POOL = 1
    SPREAD = 2
    GUARD = 3
    HELD = 4
    FAULT = 5
    FAULT_VALUES = 6
    FIRST_INPUT = FAULT_VALUES + MAX_FAULT_VALUES


@dataclass(frozen=True)
class Port:
    """An input or output, and the first of its slots. An output too large for memory is blamed on `span`."""

    name: str
    dtype: DType
    rank: int
    slot: int
    span: Span | None = None


@dataclass(frozen=True)
class Manifest:
    """What the caller must know about compiled code.

    The message, label and help of a fault are `str.format` templates over its values. The shapes of the
    outputs follow from the shapes of the inputs and the integer and boolean scalars, unless
    `shapes_need_data`.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    frame_slots: int
    result: Structure
    prints: tuple[tuple[Structure, ...], ...]
    faults: tuple[Diagnostic, ...]
    warnings: tuple[Diagnostic, ...]
    shapes_need_data: bool


@dataclass(frozen=True)
class Artifact:
    """One compiled kernel: relocatable objects (`loading.bundled`) that define `ENTRY`, and its source."""

    manifest: Manifest
    object_code: bytes
    source: str
