r"""Tile a stencil in time, so that a band of rows takes many steps while it is in the cache.

    steps ^   /\    /\    /\        First each band takes a block of steps, over fewer rows at each, so
          |  /  \  /  \  /  \       that it needs nothing from its neighbours. Then the wedges between the
          | /    \/    \/    \      bands are filled in. Threads share out the bands, and then the wedges.
          +------------------> rows

Two accesses to one place in memory are never more rows apart than the bands shrink between them, so they
keep their order, and rings stay as they are. Where one band has all the rows, it simply takes all the steps.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Op, index, integer, size
from einc.compiler.ir.intervals import Range, greatest, least, upper_bounds
from einc.compiler.ir.loops import Block, Buffer, For, If, Statement, Store, tile_of
from einc.compiler.ir.traversal import free_indices
from einc.compiler.lower.access import Access, accesses
from einc.compiler.lower.sharing import Cut, Sharing
from einc.compiler.lower.storage import Kept

STEPS_IN_A_TRAPEZOID = 16
_ALL_STEPS = 2**60
_STEEPEST = 8
# What a band may hold: a good part of a second-level cache.
_BAND_BYTES = 320 * 1024


@dataclass(frozen=True)
class Trapezoids:
    block: Block
    sharing: Sharing
    steps: Range
    kept: dict[str, Kept]


def in_trapezoids(
    block: Block, buffers: Mapping[str, Buffer], kept: Mapping[str, Kept], stage: str
) -> Trapezoids | None:
    """`block` is a stage without threads, whose storage is settled."""
    loops = [s for s in block if isinstance(s, For) and s.order == "forward" and not (s.tile or s.settled)]
    if not loops:
        return None
    time = max(loops, key=lambda loop: sum(1 for _ in accesses(loop.body)))
    sweeps = [_sweep(statement) for statement in time.body]
    rows = list(filter(None, sweeps))
    uses = [list(accesses((loop,))) for loop in rows]
    if None in sweeps or any(free_indices(end) for loop in rows for end in (loop.start, loop.stop)):
        return None
    # Vectors must not start just anywhere in a buffer that is laid out for them.
    for loop, found in zip(rows, uses, strict=True):
        if loop.lanes > 1 and any(u.array in buffers and u.array not in kept for u in found):
            return None
    written = {use.array for found in uses for use in found if use.read is None}
    # A family that lives within one row needs a copy for each thread.
    private = {name for name in written if _is_within_a_row(name, kept, rows, uses)}
    reaches = _reaches(written - private, rows, uses)
    if not reaches or not 0 < max(reaches.values()) <= _STEEPEST:
        return None
    if any(name in kept and kept[name].buffer.home == "stack" for name in written - private):
        return None
    reach = max(reaches.values())
    offsets = list(_offsets(time, uses, reaches, kept, reach))
    slope = offsets[-1] + reach

    span = Range(rows[0].index, least(loop.start for loop in rows), greatest(loop.stop for loop in rows))
    height, first, band = size(f"#{stage}.band"), index(tile_of(time.index)), index(tile_of(span.name))
    shrinking, steps_at_once = size(f"#{stage}.shrinks"), size(f"#{stage}.steps")
    several = build.op("lt", height, build.op("sub", span.stop, span.start))
    shape = (
        Store(f"#{stage}.shrinks", (), build.cast(several, "i64")),
        Store(
            f"#{stage}.steps", (), build.select(several, integer(STEPS_IN_A_TRAPEZOID), integer(_ALL_STEPS))
        ),
    )

    def phase(stop: Expr, wedges: bool) -> For:
        body = []
        for statement, offset in zip(time.body, offsets, strict=True):
            shrink = build.op("mul", (index(time.index) - first) * slope + offset, shrinking)
            low, high = (
                build.op("sub", band if wedges else band + height, shrink),
                build.op("add", band, shrink),
            )
            body.append(_between(statement, *((low, high) if wedges else (high, low))))
        steps = replace(time, start=first, stop=least([first + steps_at_once, time.stop]), body=tuple(body))
        return For(
            tile_of(span.name),
            span.start,
            stop,
            (steps,),
            "threads",
            height,
            workers=size(f"#{stage}.workers"),
        )

    phases = (
        phase(span.stop, False),
        phase(build.select(several, build.op("add", span.stop, height), span.start), True),
    )
    tiled = For(tile_of(time.index), time.start, time.stop, phases, "forward", steps_at_once)
    shared = [kept[name].buffer.bytes for name in sorted(written - private) if name in kept]
    lanes = max(loop.width for loop in rows)
    cut = Cut(lanes, most=_rows_that_fit(span, shared, lanes), least=2 * slope * STEPS_IN_A_TRAPEZOID)
    per_worker = {
        name: replace(kept[name], buffer=replace(kept[name].buffer, home="worker"))
        for name in private
        if kept[name].buffer.home == "heap"
    }
    return Trapezoids(
        (*shape, *(tiled if statement is time else statement for statement in block)),
        Sharing(((height, span, cut),), in_a_step=True),
        time.range,
        {**kept, **per_worker},
    )


def _sweep(statement: Statement) -> For | None:
    """The loop over rows that a statement of the step is."""
    match statement:
        case If(_, (inner,)):
            return _sweep(inner)
        case For(order="any", tile=None):
            return statement
    return None


def _between(statement: Statement, start: Expr, stop: Expr) -> Statement:
    if isinstance(statement, If):
        return replace(statement, body=(_between(statement.body[0], start, stop),))
    assert isinstance(statement, For)
    return replace(statement, start=greatest([start, statement.start]), stop=least([stop, statement.stop]))


def _is_within_a_row(
    name: str, kept: Mapping[str, Kept], rows: Sequence[For], uses: Sequence[Sequence[Access]]
) -> bool:
    users = [loop for loop, found in zip(rows, uses, strict=True) if any(use.array == name for use in found)]
    return name in kept and len(users) == 1 and users[0].index in kept[name].within


def _reaches(
    names: set[str], rows: Sequence[For], uses: Sequence[Sequence[Access]]
) -> dict[Access, int] | None:
    """How many rows from its own each access to `names` is, when all are a literal number."""
    found = [(loop, use) for loop, own in zip(rows, uses, strict=True) for use in own if use.array in names]
    axes = {(use.array, use.subscripts.index(index(loop.index))) for loop, use in found if use.read is None}
    if len(axes) > len(names):
        return None
    reaches = {}
    for loop, use in found:
        at = use.subscripts[dict(axes)[use.array]]
        reach = max(_furthest(at, index(loop.index), use.ranges(), side) for side in ("min", "max"))
        if math.isinf(reach):
            return None
        reaches[use] = max(int(reach), 0)
    return reaches


def _furthest(at: Expr, row: Affine, ranges: Sequence[Range], side: str) -> float:
    """How far a subscript can be below (`min`) or above (`max`) the row. It may be clamped to the edges."""
    if isinstance(at, Op) and at.name in ("min", "max"):
        return (max if at.name == side else min)(_furthest(part, row, ranges, side) for part in at.operands)
    gap = build.op("sub", *((at, row) if side == "max" else (row, at)))
    return min((bound.constant for bound in upper_bounds(gap, ranges) if not bound.terms), default=math.inf)


def _offsets(
    time: For,
    uses: Sequence[Sequence[Access]],
    reaches: Mapping[Access, int],
    kept: Mapping[str, Kept],
    reach: int,
) -> Iterator[int]:
    """How far each statement of a step shrinks: further after one whose cells it meets in another row."""

    def touched(found: Sequence[Access]) -> tuple[set[str], set[str]]:
        aside = {
            use.array
            for use in found
            if reaches.get(use)
            and (use.array not in kept or kept[use.array].way == "in place" or not _is_earlier(use, time))
        }
        return {use.array for use in found if use.read is None}, aside

    offset = 0
    written: set[str] = set()
    read_aside: set[str] = set()
    for writes, reads in map(touched, uses):
        if writes & read_aside or reads & written:
            offset, written, read_aside = offset + reach, set(), set()
        written, read_aside = written | writes, read_aside | reads
        yield offset


def _is_earlier(use: Access, time: For) -> bool:
    gaps = (build.literal(build.op("sub", index(time.index), at)) for at in use.subscripts)
    return any(gap is not None and gap > 0 for gap in gaps)


def _rows_that_fit(span: Range, buffers: Sequence[Expr], lanes: int) -> Expr:
    total = reduce(lambda a, b: build.op("add", a, b), buffers, build.const(1, "f64"))
    rows = build.cast(build.op("sub", span.stop, span.start), "f64")
    fitting = build.cast(
        build.op("div", build.op("mul", rows, build.const(_BAND_BYTES, "f64")), total), "i64"
    )
    return build.op("bitand", fitting, integer(-lanes))
