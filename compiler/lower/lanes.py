"""Which axis of an innermost nest takes the lanes, and which is unrolled beside it into a register tile."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from einc.compiler.ir.expressions import Affine, Expr, Op, Read, Reduce, index
from einc.compiler.ir.intervals import Range, reads_in_reductions
from einc.compiler.ir.loops import For, Store
from einc.compiler.ir.plan import Compute
from einc.compiler.ir.traversal import free_indices, reads, walk
from einc.compiler.lower.access import UNROLLED, is_unrolled, lanes_for, literal_count
from einc.compiler.lower.bounds import Known, hull
from einc.compiler.lower.context import Context, typical
from einc.compiler.lower.estimate import Estimator
from einc.compiler.transform.contractions import products
from einc.compiler.transform.editing import arithmetic

LONG_CHAINS = frozenset({"exp", "expm1", "tanh", "sigmoid", "log", "log2", "log1p"})
# The bytes in a vector of the processors that look up parts of those functions.
_WITH_TABLES = 64
_JAM = 4
_LIGHT_BODY = 12
_CONTRACTIONS_IN_FULL = 7
_LARGE_STAGE = 24
# A product gains by storing whole rows, which its long sums hide from the estimate.
_ALONG_ROWS = 0.7


@dataclass(frozen=True)
class Tile:
    """`copies` vectors along `lane` times `rows` positions along `jam`. `work` is at typical sizes."""

    lane: str | None = None
    lanes: int = 1
    copies: int = 1
    jam: str | None = None
    rows: int = 1
    work: float = 0.0


def is_packable(context: Context, read: Read, lane: str, ordered: Collection[str]) -> bool:
    """Whether the cells of a read can be laid out for the lanes once, before the stage."""
    moving = [position for position in read.subscripts if lane in free_indices(position)]
    return (
        read.array not in context.written
        and context.is_plain(read.array)
        and len(moving) == 1
        and isinstance(moving[0], Affine)
        and not free_indices(moving[0] - index(lane))
        and not any(name in ordered for position in read.subscripts for name in _affine_indices(position))
    )


def _affine_indices(position: Expr) -> frozenset[str]:
    return free_indices(position) if isinstance(position, Affine) else frozenset()


def choose_tile(
    context: Context, computes: Sequence[Compute], axes: Sequence[str], ordered: Collection[str]
) -> Tile:
    """The cheapest tile over `axes`, inside time loops over `ordered`."""
    lanes = lanes_for(context.machine, *(compute.body for compute in computes))
    candidates = [Tile()]
    if lanes > 1:
        long = [
            axis for axis in reversed(axes) if not (ordered and _fits_in_scalars(context, computes, axis))
        ]
        candidates += [Tile(axis, lanes, _copies(context, computes)) for axis in long]
    tiles = [with_rows(tile, computes, axes, tile.lane) for tile in candidates]
    if ordered and any(map(has_long_reduction, computes)):
        # With no rows beside them, the vectors alone must keep the multipliers busy.
        tiles = [replace(t, copies=min(2 * t.copies, _JAM)) if t.lane and not t.jam else t for t in tiles]
    if ordered and _is_one_long_chain(context, computes):
        tiles = [_two_by_two(tile, axes) if tile.lane and tile.copies == 1 else tile for tile in tiles]
    last = {compute.indices[-1] for compute in computes if compute.indices}
    return min(
        (replace(t, work=_work(context, computes, axes, ordered, t)) for t in tiles),
        key=lambda t: t.work * (_ALONG_ROWS if t.rows == _JAM and t.lane in last else 1),
    )


def _is_one_long_chain(context: Context, computes: Sequence[Compute]) -> bool:
    """Whether a vector by itself would mostly wait, as for one `exp` with no table."""
    nodes = walk(*(compute.body for compute in computes))
    calls = {node for node in nodes if isinstance(node, Op) and node.name in LONG_CHAINS}
    is_narrow = context.machine.vector_bytes < _WITH_TABLES
    return is_narrow and len(calls) == 1 and not any(map(has_long_reduction, computes))


def _two_by_two(tile: Tile, axes: Sequence[str]) -> Tile:
    """Rows as well as vectors, since the axis of the lanes may be short."""
    jam = next((axis for axis in reversed(axes) if axis != tile.lane), None)
    return replace(tile, copies=2, jam=jam, rows=2 if jam else 1)


def _fits_in_scalars(context: Context, computes: Sequence[Compute], axis: str) -> bool:
    """A state of a few literal cells is quicker in a register each than in part of a vector in memory."""
    span = hull(context, computes, axis, Known())
    return (literal_count(span.start, span.stop) or UNROLLED) <= _JAM


def with_rows(tile: Tile, computes: Sequence[Compute], axes: Sequence[str], lane: str | None) -> Tile:
    """Add the axis along which a long reduction would load the same vectors again."""
    shared = [
        (free_indices(read), free_indices(compute.body))
        for compute in computes
        for read, around in reads_in_reductions(compute.body)
        if any(span.name in free_indices(read) and not is_unrolled(span.start, span.stop) for span in around)
        and (lane is None or lane in free_indices(read))
    ]
    for axis in reversed(axes):
        if axis != lane and any(axis not in read and axis in body for read, body in shared):
            return replace(tile, jam=axis, rows=_JAM)
    return tile


def has_long_reduction(compute: Compute) -> bool:
    return bool(_long_reductions(compute.body))


def _long_reductions(body: Expr) -> list[Reduce]:
    return [
        node for node in walk(body) if isinstance(node, Reduce) and not is_unrolled(node.start, node.stop)
    ]


def _copies(context: Context, computes: Sequence[Compute]) -> int:
    """Large stages get small tiles, to keep their code, and the time to compile it, in proportion."""
    contractions = len(products(*(equation.body for equation in context.equations)))
    if any(map(has_long_reduction, computes)):
        return max(context.machine.registers // 8 >> contractions // _CONTRACTIONS_IN_FULL, 1)
    if len(context.equations) > _LARGE_STAGE:
        return 1
    if sum(arithmetic(compute.body) for compute in computes) > _LIGHT_BODY:
        return 1
    # Neighbouring cells of one array can share their loads across the vectors of a tile.
    arrays = [read.array for read in set(reads(*(compute.body for compute in computes)))]
    return context.machine.registers // 4 if max(map(arrays.count, arrays), default=0) > 2 else 2


def _work(
    context: Context, computes: Sequence[Compute], axes: Sequence[str], ordered: Collection[str], tile: Tile
) -> float:
    def unit_axis(array: str) -> int | None:
        # A family that only this stage sees loses its time axes to rings.
        if array not in context.internal:
            return context.last_axis(array)
        return max(
            (axis for axis, name in enumerate(context.indices[array]) if name not in ordered), default=None
        )

    def packed(read: Read, lane: str) -> bool:
        reused = not set().union(*map(_affine_indices, read.subscripts)).issuperset((*axes, *ordered))
        return (
            (lane == tile.lane or tile.lane is None) and reused and is_packable(context, read, lane, ordered)
        )

    outer: list[Range] = []
    known = Known()
    for name in computes[0].indices:
        if name not in axes:
            outer.append(hull(context, computes, name, known))
            known = known.inside(outer[-1])
    spans = {axis: hull(context, computes, axis, known) for axis in axes}
    nest: tuple[Store | For, ...] = tuple(
        Store(c.family, tuple(map(index, c.indices)), c.body) for c in computes
    )
    for axis in reversed(loop_order(tile, axes)):
        copies = tile.copies if axis == tile.lane else tile.rows if axis == tile.jam else 1
        nest = (For(*spans[axis], nest, lanes=tile.lanes if axis == tile.lane else 1, copies=copies),)
    return Estimator(context.machine, unit_axis, packed=packed, ranges=tuple(outer)).block(nest).at(typical)


def loop_order(tile: Tile, axes: Sequence[str]) -> list[str]:
    """Rows go inside lanes, so that the vectors they share stay cached from one group of rows to the next."""
    last = [axis for axis in (tile.lane, tile.jam) if axis]
    return [axis for axis in axes if axis not in last] + last
