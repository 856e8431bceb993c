"""A kernel as programs that run one after another, some of them once for each segment of a time axis.

In a phase, a family without equations is one that an earlier phase or segment has computed.
"""

from dataclasses import dataclass

from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Affine, Expr

# The sizes that the loop over segments sets.
SEGMENT = "#segment"
FIRST_STEP = "#start"


@dataclass(frozen=True)
class Slot:
    """`family` lives in one of the `slots` of the memory named `store`, which outlasts the segments."""

    family: str
    store: str
    slots: Affine
    slot: Expr


@dataclass(frozen=True)
class Segments:
    """The phase runs for each `SEGMENT` in `start..stop`, with `FIRST_STEP = first + SEGMENT * length`."""

    start: Affine
    stop: Affine
    reverse: bool
    first: Affine
    length: Affine


@dataclass(frozen=True)
class Phase:
    """`sources` pairs each family that only holds steps of another with that other."""

    program: Program
    segments: Segments | None = None
    slots: tuple[Slot, ...] = ()
    sources: tuple[tuple[str, str], ...] = ()
