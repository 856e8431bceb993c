"""Finds the route for later calls like one that has just been converted the long way."""

from collections.abc import Iterator, Mapping

import numpy as np

from einc.runtime.abi import Port
from einc.runtime.arguments import Arguments
from einc.runtime.routes import Action, Step, input_step, tuple_step
from einc.runtime.signature import ArrayKind, ConstantKind, FunctionKind, Kind, ListKind, TupleKind

_SCALAR_CLASSES = frozenset({bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")})
# Floats are left out, since 0.0 and -0.0 are equal.
_CONSTANT_CLASSES = frozenset({type(None), str, bool, int})


def shortcut(
    given: Mapping[str, object], arguments: Arguments, ports: tuple[Port, ...]
) -> tuple[list[Step], dict[int, float]] | None:
    """The steps for the values of `given`, and the defaults by slot; None if any value needs converting.

    Whatever fits the steps has the same signature, because that depends on nothing that they leave open.
    """
    inputs = iter(zip(ports, arguments.inputs, strict=True))
    # A None that stands for the default is not in the signature.
    steps: dict[str, list[Step | None]] = {name: [Step(Action.EQUAL, type(None))] for name in given}
    defaults = {}
    for name, kind in arguments.signature.arguments:
        if name in given:
            steps[name] = list(_steps(given[name], kind, inputs))
            if None in steps[name]:
                return None
        else:
            port, default = next(inputs)
            defaults[port.slot] = float(default)
    return [tuple_step(len(given)), *(step for name in given for step in steps[name] if step)], defaults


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
