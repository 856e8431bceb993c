"""Run a cascade one section at a time over a stretch of steps, with that section's state in registers.

    for t: for s: v[s, t] = f(v[s - 1, t], z[s, t - 1]);  z[s, t] = ...

    for each stretch of t: for s: for t: the same

The order of the two loops is free when each family is read either within a step or within a section. Those
of the first kind then need room for a stretch.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from einc.compiler.ir import build
from einc.compiler.ir.expressions import index, integer
from einc.compiler.ir.intervals import greatest, least
from einc.compiler.ir.loops import Advance, Block, For, Statement, Store, rebuild, statements, subscript
from einc.compiler.ir.traversal import free_indices
from einc.compiler.lower.access import Access, accesses, is_unrolled
from einc.compiler.lower.context import Context
from einc.compiler.lower.loosening import loosen
from einc.compiler.lower.partition import main_store
from einc.compiler.lower.scans import find_scans
from einc.compiler.lower.storage import Kept, home_for
from einc.compiler.transform.editing import arithmetic

# A scan takes a while to set up. With lanes round the loops, a step is many times larger.
_STRETCH_OF_A_SCAN = 1024
_STRETCH_IN_LANES = 16
# Heavier sections gain more from overlapping with each other.
_LIGHT_SECTION = 24


def by_sections(
    context: Context, block: Block, kept: Mapping[str, Kept]
) -> tuple[Block, dict[str, Kept]] | None:
    """`block` is a stage whose storage is settled. Unless lanes go round it, each section must be a scan."""
    found = list(accesses(block))
    loops = main_store(found).loops if found else ()
    if len(loops) < 2 or not all(loop.in_order and not (loop.tile or loop.settled) for loop in loops[-2:]):
        return None
    time, sections = loops[-2:]
    in_lanes = any(loop.lanes > 1 for loop in loops)
    work = sum(arithmetic(s.value) for s in statements(sections.body) if isinstance(s, Store))
    if sections not in time.body or (in_lanes and is_unrolled(sections.start, sections.stop)):
        return None
    if work > _LIGHT_SECTION or time.index in free_indices(sections.start) | free_indices(sections.stop):
        return None
    if any(isinstance(statement, Advance) for statement in statements(time.body)):
        return None
    uses: dict[str, list[Access]] = defaultdict(list)
    for access in accesses(time.body):
        uses[access.array].append(access)
    written = {name: own for name, own in uses.items() if any(use.read is None for use in own)}
    # A transposed tile that is filled and used within a step has no room for a stretch.
    if any(name not in context.written and any(use.read for use in own) for name, own in written.items()):
        return None
    passing = {name for name, own in written.items() if _stays_at(own, time.index)}
    states = [own for name, own in written.items() if name not in passing]
    if not states or not all(
        _stays_at(own, sections.index) and all(sections in use.loops for use in own) for own in states
    ):
        return None
    folded = [name for name in passing if name in kept and time.index in kept[name].rows]
    if any(kept[n].rows[time.index] != integer(1) or kept[n].buffer.home != "stack" for n in folded):
        return None

    length = _STRETCH_IN_LANES if in_lanes else _STRETCH_OF_A_SCAN
    private = any(loop.order == "threads" for loop in loops)
    widened = {
        name: _with_room(kept[name], context.indices[name].index(time.index), time.index, length, private)
        for name in folded
    }
    kept = {**kept, **widened}
    stretches: Block = (_interchanged(time, sections, length),)
    if not in_lanes:
        buffers = {name: own.buffer for name, own in kept.items()}
        stretches = loosen(context, find_scans(context, stretches, buffers, kept), buffers, kept)
        if not any(isinstance(loop, For) and loop.scan for loop in statements(stretches)):
            return None
    return rebuild(block, lambda s: stretches if s is time else [s]), kept


def _stays_at(uses: Sequence[Access], name: str) -> bool:
    """Whether all the accesses to an array are at the current position of a loop."""
    own = next(use.subscripts for use in uses if use.read is None)
    return index(name) in own and all(use.subscripts[own.index(index(name))] == index(name) for use in uses)


def _with_room(kept: Kept, axis: int, time: str, length: int, private: bool) -> Kept:
    """A ring of `length` steps, which are the contiguous axis unless lanes are."""
    buffer = kept.buffer
    place = build.op("bitand", index(subscript(axis).name), integer(length - 1))
    if buffer.padded:
        buffer = replace(
            buffer, extents=(integer(length), *buffer.extents), position=(place, *buffer.position)
        )
    else:
        buffer = replace(
            buffer,
            extents=(*buffer.extents, integer(length)),
            position=(*buffer.position, place),
            unit_axis=axis,
        )
    buffer = replace(buffer, home=home_for(buffer.extents, buffer.dtype, private, may_use_stack=True))
    return replace(kept, buffer=buffer, rows={name: rows for name, rows in kept.rows.items() if name != time})


def _interchanged(time: For, sections: For, length: int) -> For:
    """Stretches start at multiples of their length, so that none wraps round a ring."""
    name = f"{time.index}#stretch"
    steps = replace(
        time, start=greatest([index(name), time.start]), stop=least([index(name) + length, time.stop])
    )

    def over_steps(statement: Statement) -> Statement:
        if statement is sections:
            return replace(sections, body=(replace(steps, body=sections.body),))
        return replace(steps, body=(statement,))

    first = build.op("bitand", time.start, integer(-length))
    return For(name, first, time.stop, tuple(map(over_steps, time.body)), time.order, integer(length))
