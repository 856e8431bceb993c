"""Runs compiled kernels on a GPU.

A call waits for the device only when it must: for a check on data, for a size computed from data, or to copy
to and from the host.
"""

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn

import numpy as np

from einc.runtime.abi import MAX_FAULT_VALUES, Artifact
from einc.runtime.cuda import simulation
from einc.runtime.cuda.arrays import Allocator, DriverAllocator, View
from einc.runtime.cuda.bundles import Bundle
from einc.runtime.cuda.driver import Device, current_device
from einc.runtime.dtypes import NUMPY_TYPES, integer_range
from einc.runtime.errors import AllocationError, Diagnostic, EincError, error
from einc.runtime.signature import DType
from einc.runtime.structures import leaves, mapped

_BYTE, _I64 = np.dtype(np.uint8), np.dtype(np.int64)
_MOST_BYTES = 2**62


class CudaExecutable:
    """An artifact for the GPU. Each kernel is loaded on a device when it is first launched there."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact, self.manifest = artifact, artifact.manifest
        bundle = Bundle.decoded(artifact.object_code)
        self.kernels = bundle.kernels
        scope: dict[str, Any] = {"quot": _quotient, "rem": _remainder, "wrap": _wrapped}
        exec(bundle.host, scope)
        self._run: Callable[..., None] = scope["run"]
        self._functions: dict[tuple[Device, int], object] = {}

    def run(self, inputs: Sequence[np.ndarray], threads: int) -> Any:
        """As on the CPU: NumPy's arrays are copied to the current device, and the results back."""
        outputs = self.outputs(inputs, threads)
        return mapped(
            lambda number: outputs[number][()] if not outputs[number].ndim else outputs[number],
            self.manifest.result,
        )

    def outputs(self, inputs: Sequence[np.ndarray], threads: int) -> list[np.ndarray]:
        allocator = DriverAllocator(_simulated_device() if simulation.is_wanted() else current_device())
        views = self.on_device(inputs, allocator)
        with allocator.device.current():
            try:
                return [view.downloaded(allocator.device, allocator.stream) for view in views]
            except MemoryError:
                raise AllocationError(Diagnostic("limit", "the host has no memory for the results")) from None

    def on_device(self, inputs: Sequence[View | np.ndarray], allocator: Allocator) -> list[View]:
        """One output for each port. The inputs have their ports' types, and are aligned and in C order."""
        call = _Call(self, allocator)
        with allocator.device.current():
            try:
                self._run(call, *call.arguments(inputs))
                outputs = call.finish()
            except MemoryError as cause:
                if isinstance(cause, EincError):
                    raise
                message = f"GPU {allocator.device.number} has no memory left to run a kernel"
                raise AllocationError(
                    Diagnostic("limit", message, help="free other arrays on the device")
                ) from None
            finally:
                call.close()
            for items in self.manifest.prints:
                cells = {
                    n: outputs[n].downloaded(allocator.device, allocator.stream)[()] for n in leaves(items)
                }
                print(*mapped(cells.__getitem__, items))
        return outputs

    def function(self, device: Device, number: int) -> object:
        if (device, number) not in self._functions:
            self._functions[device, number] = device.load(self.kernels[number])
        return self._functions[device, number]


