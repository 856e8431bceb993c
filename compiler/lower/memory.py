"""The memory that stages share: where it is, and from which stage to which it is held."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Check
from einc.compiler.ir.loops import Buffer
from einc.compiler.ir.phases import Phase
from einc.compiler.ir.plan import Stages, Step, computes
from einc.compiler.ir.traversal import reads
from einc.compiler.lower.storage import whole_buffer


class Memory:
    """`shared` has a buffer for each array that is not internal to one stage. A slot has its store's name."""

    def __init__(self, program: Program, phases: Sequence[tuple[Phase, Stages]]) -> None:
        slots = {slot.family: slot for phase, _ in phases for slot in phase.slots}
        self._users: dict[str, list[Step]] = defaultdict(list)
        for step in (step for _, stages in phases for step in stages if not isinstance(step, Check)):
            for name in dict.fromkeys(slots[name].store if name in slots else name for name in _arrays(step)):
                self._users[name].append(step)
        self.shared = {given.name: whole_buffer(given, "input") for given in program.inputs}
        for name, family in program.families.items():
            users = len(self._users.get(name, ()))
            if slot := slots.get(name):
                own = whole_buffer(family, "heap")
                extents, position = (slot.slots, *own.extents), (slot.slot, *own.position)
                self.shared[name] = replace(own, name=slot.store, extents=extents, position=position)
            elif name in program.outputs:
                self.shared[name] = whole_buffer(family, "output")
            elif not family.indices:
                self.shared[name] = whole_buffer(family, "frame")
            elif users > 1 or family.sampling or (users and not family.equations):
                self.shared[name] = whole_buffer(family, "heap")
        self._heap = [b for name, b in self.shared.items() if b.home == "heap" and b.name == name]

    def first_used_by(self, step: Step) -> list[Buffer]:
        return [buffer for buffer in self._heap if self._users[buffer.name][0] is step]

    def last_used_by(self, step: Step) -> list[Buffer]:
        return [buffer for buffer in self._heap if self._users[buffer.name][-1] is step]


def _arrays(step: Step) -> Iterator[str]:
    for compute in computes(step):
        yield compute.family
        yield from (read.array for read in reads(compute.body))
