"""Keep of each family only what is still read.

Going inward through the loops around all its writes, an axis folds to the positions of one iteration when
nothing reads those of another. At a time loop whose reads reach `w` steps back it folds to a ring of the
last `w + 1`, or to one row where every cell is read before it is overwritten; further in, nothing can fold.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Input, Sampling
from einc.compiler.ir.expressions import Affine, Expr, Select, index, integer
from einc.compiler.ir.intervals import greatest, least, lower_bounds, of_sizes, upper_bounds
from einc.compiler.ir.loops import (
    Advance,
    Block,
    Buffer,
    For,
    If,
    Statement,
    rebuild,
    statements,
    subscript,
    tile_of,
)
from einc.compiler.ir.traversal import free_indices
from einc.compiler.lower.access import Access, accesses
from einc.compiler.lower.context import Context, unit_axis_of
from einc.compiler.lower.partition import main_store
from einc.compiler.transform.editing import box
from einc.runtime.signature import ITEM_BYTES, DType

_LARGEST_ON_STACK = 16 * 1024
_MOST_SHIFTED = 16
CACHE_LINE = 64


@dataclass(frozen=True)
class Kept:
    """`window` is how far back reads reach along the outermost time loop; None when all is kept.

    Each cell lives `within` one iteration of the independent loops over those indices. `rows` says how
    many steps are kept of each time loop along which the family is folded.
    """

    buffer: Buffer
    window: Expr | None = None
    way: Literal["full", "step", "in place", "ring"] = "full"
    within: frozenset[str] = frozenset()
    rows: Mapping[str, Expr] = field(default_factory=dict)


@dataclass(frozen=True)
class _Fold:
    extent: Expr
    position: Expr
    kind: Literal["span", "lanes", "ring", "shift"] = "span"
    lanes: int = 1


@dataclass
class _Folding:
    folds: dict[int, _Fold]
    window: Expr | None = None
    way: Literal["full", "step", "in place", "ring"] = "full"
    rings: dict[For, Expr] = field(default_factory=dict)
    shifted_in: For | None = None
    private: bool = False
    within: frozenset[str] = frozenset()


def whole_buffer(array: Input | Family, home: Literal["input", "output", "frame", "heap"]) -> Buffer:
    folds = _unfolded(array)
    if isinstance(array, Family) and array.sampling:
        axis = array.sampling.axis
        folds = {axis: _samples(array, array.sampling), **{n: fold for n, fold in folds.items() if n != axis}}
    extents, position = tuple(f.extent for f in folds.values()), tuple(f.position for f in folds.values())
    return Buffer(array.name, array.dtype, home, extents, position, unit_axis_of(array))


def _samples(family: Family, sampling: Sampling) -> _Fold:
    """A row for each step that is read, and one more that takes all the others."""
    axis, period = sampling.axis, sampling.period
    others = build.op(
        "add",
        build.op("quot", greatest([family.upper[axis] - family.lower[axis], integer(0)]), period),
        integer(1),
    )
    wanted = build.op("eq", build.op("rem", build.op("sub", _at(axis), sampling.anchor), period), integer(0))
    row = Select(wanted, build.op("quot", _at(axis) - family.lower[axis], period), others, eager=True)
    return _Fold(build.op("add", others, integer(1)), row)


def _unfolded(array: Input | Family) -> dict[int, _Fold]:
    return {
        axis: _Fold(upper - lower, _at(axis) - lower)
        for axis, (lower, upper) in enumerate(zip(*box(array), strict=True))
    }


def _at(axis: int) -> Affine:
    return index(subscript(axis).name)


def assign_storage(context: Context, block: Block) -> tuple[Block, dict[str, Kept]]:
    uses: dict[str, list[Access]] = defaultdict(list)
    for access in accesses(block):
        if access.array in context.internal:
            uses[access.array].append(access)
    threaded = any(isinstance(loop, For) and loop.order == "threads" for loop in statements(block))
    foldings = {name: _fold(context, context.program.families[name], found) for name, found in uses.items()}
    kept = {
        name: Kept(
            _buffer(context.program.families[name], folding, uses[name], threaded),
            folding.window,
            folding.way,
            folding.within,
            {loop.index: rows for loop, rows in folding.rings.items()},
        )
        for name, folding in foldings.items()
    }

    def finish(statement: Statement) -> list[Statement]:
        if not isinstance(statement, For):
            return [statement]
        shifts = tuple(Advance(name) for name, folding in foldings.items() if folding.shifted_in is statement)
        settled = statement.settled
        if settled:
            rings = [
                foldings[name].rings.get(statement) if name in foldings else None
                for name in sorted(settled.families)
            ]
            lengths = [length for length in rings if length is not None]
            patience = build.op("add", greatest(lengths), integer(2)) if len(lengths) == len(rings) else None
            settled = replace(settled, patience=patience) if patience else None
        return [replace(statement, body=statement.body + shifts, settled=settled)]

    return rebuild(block, finish), kept


def _fold(context: Context, family: Family, uses: Sequence[Access]) -> _Folding:
    folding = _Folding(_unfolded(family))
    stores = [access for access in uses if access.read is None]
    common = [loop for loop in stores[0].loops if all(loop in store.loops for store in stores)]
    whole_of = {loop.index: loop for loop in common}
    for loop in common:
        names = [name for at in stores[0].subscripts for name in free_indices(at)]
        axis = next((n for n, name in enumerate(names) if loop.index in (name, tile_of(name))), None)
        # On a skewed table, a family of the rows alone is not written at the position of any loop.
        if axis is None or any(store.subscripts[axis] != index(names[axis]) for store in stores):
            break
        inside = [access for access in uses if loop in access.loops]
        steps = whole_of.get(names[axis])
        if loop.tile and loop.in_order and steps and all(steps in access.loops for access in inside):
            continue
        if not loop.in_order:
            if len(inside) < len(uses) or any(use.subscripts[axis] != index(names[axis]) for use in uses):
                break
            folding.folds[axis] = _iteration(loop, axis)
            folding.within |= {loop.index}
            folding.private |= loop.order == "threads"
            folding.way = (
                "step" if folding.window is not None or not any(o.in_order for o in common) else "full"
            )
            continue
        window = _window(loop, whole_of.get(tile_of(loop.index), loop), axis, uses)
        if window is None:
            break
        if folding.window is None:
            folding.window, folding.way = window, "step"
        if window == integer(0) and len(inside) == len(uses):
            folding.folds[axis], folding.rings[loop] = _iteration(loop, axis), integer(1)
            continue
        _ring(context, folding, family, loop, axis, window, uses)
        break
    if folding.window is None and folding.way == "step":
        folding.window = integer(0)
    return folding


def _iteration(loop: For, axis: int) -> _Fold:
    if loop.tile is None and loop.width == 1:
        return _Fold(integer(1), integer(0))
    kind: Literal["span", "lanes"] = "lanes" if loop.lanes > 1 else "span"
    extent: Expr = loop.tile or integer(loop.width)
    if loop.tile and not loop.in_order and not free_indices(length := build.op("sub", loop.stop, loop.start)):
        extent = least([extent, length])
    return _Fold(extent, _at(axis) - index(loop.index), kind, loop.lanes)


def _window(loop: For, whole: For, axis: int, uses: Sequence[Access]) -> Expr | None:
    """How far before an iteration of `loop`, or before the last step of `whole`, any read reaches."""
    backward = loop.order == "reverse"
    first = index(loop.index) + (loop.tile - 1 if backward and loop.tile else 0)
    reaches: list[Expr] = [integer(0)]
    for use in uses:
        now: Expr = first
        if loop in use.loops:
            ranges = use.ranges(loop)
        elif whole in use.loops:
            return None
        else:
            now = whole.start if backward else build.op("sub", whole.stop, integer(1))
            ranges = use.ranges()
        gap = build.op("sub", *((use.subscripts[axis], now) if backward else (now, use.subscripts[axis])))
        bounds = of_sizes(upper_bounds(gap, ranges))
        if not bounds or (loop not in use.loops and all(bound.terms for bound in bounds)):
            return None
        reaches.append(next((bound for bound in bounds if not bound.terms), None) or least(bounds))
    return greatest(sorted(reaches, key=lambda reach: build.literal(reach) is None))


def _ring(
    context: Context,
    folding: _Folding,
    family: Family,
    loop: For,
    axis: int,
    window: Expr,
    uses: Sequence[Access],
) -> None:
    inside = all(loop in use.loops for use in uses)
    one_row = window == integer(0) or (
        window == integer(1) and inside and _overwrites_safely(context, loop, axis, uses)
    )
    if loop.tile is None and one_row:
        folding.folds[axis], folding.rings[loop] = _Fold(integer(1), integer(0)), integer(1)
        folding.way = "in place"
        return
    folding.way = "ring"
    rows = build.op("add", window, loop.tile or integer(1))
    others = [fold for other, fold in folding.folds.items() if other != axis and fold.kind != "lanes"]
    cells = [build.literal(extent) for extent in (rows, *(fold.extent for fold in others))]
    distances = [build.op("sub", use.subscripts[axis], index(loop.index)) for use in uses]
    few = math.prod(count or math.inf for count in cells) <= _MOST_SHIFTED
    in_one_nest = all(inner.width == 1 and inner.tile is None for use in uses for inner in _within(use, loop))
    if few and inside and in_one_nest and not any(map(free_indices, distances)) and loop.tile is None:
        back = index(loop.index) - _at(axis)
        folding.folds[axis] = _Fold(rows, -back if loop.order == "reverse" else back, "shift")
        folding.rings[loop], folding.shifted_in = rows, loop
        return
    length = _power_of_two(rows)
    position = build.op("bitand", _at(axis) - family.lower[axis], build.op("sub", length, integer(1)))
    extent = length if isinstance(length, Affine) else build.op("min", length, folding.folds[axis].extent)
    folding.folds[axis], folding.rings[loop] = _Fold(extent, position, "ring"), length


def _within(use: Access, loop: For) -> tuple[For, ...]:
    return use.loops[use.loops.index(loop) + 1 :] if loop in use.loops else ()


def _power_of_two(count: Expr) -> Expr:
    bits = build.op("sub", count, integer(1))
    for shift in (1, 2, 4, 8, 16, 32):
        bits = build.op("bitor", bits, build.op("shr", bits, integer(shift)))
    return build.op("add", bits, integer(1))


def _overwrites_safely(context: Context, loop: For, axis: int, uses: Sequence[Access]) -> bool:
    """Whether, within a step, each cell of the step before is read before this step's is written."""
    for number, load in enumerate(uses):
        if load.read is None or load.subscripts[axis] == index(loop.index):
            continue
        for other, store in enumerate(uses):
            if store.read is not None or context.facts.is_empty(
                _on_steps(load, loop) + _on_steps(store, loop)
            ):
                continue
            shared = {inner.index for inner in _within(load, loop) if inner in store.loops}
            aligned = all(
                mine == theirs
                for mine, theirs in zip(load.subscripts, store.subscripts, strict=True)
                if any(name in shared or tile_of(name) in shared for name in free_indices(theirs))
            )
            if other < number or not aligned:
                return False
    return True