class _Call:
    """What the host code calls. An array is its address."""

    def __init__(self, executable: CudaExecutable, allocator: Allocator) -> None:
        self._executable, self._manifest, self._allocator = executable, executable.manifest, allocator
        self.device, self._stream = allocator.device, allocator.stream
        self._held: dict[int, View] = {}
        self._outputs: dict[int, View] = {}
        self._status = 0
        self._has_uploaded = False

    def arguments(self, inputs: Sequence[View | np.ndarray]) -> list[object]:
        found: list[object] = []
        for port, given in zip(self._manifest.inputs, inputs, strict=True):
            if not port.rank:
                found.append(
                    (given.downloaded(self.device, self._stream) if isinstance(given, View) else given).item()
                )
            elif isinstance(given, View):
                found += given.address, given.shape
            else:
                name = port.name.replace("{", "{{").replace("}", "}}")
                message = f"the GPU has no memory for a copy of `{name}`, which takes {{0:,}} bytes"
                view = self._empty(given.shape, given.dtype, Diagnostic("limit", message, port.span))
                self._held[view.address] = view
                if given.size:
                    self.device.upload(view.address, given, self._stream)
                    self._has_uploaded = True
                found += view.address, given.shape
        return found

    def output(self, number: int, shape: tuple[int, ...], fault: int) -> int:
        dtype = NUMPY_TYPES[self._manifest.outputs[number].dtype]
        view = self._outputs[number] = self._empty(shape, dtype, self._manifest.faults[fault - 1])
        return view.address

    def allocate(self, count: int, fault: int, zeroed: bool) -> int:
        if not count:
            return 0
        view = self._empty((count,), _BYTE, self._manifest.faults[fault - 1])
        self._held[view.address] = view
        if zeroed:
            self.device.zero(view.address, count, self._stream)
        return view.address

    def release(self, address: int) -> None:
        self._held.pop(address, None)

    def status(self) -> int:
        """Where the first check to fail leaves the number of its fault, and then the values quoted."""
        if not self._status:
            view = self._allocator.empty((1 + MAX_FAULT_VALUES,), _I64)
            self._status, self._held[view.address] = view.address, view
            self.device.zero(view.address, view.shape[0] * _I64.itemsize, self._stream)
        return self._status

    def launch(self, number: int, blocks: int, threads: int, shared_bytes: int, *values: object) -> None:
        if blocks:
            function, kernel = (
                self._executable.function(self.device, number),
                self._executable.kernels[number],
            )
            try:
                self.device.launch(function, kernel, (blocks, threads, shared_bytes), self._stream, values)
            except struct.error:
                raise error(Diagnostic("limit", "the sizes ask for more than 2 ** 63 cells")) from None

    def fetch(self, address: int) -> int:
        self._raise_any_fault()
        return int(View(None, address, (), _I64).downloaded(self.device, self._stream))

    def fail(self, fault: int, *values: int) -> NoReturn:
        self._raise_any_fault()
        raise error(self._manifest.faults[fault - 1].filled(values))

    def finish(self) -> list[View]:
        self._raise_any_fault()
        return [view for _, view in sorted(self._outputs.items())]

    def close(self) -> None:
        """Gives up all memory, which a traceback would keep. The host's arrays are then free to change."""
        self._outputs, self._held = {}, {}
        if self._has_uploaded:
            self.device.finish(self._stream)

    def _raise_any_fault(self) -> None:
        if self._status:
            fault, *values = self._held[self._status].downloaded(self.device, self._stream).tolist()
            if fault:
                raise error(self._manifest.faults[fault - 1].filled(values))

    def _empty(self, shape: tuple[int, ...], dtype: np.dtype, fault: Diagnostic) -> View:
        # Libraries refuse an empty array too, if its other extents overflow.
        count = math.prod(filter(None, shape)) * dtype.itemsize
        try:
            if count < _MOST_BYTES:
                return self._allocator.empty(shape, dtype)
        except MemoryError:
            pass
        raise AllocationError(fault.filled([count]))


@cache
def _simulated_device() -> Device:
    """Only arrays of the host go there: those on a real GPU stay with it."""
    from einc.runtime.cuda.simulation.device import SimulatedDevice

    return SimulatedDevice(0)


def _quotient(a: int, b: int) -> int:
    return 0 if b == 0 else a // b if (a < 0) == (b < 0) else -(-a // b)


def _remainder(a: int, b: int) -> int:
    return a - b * _quotient(a, b) if b else 0


def _wrapped(value: int, dtype: DType) -> int:
    if dtype == "bool":
        return value != 0
    low, high = integer_range(NUMPY_TYPES[dtype]) if dtype != "i64" else (-(2**63), 2**63 - 1)
    return (value - low) % (high - low + 1) + low
