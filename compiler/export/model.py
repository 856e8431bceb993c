"""What a writer is given, and what the translation must know of a target."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from einc.compiler.export.tensors import Graph, Value
from einc.runtime.errors import Diagnostic, EincError, Span, error
from einc.runtime.signature import Structure


@dataclass(frozen=True)
class Target:
    """How a target differs.

    `lacks` names the operators that must be made of others. In a `differentiable` target a branch not taken
    needs safe operands. With `idle_step`, a loop of no steps takes one and discards it. With `whole_steps`,
    all the arithmetic of a step stays in it, so that the step is a cell that can be used by itself.
    `narrow_integers` have 32 bits.
    """

    lacks: frozenset[str]
    differentiable: bool = False
    idle_step: bool = False
    whole_steps: bool = False
    narrow_integers: bool = False


@dataclass(frozen=True)
class Port:
    """An input or output. Its `shape` holds numbers, and text in the source's sizes."""

    value: Value
    shape: tuple[int | str, ...]


@dataclass(frozen=True)
class Argument(Port):
    """`label` is the parameter's name, then any fields: `A.0`. One with a `weight` is no input."""

    label: str
    weight: NDArray[Any] | None = None
    default: float | int | bool | None = None


@dataclass(frozen=True)
class Model:
    """`result` refers to `outputs` by number."""

    name: str
    span: Span
    doc: str
    graph: Graph
    arguments: tuple[Argument, ...]
    outputs: tuple[Port, ...]
    result: Structure

    @property
    def weights(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.weight is not None]

    @property
    def inputs(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.weight is None]


def unsupported(message: str, span: Span, help: str = "") -> EincError:
    return error(Diagnostic("unsupported", message, span, help=help))
