"""Borrows the cells of another library's array, through `__cuda_array_interface__` or DLPack."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from einc.runtime.arrays import Place
from einc.runtime.cuda import dlpack
from einc.runtime.cuda.arrays import View
from einc.runtime.cuda.driver import DEFAULT_STREAM, Device, device, device_at


@dataclass(frozen=True)
class Lent:
    """The cells are ready for work on `stream` or, if that is None, on any. An empty array may be nowhere."""

    view: View
    device: Device | None
    stream: int | None


def lent(array: Any, place: Place) -> Lent:
    """An interface that names no stream may come before the cells are ready, as JAX's does. DLPack waits."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface and (interface.get("stream") or not hasattr(array, "__dlpack__")):
        if interface.get("mask") is not None:
            raise place.refusal("is a masked array", "fill the gaps first")
        address, shape, strides = interface["data"][0], tuple(interface["shape"]), interface.get("strides")
        view = View(array, address, shape, np.dtype(interface["typestr"]), strides and tuple(strides))
        return Lent(view, None if 0 in shape else device_at(address), interface.get("stream"))
    capsule = array.__dlpack__(stream=DEFAULT_STREAM)
    tensor = dlpack.tensor_in(capsule)
    if (dtype := tensor.dtype) is None:
        raise place.refusal("has an element type that NumPy lacks", "convert it to f32 first")
    strides = tuple(n * dtype.itemsize for n in tensor.strides[: tensor.ndim]) if tensor.strides else None
    view = View(capsule, tensor.data + tensor.byte_offset, tuple(tensor.shape[: tensor.ndim]), dtype, strides)
    return Lent(view, device(tensor.device_id), DEFAULT_STREAM)
