"""JAX arrays in and out."""

from typing import Any

import jax
import numpy as np

from einc.calls import Argument, Call
from einc.frameworks.jax_values import from_numpy, held_type
from einc.frameworks.precision import narrow_type, narrowed
from einc.libraries import JAX, wrapped
from einc.operations import operation_of
from einc.runtime.arrays import Place, real_array
from einc.runtime.errors import Diagnostic, error
from einc.runtime.foreign import Foreign
from einc.runtime.structures import mapped

__all__ = ["describe", "from_numpy", "run"]

_PYTHON_TYPES = {"f": np.float64, "i": np.int64}


def describe(array: jax.Array, place: Place) -> Foreign:
    if jax.numpy.issubdtype(array.dtype, jax.dtypes.extended):
        raise place.refusal(f"is a JAX array of `{array.dtype}`", "a seed is an integer")
    if not _is_traced(array) and any(device.platform != "cpu" for device in array.devices()):
        raise place.refusal("is a JAX array that is not on the CPU", code="unsupported")
    dtype = real_array(np.empty(0, array.dtype), place, floats_wanted=False).dtype
    # So `jax.jit` passes Python's numbers on.
    if jax.typeof(array).weak_type and not array.ndim and dtype.kind in _PYTHON_TYPES:
        return Foreign(array, np.dtype(_PYTHON_TYPES[dtype.kind]), (), _cells, weak=True)
    return Foreign(array, dtype, array.shape, _cells)


def run(call: Call) -> Any:
    if any(isinstance(each.array, Foreign) and _is_traced(each.array.value) for each in call.inputs):
        result = _traced(call)
    else:
        result = wrapped(
            call.run_on_host(), JAX, Place(call.code.signature.kernel, call.code.declaration.span)
        )
    if (narrow := narrow_type(call)) is None:
        return result
    wide = held_type(call.code.signature.float_type)
    return narrowed(result, call.code, lambda array: array.astype(narrow) if array.dtype == wide else array)


def _traced(call: Call) -> Any:
    from einc.frameworks.jax_primitives import applied  # it needs the compiler

    if call.code.options.target == "cuda":
        message = "JAX can trace only kernels that run on the CPU"
        hint = "call this one outside `jax.jit`, and take its gradients with `einc.grad` or `einc.vjp`"
        raise error(Diagnostic("unsupported", message, call.code.declaration.span, help=hint))
    operation = operation_of(call.code)
    outputs = applied(operation, list(map(_operand, call.inputs)), tuple(map(_known, call.inputs)))
    return mapped(outputs.__getitem__, operation.program.result)


def _operand(argument: Argument) -> jax.Array:
    if not isinstance(argument.array, Foreign):
        return from_numpy(argument.array, argument.place)
    array: jax.Array = argument.array.value
    # Floats are converted here, where JAX's derivatives see it. The call checks that integers fit.
    return array.astype(held_type(argument.dtype)) if argument.dtype in ("f32", "f64") else array


def _known(argument: Argument) -> int | float | None:
    array = argument.array
    if array.ndim or (isinstance(array, Foreign) and _is_traced(array.value)):
        return None
    value: int | float = argument.on_host().astype(held_type(argument.dtype)).item()
    return value


def _is_traced(array: object) -> bool:
    return isinstance(array, jax.core.Tracer)


def _cells(array: jax.Array, place: Place) -> np.ndarray:
    if _is_traced(array):
        hint = "stack a list with `jnp.stack`, and pass a `const` as a Python value, with `static_argnums`"
        raise place.refusal("is being traced by JAX, but its values are needed now", hint, code="unsupported")
    return real_array(array, place, floats_wanted=False)
