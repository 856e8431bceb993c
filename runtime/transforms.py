"""Transformations of a kernel's equations that a signature may ask for.

Each applies to the kernel as the earlier ones have left it. Inputs and outputs go by number: first those of
the kernel itself, then those that each transformation has added.
"""

from dataclasses import dataclass
from typing import TypeAlias

# Where gradients stand in an argument: a position in `wrt`, None for a part that has none, or a tuple.
Layout: TypeAlias = "int | tuple[Layout, ...] | None"


@dataclass(frozen=True)
class Batched:
    """One more axis: of each input at the given position, or not at all, and first in every output."""

    axes: tuple[int | None, ...]


@dataclass(frozen=True)
class Gradient:
    """For a scalar result, `(result, gradients)`, with one gradient for each of the inputs `wrt`.

    The gradients are a dict with the keys of `layout`, or a tuple if there is none. Without the value they
    are the whole result.
    """

    wrt: tuple[int, ...]
    with_value: bool = True
    checkpoint: bool = False
    layout: tuple[tuple[str, Layout], ...] = ()


@dataclass(frozen=True)
class Tangent:
    """Takes one more input for each of `wrt`, and gives `(result, tangents)`, both of the same structure."""

    wrt: tuple[int, ...]


@dataclass(frozen=True)
class Forward:
    """Gives `(result, kept)`. `kept` is what `Backward` needs, and may name outputs of the result again."""

    wrt: tuple[int, ...]
    checkpoint: bool = False


@dataclass(frozen=True)
class Backward:
    """Takes what `forward` kept, then a cotangent for each of the outputs `seeded`. Gives the gradients."""

    forward: Forward
    seeded: tuple[int, ...]


Transform: TypeAlias = Batched | Gradient | Tangent | Forward | Backward
