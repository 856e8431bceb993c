"""A kernel as programs that run one after another, some of them once for each segment of a time axis.

In a phase, a family without equations is one that an earlier phase or segment has computed.
"""

from dataclasses import dataclass

from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Affine, Expr


@dataclass(frozen=True)
class Slot:
    """`family` lives in one of the `slots` of the memory named `store`, which outlasts the segments."""

    family: str
    store: str
    slots: Affine
    slot: Expr


@dataclass(frozen=True)
class Segments:
    """The phase runs for each value of the size `number` in `start..stop`, `length` steps each time.

    `first_step` names the size that says where the segment begins.
    """

    number: str
    first_step: str
    start: Affine
    stop: Affine
    reverse: bool
    length: Affine


@dataclass(frozen=True)
class Phase:
    """`sources` pairs each family that only holds steps of another with that other."""

    program: Program
    segments: Segments | None = None
    slots: tuple[Slot, ...] = ()
    sources: tuple[tuple[str, str], ...] = ()
