"""What a kernel declares, and what one compilation of it assumes about its arguments."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from einc.runtime.errors import Span
from einc.runtime.transforms import Transform

DType: TypeAlias = Literal["f32", "f64", "i8", "u8", "i16", "i32", "i64", "bool"]
ITEM_BYTES: dict[DType, int] = {"f32": 4, "f64": 8, "i8": 1, "u8": 1, "i16": 2, "i32": 4, "i64": 8, "bool": 1}


@dataclass(frozen=True)
class Parameter:
    """A parameter as the source declares it.

    `dtype` is None without a type. `rank` is the least that the type or the body allows, and the only one
    when `fixed_rank` holds. `default` is source text. A `called` parameter is used as a function.
    A parameter with a tuple type has one of `fields` for each item of that type.
    """

    name: str
    span: Span
    dtype: DType | Literal["float"] | None = None
    rank: int = 0
    fixed_rank: bool = False
    type_text: str = ""
    default: str | None = None
    const: bool = False
    called: bool = False
    fields: tuple["Parameter", ...] = ()


@dataclass(frozen=True)
class Declaration:
    """A `pub fn`, or `main`, whose parameters are its inputs."""

    name: str
    doc: str
    parameters: tuple[Parameter, ...]
    span: Span


@dataclass(frozen=True)
class Source:
    """The text of a module. `path` is None for text that came from no file."""

    text: str
    path: str | None = None


@dataclass(frozen=True)
class ArrayKind:
    """A run-time array, or a scalar at rank 0. Python's own numbers are `weak`."""

    dtype: DType
    rank: int
    weak: bool = False


@dataclass(frozen=True)
class TupleKind:
    fields: tuple["Kind", ...]


@dataclass(frozen=True)
class ListKind:
    """A list that holds strings, `none` or functions, or is given to a `const` parameter."""

    items: tuple["Kind", ...]


@dataclass(frozen=True)
class ConstantKind:
    """A string, `none`, or the value of a `const` parameter."""

    value: str | bool | int | float | None
    # Python holds 1, 1.0 and True equal, but they compile differently.
    text: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", repr(self.value))


@dataclass(frozen=True)
class FunctionKind:
    """A kernel passed as an argument."""

    source: Source
    name: str


Kind: TypeAlias = ArrayKind | TupleKind | ListKind | ConstantKind | FunctionKind


def flattened(kinds: Iterable[Kind]) -> Iterator[ArrayKind | ConstantKind | FunctionKind]:
    """What is in the tuples and lists, depth first."""
    for kind in kinds:
        match kind:
            case TupleKind(items) | ListKind(items):
                yield from flattened(items)
            case _:
                yield kind


@dataclass(frozen=True)
class Signature:
    """Everything that selects one compilation of a kernel.

    `arguments` holds those given, in the order of the parameters, already converted to their declared
    element types. Each `ArrayKind` in it, depth first, is one input of the compiled code.
    """

    kernel: str
    arguments: tuple[tuple[str, Kind], ...]
    float_type: Literal["f32", "f64"] = "f64"
    sizes: tuple[tuple[str, int], ...] = ()
    observed: tuple[str, ...] = ()
    transforms: tuple[Transform, ...] = ()

    def inputs(self) -> list[tuple[str, ArrayKind]]:
        """The inputs before any transform, each with the parameter that it is part of."""
        parts = ((name, part) for name, kind in self.arguments for part in flattened([kind]))
        return [(name, part) for name, part in parts if isinstance(part, ArrayKind)]


# How outputs are put together for the caller: an integer is the number of an output, a string is itself.
Structure: TypeAlias = "int | str | tuple[Structure, ...] | dict[str, Structure] | None"
