"""Arrays in device memory: those of other libraries, and einc's own."""

import math
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from einc.runtime.cuda import dlpack
from einc.runtime.cuda.driver import DEFAULT_STREAM, Device
from einc.runtime.cuda.errors import DeviceError


@dataclass(frozen=True)
class View:
    """Cells that `owner` keeps alive. `strides` are in bytes, and None for C order."""

    owner: Any = field(repr=False)
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it is aligned and in C order."""
        size = self.dtype.itemsize
        plain = [size * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        agree = (n == 1 or a == b for n, a, b in zip(self.shape, self.strides or plain, plain, strict=True))
        return 0 in self.shape or (all(agree) and self.address % size == 0)

    def downloaded(self, device: Device, stream: int) -> np.ndarray:
        if self.is_plain:
            array = np.empty(self.shape, self.dtype)
            if array.size:
                device.download(array, self.address, stream)
            return array
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides or (), strict=False)]
        if not reaches:
            reaches = [(math.prod(self.shape) - 1) * self.dtype.itemsize]
        before = -sum(reach for reach in reaches if reach < 0)
        raw = np.empty(sum(map(abs, reaches)) + self.dtype.itemsize, np.uint8)
        device.download(raw, self.address - before, stream)
        return np.ndarray(self.shape, self.dtype, raw, before, self.strides)


class Allocator(Protocol):
    """Where a call runs, and whose memory it uses."""

    @property
    def device(self) -> Device: ...

    @property
    def stream(self) -> int: ...

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> View:
        """In C order, or a `MemoryError`. Once its owner goes, later work on the stream may reuse it."""


@dataclass(frozen=True)
class DriverAllocator:
    device: Device
    stream: int = DEFAULT_STREAM

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> View:
        array = DeviceArray(self.device, self.stream, shape, dtype)
        return View(array, array.address, shape, dtype)


class DeviceArray:
    """A result on the GPU, for arguments whose own library einc does not know.

    Any library takes it through DLPack or `__cuda_array_interface__`, and `np.asarray` copies it to the host.
    """

    def __init__(self, device: Device, stream: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype, self._device = shape, dtype, device
        count = math.prod(shape) * dtype.itemsize
        self.address = device.allocate(count, stream) if count else 0
        self._memory = _Memory(device, self.address, stream)
        if count:
            weakref.finalize(self, self._memory.free).atexit = False

    @staticmethod
    def of(array: np.ndarray, device: Device) -> "DeviceArray":
        plain = np.asarray(array, order="C")
        with device.current():
            copy = DeviceArray(device, DEFAULT_STREAM, plain.shape, plain.dtype)
            if plain.size:
                device.upload(copy.address, plain, DEFAULT_STREAM)
                device.finish(DEFAULT_STREAM)
        copy.hand_over()
        return copy

    def __repr__(self) -> str:
        return f"<einc array of {self.dtype}, of shape {self.shape}, on GPU {self._device.number}>"

    def hand_over(self) -> None:
        """Call this once the cells are complete. From then on any stream may use them."""
        self._memory.stream = None

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        data = self.address, False
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": data,
            "strides": None,
            "stream": None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._device.number

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("einc's arrays are exported only as they are")
        return dlpack.exported(self, self.address, self.shape, self.dtype, self._device.number)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an array on the GPU cannot be read without a copy")
        with self._device.current():
            return View(self, self.address, self.shape, self.dtype).downloaded(self._device, DEFAULT_STREAM)


@dataclass
class _Memory:
    """`stream` is the only one that uses it, if there is one."""

    device: Device
    address: int
    stream: int | None

    def free(self) -> None:
        # After a fork, or a failure of the device, the memory is gone anyway.
        with suppress(DeviceError), self.device.current():
            if self.stream is None:
                self.device.finish_all()
            self.device.free(self.address, self.stream or DEFAULT_STREAM)
