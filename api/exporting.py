"""`einc export`: settles a kernel's signature without all its arguments, and writes the model's file."""

import contextlib
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec

import numpy as np

from einc.calls import Call, Definition
from einc.compiler.export import Format, export
from einc.compiler.export.model import unsupported
from einc.compiler.frontend import guess
from einc.runtime.binding import spellings
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import Diagnostic, EincWarning, error
from einc.runtime.signature import ArrayKind, Declaration, Kind, Parameter, TupleKind
from einc.runtime.structures import mapped, with_tuples
from einc.units import compiling

_ANY_AXES = re.compile(r"\.\.\s*(\w+)")


def exported(
    kernel: Definition, to: Format, arguments: Mapping[str, object], weights: Mapping[str, np.ndarray]
) -> bytes:
    """The model's file. Among `arguments`, an array only shows its type and rank; a number is a default."""
    if to == "onnx" and not find_spec("onnx"):
        hint = "install it with `pip install 'einc[onnx]'`"
        raise error(Diagnostic("unsupported", "`--to onnx` needs the package `onnx`", help=hint))
    declaration = kernel.declaration
    given = _by_parameter(
        declaration,
        mapped(lambda value: _narrowed(value) if isinstance(value, list) else value, dict(arguments)),
    )
    stored = _by_parameter(declaration, weights)
    for name in given.keys() & stored.keys():
        raise error(Diagnostic("type-mismatch", f"`{name}` is given both as an argument and as a weight"))
    given |= stored
    if to == "keras":
        _refuse_f64(declaration.parameters)
        given = {name: _narrowed(value) for name, value in given.items()}
    absent = _stand_ins(kernel, given)
    # The cell of an RNN can take no integer, so for Keras such a default is built in.
    given = dict(_plain_defaults(declaration, integers=to != "keras")) | given
    call = kernel.bind_named(given | absent)
    values = {label: array for label, array in _labelled(call) if label.partition(".")[0] not in absent}
    parameters = {
        label: array
        for label, array in values.items()
        if label.partition(".")[0] in stored and (array.ndim or array.dtype.kind == "f")
    }
    # The shortest text of an f32 is what the user wrote.
    defaults = {
        label: float(str(array)) if array.dtype.kind == "f" else array.item()
        for label, array in values.items()
        if not array.ndim and label not in parameters
    }
    with compiling():
        program = kernel.unit.equations(call.code.signature)
        for warning in program.warnings:
            warnings.warn(EincWarning(warning), stacklevel=2)
        return export(program, to, declaration.doc, parameters, defaults)


def _refuse_f64(parameters: Iterable[Parameter]) -> None:
    for parameter in parameters:
        _refuse_f64(parameter.fields)
        if parameter.dtype == "f64":
            message = f"`{parameter.name}` is f64, and Keras computes in 32 bits"
            raise unsupported(message, parameter.span, "declare it `float`, or export to `onnx` or `torch`")


def _plain_defaults(declaration: Declaration, integers: bool) -> Iterator[tuple[str, object]]:
    """The defaults that can be inputs. Without a type, an integer or a truth value may select code."""
    for parameter in declaration.parameters:
        with contextlib.suppress(ValueError):
            value = json.loads(parameter.default or "")
            kinds = (float, bool, *[int] * integers) if parameter.dtype else (float,)
            if type(value) in kinds and not (parameter.const or parameter.rank):
                yield parameter.name, value


def _labelled(call: Call) -> Iterator[tuple[str, np.ndarray]]:
    """A field of a tuple and an item of a list both go by number: `A.0`."""
    for argument in call.inputs:
        yield re.sub(r"\[(\d+)\]", r".\1", argument.place.name), argument.on_host()


def _by_parameter(declaration: Declaration, values: Mapping[str, object]) -> dict[str, object]:
    """The values by the source's names, with `A.0` and `A.1` as the tuple `A`."""
    known = spellings(parameter.name for parameter in declaration.parameters)
    found = {}
    for name, value in with_tuples(values).items():
        if name not in known:
            takes = ", ".join(f"`{parameter.name}`" for parameter in declaration.parameters) or "no arguments"
            message = f"`{declaration.name}` has no parameter `{name}`"
            raise error(Diagnostic("type-mismatch", message, declaration.span, help=f"it takes {takes}"))
        found[known[name]] = value
    return found


def _narrowed(value: object) -> object:
    """The value with its arrays of floats as f32."""
    match value:
        case tuple():
            return tuple(map(_narrowed, value))
        case np.ndarray() if value.dtype.kind == "f":
            return value.astype(np.float32)
        case list():
            return [np.float32(item) if isinstance(item, float) else _narrowed(item) for item in value]
    return value


def _stand_ins(kernel: Definition, given: Mapping[str, object]) -> dict[str, object]:
    """Empty arrays for the arguments that are needed and not given."""
    parameters = {parameter.name: parameter for parameter in kernel.declaration.parameters}
    shown = [each for name, value in given.items() for each in _arrays(parameters[name], value)]
    is_wide = any(
        array.dtype == np.float64 and array.ndim and p.dtype in ("float", None) for p, array in shown
    )
    groups = {group: array.ndim - p.rank for p, array in shown for group in _ANY_AXES.findall(p.type_text)}
    with compiling():
        guessed = guess(kernel.unit.module, kernel.declaration.name, "f64" if is_wide else "f32")
    needed = (p for name, p in parameters.items() if name not in given and p.default is None)
    may_be_given = any(parameters[name].dtype is None for name in given)
    for each in needed:
        if each.called or (guessed.needs_constant and each.dtype is None and not may_be_given):
            message = f"`{kernel.declaration.name}` takes a function or a string, which a model cannot take"
            hint = "give a string as `name=WORD`; for a function, export a `pub fn` that calls this with one"
            raise unsupported(message, each.span if each.called else kernel.declaration.span, hint)
    # A guess has an optional argument only where the kernel needs one of several.
    has_option = any(parameters[name].default == "none" for name in given)

    def stand_in(parameter: Parameter, kind: Kind) -> object:
        if isinstance(kind, TupleKind):
            return tuple(map(stand_in, parameter.fields or [parameter] * len(kind.fields), kind.fields))
        if not isinstance(kind, ArrayKind):
            message = f"`{parameter.name}` must be known when the model is exported"
            raise error(
                Diagnostic("type-mismatch", message, parameter.span, help=f"add `{parameter.name}=VALUE`")
            )
        usual = next(iter(groups.values()), 1)
        extra = [groups.get(group, usual) for group in _ANY_AXES.findall(parameter.type_text)]
        return np.zeros((0,) * (parameter.rank + sum(extra) if extra else kind.rank), NUMPY_TYPES[kind.dtype])

    return {
        name: stand_in(parameters[name], kind)
        for name, kind in guessed.signature.arguments
        if name not in given and not (has_option and parameters[name].default)
    }


def _arrays(parameter: Parameter, value: object) -> Iterator[tuple[Parameter, np.ndarray]]:
    if isinstance(value, tuple):
        for field, item in zip(parameter.fields or [parameter] * len(value), value, strict=False):
            yield from _arrays(field, item)
    elif isinstance(value, np.ndarray):
        yield parameter, value
    elif isinstance(value, list | int | float):
        rank = 0
        while isinstance(value, list):
            rank, value = rank + 1, next(iter(value), None)
        yield parameter, np.zeros((0,) * rank, np.float32)
