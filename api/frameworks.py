"""PyTorch tensors and JAX arrays in, and the same kind out.

Neither library is imported here: an argument can only be theirs if the caller has imported them.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from einc.runtime.arrays import Place, converted
from einc.runtime.dtypes import nearest


@dataclass(frozen=True)
class Framework:
    module: str
    array_class: str
    to_numpy: Callable[[Any, Place], np.ndarray]
    from_numpy: Callable[[np.ndarray, Place], object]


def _from_torch(tensor: Any, place: Place) -> np.ndarray:
    torch = sys.modules["torch"]
    if tensor.requires_grad:
        hint = "gradients do not flow through kernels; pass `x.detach()` if none is needed"
        raise place.refusal("is a tensor that requires grad", hint, code="unsupported")
    if tensor.device.type != "cpu":
        raise place.refusal(f"is on the device `{tensor.device}`", "pass `x.cpu()`", code="unsupported")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise place.refusal("is a sparse, nested or quantized tensor", "pass a dense one", code="unsupported")
    # NumPy has no bfloat16.
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    try:
        array: np.ndarray = (tensor.float() if narrow else tensor).numpy(force=True)
    except (RuntimeError, TypeError):
        raise place.refusal("is a tensor whose values cannot be read", code="unsupported") from None
    return array


def _to_torch(array: np.ndarray, place: Place) -> object:
    return sys.modules["torch"].from_numpy(array)


def _from_jax(array: Any, place: Place) -> np.ndarray:
    if isinstance(array, sys.modules["jax"].core.Tracer):
        hint = "call the kernel outside `jax.jit`, `jax.grad` and `jax.vmap`"
        raise place.refusal("is being traced by JAX", hint, code="unsupported")
    if any(device.platform != "cpu" for device in array.devices()):
        raise place.refusal("is a JAX array that is not on the CPU", code="unsupported")
    return np.asarray(array)


def _to_jax(array: np.ndarray, place: Place) -> object:
    jax = sys.modules["jax"]
    # Unless told otherwise JAX keeps 32 bits, and would wrap a larger integer without a word.
    held = nearest(np.dtype(jax.dtypes.canonicalize_dtype(array.dtype)))
    return jax.device_put(converted(array, held, place), jax.devices("cpu")[0])


_FRAMEWORKS = (
    Framework("torch", "Tensor", _from_torch, _to_torch),
    Framework("jax", "Array", _from_jax, _to_jax),
)


def framework_of(value: object) -> Framework | None:
    for framework in _FRAMEWORKS:
        # Another thread may be half-way through importing the library.
        array_class = getattr(sys.modules.get(framework.module), framework.array_class, ())
        if isinstance(value, array_class):
            return framework
    return None


def wrapped(result: object, framework: Framework, place: Place) -> object:
    """A kernel's result with each array and scalar as the framework's own."""
    match result:
        case dict():
            return {name: wrapped(item, framework, Place(name, place.span)) for name, item in result.items()}
        case tuple():
            return tuple(wrapped(item, framework, place) for item in result)
        case np.ndarray() | np.generic():
            return framework.from_numpy(np.asarray(result), place)
        case _:
            return result
