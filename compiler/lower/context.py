"""What every step of lowering knows about the program and the stage in hand."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.loops import Machine

TYPICAL_SIZE = 128


@dataclass(frozen=True)
class Context:
    """`indices` holds the loop indices of each family that the stage computes.

    The `internal` families are seen by no other stage, so their layout is free.
    """

    program: Program
    facts: Facts
    machine: Machine
    indices: Mapping[str, tuple[str, ...]]
    internal: frozenset[str]

    @property
    def written(self) -> Set[str]:
        return self.indices.keys()

    @property
    def equations(self) -> list[Equation]:
        return [equation for name in self.written for equation in self.program.families[name].equations]

    def last_axis(self, array: str) -> int | None:
        return unit_axis_of(self.program.arrays[array])

    def is_plain(self, array: str) -> bool:
        """Whether an array that is stored whole has all its cells, in C order."""
        return array not in self.program.families or self.program.families[array].sampling is None


def unit_axis_of(array: Input | Family) -> int | None:
    """Of an array that is stored whole. A sampled axis goes first."""
    sampled = array.sampling.axis if isinstance(array, Family) and array.sampling else None
    return max((axis for axis in range(len(array.shape)) if axis != sampled), default=None)


def typical(size: str) -> float:
    return TYPICAL_SIZE
