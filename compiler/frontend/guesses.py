"""A signature for a kernel with no arguments yet: the lowest ranks that work, and integers where needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from einc.compiler.frontend.kernel import Kernel
from einc.compiler.frontend.modules import Module
from einc.compiler.frontend.system import Lack
from einc.runtime.errors import EincError
from einc.runtime.signature import ArrayKind, ConstantKind, Kind, Parameter, Signature, TupleKind

_TRIES_FOR_EACH_PARAMETER = 8


def default_signature(module: Module, kernel: str, float_type: Literal["f32", "f64"] = "f64") -> Signature:
    """Elaborate, and change the argument that an error points to. Failing all, what got furthest."""
    parameters = {each.name: each for each in module.declarations[kernel].parameters if each.default is None}
    first = Signature(
        kernel, tuple((name, _first(p, float_type)) for name, p in parameters.items()), float_type
    )
    if all(map(_is_settled, parameters.values())):
        return first
    pending, progress = [first], dict[Signature, int]()
    while pending and len(progress) <= _TRIES_FOR_EACH_PARAMETER * len(parameters):
        signature = pending.pop()
        if signature in progress:
            continue
        attempt = Kernel(module, signature)
        try:
            attempt.program()
        except EincError as failure:
            progress[signature] = len(attempt.system.visited)
            if failure.code == "limit":
                break
            pending += _mended(signature, parameters, attempt.system.suspects)
        else:
            return signature
    return max(progress, key=progress.__getitem__)


def _is_settled(parameter: Parameter) -> bool:
    return all(map(_is_settled, parameter.fields)) if parameter.fields else parameter.fixed_rank


def _first(parameter: Parameter, float_type: Literal["f32", "f64"]) -> Kind:
    if parameter.fields:
        return TupleKind(tuple(_first(field, float_type) for field in parameter.fields))
    if parameter.type_text == "str":
        return ConstantKind("")
    dtype = float_type if parameter.dtype is None or parameter.dtype == "float" else parameter.dtype
    if parameter.const:
        return ConstantKind(True if dtype == "bool" else 1)
    return ArrayKind(dtype, parameter.rank)


def _mended(
    signature: Signature, parameters: dict[str, Parameter], suspects: Sequence[tuple[str, Lack]]
) -> Iterator[Signature]:
    for label, lack in suspects:
        name, *path = label.split(".")
        arguments = dict(signature.arguments)
        arguments[name] = _changed(arguments[name], parameters[name], list(map(int, path)), lack)
        yield replace(signature, arguments=tuple(arguments.items()))


def _changed(kind: Kind, declared: Parameter, path: list[int], lack: Lack) -> Kind:
    match kind, lack:
        case TupleKind(fields), _:
            first, *rest = path
            inner = _changed(
                fields[first], declared.fields[first] if declared.fields else declared, rest, lack
            )
            return TupleKind((*fields[:first], inner, *fields[first + 1 :]))
        case ArrayKind() as array, "axis" if not declared.fixed_rank:
            return replace(array, rank=array.rank + 1)
        case ArrayKind() as array, "integer" if declared.dtype is None:
            return replace(array, dtype="i64")
        case ArrayKind(), int(count) if declared.dtype is None:
            return TupleKind((kind,) * count)
    return kind
