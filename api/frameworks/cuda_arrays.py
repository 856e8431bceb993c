"""Arrays on a GPU that speak DLPack or `__cuda_array_interface__`, whatever their library."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from einc.calls import Argument, Call
from einc.runtime.arrays import Place, real_array
from einc.runtime.cuda.arrays import Allocator, DeviceArray, DriverAllocator, View
from einc.runtime.cuda.driver import DEFAULT_STREAM, current_device
from einc.runtime.cuda.errors import on_two_devices
from einc.runtime.cuda.protocols import Lent, lent
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.foreign import Foreign
from einc.runtime.structures import mapped


def describe(array: Any, place: Place) -> Foreign:
    view = lent(array, place).view
    dtype = real_array(np.empty(0, view.dtype), place, floats_wanted=False).dtype
    return Foreign(array, dtype, view.shape, _cells, on_gpu=True)


def from_numpy(array: np.ndarray, place: Place) -> DeviceArray:
    return DeviceArray.of(array, current_device())


def copied(array: Any) -> Any:
    if hasattr(array, "copy"):
        return array.copy()
    place = Place("array", None)
    return DeviceArray.of(_cells(array, place), lent(array, place).device or current_device())


def run(call: Call) -> Any:
    """On the stream of the first array. Its library may reuse memory on another, so the call then waits."""
    loans = loans_of(call)
    first = next((loan for loan in loans.values() if loan.device), next(iter(loans.values())))
    device, stream = first.device or current_device(), first.stream or DEFAULT_STREAM
    with device.current():
        for other in {loan.stream for loan in loans.values()} - {stream, None}:
            device.finish(other or DEFAULT_STREAM)
        result = result_of(call, loans, DriverAllocator(device, stream), lambda view: view.owner)
        device.finish(stream)
    library = next(each.array.value for each in call.inputs if isinstance(each.array, Foreign))
    return mapped(partial(_like, library), result)


def loans_of(call: Call) -> dict[int, Lent]:
    """By the number of the input. All are on one device."""
    arguments = {n: each for n, each in enumerate(call.inputs) if isinstance(each.array, Foreign)}
    loans = {
        n: lent(each.array.value, each.place)
        for n, each in arguments.items()
        if isinstance(each.array, Foreign)
    }
    devices = {loan.device.number: arguments[n].place for n, loan in loans.items() if loan.device}
    if len(devices) > 1:
        raise on_two_devices(*((place, f"GPU {number}") for number, place in list(devices.items())[:2]))
    return loans


def result_of(
    call: Call, loans: dict[int, Lent], allocator: Allocator, array_of: Callable[[View], object]
) -> Any:
    executable = call.code.cuda_executable()
    inputs = [_input(argument, loans.get(number)) for number, argument in enumerate(call.inputs)]
    outputs = list(map(array_of, executable.on_device(inputs, allocator)))
    return mapped(outputs.__getitem__, executable.manifest.result)


def _input(argument: Argument, loan: Lent | None) -> View | np.ndarray:
    """An array of another type or layout is converted on the host."""
    fits = loan and loan.view.is_plain and loan.view.dtype == NUMPY_TYPES[argument.dtype]
    return loan.view if loan and fits else argument.on_host()


def _cells(array: Any, place: Place) -> np.ndarray:
    loan = lent(array, place)
    device = loan.device or current_device()
    with device.current():
        return real_array(
            loan.view.downloaded(device, loan.stream or DEFAULT_STREAM), place, floats_wanted=False
        )


def _like(example: Any, array: DeviceArray) -> object:
    """A library that follows the array API standard takes it with no copy."""
    array.hand_over()
    return (
        example.__array_namespace__().from_dlpack(array) if hasattr(example, "__array_namespace__") else array
    )
