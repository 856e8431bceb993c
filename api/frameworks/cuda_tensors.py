"""PyTorch's CUDA tensors through a kernel, on its current stream and in its allocator's memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from einc.runtime.abi import Port
from einc.runtime.arrays import Place, converted
from einc.runtime.cuda.arrays import View
from einc.runtime.cuda.calls import CudaExecutable
from einc.runtime.cuda.driver import DEFAULT_STREAM, Device, device
from einc.runtime.cuda.errors import on_two_devices
from einc.runtime.dtypes import NUMPY_TYPES

_TORCH_TYPES: dict[np.dtype, torch.dtype] = {dtype: vars(torch)[dtype.name] for dtype in NUMPY_TYPES.values()}


def on_device(executable: CudaExecutable, operands: Sequence[torch.Tensor | int]) -> list[torch.Tensor]:
    """As in PyTorch's own operators, only scalars may be on the CPU."""
    ports = executable.manifest.inputs
    places = {
        x.device: Place(port.name, port.span)
        for x, port in zip(operands, ports, strict=True)
        if isinstance(x, torch.Tensor) and (x.ndim or x.is_cuda)
    }
    if len(places) > 1:
        raise on_two_devices(*((place, f"`{where}`") for where, place in list(places.items())[:2]))
    (where,) = places
    allocator = _Caching(
        device(where.index), torch.cuda.current_stream(where).cuda_stream or DEFAULT_STREAM, where
    )
    return [view.owner for view in executable.on_device(list(map(_input, operands, ports)), allocator)]


def _input(operand: torch.Tensor | int, port: Port) -> View | np.ndarray:
    """Integers that might not fit are checked on the host."""
    dtype = NUMPY_TYPES[port.dtype]
    if not isinstance(operand, torch.Tensor):
        return np.array(operand, dtype)
    wanted = _TORCH_TYPES[dtype]
    fits = operand.dtype == wanted or (port.dtype == "i64" and operand.dtype in _TORCH_TYPES.values())
    if not (fits and operand.ndim):
        return converted(operand.numpy(force=True), port.dtype, Place(port.name, port.span))
    tensor = operand.to(wanted).resolve_neg().contiguous()
    return View(tensor, tensor.data_ptr(), tuple(tensor.shape), dtype)


@dataclass(frozen=True)
class _Caching:
    device: Device
    stream: int
    where: torch.device

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> View:
        try:
            tensor = torch.empty(shape, dtype=_TORCH_TYPES[dtype], device=self.where)
        except torch.OutOfMemoryError:
            raise MemoryError from None
        return View(tensor, tensor.data_ptr(), shape, dtype)
