"""PyTorch tensors in and out."""

from typing import Any

import numpy as np
import torch

from einc.calls import Call
from einc.runtime.arrays import Place
from einc.runtime.foreign import Foreign
from einc.runtime.structures import mapped


def describe(tensor: torch.Tensor, place: Place) -> Foreign:
    array = _cells(tensor, place)
    return Foreign(tensor, array.dtype, array.shape, _cells)


def from_numpy(array: np.ndarray, place: Place) -> torch.Tensor:
    return torch.from_numpy(array)


def run(call: Call) -> Any:
    return mapped(lambda array: torch.from_numpy(np.asarray(array)), call.run_on_host())


def _cells(tensor: torch.Tensor, place: Place) -> np.ndarray:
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
        return (tensor.float() if narrow else tensor).numpy(force=True)
    except (RuntimeError, TypeError):
        raise place.refusal("is a tensor whose values cannot be read", code="unsupported") from None
