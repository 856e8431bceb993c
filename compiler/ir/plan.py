"""The order in which equations are computed: a tree of loops that knows no target."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from einc.compiler.ir.expressions import Affine, Check, Expr


@dataclass(frozen=True, eq=False)
class Compute:
    """An equation whose indices are those of the loops around it."""

    family: str
    indices: tuple[str, ...]
    domain: tuple[Affine, ...]
    body: Expr


@dataclass(frozen=True, eq=False)
class Independent:
    """Axes along which nothing in `body` depends on another position.

    When they are `scattered`, the body is one equation, whose sum is quicker taken term by term.
    """

    indices: tuple[str, ...]
    body: tuple["Step", ...]
    scattered: bool = False


@dataclass(frozen=True, eq=False)
class Time:
    """An axis that runs in order."""

    index: str
    reverse: bool
    body: tuple["Step", ...]


Step: TypeAlias = Compute | Independent | Time

# The stages of a kernel, with each check on sizes at the first place where it can be made.
Stages: TypeAlias = tuple[Step | Check, ...]


def computes(*steps: Step) -> Iterator[Compute]:
    for step in steps:
        if isinstance(step, Compute):
            yield step
        else:
            yield from computes(*step.body)
