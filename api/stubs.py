"""The Python files of a built package: `__init__.py` and its type stub."""

from collections.abc import Mapping, Sequence

from einc.python_signature import python_signature
from einc.runtime.abi import Manifest
from einc.runtime.binding import python_name
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import Declaration, Parameter, Structure

_STUB_HEAD = """\
import typing as _typing

import einc as _einc
import numpy as _np
import numpy.typing as _npt
"""
_NUMPY_SCALARS = "_np.floating | _np.integer"
_SCALAR_TYPES = {
    **dict.fromkeys(("i8", "u8", "i16", "i32", "i64"), "int | _np.integer"),
    **dict.fromkeys(("float", "f32", "f64"), f"float | {_NUMPY_SCALARS}"),
    "bool": "bool | _np.bool",
}


def init_text(file_name: str, kernels: Sequence[str]) -> str:
    doc = f"The kernels of {file_name}. Written by `einc build`."
    return (
        f"{doc!r}\n\n"
        "import einc as _einc\n\n"
        f"__all__ = {[python_name(name) for name in kernels]!r}\n"
        "globals().update(vars(_einc.load(__path__[0])))\n"
    )


def stub_text(declarations: Mapping[str, Declaration], built: Mapping[str, Sequence[Manifest]]) -> str:
    """`built` holds the manifests of each kernel's compilations, which tell what it returns."""
    return "\n".join([_STUB_HEAD, *(_kernel_stub(d, built[name]) for name, d in declarations.items())])


def _kernel_stub(declaration: Declaration, manifests: Sequence[Manifest]) -> str:
    name = python_name(declaration.name)
    shown = python_signature(declaration).parameters.values()
    receiver = "self"
    while any(parameter.name == receiver for parameter in shown):
        receiver += "_"
    parameters = [receiver]
    for python, declared in zip(shown, declaration.parameters, strict=True):
        if python.kind is python.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        optional = "" if declared.default is None else " = ..."
        parameters.append(f"{python.name}: {_parameter_type(declared)}{optional}")
    # With an untyped parameter, other arguments give results of other ranks.
    results = {_result_type(manifest.result, manifest) for manifest in manifests}
    is_known = len(results) == 1 and all(p.fixed_rank and not p.const for p in declaration.parameters)
    result = results.pop() if is_known else "_typing.Any"
    body = repr(declaration.doc) if declaration.doc else "..."
    return (
        f"class _Kernel_{name}(_einc.Kernel):\n"
        f"    def __call__({', '.join(parameters)}) -> {result}:  # type: ignore[override, unused-ignore]\n"
        f"        {body}\n\n"
        f"{name}: _Kernel_{name}\n"
    )


def _parameter_type(parameter: Parameter) -> str:
    if parameter.called:
        given = "_einc.Kernel"
    elif parameter.fields:
        given = f"tuple[{', '.join(map(_parameter_type, parameter.fields))}]"
    elif parameter.dtype is None:
        return "_typing.Any"
    elif parameter.fixed_rank and parameter.rank == 0:
        given = _SCALAR_TYPES[parameter.dtype]
    else:
        given = "_npt.ArrayLike"
    return f"{given} | None" if parameter.default == "none" else given


def _result_type(structure: Structure, manifest: Manifest) -> str:
    match structure:
        case int(number):
            dtype = NUMPY_TYPES[manifest.outputs[number].dtype]
            element = "_np.floating" if dtype.kind == "f" else f"_np.{dtype.name}"
            return f"_npt.NDArray[{element}]" if manifest.outputs[number].rank else element
        case tuple():
            return f"tuple[{', '.join(_result_type(item, manifest) for item in structure) or '()'}]"
        case dict():
            return "dict[str, _typing.Any]"
        case str():
            return "str"
        case None:
            return "None"
