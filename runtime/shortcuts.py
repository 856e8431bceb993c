"""Finds the route for later calls like one that has just been converted the long way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from einc.runtime.abi import Port
from einc.runtime.arrays import Place, converted
from einc.runtime.routes import Action, Step, input_step, tuple_step
from einc.runtime.signature import (
    ArrayKind,
    ConstantKind,
    DType,
    FunctionKind,
    Kind,
    ListKind,
    Signature,
    TupleKind,
)

_SCALAR_CLASSES = frozenset({bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")})
# Floats are left out, since 0.0 and -0.0 are equal.
_CONSTANT_CLASSES = frozenset({type(None), str, bool, int})


ConversionKey: TypeAlias = tuple[object, ...]


@dataclass(frozen=True)
class Shortcut:
    """The steps for the values of a call, once its arrays have `dtypes`, and its `defaults` by slot."""

    steps: list[Step]
    defaults: dict[int, float]
    dtypes: dict[str, DType]


def conversion_key(given: Mapping[str, object]) -> ConversionKey:
    """Calls that have a shortcut and the same key convert their arrays to the same types."""
    return tuple(
        [(name, (v.dtype, v.ndim) if type(v) is np.ndarray else type(v)) for name, v in given.items()]
    )


def with_dtypes(
    given: Mapping[str, Any], dtypes: Mapping[str, DType], places: Mapping[str, Place]
) -> list[object]:
    return [converted(v, dtypes[name], places[name]) if name in dtypes else v for name, v in given.items()]


def shortcut(
    given: Mapping[str, object], signature: Signature, arrays: Sequence[np.ndarray], ports: tuple[Port, ...]
) -> Shortcut | None:
    """None if any value needs more than a change of its element type or layout.

    Whatever fits the steps has the same signature, because that depends on nothing that they leave open.
    """
    inputs = iter(zip(ports, arrays, strict=True))
    # A None that stands for the default is not in the signature.
    steps: dict[str, list[Step | None]] = {name: [Step(Action.EQUAL, type(None))] for name in given}
    defaults, dtypes = {}, {}
    # The key does not show the arrays in a tuple, which have a say in what `float` is.
    is_flat = tuple not in map(type, given.values())
    for name, kind in signature.arguments:
        value = given.get(name)
        if is_flat and type(value) is np.ndarray and value.ndim and isinstance(kind, ArrayKind):
            steps[name], dtypes[name] = [input_step(next(inputs)[0], np.ndarray)], kind.dtype
        elif name in given:
            steps[name] = list(_steps(value, kind, inputs))
            if None in steps[name]:
                return None
        else:
            port, default = next(inputs)
            defaults[port.slot] = float(default)
    every = [tuple_step(len(given)), *(step for name in given for step in steps[name] if step)]
    return Shortcut(every, defaults, dtypes)


def _steps(value: object, kind: Kind, inputs: Iterator[tuple[Port, np.ndarray]]) -> Iterator[Step | None]:
    match kind:
        case ArrayKind():
            port, array = next(inputs)
            is_ready = array is value if port.rank else type(value) in _SCALAR_CLASSES
            yield input_step(port, type(value)) if is_ready else None
        case TupleKind(fields) if type(value) is tuple:
            yield tuple_step(len(fields))
            for item, field in zip(value, fields, strict=True):
                yield from _steps(item, field, inputs)
        case ConstantKind() if type(value) in _CONSTANT_CLASSES:
            yield Step(Action.EQUAL, type(value), expected=value)
        case FunctionKind():
            yield Step(Action.EQUAL, type(value), expected=value)
        case TupleKind() | ConstantKind() | ListKind():
            yield None
