"""Runs a stream's chunks on the CPU, with all work on the fixed arguments done once."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from einc.runtime.abi import KEPT_ALIGNMENT, MOST_KEPT, NEEDS_KEPT, Port, Slot
from einc.runtime.errors import AllocationError, Diagnostic
from einc.runtime.routes import NativeCall, Outcome, Step, input_step, tuple_step
from einc.runtime.shortcuts import Shortcut, shortcut
from einc.streams.binding import Binding
from einc.streams.forms import has_work_to_do_once
from einc.streams.stepping import State


class Host:
    """A native call takes three tuples: the chunk's own arguments, `constants`, and the state."""

    def __init__(self, binding: Binding, inputs: Sequence[np.ndarray], state: State) -> None:
        code, request = binding.code, binding.request
        self._binding, self._threads = binding, code.options.thread_count()
        self.executable = code.then(replace(request, part="rest")).executable()
        prepared = ()
        if has_work_to_do_once(code, request):
            once = code.then(replace(request, part="once")).executable()
            prepared = once.run(
                [*inputs, np.array(0), np.array(0), *binding.likes, *state[1:]], self._threads
            )
        # The address of each packed copy of a fixed array, which is odd until the kernel has filled it.
        self._addresses = np.zeros(MOST_KEPT, np.int64)
        self._copies: dict[int, np.ndarray] = {}
        fixed = [inputs[number] for number in request.fixed]
        self.constants = tuple(map(_plain, [*fixed, np.array(1), *binding.likes, *prepared, self._addresses]))

        ports, own = self.executable.artifact.manifest.inputs, len(inputs)
        carried = slice(own + 2 + len(binding.likes), own + 1 + len(binding.likes) + len(state))
        self._given = [port for number, port in enumerate(ports[:own]) if number not in request.fixed]
        constant = [
            *(ports[n] for n in request.fixed),
            *ports[own + 1 : carried.start],
            *ports[carried.stop :],
        ]
        self._steps = [*_steps(constant, self.constants), *_steps([ports[own], *ports[carried]], state)]
        given = [_plain(array) for number, array in enumerate(inputs) if number not in request.fixed]
        self._plain_route = self._route(_steps(self._given, given))

    def run(self, inputs: Sequence[np.ndarray], state: State) -> tuple[Any, State]:
        """The result and the next state, for the inputs that are not fixed."""
        values, new = (tuple(map(_plain, inputs)), self.constants, state), []
        try:
            while (wanted := self.copy_wanted(outcome := self._plain_route(values))) is not None:
                new.append(wanted[0])
                self._make_room(*wanted)
            assert outcome is not None, "the inputs were not converted for this kernel"
            finished: tuple[Any, State] = self.executable.finish(outcome)
        except BaseException:
            self._addresses[new] = 0
            raise
        self._addresses[new] &= ~1
        return finished

    def shortcut(
        self, given: Mapping[str, object], inputs: Sequence[np.ndarray]
    ) -> tuple[NativeCall, Shortcut] | None:
        """The native call for later chunks like this one."""
        signature = self._binding.code.signature
        own = tuple((name, kind) for name, kind in signature.arguments if name in self._binding.given)
        found = shortcut(given, replace(signature, arguments=own), inputs, tuple(self._given))
        return (self._route(found.steps, found.defaults), found) if found else None

    def copy_wanted(self, outcome: Outcome | None) -> tuple[int, int] | None:
        """The number and the bytes of the packed copy for which a call has stopped."""
        if not isinstance(outcome, bytes):
            return None
        status, number, size = struct.unpack_from("3q", outcome, 8 * Slot.FAULT)
        faults = self.executable.artifact.manifest.faults
        return (number, size) if status > 0 and faults[status - 1].code == NEEDS_KEPT else None

    def _route(self, steps: Sequence[Step], defaults: Mapping[int, float] | None = None) -> NativeCall:
        return self.executable.route([tuple_step(3), *steps, *self._steps], defaults or {}, self._threads)

    def _make_room(self, number: int, size: int) -> None:
        try:
            self._copies[number] = copy = np.empty(size + 2 * KEPT_ALIGNMENT, np.uint8)
        except MemoryError:
            message = f"there is no memory for a copy of the fixed arguments, which takes {size:,} bytes"
            raise AllocationError(Diagnostic("limit", message)) from None
        self._addresses[number] = (copy.ctypes.data + KEPT_ALIGNMENT - 1) & -KEPT_ALIGNMENT | 1


def _plain(array: np.ndarray | np.generic) -> object:
    return array if array.ndim else array.item()


def _steps(ports: Sequence[Port], values: Sequence[object]) -> list[Step]:
    steps = (input_step(port, type(value)) for port, value in zip(ports, values, strict=True))
    return [tuple_step(len(ports)), *steps]
