"""Transformations of a kernel's equations that a signature may ask for.

Each applies to the kernel as the earlier ones have left it. Inputs and outputs go by number: first those of
the kernel itself, then those that each transformation has added.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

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
class Pullback:
    """Takes a cotangent for each of the outputs `seeded`. Its outputs are the gradients, in `wrt`'s order.

    `Forward` and `Backward` compute the same in two calls. Only `Batched` ever follows those two: whatever
    differentiates them again starts from this form.
    """

    wrt: tuple[int, ...]
    seeded: tuple[int, ...]
    checkpoint: bool = False


@dataclass(frozen=True)
class Forward:
    """Gives `(result, kept)`, and the result's outputs keep their numbers.

    `kept` is a tuple of what `Backward` needs, and may name outputs of the result again.
    """

    wrt: tuple[int, ...]
    checkpoint: bool = False


@dataclass(frozen=True)
class Backward:
    """`Pullback`, with the `kept` items that `forward` gave as inputs before the cotangents."""

    forward: Forward
    seeded: tuple[int, ...]
    kept: int = 0


@dataclass(frozen=True)
class Streamed:
    """One chunk of a stream over the size `size`, or over `axes`: pairs of an input and its time axis.

    Takes the number of steps so far, whether values so far are wanted, an empty chunk of each streamed input,
    and the arrays of the state. Gives `(result, (steps, *arrays))`. Where `size` is an input, a `measured`
    stream ignores it. What needs only the inputs `fixed` is the part `once`, whose outputs `rest` also takes.
    """

    size: str | None
    axes: tuple[tuple[int, int], ...] = ()
    fixed: tuple[int, ...] = ()
    measured: bool = False
    part: Literal["all", "once", "rest"] = "all"


Transform: TypeAlias = Batched | Gradient | Tangent | Pullback | Forward | Backward | Streamed
