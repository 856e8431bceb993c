"""A stand-in for NVIDIA's driver, which records its calls and runs launches in the simulator.

Each call is first bound to the signature of the real function in `cuda.bindings`. Handles and statuses have
that library's own classes, and the rules of the driver's manual that einc relies on are asserted.
"""

import ctypes
import inspect
from contextlib import contextmanager
from functools import cache, lru_cache
from types import SimpleNamespace
from unittest import mock

import numpy as np
from cuda import bindings
from cuda.bindings import driver as real

from einc.runtime.cuda import driver
from einc.runtime.cuda.simulation.programs import Program

SUCCESS = real.CUresult.CUDA_SUCCESS
_ATTRIBUTES = real.CUdevice_attribute
_SHARED_BY_DEFAULT, _ALIGNMENT = 48 * 1024, 256


class StandIn:
    """`launches` holds the name, blocks, threads and stream of each. `backward` turns all threads round."""

    def __init__(self, processors=4, shared_bytes=227 * 1024, memory=2**30, devices=2, capability=(9, 0)):
        self.attributes = {
            _ATTRIBUTES.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: processors,
            _ATTRIBUTES.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: shared_bytes,
            _ATTRIBUTES.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: capability[0],
            _ATTRIBUTES.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: capability[1],
        }
        self.processors, self.shared_bytes, self.memory, self.devices = (
            processors,
            shared_bytes,
            memory,
            devices,
        )
        self.calls, self.launches, self.backward = [], [], False
        # By address: the array behind it, its size and its device.
        self.allocations = {}
        self._contexts, self._functions, self._started = [], [], False

    @contextmanager
    def installed(self):
        functions = {name: self._held_to(name) for name in dir(self) if name.startswith("cu")}
        enumerations = {name: value for name, value in vars(real).items() if isinstance(value, type)}
        _forget_devices()
        try:
            with mock.patch.object(bindings, "driver", SimpleNamespace(**functions, **enumerations)):
                yield self
        finally:
            _forget_devices()

    def _held_to(self, name):
        signature, own = _signature(name), getattr(self, name)

        def function(*arguments, **keywords):
            given = signature.bind(*arguments, **keywords).arguments
            assert self._started or name == "cuInit"
            self.calls.append(name)
            result = own(**given)
            return (
                result if isinstance(result, tuple) else (SUCCESS,) if result is None else (SUCCESS, result)
            )

        return function

    @property
    def device(self):
        assert self._contexts, "no context is current"
        return self._contexts[-1]

    def adopt(self, array, device=0):
        """Lets kernels reach the memory of an array of the host, as if it were on a device."""
        self.allocations[array.ctypes.data] = array, array.nbytes, device

    def _region(self, address, count):
        (found,) = [
            d for start, (_, size, d) in self.allocations.items() if start <= address <= start + size - count
        ]
        return found

    def cuInit(self, Flags):
        assert Flags == 0
        self._started = True
        return None if self.devices else (real.CUresult.CUDA_ERROR_NO_DEVICE,)

    def cuDeviceGet(self, ordinal):
        return (
            real.CUdevice(ordinal)
            if ordinal < self.devices
            else (real.CUresult.CUDA_ERROR_INVALID_DEVICE, None)
        )

    def cuDeviceGetAttribute(self, attrib, dev):
        assert isinstance(attrib, _ATTRIBUTES) and isinstance(dev, real.CUdevice)
        return self.attributes[attrib]

    def cuDevicePrimaryCtxRetain(self, dev):
        return real.CUcontext(int(dev) + 1)

    def cuCtxPushCurrent(self, ctx):
        assert isinstance(ctx, real.CUcontext)
        self._contexts.append(int(ctx) - 1)

    def cuCtxPopCurrent(self):
        return real.CUcontext(self._contexts.pop() + 1)

    def cuCtxGetCurrent(self):
        return real.CUcontext(self._contexts[-1] + 1 if self._contexts else 0)

    def cuCtxGetDevice(self):
        return real.CUdevice(self.device)

    def cuCtxSynchronize(self):
        assert self._contexts

    def cuStreamSynchronize(self, hStream):
        assert self._contexts and real.CUstream(hStream) is not None

    def cuPointerGetAttribute(self, attribute, ptr):
        assert attribute is real.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return self._region(ptr, 1)

    def cuMemAllocAsync(self, bytesize, hStream):
        assert 0 < bytesize < 2**64 and isinstance(hStream, int)
        if bytesize + sum(size for _, size, _ in self.allocations.values()) > self.memory:
            return real.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
        # Fresh memory holds NaN, or -1.
        raw = np.full(bytesize + _ALIGNMENT, 255, np.uint8)
        address = raw.ctypes.data + -raw.ctypes.data % _ALIGNMENT
        self.allocations[address] = raw, bytesize, self.device
        return real.CUdeviceptr(address)

    def cuMemFreeAsync(self, dptr, hStream):
        assert self.allocations.pop(dptr)[2] == self.device

    def cuMemsetD8Async(self, dstDevice, uc, N, hStream):
        assert self._region(dstDevice, N) == self.device
        ctypes.memset(dstDevice, uc, N)

    def cuMemcpyHtoDAsync(self, dstDevice, srcHost, ByteCount, hStream):
        assert self._region(dstDevice, ByteCount) == self.device
        ctypes.memmove(dstDevice, srcHost, ByteCount)

    def cuMemcpyDtoHAsync(self, dstHost, srcDevice, ByteCount, hStream):
        assert self._region(srcDevice, ByteCount) == self.device
        ctypes.memmove(dstHost, srcDevice, ByteCount)

    def cuModuleLoadData(self, image):
        assert isinstance(image, bytes) and image.endswith(b"\0")
        self._functions.append(
            {"program": _decoded(image), "device": self.device, "shared": _SHARED_BY_DEFAULT}
        )
        return real.CUmodule(len(self._functions))

    def cuModuleGetFunction(self, hmod, name):
        assert (
            isinstance(hmod, real.CUmodule)
            and name == self._functions[int(hmod) - 1]["program"].name.encode()
        )
        return real.CUfunction(int(hmod))

    def cuFuncSetAttribute(self, hfunc, attrib, value):
        assert attrib is real.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        assert isinstance(hfunc, real.CUfunction) and value <= self.shared_bytes
        self._functions[int(hfunc) - 1]["shared"] = max(value, _SHARED_BY_DEFAULT)

    def cuLaunchKernel(self, extra, **given):
        assert extra == 0
        self._launch(together=False, **given)

    def cuLaunchCooperativeKernel(self, **given):
        assert given["gridDimX"] <= self.processors, "the blocks may not all run at once"
        self._launch(together=True, **given)

    def _launch(self, f, gridDimX, blockDimX, sharedMemBytes, hStream, kernelParams, together, **other_axes):
        function = self._functions[int(f) - 1]
        program = function["program"]
        assert isinstance(f, real.CUfunction) and function["device"] == self.device
        assert other_axes == dict.fromkeys(["gridDimY", "gridDimZ", "blockDimY", "blockDimZ"], 1)
        assert (
            0 < gridDimX < 2**31
            and 0 < blockDimX <= program.most_threads
            and 0 <= sharedMemBytes <= function["shared"]
        )
        values = program.values_at(kernelParams)
        regions = [
            (start, size) for start, (_, size, device) in self.allocations.items() if device == self.device
        ]
        self.launches.append((program.name, gridDimX, blockDimX, hStream))
        program.run((gridDimX, blockDimX, sharedMemBytes), values, regions, together, self.backward)


@lru_cache(64)
def _decoded(image):
    return Program(image[:-1].decode())


@cache
def _signature(name):
    return inspect.signature(getattr(real, name))


def _forget_devices():
    driver._api.cache_clear()
    driver.device.cache_clear()
