"""Run a table along its anti-diagonals, whose cells do not depend on each other.

The rows are taken in strips, one row to a lane, each a column behind the row before it. The last few
anti-diagonals of a strip stay in registers, where the row above is one lane over. Only a strip's last rows
go to memory, as the edge that the next strip starts from.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from einc.compiler.ir import build
from einc.compiler.ir.expressions import FALSE, Affine, Expr, Read, Variable, index, integer
from einc.compiler.ir.intervals import Range, ends, greatest, least, lower_bounds, of_sizes, upper_bounds
from einc.compiler.ir.loops import (
    Advance,
    Block,
    Buffer,
    For,
    If,
    Statement,
    Store,
    rebuild,
    statements,
    subscript,
    tile_of,
)
from einc.compiler.ir.plan import Step
from einc.compiler.ir.traversal import free_indices, replaced, rewrite
from einc.compiler.lower.access import Access, accesses, lanes_for
from einc.compiler.lower.context import Context
from einc.compiler.lower.partition import main_store, specialised
from einc.compiler.lower.resumption import is_resumed
from einc.compiler.lower.rows import with_one_inner_loop
from einc.compiler.lower.storage import Kept

_FURTHEST = 2
# Steps at the two ends of a strip run with masks, and cost about this many others each.
_RAMP = 3
# A step waits long for the one before, so four vectors pay even where some then live on the stack.
_FEW_CARRIED = 6


@dataclass(frozen=True)
class Wavefront:
    """`model` has the same work in plain loops, for the estimate; there, `row_axes` are contiguous."""

    block: Block
    buffers: dict[str, Buffer]
    model: Block
    row_axes: dict[str, int]
    kept: dict[str, Kept]
    columns: Range


def by_antidiagonals(context: Context, step: Step, block: Block) -> Wavefront | None:
    """`block` has the plain loops of the stage `step`."""
    block = rebuild(
        block, lambda s: [with_one_inner_loop(context.facts, s) if isinstance(s, For) and s.in_order else s]
    )
    for rows in statements(block):
        if isinstance(rows, For) and _is_plain_time(rows):
            inner = [s for s in statements(rows.body) if isinstance(s, For)]
            if len(inner) == 1 and _is_plain_time(inner[0]):
                table = _Table(context, block, rows, inner[0])
                # The registers hold only what this stage computes.
                fits = table.is_regular() and not any(
                    is_resumed(context, step, name) for name in table.reaches
                )
                return table.wavefront() if fits else None
    return None


def _is_plain_time(loop: For) -> bool:
    return loop.in_order and loop.tile is None and loop.settled is None


class _Table:
    def __init__(self, context: Context, block: Block, rows: For, columns: For) -> None:
        self.context, self.block, self.rows, self.columns = context, block, rows, columns
        self.row, self.column, self.step = (
            index(rows.index),
            index(columns.index),
            index(f"{columns.index}#wave"),
        )
        self.down, self.across = (-1 if loop.order == "reverse" else 1 for loop in (rows, columns))
        self.first = index(tile_of(rows.index))
        self.accesses = list(accesses(block))
        self.inside = [access for access in self.accesses if columns in access.loops]
        self.cells = {access.array: access.subscripts for access in self.inside if access.read is None}
        self.place = next(n for n, s in enumerate(rows.body) if columns in statements([s]))
        self.before, self.after = rows.body[: self.place], rows.body[self.place + 1 :]
        self.lanes = lanes_for(context.machine, *(access.store.value for access in self.inside))
        self.reaches: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self.buffers: dict[str, Buffer] = {}

    def is_regular(self) -> bool:
        """Whether the table reads only near neighbours, and the rest of a row only fixed columns."""
        around = [s for s in statements([self.rows.body[self.place]]) if isinstance(s, If)]
        if self.lanes <= _FURTHEST or any(
            len(s.body) > 1 and self.columns in statements(s.body) for s in around
        ):
            return False
        later = {access.array for access in accesses(self.after) if access.read is None}
        for access in self.inside:
            if access.array in later:
                return False
            if access.read and access.array in self.cells:
                reach = self._reach(access.read)
                if reach is None:
                    return False
                self.reaches[access.array].append(reach)
        elsewhere = [a for a in self.accesses if a.array in self.cells and self.columns not in a.loops]
        return (
            not any(access.array in later or access.array in self.cells for access in accesses(self.before))
            and all(access.read for access in elsewhere)
            and all(self._fixed_column(a) is not None for a in elsewhere if self.rows in a.loops)
            # In a band most lanes would idle.
            and all(len(free_indices(member)) < 2 for member in self._main_guards())
            and bool(self._bounds(self.column, self.columns.range))
        )

    def _reach(self, read: Read) -> tuple[int, int] | None:
        """How many rows and columns back."""
        back = {}
        for own, at in zip(self.cells[read.array], read.subscripts, strict=True):
            gap = build.literal(build.op("sub", own, at))
            if gap is None or (gap and own not in (self.row, self.column)):
                return None
            back[own] = int(gap)
        reach = back[self.row] * self.down, back[self.column] * self.across
        return reach if all(0 <= steps <= _FURTHEST for steps in reach) else None

    def _fixed_column(self, access: Access) -> Affine | None:
        pairs = dict(zip(self.cells[access.array], access.subscripts, strict=True))
        column = pairs.pop(self.column)
        fixed = isinstance(column, Affine) and not free_indices(column)
        return (
            column if isinstance(column, Affine) and fixed and all(a == b for a, b in pairs.items()) else None
        )

    def _bounds(self, value: Affine, *ranges: Range) -> tuple[Affine, Affine] | None:
        outer = [loop.range for loop in self.inside[0].loops if loop is not self.columns]
        lows, highs = (of_sizes(side(value, [*outer, *ranges])) for side in (lower_bounds, upper_bounds))
        return (lows[0], highs[0]) if lows and highs else None

    def wavefront(self) -> Wavefront:
        carried = sum(max(sum(reach) for reach in reaches) for reaches in self.reaches.values())
        self.copies = 4 if carried <= _FEW_CARRIED else 2
        self.height = self.lanes * self.copies
        self.moved = {
            (name, rows): columns
            for name, reaches in self.reaches.items()
            for rows, columns in sorted(reaches)
            if rows and columns
        }
        self.strip = Range(self.rows.index, self.first, self.first + self.height)
        after, captures = self._captured_columns()
        body = (*self._by_rows(self.before), *self._sweep(captures), *self._by_rows(after))
        strips = For(
            tile_of(self.rows.index),
            self._start(),
            self.rows.stop,
            body,
            self.rows.order,
            integer(self.height),
        )
        longer = replace(self.columns, stop=build.op("add", self.columns.stop, integer(_RAMP * self.height)))
        padded = build.op("add", self.rows.stop, integer(self.height))
        model = replace(
            self.rows, stop=padded, body=(longer,), order="any", lanes=self.lanes, copies=self.copies
        )
        return Wavefront(
            rebuild(self.block, lambda s: [strips if s is self.rows else s]),
            self.buffers,
            rebuild(self.block, lambda s: [model if s is self.rows else s]),
            {name: cell.index(self.row) for name, cell in self.cells.items() if not self._is_kept(name)},
            {name: self._kept(name) for name in self.reaches},
            self.columns.range,
        )

    def _kept(self, name: str) -> Kept:
        depth = max(rows for rows, _ in self.reaches[name])
        return Kept(self.buffers[f"{name}#{'edge' if depth else 'wave'}"], integer(depth), "in place")

    def _start(self) -> Expr:
        """Strips begin where the main rows do, so that those fill them."""
        starts, _ = ends(
            (m for m in self._main_guards() if free_indices(m) == {self.rows.index}), self.rows.index
        )
        gaps = [build.literal(build.op("sub", start, self.rows.start)) for start in starts]
        return build.op(
            "sub", self.rows.start, integer(-int(max(filter(None, gaps), default=0)) % self.height)
        )

    def _main_guards(self) -> list[Affine]:
        path = main_store(self.inside).path
        return [
            m for around in path[path.index(self.rows) :] if isinstance(around, If) for m in around.domain
        ]

    def _by_rows(self, body: Block) -> Block:
        start, stop = greatest([self.strip.start, self.rows.start]), least([self.strip.stop, self.rows.stop])
        return (replace(self.rows, start=start, stop=stop, body=body),) if body else ()

    def _is_kept(self, name: str) -> bool:
        """Whether a family is also read after the table, and so needs its own storage."""
        outside = any(access.array == name and self.rows not in access.loops for access in self.accesses)
        return outside or name not in self.context.internal

    def _captured_columns(self) -> tuple[Block, list[Statement]]:
        captures: list[Statement] = []
        copies: dict[Expr, Expr] = {}
        for access in accesses(self.after):
            if access.read and access.array in self.cells and access.read not in copies:
                name, column = f"{access.array}#column{len(copies)}", self._fixed_column(access)
                assert column is not None
                position = (index(subscript(0).name) - self.first,)
                dtype = access.read.dtype
                self.buffers[name] = Buffer(
                    name, dtype, "stack", (integer(self.height),), position, 0, self.lanes
                )
                copies[access.read] = Read(name, (self.row,), dtype)
                self.reaches[access.array].append((0, 0))
                capture = Store(name, (self.row,), Read(access.array, self.cells[access.array], dtype))
                captures.append(If((self.column - column, column - self.column), (capture,)))

        def rule(statement: Statement) -> list[Statement]:
            if not isinstance(statement, Store):
                return [statement]
            return [replace(statement, value=replaced(statement.value, copies))]

        return rebuild(self.after, rule), captures

    def _sweep(self, captures: Sequence[Statement]) -> Iterator[For]:
        """The steps at which every lane is inside the main clause, and the ramps before and after them."""
        facts, name = self.context.facts, f"{self.columns.index}#wave"
        around = [s for s in statements([self.rows.body[self.place]]) if self.columns in statements([s])]
        guards = [member for s in around if isinstance(s, If) for member in s.domain]
        inside = tuple(
            dict.fromkeys((*self.rows.range.constraints(), *self.columns.range.constraints(), *guards))
        )
        general: Block = (If(inside, self._in_registers((*self.columns.body, *captures))),)
        # One column from either end, so that what happens only at an end is left out too.
        core = tuple(m - abs(m.coefficient(self.columns.index)) for m in (*inside, *self._main_guards()))
        steady = specialised(facts, general, core)
        # Most strips have none of the rows for which there is more to do.
        extra = [
            s.domain[0]
            for s in steady
            if isinstance(s, If) and not s.domain[0].coefficient(self.columns.index)
        ]
        usual = tuple(-member - 1 for member in extra)

        limits = self._in_all_lanes(core)
        starts, stops = ends(limits, name)
        whole = build.inside(member for member in limits if not member.coefficient(name))
        if any(abs(member.coefficient(name)) > 1 for member in limits):
            whole = FALSE
        diagonal, ranges = self.row * self.down + self.column * self.across, [self.strip, self.columns.range]
        start = greatest(bound - 2 * _FURTHEST for bound in lower_bounds(diagonal, ranges))
        stop = least(bound + 1 for bound in upper_bounds(diagonal, ranges))
        begins = build.select(whole, least([greatest([start, *starts]), stop]), stop)
        finishes = greatest([begins, least([stop, *stops])])
        phases = [(start, begins, general), (begins, finishes, steady), (finishes, stop, general)]
        if usual:
            switch = build.select(build.inside(self._in_all_lanes(usual)), finishes, begins)
            phases[1:2] = (begins, switch, specialised(facts, steady, usual)), (switch, finishes, steady)

        halo, edge = self._edges()
        moves = tuple(self._moves())
        carried = [*(f"{family}#wave" for family in self.reaches), *(move.array for move in moves)]
        shifts = tuple(map(Advance, carried))
        for first, last, body in phases:
            cell = For(self.columns.index, self._column_of(self.row), self._column_of(self.row) + 1, body)
            lanes = For(*self.strip, (*moves, cell), lanes=self.lanes, copies=self.copies)
            yield For(name, first, last, (*halo, lanes, *edge, *shifts), "forward")

    def _moves(self) -> Iterator[Store]:
        """Moving a vector by a lane is dear, so a row above is moved once and kept for its later columns."""
        across = [index(subscript(axis).name) for axis in range(2)]
        for (family, rows), columns in self.moved.items():
            name, dtype = f"{family}#above{rows}", self.context.program.families[family].dtype
            extents, position = (
                (integer(columns + 1), integer(self.height)),
                (self.step - across[0], across[1] - self.first),
            )
            self.buffers[name] = Buffer(name, dtype, "stack", extents, position, 1, self.lanes)
            above = Read(f"{family}#wave", (self.step - rows, self.row - rows * self.down), dtype)
            yield Store(name, (self.step, self.row), above)

    def _in_all_lanes(self, domain: Sequence[Affine]) -> list[Affine]:
        """The steps and strips at which the whole anti-diagonal lies in a domain."""
        here = {Variable(self.columns.index): self._column_of(self.row)}
        return [lower_bounds(member.substitute(here), [self.strip])[0] for member in dict.fromkeys(domain)]

    def _column_of(self, row: Affine) -> Affine:
        return (self.step - row * self.down) * self.across

    def _in_registers(self, body: Block) -> Block:
        def read(node: Expr) -> Expr:
            if not isinstance(node, Read) or node.array not in self.cells:
                return node
            rows, columns = self._reach(node) or (0, 0)
            if (node.array, rows) in self.moved:
                return Read(f"{node.array}#above{rows}", (self.step - columns, self.row), node.dtype)
            return Read(
                f"{node.array}#wave", (self.step - rows - columns, self.row - rows * self.down), node.dtype
            )

        def rule(statement: Statement) -> Iterator[Statement]:
            if not isinstance(statement, Store):
                yield statement
                return
            value = rewrite(statement.value, read)
            if statement.array in self.reaches:
                yield Store(f"{statement.array}#wave", (self.step, self.row), value)
                value = Read(f"{statement.array}#wave", (self.step, self.row), value.dtype)
            if statement.array not in self.cells or self._is_kept(statement.array):
                yield replace(statement, value=value)

        return rebuild(body, rule)

    def _edges(self) -> tuple[list[Store], list[Store]]:
        """Loads of the rows above the strip, and stores of its last rows. The edge has room for any step."""
        halo, edge = [], []
        span = self._bounds(self.column, self.columns.range)
        assert span
        margin = self.height + 4 * _FURTHEST
        across = [index(subscript(axis).name) for axis in range(2)]
        threaded = any(loop.order == "threads" for loop in self.inside[0].loops)
        for family, reaches in self.reaches.items():
            dtype, wave, kept = (
                self.context.program.families[family].dtype,
                f"{family}#wave",
                f"{family}#edge",
            )
            extents = (
                integer(max(rows or columns for rows, columns in reaches) + 1),
                integer(self.height + self.lanes),
            )
            position = self.step - across[0], across[1] - self.first + (self.lanes if self.down > 0 else 0)
            self.buffers[wave] = Buffer(wave, dtype, "stack", extents, position, 1, self.lanes)
            depth = max(rows for rows, _ in reaches)
            if depth:
                extents = integer(depth), span[1] - span[0] + 2 * margin
                position = across[0], across[1] - span[0] + margin
                self.buffers[kept] = Buffer(
                    kept, dtype, "worker" if threaded else "heap", extents, position, 1
                )
            for back in range(depth):
                above = self.first - 1 - back if self.down > 0 else self.first + self.height + back
                last = above + self.height * self.down
                halo.append(
                    Store(
                        wave, (self.step, above), Read(kept, (integer(back), self._column_of(above)), dtype)
                    )
                )
                edge.append(
                    Store(kept, (integer(back), self._column_of(last)), Read(wave, (self.step, last), dtype))
                )
        return halo, edge
