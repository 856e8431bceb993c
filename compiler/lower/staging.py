"""Turn the gathers and scatters of a loop whose lanes are rows into transposed copies of tiles.

    for b (lanes): for t: y[b, t] = f(x[b, t])

    for b (lanes): for each tile of t:
        xs = transposed tile of x;  for t: ys[t, b] = f(xs[t, b]);  tile of y = transposed ys

A read that a loop repeats is copied once, before that loop.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Read, Variable, index, integer
from einc.compiler.ir.intervals import Range, ends, greatest, least, lower_bounds, upper_bounds
from einc.compiler.ir.loops import Block, Buffer, For, If, Statement, Store, statements, subscript, tile_of
from einc.compiler.ir.traversal import free_indices, replaced
from einc.compiler.lower.access import Access, accesses, is_unrolled, pattern
from einc.compiler.lower.bounds import earliest, latest
from einc.compiler.lower.context import Context
from einc.compiler.lower.storage import home_for
from einc.compiler.transform.editing import box

_TILE = 64


@dataclass(frozen=True)
class _Point:
    """Copies go round `statement`, or, when `tiled`, round each tile of that loop."""

    statement: For | Store
    tiled: bool


def stage_rows(context: Context, block: Block, lane: str, stage: str) -> tuple[Block, dict[str, Buffer]]:
    vector = next(s for s in statements(block) if isinstance(s, For) and s.index == lane)
    found = list(accesses(block))
    groups: dict[tuple[object, ...], list[Access]] = defaultdict(list)
    points: dict[tuple[object, ...], _Point] = {}
    for access in found:
        if _is_strided(context, access, vector, found) and (point := _point(context, access, vector)):
            shape = tuple(at.terms if isinstance(at, Affine) else at for at in access.subscripts)
            moving = tuple(at for at in access.subscripts if lane in free_indices(at))
            key: tuple[object, ...] = (
                access.array,
                point,
                shape,
                moving,
                access.store if access.read is None else None,
            )
            groups[key].append(access)
            points[key] = point
    stager = _Stager(context, vector, stage)
    for key, group in groups.items():
        stager.stage(points[key], group)
    return stager.rebuilt(block), stager.buffers


def _is_strided(context: Context, access: Access, vector: For, found: Iterable[Access]) -> bool:
    if access.array in context.internal or not context.is_plain(access.array) or vector not in access.loops:
        return False
    moving = [at for at in access.subscripts if vector.index in free_indices(at)]
    return (
        pattern(access.subscripts, vector.index, context.last_axis(access.array)) == "scattered"
        and all(isinstance(at, Affine) for at in access.subscripts)
        and len(moving) == 1
        and vector.index not in free_indices(access.subscripts[-1])
        and not free_indices(build.op("sub", moving[0], index(vector.index)))
        and all(
            (other.read is None) == (access.read is None) for other in found if other.array == access.array
        )
    )


def _point(context: Context, access: Access, vector: For) -> _Point | None:
    inner = access.loops[access.loops.index(vector) + 1 :]
    along = free_indices(access.subscripts[-1])
    if along.isdisjoint(span.name for span in access.ranges(vector)):
        return None
    used = frozenset().union(*map(free_indices, access.subscripts))
    # Short records that follow each other along a loop are one long row.
    lower, upper = box(context.program.arrays[access.array])
    records = free_indices(access.subscripts[-2]) if is_unrolled(lower[-1], upper[-1]) else frozenset()
    for loop in inner:
        tiled = loop.width == 1 and loop.settled is None and not is_unrolled(loop.start, loop.stop)
        if loop.index in along:
            return _Point(loop, tiled and along == {loop.index})
        if (
            tiled
            and records == {loop.index}
            and sum(loop.index in free_indices(at) for at in access.subscripts) == 1
        ):
            return _Point(loop, tiled)
        if loop.index not in used or loop.width > 1:
            return _Point(loop, tiled=False)
    return _Point(access.store, tiled=False)


class _Stager:
    def __init__(self, context: Context, vector: For, name: str) -> None:
        self.context, self.vector, self.name = context, vector, name
        self.buffers: dict[str, Buffer] = {}
        self.before: dict[_Point, list[Statement]] = defaultdict(list)
        self.after: dict[_Point, list[Statement]] = defaultdict(list)
        self.new_reads: dict[Store, dict[Expr, Read]] = defaultdict(dict)
        self.new_targets: dict[Store, str] = {}

    def stage(self, point: _Point, group: Sequence[Access]) -> None:
        first = group[0]
        array = self.context.program.arrays[first.array]
        lower, upper = box(array)
        depth = first.path.index(point.statement) if isinstance(point.statement, For) else len(first.path)
        known = _constraints(first.path[:depth])
        inner = [_inner_ranges(access, point, depth) for access in group]
        name = f"{first.array}#{self.name}.tile{len(self.buffers)}"
        lane = self.vector.index
        lane_axis = next(axis for axis, at in enumerate(first.subscripts) if lane in free_indices(at))
        source: list[Expr] = []
        loops: list[Range] = []
        guard: list[Affine] = []
        layout: list[tuple[Expr, Expr]] = []
        for axis, at in enumerate(first.subscripts):
            assert isinstance(at, Affine)
            moves = not free_indices(at).isdisjoint(span.name for span in inner[0])
            if not moves and all(access.subscripts[axis] == at for access in group):
                source.append(at)
                guard += at - lower[axis], upper[axis] - 1 - at
                continue
            starts, stops = _reached([access.subscripts[axis] for access in group], inner)
            starts, stops, facts = [*starts, lower[axis]], [*stops, upper[axis]], self.context.facts
            loops.append(Range(f"{name}.{axis}", latest(facts, starts, known), earliest(facts, stops, known)))
            source.append(index(loops[-1].name))
            extent, origin = _room(starts, stops)
            layout.append((extent, index(subscript(axis).name) - origin))
        if first.read is None:
            written = _written(first, point, depth, loops, source)
            if written is None:
                return
            loops, guard = written
        guard = list(self.context.facts.simplify(guard, known))
        wide = {loop.index for loop in first.loops if loop.width > 1}
        ends_of = [end for span in loops for end in (span.start, span.stop)]
        if any(free_indices(part) & wide for part in (*guard, *ends_of)):
            return
        layout.append((integer(self.vector.width), index(subscript(lane_axis).name) - index(lane)))
        extents = tuple(extent for extent, _ in layout)
        home = home_for(
            extents, array.dtype, private=any(o.order == "threads" for o in first.loops), may_use_stack=True
        )
        self.buffers[name] = Buffer(
            name, array.dtype, home, extents, tuple(p for _, p in layout), lane_axis, self.vector.lanes
        )

        def staged(subscripts: Sequence[Expr]) -> tuple[Expr, ...]:
            return tuple(index(lane) if axis == lane_axis else at for axis, at in enumerate(subscripts))

        if first.read is None:
            self.new_targets[first.store] = name
            copy = Store(first.array, tuple(source), Read(name, staged(source), array.dtype))
            self.after[point] += copy_nest(copy, loops, guard)
        else:
            for access in group:
                assert access.read
                self.new_reads[access.store][access.read] = Read(name, staged(access.subscripts), array.dtype)
            copy = Store(name, staged(source), Read(first.array, tuple(source), array.dtype))
            self.before[point] += copy_nest(copy, loops, guard)

    def rebuilt(self, block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            new: Statement = statement
            if isinstance(statement, Store):
                reads = self.new_reads.get(statement, {})
                value = replaced(statement.value, reads)
                new = Store(self.new_targets.get(statement, statement.array), statement.subscripts, value)
            elif isinstance(statement, For | If):
                new = replace(statement, body=self.rebuilt(statement.body))
            if not isinstance(statement, For | Store):
                result.append(new)
                continue
            tiled, whole = _Point(statement, True), _Point(statement, False)
            if isinstance(new, For) and (tiled in self.before or tiled in self.after):
                span = _tile(new)
                body = (
                    *self.before[tiled],
                    replace(new, start=span.start, stop=span.stop),
                    *self.after[tiled],
                )
                new = For(tile_of(new.index), new.start, new.stop, body, new.order, integer(_TILE))
            result += [*self.before.get(whole, ()), new, *self.after.get(whole, ())]
        return tuple(result)


def copy_nest(copy: Store, loops: Sequence[Range], guard: Sequence[Affine], transposed: bool = True) -> Block:
    block: Block = (copy,)
    for number, span in enumerate(reversed(loops)):
        block = (For(*span, block, "transposed" if transposed and number == 0 else "any"),)
    return (If(tuple(guard), block),) if guard else block


def _tile(loop: For) -> Range:
    first = index(tile_of(loop.index))
    return Range(loop.index, build.op("max", first, loop.start), build.op("min", first + _TILE, loop.stop))


def _inner_ranges(access: Access, point: _Point, depth: int) -> list[Range]:
    loops = [around for around in access.path[depth:] if isinstance(around, For)]
    tiled = point.statement if point.tiled else None
    return [*(_tile(loop) if loop is tiled else loop.range for loop in loops), *access.reductions]


def _constraints(path: Sequence[For | If]) -> tuple[Affine, ...]:
    return tuple(
        m
        for around in path
        for m in (around.domain if isinstance(around, If) else around.range.constraints())
    )


def _reached(
    positions: Sequence[Expr], ranges: Sequence[Sequence[Range]]
) -> tuple[list[Affine], list[Affine]]:
    """Starts and stops that hold for all the positions, each over its own ranges."""
    lasts = _common(list(map(upper_bounds, positions, ranges)), max)
    return _common(list(map(lower_bounds, positions, ranges)), min), [last + 1 for last in lasts]


def _room(starts: Sequence[Affine], stops: Sequence[Affine]) -> tuple[Affine, Affine]:
    """A length that is made of sizes only, literal if any is, and the start that it counts from."""
    lengths = [(stop - start, start) for start in starts for stop in stops if not free_indices(stop - start)]
    return min(lengths, key=lambda pair: math.inf if pair[0].terms else pair[0].constant)


def _common(bounds: Sequence[Sequence[Affine]], loosest: Callable[[list[int]], int]) -> list[Affine]:
    """The bounds that hold for every access, each of which has its own."""
    constants: dict[tuple[tuple[Variable, int], ...], list[int]] = defaultdict(list)
    for own in bounds:
        for bound in own:
            constants[bound.terms].append(bound.constant)
    return [Affine(terms, loosest(found)) for terms, found in constants.items() if len(found) == len(bounds)]


def _written(
    store: Access, point: _Point, depth: int, loops: Sequence[Range], source: Sequence[Expr]
) -> tuple[list[Range], list[Affine]] | None:
    """Exactly the cells that a store writes inside `point`, when they are a box."""
    ranges = {span.name: span for span in _inner_ranges(store, point, depth)}
    members = [member for around in store.path[depth:] if isinstance(around, If) for member in around.domain]
    limits = [end for span in ranges.values() for end in (span.start, span.stop)]
    if any(free_indices(end) & ranges.keys() for end in limits):
        return None
    if any(sum(abs(member.coefficient(name)) for name in ranges) > 1 for member in members):
        return None
    own_index = {
        new: next(iter(free_indices(old))) for new, old in zip(source, store.subscripts, strict=True)
    }
    exact = []
    for loop in loops:
        span = ranges[own_index[index(loop.name)]]
        starts, stops = ends(members, span.name)
        exact.append(Range(loop.name, greatest([span.start, *starts]), least([span.stop, *stops])))
    return exact, [member for member in members if free_indices(member).isdisjoint(ranges)]
