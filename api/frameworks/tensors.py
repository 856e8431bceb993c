"""PyTorch tensors in and out."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch.autograd import forward_ad

from einc.calls import Argument, Call
from einc.frameworks.precision import narrow_type, narrowed
from einc.frameworks.torch_operator import TORCH_TYPES, Operand, applied
from einc.operations import Operation, operation_of
from einc.runtime.arrays import Place, real_array
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.foreign import Foreign
from einc.runtime.structures import mapped

_NUMPY_TYPES = {
    **{TORCH_TYPES[name]: dtype for name, dtype in NUMPY_TYPES.items()},
    **{
        vars(torch)[name]: np.dtype(name)
        for name in ("uint16", "uint32", "uint64", "complex64", "complex128")
    },
    **dict.fromkeys([torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2], np.dtype("f4")),
}


def describe(tensor: torch.Tensor | torch.SymInt | torch.SymFloat, place: Place) -> Foreign:
    """The symbolic numbers are what Python's become while `torch.compile` traces."""
    if isinstance(tensor, torch.SymInt):
        return Foreign(tensor, np.dtype(np.int64), (), lambda value, _: np.array(int(value)), weak=True)
    if isinstance(tensor, torch.SymFloat):
        held = scalar(1, torch.float64) * cast(float, tensor)
        return Foreign(held, np.dtype(np.float64), (), lambda *_: np.array(float(tensor)), weak=True)
    if tensor.device.type not in ("cpu", "cuda", "meta"):
        raise place.refusal(f"is on the device `{tensor.device}`", "pass `x.cpu()`", code="unsupported")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise place.refusal("is a sparse, nested or quantized tensor", "pass a dense one", code="unsupported")
    if tensor.dtype not in _NUMPY_TYPES:
        raise place.refusal(f"is a tensor of `{tensor.dtype}`", "convert it first, as in `x.float()`")
    dtype = real_array(np.empty(0, _NUMPY_TYPES[tensor.dtype]), place, floats_wanted=False).dtype
    return Foreign(tensor, dtype, tuple(tensor.shape), _cells, on_gpu=tensor.is_cuda)


def from_numpy(array: np.ndarray, place: Place) -> torch.Tensor:
    # PyTorch has no read-only tensors.
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def run(call: Call) -> Any:
    inputs = list(map(operand, call.inputs))
    if device := next((x.device for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda), None):
        # NumPy's arrays and Python's lists are copied there.
        inputs = [
            x.to(device)
            if isinstance(x, torch.Tensor) and x.ndim and not isinstance(each.array, Foreign)
            else x
            for x, each in zip(inputs, call.inputs, strict=True)
        ]
    return result_of(operation_of(call.code), inputs, narrow_type(call))


def result_of(operation: Operation, inputs: Sequence[Operand], narrow: torch.dtype | None) -> Any:
    structure, outputs = applied(operation, inputs)
    result = mapped(outputs.__getitem__, structure)
    if not narrow:
        return result
    wide = TORCH_TYPES[operation.code.signature.float_type]
    return narrowed(
        result, operation.code, lambda tensor: tensor.to(narrow) if tensor.dtype == wide else tensor
    )


def operand(argument: Argument) -> Operand:
    array, is_float = argument.array, argument.dtype in ("f32", "f64")
    if not isinstance(array, Foreign):
        if array.ndim:
            return from_numpy(array, argument.place)
        return scalar(array.item(), TORCH_TYPES[argument.dtype]) if is_float else int(array)
    if isinstance(array.value, torch.SymInt):
        is_size = argument.dtype == "i64"
        return (
            cast(int, array.value)
            if is_size
            else scalar(array.value, torch.float64 if is_float else torch.int64)
        )
    # Floats are converted here, where autograd sees it. The operator checks that integers fit.
    tensor: torch.Tensor = array.value.to(TORCH_TYPES[argument.dtype]) if is_float else array.value
    return tensor.contiguous()


def scalar(value: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.scalar_tensor(value, dtype=dtype, device="cpu")


def _cells(tensor: torch.Tensor, place: Place) -> np.ndarray:
    if tensor.requires_grad and torch.is_grad_enabled():
        hint = "pass it as an argument of its own, stack a list with `torch.stack`, or pass `x.detach()`"
        raise place.refusal(
            "holds a tensor that requires grad, where none can flow", hint, code="unsupported"
        )
    if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
        raise place.refusal("holds a tensor with a tangent, which would be lost", code="unsupported")
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    try:
        return (tensor.float() if is_narrow else tensor).numpy(force=True)
    except (RuntimeError, TypeError):
        raise place.refusal("is a tensor whose values cannot be read", code="unsupported") from None
