"""A small GPU whose memory is the host's, and whose work is done as soon as it is asked for."""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from einc.runtime.cuda.bundles import Kernel
from einc.runtime.cuda.driver import Device
from einc.runtime.cuda.simulation.programs import Program


class SimulatedDevice(Device):
    def __init__(self, number: int) -> None:
        self.number, self.geometry = number, (4, 227 * 1024)
        self._allocations: dict[int, np.ndarray] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        yield

    def load(self, kernel: Kernel) -> object:
        return Program(kernel.ptx)

    def launch(
        self,
        function: object,
        kernel: Kernel,
        geometry: tuple[int, int, int],
        stream: int,
        values: Sequence[object],
    ) -> None:
        assert isinstance(function, Program)
        regions = [(address, cells.size) for address, cells in self._allocations.copy().items()]
        function.run(geometry, struct.pack(f"={kernel.slots}", *values), regions, kernel.cooperative)

    def allocate(self, count: int, stream: int) -> int:
        cells = np.empty(count, np.uint8)
        self._allocations[cells.ctypes.data] = cells
        return cells.ctypes.data

    def free(self, address: int, stream: int) -> None:
        del self._allocations[address]

    def zero(self, address: int, count: int, stream: int) -> None:
        ctypes.memset(address, 0, count)

    def upload(self, address: int, array: np.ndarray, stream: int) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array: np.ndarray, address: int, stream: int) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def finish(self, stream: int) -> None:
        pass

    def finish_all(self) -> None:
        pass
