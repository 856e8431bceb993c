"""The libraries whose arrays a kernel takes and returns, and the module that serves each.

None is imported here: an argument can only be theirs if the caller has imported them.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from operator import methodcaller
from typing import Any, Protocol, cast

import numpy as np

from einc.runtime.arrays import Place
from einc.runtime.foreign import Foreign, cells
from einc.runtime.structures import mapped


class Bridge(Protocol):
    """What the module that serves a library defines."""

    def describe(self, value: Any, place: Place) -> Foreign: ...

    def from_numpy(self, array: np.ndarray, place: Place) -> object: ...

    def run(self, call: Any) -> Any:
        """The result of a `Call`, as the library's arrays. One input or more is its own, the rest NumPy's."""


def _itself(array: object) -> object:
    return array


def _copied_on_the_gpu(array: object) -> object:
    return import_module(CUDA.bridge_module).copied(array)


@dataclass(frozen=True)
class Framework:
    """`copy` gives an array that does not change when its argument does. `detach` cuts off its gradient."""

    arrays: str
    module: str
    array_classes: tuple[str, ...]
    bridge_module: str
    copy: Callable[[Any], Any] = _itself
    detach: Callable[[Any], Any] = _itself

    @property
    def bridge(self) -> Bridge:
        return cast(Bridge, import_module(self.bridge_module))

    def to_numpy(self, value: object, place: Place) -> np.ndarray:
        return cells(self.bridge.describe(value, place), place)


TORCH = Framework(
    "PyTorch tensors",
    "torch",
    ("Tensor", "SymInt", "SymFloat"),
    "einc.frameworks.tensors",
    methodcaller("clone"),
    methodcaller("detach"),
)
JAX = Framework("JAX arrays", "jax", ("Array",), "einc.frameworks.jax_arrays")
DASK = Framework("Dask arrays", "dask.array", ("Array",), "einc.streams.dask_arrays")
CUPY = Framework("CuPy arrays", "cupy", ("ndarray",), "einc.frameworks.cupy_arrays", methodcaller("copy"))
CUDA = Framework("CUDA arrays", "", (), "einc.frameworks.cuda_arrays", _copied_on_the_gpu)
_FRAMEWORKS = (TORCH, JAX, DASK, CUPY)
# DLPack's numbers for a GPU's own memory and for managed memory.
_CUDA_DEVICES = (2, 13)


def framework_of(value: object) -> Framework | None:
    for framework in _FRAMEWORKS:
        # Another thread may be half-way through importing the library.
        module = sys.modules.get(framework.module)
        if module and any(isinstance(value, getattr(module, name, ())) for name in framework.array_classes):
            return CUDA if framework is JAX and hasattr(value, "__cuda_array_interface__") else framework
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _CUDA_DEVICES:
        return CUDA
    return CUDA if hasattr(value, "__cuda_array_interface__") else None


def detached(value: object) -> object:
    framework = framework_of(value)
    return framework.detach(value) if framework else value


def wrapped(result: object, framework: Framework, place: Place) -> Any:
    """A result with each of NumPy's arrays and scalars as the framework's own."""
    return mapped(lambda array: framework.bridge.from_numpy(np.asarray(array), place), result)
