"""How a target runs a program, in the terms that all targets share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from einc.compiler.explain.numbers import Numbers
from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Expr, integer
from einc.compiler.ir.loops import Buffer
from einc.compiler.ir.plan import Step
from einc.runtime.signature import ITEM_BYTES


@dataclass(frozen=True)
class Holding:
    """`window` is None where all steps are kept. `between_passes` is what lasts for a later time loop."""

    storage: str
    window: Expr | None
    bytes: Expr
    between_passes: Expr | None = None


FULL_HISTORY = "full history"
NOTHING = Holding("not stored", integer(0), integer(0))


@dataclass(frozen=True)
class ScheduledStage:
    step: Step
    schedule: str
    declined: Sequence[str]


@dataclass(frozen=True)
class Execution:
    """`program` is the optimised one. `holding` takes one of its families, and that family's time axis.

    `sources` has the family whose steps each of some others holds.
    """

    target: str
    program: Program
    numbers: Numbers
    stages: Sequence[ScheduledStage]
    holding: Callable[[str, int | None], Holding]
    sources: Mapping[str, str]


def bytes_of(buffer: Buffer) -> Expr:
    total: Expr = integer(ITEM_BYTES[buffer.dtype])
    for extent in buffer.extents:
        total = build.op("mul", total, extent)
    return total


def total_of(parts: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: build.op("add", a, b), parts)
