"""What every step of lowering knows about the program and the stage in hand."""

from dataclasses import dataclass

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.loops import Machine

TYPICAL_SIZE = 128


@dataclass(frozen=True)
class Context:
    """The stage computes `written`. Of those, `internal` ones are seen by no other, so their layout is free."""

    program: Program
    facts: Facts
    machine: Machine
    written: frozenset[str]
    internal: frozenset[str]

    @property
    def equations(self) -> list[Equation]:
        return [equation for name in self.written for equation in self.program.families[name].equations]

    def last_axis(self, array: str) -> int | None:
        rank = len(self.program.arrays[array].shape)
        return rank - 1 if rank else None


def typical(size: str) -> float:
    return TYPICAL_SIZE
