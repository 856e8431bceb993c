"""JAX arrays in and out."""

from typing import Any

import jax
import numpy as np

from einc.calls import Call
from einc.runtime.arrays import Place, converted, real_array
from einc.runtime.dtypes import nearest
from einc.runtime.foreign import Foreign
from einc.runtime.structures import mapped


def describe(array: jax.Array, place: Place) -> Foreign:
    cells = _cells(array, place)
    return Foreign(array, cells.dtype, cells.shape, _cells)


def run(call: Call) -> Any:
    place = Place(call.code.signature.kernel, call.code.declaration.span)
    return mapped(lambda array: from_numpy(np.asarray(array), place), call.run_on_host())


def _cells(array: jax.Array, place: Place) -> np.ndarray:
    if isinstance(array, jax.core.Tracer):
        hint = "call the kernel outside `jax.jit`, `jax.grad` and `jax.vmap`"
        raise place.refusal("is being traced by JAX", hint, code="unsupported")
    if any(device.platform != "cpu" for device in array.devices()):
        raise place.refusal("is a JAX array that is not on the CPU", code="unsupported")
    return real_array(array, place, floats_wanted=False)


def from_numpy(array: np.ndarray, place: Place) -> object:
    # Unless told otherwise JAX keeps 32 bits, and would wrap a larger integer without a word.
    held = nearest(np.dtype(jax.dtypes.canonicalize_dtype(array.dtype)))
    return jax.device_put(converted(array, held, place), jax.devices("cpu")[0])