def _on_steps(use: Access, loop: For) -> tuple[Affine, ...]:
    """The conditions around an access that say at which steps it happens."""
    domains = (around.domain for around in use.path if isinstance(around, If))
    return tuple(member for domain in domains for member in domain if free_indices(member) <= {loop.index})


def _buffer(family: Family, folding: _Folding, uses: Sequence[Access], threaded: bool) -> Buffer:
    folds = {axis: fold for axis, fold in folding.folds.items() if fold.position != integer(0)}
    votes = Counter(
        axis
        for use in uses
        for loop in use.loops
        for axis, position in enumerate(use.subscripts)
        if loop.lanes > 1 and loop.index in free_indices(position)
    )
    rank = {"shift": 0, "ring": 1, "span": 2, "lanes": 3}
    order = sorted(
        folds,
        key=lambda axis: (rank[folds[axis].kind], axis == max(votes, key=votes.__getitem__, default=-1)),
    )
    unit_axis = order[-1] if order and folds[order[-1]].kind in ("span", "lanes") else None
    extents, position = [folds[axis].extent for axis in order], [folds[axis].position for axis in order]
    if len(extents) > 1 and unit_axis in votes and build.literal(extents[-1]) is None:
        slack = _misalignment(family, folds[order[-1]], order[-1], uses)
        extents[-1] = in_whole_lines(build.op("add", extents[-1], integer(slack)), family.dtype)
        position[-1] = build.op("add", position[-1], integer(slack))
        if len(extents) > 2 and folds[order[0]].kind == "ring":
            # A load waits for a store whole pages away, so steps lie an odd count of lines apart.
            extents[1:-1] = [build.op("bitor", extent, integer(1)) for extent in extents[1:-1]]
            extents[-1] = build.op("bitor", extents[-1], integer(CACHE_LINE // ITEM_BYTES[family.dtype]))
    return Buffer(
        family.name,
        family.dtype,
        home_for(extents, family.dtype, folding.private, may_use_stack=folding.private or not threaded),
        tuple(extents),
        tuple(position),
        unit_axis,
        1 if unit_axis is None else folds[unit_axis].lanes,
    )


def _misalignment(family: Family, fold: _Fold, axis: int, uses: Sequence[Access]) -> int:
    """The cells to leave free before a row, so that the vectors of its main store are whole cache lines."""
    main = main_store(uses)
    loops = [loop for loop in main.loops if index(loop.index) == main.subscripts[axis]]
    starts = [start - family.lower[axis] for loop in loops for start in of_sizes(lower_bounds(loop.start))]
    if fold != _unfolded(family)[axis] or not starts or starts[0].terms:
        return 0
    return -starts[0].constant % (CACHE_LINE // ITEM_BYTES[family.dtype])


def in_whole_lines(extent: Expr, dtype: DType) -> Expr:
    cells = CACHE_LINE // ITEM_BYTES[dtype]
    return build.op("bitand", build.op("add", extent, integer(cells - 1)), integer(-cells))


def home_for(
    extents: Sequence[Expr], dtype: DType, private: bool, may_use_stack: bool
) -> Literal["stack", "worker", "heap"]:
    counts = [build.literal(extent) for extent in extents]
    cells = math.prod(math.inf if count is None else max(count, 0) for count in counts)
    if may_use_stack and cells * ITEM_BYTES[dtype] <= _LARGEST_ON_STACK:
        return "stack"
    return "worker" if private else "heap"
