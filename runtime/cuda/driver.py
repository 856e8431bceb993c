"""The few calls of NVIDIA's driver that einc makes.

They use each device's primary context, as PyTorch, CuPy and JAX do, so addresses and streams are common to
all. A stream is its handle as an integer.
"""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from einc.runtime.cuda.bundles import Kernel
from einc.runtime.cuda.errors import device_error, missing_extra

# The handle of the legacy default stream. DLPack and `__cuda_array_interface__` use the same number.
DEFAULT_STREAM = 1

_USE_THE_CPU = 'or run on the CPU, with `k.options(target="cpu")` and arrays on the host'
_NEWER_DRIVER = (
    "the NVIDIA driver is too old for this code",
    "install release 580 or later, which has CUDA 13",
)
_NO_DRIVER = "there is no NVIDIA driver on this machine", f"install one, {_USE_THE_CPU}"
_PROBLEMS = {
    "CUDA_ERROR_NO_DEVICE": (
        "no NVIDIA GPU was found",
        f"check `nvidia-smi` and CUDA_VISIBLE_DEVICES, {_USE_THE_CPU}",
    ),
    "CUDA_ERROR_STUB_LIBRARY": _NO_DRIVER,
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": _NEWER_DRIVER,
    "CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER": _NEWER_DRIVER,
    "CUDA_ERROR_NOT_INITIALIZED": (
        "the GPU cannot be used in a process that was forked after its parent used it",
        'start processes with the method "spawn"',
    ),
}
_OLDEST = (7, 5)


@cache
def _api() -> Any:
    try:
        from cuda.bindings import driver  # type: ignore[import-untyped]
    except ImportError:
        raise missing_extra("the package cuda-bindings is not installed") from None
    try:
        started = driver.cuInit(0)
    except RuntimeError:  # it could not load libcuda
        raise device_error(*_NO_DRIVER) from None
    _checked(started)
    return driver


def _checked(outcome: tuple[Any, ...]) -> Any:
    """Each function of the bindings gives a status, and then its result if it has one."""
    status = outcome[0]
    if not status:
        return outcome[-1]
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise MemoryError
    unknown = f"the NVIDIA driver reports {status.name}", "an earlier operation on the GPU may be at fault"
    raise device_error(*_PROBLEMS.get(status.name, unknown))


class Device:
    """A GPU. Its methods may be used only while it is `current`."""

    def __init__(self, number: int) -> None:
        self.number, self._api = number, _api()
        handle, attributes = _checked(self._api.cuDeviceGet(number)), self._api.CUdevice_attribute
        processors, shared_bytes, major, minor = (
            _checked(self._api.cuDeviceGetAttribute(attribute, handle))
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                attributes.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        if (major, minor) < _OLDEST:
            message = f"GPU {number} has compute capability {major}.{minor}, and einc needs 7.5 or more"
            raise device_error(message, f"use a newer one, {_USE_THE_CPU}")
        self.geometry: tuple[int, int] = processors, shared_bytes
        self._context = _checked(self._api.cuDevicePrimaryCtxRetain(handle))

    @contextmanager
    def current(self) -> Iterator[None]:
        _checked(self._api.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    def load(self, kernel: Kernel) -> object:
        """The driver compiles the PTX, and keeps the result in a cache of its own."""
        api = self._api
        module = _checked(api.cuModuleLoadData(kernel.ptx.encode() + b"\0"))
        function = _checked(api.cuModuleGetFunction(module, kernel.name.encode()))
        # Without this a block gets 48 KiB at most. No kernel has static shared memory to take from it.
        limit = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(api.cuFuncSetAttribute(function, limit, self.geometry[1]))
        return function

    def launch(
        self,
        function: object,
        kernel: Kernel,
        geometry: tuple[int, int, int],
        stream: int,
        values: Sequence[object],
    ) -> None:
        """`geometry` is the blocks, the threads of each, and its bytes of shared memory."""
        (blocks, threads, shared_bytes), count = geometry, len(values)
        # The address of each value, and then the values. The driver copies them before it returns.
        table = (ctypes.c_uint64 * (2 * count + 1))()
        start = ctypes.addressof(table)
        struct.pack_into(
            f"={count}Q{kernel.slots}", table, 0, *range(start + 8 * count, start + 16 * count, 8), *values
        )
        arguments = function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, start
        if kernel.cooperative:
            _checked(self._api.cuLaunchCooperativeKernel(*arguments))
        else:
            _checked(self._api.cuLaunchKernel(*arguments, 0))

    def allocate(self, count: int, stream: int) -> int:
        return int(_checked(self._api.cuMemAllocAsync(count, stream)))

    def free(self, address: int, stream: int) -> None:
        _checked(self._api.cuMemFreeAsync(address, stream))

    def zero(self, address: int, count: int, stream: int) -> None:
        _checked(self._api.cuMemsetD8Async(address, 0, count, stream))

    def upload(self, address: int, array: np.ndarray, stream: int) -> None:
        """The array is in C order, and must live until the stream has finished."""
        _checked(self._api.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, stream))

    def download(self, array: np.ndarray, address: int, stream: int) -> None:
        _checked(self._api.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, stream))
        self.finish(stream)

    def finish(self, stream: int) -> None:
        _checked(self._api.cuStreamSynchronize(stream))

    def finish_all(self) -> None:
        _checked(self._api.cuCtxSynchronize())


@cache
def device(number: int) -> Device:
    try:
        return Device(number)
    except MemoryError:
        raise device_error(
            f"GPU {number} has no memory left", "free some; `nvidia-smi` shows who has it"
        ) from None


def current_device() -> Device:
    """The one that this thread last chose through any library, or else the first."""
    api = _api()
    return device(int(_checked(api.cuCtxGetDevice())) if int(_checked(api.cuCtxGetCurrent())) else 0)


def device_at(address: int) -> Device:
    api = _api()
    with current_device().current():
        return device(
            _checked(
                api.cuPointerGetAttribute(
                    api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
                )
            )
        )
