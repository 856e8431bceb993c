"""The libraries whose arrays a kernel takes and returns, and the module that serves each.

None is imported here: an argument can only be theirs if the caller has imported them.
"""

import sys
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from einc.runtime.arrays import Place
from einc.runtime.foreign import Foreign, cells
from einc.runtime.structures import mapped

if TYPE_CHECKING:
    from einc.calls import Call


class Bridge(Protocol):
    """What the module that serves a library defines."""

    def describe(self, value: Any, place: Place) -> Foreign: ...

    def from_numpy(self, array: np.ndarray, place: Place) -> object: ...

    def run(self, call: "Call") -> Any:
        """The result, as the library's arrays. The inputs are its own and NumPy's."""


@dataclass(frozen=True)
class Framework:
    arrays: str
    module: str
    array_class: str
    bridge_module: str

    @property
    def bridge(self) -> Bridge:
        return cast(Bridge, import_module(self.bridge_module))

    def to_numpy(self, value: object, place: Place) -> np.ndarray:
        return cells(self.bridge.describe(value, place), place)


TORCH = Framework("PyTorch tensors", "torch", "Tensor", "einc.frameworks.tensors")
JAX = Framework("JAX arrays", "jax", "Array", "einc.frameworks.jax_arrays")
_FRAMEWORKS = (TORCH, JAX)


def framework_of(value: object) -> Framework | None:
    for framework in _FRAMEWORKS:
        # Another thread may be half-way through importing the library.
        array_class = getattr(sys.modules.get(framework.module), framework.array_class, ())
        if isinstance(value, array_class):
            return framework
    return None


def wrapped(result: object, framework: Framework, place: Place) -> Any:
    """A result with each of NumPy's arrays and scalars as the framework's own."""
    return mapped(lambda array: framework.bridge.from_numpy(np.asarray(array), place), result)
