"""Floats of 16 bits or fewer are computed in f32, and go back in their own type."""

from collections.abc import Callable
from typing import Any

from einc.calls import Call, Code
from einc.runtime.foreign import Foreign
from einc.runtime.structures import mapped
from einc.runtime.transforms import Forward, Streamed


def narrow_type(call: Call) -> Any:
    """The framework's narrow type, if all the float arrays among the arguments have it; else None.

    Scalars have a say only where there are no arrays.
    """
    arguments = [argument.array for argument in call.inputs[: len(call.code.signature.inputs())]]
    floats = [x for x in arguments if x.dtype.kind == "f" and (x.ndim or isinstance(x, Foreign))]
    types = {
        x.value.dtype if isinstance(x, Foreign) else None for x in [x for x in floats if x.ndim] or floats
    }
    only = types.pop() if len(types) == 1 else None
    return only if only is not None and only.itemsize < 4 else None


def narrowed(result: Any, code: Code, cast: Callable[[Any], object]) -> Any:
    """What is handed on to a later call keeps its precision."""
    if any(isinstance(transform, Forward | Streamed) for transform in code.signature.transforms):
        return mapped(cast, result[0]), result[1]
    return mapped(cast, result)
