"""Where things are in the frame of a call (see `runtime.abi`), and the faults that a kernel can report."""

from einc.compiler.ir.equations import Program
from einc.compiler.ir.loops import THREADS
from einc.runtime.abi import Port, Slot
from einc.runtime.errors import Diagnostic

# Workers count off their tasks here, so it has a cache line to itself.
_COUNTER_SLOTS = 16


class Frame:
    def __init__(self, program: Program) -> None:
        self.length = int(Slot.FIRST_INPUT)
        self._slots: dict[tuple[str, str], int] = {("value", THREADS): int(Slot.THREADS)}
        self.faults: dict[Diagnostic, int] = {}
        self.inputs = tuple(self._port(program, given.name) for given in program.inputs)
        self.outputs = tuple(self._port(program, name) for name in program.outputs)
        self.counter = self.length + _COUNTER_SLOTS // 2
        self.length += _COUNTER_SLOTS

    def _port(self, program: Program, name: str) -> Port:
        array = program.arrays[name]
        port = Port(
            array.origin.name or name, array.dtype, len(array.shape), self.value(name), array.origin.span
        )
        self.length += port.rank
        return port

    def value(self, name: str) -> int:
        """The slot of a scalar, or of the address of a whole array."""
        return self._slot("value", name)

    def index(self, name: str) -> int:
        return self._slot("index", name)

    def share(self, name: str) -> int:
        """The slot that holds how many bytes of a buffer each worker has."""
        return self._slot("share", name)

    def allocation(self, name: str) -> int:
        return self._slot("allocation", name)

    @property
    def allocations(self) -> list[int]:
        return [slot for (kind, _), slot in self._slots.items() if kind == "allocation"]

    def fault(self, diagnostic: Diagnostic) -> int:
        return self.faults.setdefault(diagnostic, len(self.faults) + 1)

    def _slot(self, kind: str, name: str) -> int:
        if (kind, name) not in self._slots:
            self._slots[kind, name] = self.length
            self.length += 1
        return self._slots[kind, name]
