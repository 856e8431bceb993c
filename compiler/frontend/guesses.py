"""A signature for a kernel that has no arguments yet: the lowest ranks that work, and integers where needed."""

from typing import Literal

from einc.compiler.frontend.modules import Module
from einc.runtime.signature import ArrayKind, Kind, Parameter, Signature


def default_signature(module: Module, kernel: str, float_type: Literal["f32", "f64"] = "f64") -> Signature:
    parameters = module.declarations[kernel].parameters
    kinds = {each.name: _first_guess(each, float_type) for each in parameters if each.default is None}
    return Signature(kernel, tuple(kinds.items()), float_type)


def _first_guess(parameter: Parameter, float_type: Literal["f32", "f64"]) -> Kind:
    dtype = float_type if parameter.dtype is None or parameter.dtype == "float" else parameter.dtype
    return ArrayKind(dtype, parameter.rank)
