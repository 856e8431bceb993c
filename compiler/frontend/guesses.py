"""A signature for a kernel with no arguments yet: the lowest ranks that work, and integers where needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from einc.compiler.frontend.kernel import Kernel
from einc.compiler.frontend.modules import Module
from einc.compiler.frontend.parts import Parts
from einc.compiler.frontend.system import Lack
from einc.runtime.errors import EincError
from einc.runtime.signature import ArrayKind, ConstantKind, Kind, Parameter, Signature, TupleKind

_TRIES_FOR_EACH_PARAMETER = 8


@dataclass(frozen=True)
class Guess:
    """`needs_constant` says that it fails for want of a function, a string or another such argument."""

    signature: Signature
    needs_constant: bool = False


def default_signature(module: Module, kernel: str, float_type: Literal["f32", "f64"] = "f64") -> Signature:
    return guess(module, kernel, float_type).signature


def guess(
    module: Module, kernel: str, float_type: Literal["f32", "f64"] = "f64", without: Parts = frozenset()
) -> Guess:
    """Elaborate, and change the argument that an error points to. Failing all, what got furthest."""
    parameters = {each.name: each for each in module.declarations[kernel].parameters}
    required = [each for each in parameters.values() if each.default is None]
    optional = [each for each in parameters.values() if each.default == "none" and each.dtype]
    first = Signature(kernel, tuple((each.name, _first(each, float_type)) for each in required), float_type)
    if all(map(_is_settled, required)) and not optional:
        return Guess(first)
    pending, progress, needs_constant = [first], dict[Signature, int](), False
    while pending and len(progress) <= _TRIES_FOR_EACH_PARAMETER * len(required) + len(optional):
        signature = pending.pop()
        if signature in progress:
            continue
        attempt = Kernel(module, signature, without)
        try:
            attempt.program()
        except EincError as failure:
            progress[signature] = len(attempt.system.visited)
            if failure.code == "limit":
                break
            suspects = attempt.system.suspects
            lacking = (parameters[label.split(".")[0]] for label, lack in suspects if lack == "constant")
            needs_constant |= any(parameter.dtype is None for parameter in lacking)
            # An error need not point to the argument that is absent or lacks an axis, so those come last.
            if failure.code == "assertion" and signature == first:
                pending += (_also_given(signature, each, parameters) for each in reversed(optional))
            if failure.code in ("shape-mismatch", "assertion"):
                unblamed: list[tuple[str, Lack]] = [(name, "axis") for name, _ in signature.arguments]
                pending[:0] = _mended(signature, parameters, unblamed)
            pending += _mended(signature, parameters, suspects)
        else:
            return Guess(signature)
    return Guess(max(progress, key=progress.__getitem__), needs_constant)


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


def _also_given(signature: Signature, added: Parameter, parameters: dict[str, Parameter]) -> Signature:
    kinds = dict(signature.arguments) | {added.name: _first(added, signature.float_type)}
    return replace(signature, arguments=tuple((name, kinds[name]) for name in parameters if name in kinds))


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
        case TupleKind(fields), _ if path:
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
