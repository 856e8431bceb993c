"""CuPy's arrays in and out, on its current stream and in its memory pool."""

from dataclasses import dataclass, replace
from typing import Any

import cupy  # type: ignore[import-not-found]
import numpy as np

from einc.calls import Argument, Call
from einc.frameworks.cuda_arrays import describe, loans_of, result_of
from einc.runtime.arrays import Place
from einc.runtime.cuda.arrays import View
from einc.runtime.cuda.driver import DEFAULT_STREAM, Device, device
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.foreign import Foreign

__all__ = ["describe", "from_numpy", "run"]


def from_numpy(array: np.ndarray, place: Place) -> object:
    return cupy.asarray(array)


def run(call: Call) -> Any:
    number = next(each.array.value.device.id for each in call.inputs if isinstance(each.array, Foreign))
    call = replace(call, inputs=tuple(map(_plain, call.inputs)))
    with cupy.cuda.Device(number):
        allocator = _Pool(device(number), cupy.cuda.get_current_stream().ptr or DEFAULT_STREAM)
        return result_of(call, loans_of(call), allocator, lambda view: view.owner)


def _plain(argument: Argument) -> Argument:
    """Integers that might not fit are left for the host to check."""
    array, wanted = argument.array, NUMPY_TYPES[argument.dtype]
    if not isinstance(array, Foreign) or not (wanted.kind == "f" or np.can_cast(array.dtype, wanted)):
        return argument
    with array.value.device:
        return replace(
            argument, array=replace(array, value=array.value.astype(wanted, order="C", copy=False))
        )


@dataclass(frozen=True)
class _Pool:
    device: Device
    stream: int

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> View:
        # CuPy's `OutOfMemoryError` is a `MemoryError`.
        array = cupy.empty(shape, dtype)
        return View(array, array.data.ptr, shape, dtype)
