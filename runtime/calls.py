"""Runs compiled kernels."""

import copy
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from einc.runtime.abi import ENTRY, NEEDS_OUTPUTS, Artifact, Manifest, Slot
from einc.runtime.errors import AllocationError, Diagnostic, EincError, error
from einc.runtime.interrupts import guard
from einc.runtime.loading import load, unbundled
from einc.runtime.routes import CALLER, NativeCall, Outcome, Step, input_step, native_call, tuple_step
from einc.runtime.signature import ITEM_BYTES, Structure
from einc.runtime.threads import slots

_Assembler: TypeAlias = Callable[[list[np.ndarray]], Any]


@dataclass(frozen=True)
class Support:
    """The object code that all kernels share: the thread pool with the watch, and the native caller."""

    pool: bytes
    caller: bytes


class Executable:
    """An artifact, linked into this process."""

    def __init__(self, artifact: Artifact, support: Support) -> None:
        self.artifact = artifact
        self._manifest = manifest = artifact.manifest
        self.entry = load(*unbundled(artifact.object_code))[ENTRY]
        self._caller = load(support.caller)[CALLER]
        self._pool_slots = slots(support.pool)
        self._guard = guard(support.pool)
        self._result = _assembler(manifest.result, manifest)
        self._prints = [_assembler(items, manifest) for items in manifest.prints]
        self._plain_calls: dict[int, NativeCall] = {}

    def run(self, inputs: Sequence[np.ndarray], threads: int) -> Any:
        """The result for one array to each input port, of its element type, aligned and in C order."""
        return self._result(self.outputs(inputs, threads))

    def outputs(self, inputs: Sequence[np.ndarray], threads: int) -> list[np.ndarray]:
        """As `run`, but gives one array for each output port."""
        if threads not in self._plain_calls:
            steps = [input_step(port, _scalar_class(port.dtype)) for port in self._manifest.inputs]
            self._plain_calls[threads] = self.route([tuple_step(len(steps)), *steps], {}, threads)
        outcome = self._plain_calls[threads](tuple(x if x.ndim else x.item() for x in inputs))
        assert outcome is not None, "the inputs were not converted for this kernel"
        return self._completed(outcome)

    def on_pool(self, pool_slots: Mapping[Slot, int]) -> "Executable":
        """The same code on the threads of another `Slot.SPREAD`. Ctrl-C waits for its calls to end."""
        other = copy.copy(self)
        other._pool_slots, other._guard, other._plain_calls = pool_slots, 0, {}
        return other

    def header(self, threads: int) -> dict[int, int]:
        """The slots that a caller of `entry` sets before the inputs; the others start as 0."""
        return dict([(Slot.THREADS, threads), *self._pool_slots.items()])

    def route(self, steps: Sequence[Step], floats: Mapping[int, float], threads: int) -> NativeCall:
        """The native function for calls that fit the steps. `floats` are inputs that stay fixed, by slot."""
        presets = {slot: int(np.float64(value).view(np.int64)) for slot, value in floats.items()}
        presets.update([*self.header(threads).items(), (Slot.GUARD, self._guard)])
        return native_call(self._caller, self.entry, self._manifest, steps, presets)

    def finish(self, outcome: Outcome) -> Any:
        """The result of a native call, or its error."""
        return self._result(self._completed(outcome))

    def _completed(self, outcome: Outcome) -> list[np.ndarray]:
        if isinstance(outcome, bytes):
            raise _failure(struct.unpack(f"{len(outcome) // 8}q", outcome), self._manifest)
        for items in self._prints:
            print(*items(outcome))
        return outcome


def _scalar_class(dtype: str) -> type:
    return {"f32": float, "f64": float, "bool": bool}.get(dtype, int)


def _assembler(structure: Structure, manifest: Manifest) -> _Assembler:
    match structure:
        case int(number) if manifest.outputs[number].rank:
            return itemgetter(number)
        case int(number):
            return lambda outputs: outputs[number][()]
        case tuple():
            items = [_assembler(item, manifest) for item in structure]
            return lambda outputs: tuple([item(outputs) for item in items])
        case dict():
            named = [(name, _assembler(item, manifest)) for name, item in structure.items()]
            return lambda outputs: {name: item(outputs) for name, item in named}
        case _:
            return lambda outputs: structure


def _failure(frame: Sequence[int], manifest: Manifest) -> EincError:
    if frame[Slot.FAULT] == NEEDS_OUTPUTS:
        return _no_memory(frame, manifest)
    fault = manifest.faults[frame[Slot.FAULT] - 1].filled(frame[Slot.FAULT_VALUES : Slot.FIRST_INPUT])
    # The only limit that a running kernel can meet is memory.
    return AllocationError(fault) if fault.code == "limit" else error(fault)


def _no_memory(frame: Sequence[int], manifest: Manifest) -> EincError:
    shapes = {port: tuple(frame[port.slot + 1 : port.slot + 1 + port.rank]) for port in manifest.outputs}
    # NumPy refuses an empty array too, if its other extents overflow.
    sizes = {port: math.prod(filter(None, shape)) * ITEM_BYTES[port.dtype] for port, shape in shapes.items()}
    port = max(sizes, key=sizes.__getitem__)
    message = f"there is no memory for a result of shape {shapes[port]}, which takes {sizes[port]:,} bytes"
    hint = "check the sizes, or return only the steps that you need"
    return AllocationError(Diagnostic("limit", message, port.span, help=hint))
