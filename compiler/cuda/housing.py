"""Where the families that no other stage sees are kept: in registers, in shared memory or on the device."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from einc.compiler.cuda.code import BLOCK, SHARED_BYTES, THREAD, Memory, Team
from einc.compiler.cuda.drafts import UNIT, Draft, Placement, cells, size_in_bytes, units
from einc.compiler.cuda.formulas import apply, at_most, choose, plus, times
from einc.compiler.cuda.serial import Lanes
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Affine, Expr, index
from einc.compiler.ir.loops import Buffer
from einc.compiler.lower.access import accesses
from einc.compiler.lower.storage import Kept, in_whole_lines, whole_buffer
from einc.runtime.signature import ITEM_BYTES

# The driver sets this much aside for every thread that the device can hold.
_LARGEST_PRIVATE = 1024
_DEVICE, _SHARED = "device memory", "shared memory"

# The number of a team within its block, and within the grid.
SLOT, TEAM = index("#slot"), index("#team")


class Housing:
    """Knows whose each buffer is from the start, and places it once the geometry is known."""

    def __init__(self, draft: Draft, lanes: Lanes, kept: Mapping[str, Kept], alone: bool) -> None:
        self.draft, self.kept = draft, kept
        dealt: dict[str, set[str]] = defaultdict(set)
        for access in accesses(lanes.body):
            if access.read is None:
                dealt[access.array].update(loop.index for loop in access.loops if loop.lanes > 1)
        families = draft.site.context.program.families
        for name, storage in kept.items():
            buffer = storage.buffer
            if not all(span.name in storage.within for span in lanes.spans):
                memory = Memory(whole_buffer(families[name], "heap"), "all")
            elif alone or (dealt[name] <= storage.within and (dealt[name] or _is_small(buffer))):
                memory = Memory(buffer, "thread")
            else:
                memory = Memory(buffer, "team")
            draft.memories[name] = memory
        self._fits: dict[str, Expr] = {}

    @property
    def team_bytes(self) -> Expr:
        return plus(0, *(size_in_bytes(memory.buffer) for memory in self._owned_by("team")))

    def share(self, team: Team, teams: Expr) -> None:
        """Puts the buffers of the `teams` of a block in shared memory: as many as fit, unless it is one."""
        draft = self.draft
        for memory in sorted(self._owned_by("team"), key=lambda memory: len(memory.buffer.extents)):
            buffer = memory.buffer
            if team.kind == "block":
                # Whole lines, so that wide loads can take any row.
                rows = [in_whole_lines(extent, buffer.dtype) for extent in buffer.extents[1:][-1:]]
                draft.shared(
                    replace(buffer, extents=(*buffer.extents[: len(buffer.extents) - len(rows)], *rows))
                )
                self._fits[buffer.name] = TRUE
                continue
            # An odd distance keeps the teams of a warp in different banks.
            each = draft.size("each", apply("bitor", units(buffer), 1))
            fits = at_most(times(plus(draft.shared_units, times(each, teams)), UNIT), SHARED_BYTES)
            taken = draft.small("taken", choose(fits, times(each, teams), 0))
            self._fits[buffer.name] = fits = at_most(1, taken)
            near = plus(draft.reserve(taken), times(SLOT, each * UNIT))
            draft.memories[buffer.name] = replace(memory, near=choose(fits, near, -1))

    def device_bytes(self, teams: Expr, threads: Expr) -> Expr:
        """What one block needs."""
        return plus(
            0, *(times(size_in_bytes(memory.buffer), n) for memory, n in self._spilled(teams, threads))
        )

    def settle(self, blocks: Affine, teams: Expr, threads: Expr) -> dict[str, Placement]:
        """Gives device memory to all that has no place yet. `teams` counts those of the whole grid."""
        draft, everyone = self.draft, times(blocks, threads)
        for memory, copies in self._spilled(teams, everyone):
            buffer = memory.buffer
            draft.scratch(buffer.name, buffer.dtype, times(cells(buffer), copies))
            if memory.owner == "team":
                memory = replace(memory, far=times(TEAM, draft.size("cells", cells(buffer))))
            else:
                memory = replace(memory, far=plus(times(BLOCK, threads), THREAD), spacing=everyone)
            draft.memories[buffer.name] = memory
        for memory in self._owned_by("all"):
            draft.scratch(memory.buffer.name, memory.buffer.dtype, cells(memory.buffer))
            draft.use(memory.buffer)
        return {name: self._placement(draft.memories[name], teams, everyone) for name in self.kept}

    def _placement(self, memory: Memory, teams: Expr, threads: Expr) -> Placement:
        name, own = memory.buffer.name, size_in_bytes(memory.buffer)
        if memory.owner == "all":
            return Placement(((TRUE, _DEVICE),), own, None)
        place = "registers" if memory.in_registers else _DEVICE
        shared = [(self._fits[name], _SHARED)] if name in self._fits else []
        copies = 1 if memory.in_registers else teams if memory.owner == "team" else threads
        return Placement((*shared, (TRUE, place)), times(own, copies), self.kept[name].window)

    def _spilled(self, teams: Expr, threads: Expr) -> list[tuple[Memory, Expr]]:
        """The buffers that may be in device memory, each with the number of its copies there."""
        return [
            *((memory, threads) for memory in self._owned_by("thread") if not _is_small(memory.buffer)),
            *(
                (memory, choose(fits, 0, teams) if fits else teams)
                for memory in self._owned_by("team")
                if (fits := self._fits.get(memory.buffer.name)) != TRUE
            ),
        ]

    def _owned_by(self, owner: str) -> list[Memory]:
        return [memory for name in self.kept if (memory := self.draft.memories[name]).owner == owner]


def _is_small(buffer: Buffer) -> bool:
    counts = [build.literal(extent) for extent in buffer.extents]
    count = math.prod(math.inf if count is None else max(count, 0) for count in counts)
    return count * ITEM_BYTES[buffer.dtype] <= _LARGEST_PRIVATE
