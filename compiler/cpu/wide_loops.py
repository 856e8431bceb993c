"""A loop that takes several vectors or rows at a time, and what it does with those that are left over."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from llvmlite import ir

from einc.compiler.cpu.code import I64, LANE, Code, Lanes, Values, first_lanes, repeat, smaller
from einc.compiler.cpu.code_size import code_size
from einc.compiler.cpu.memory import Memory
from einc.compiler.ir.expressions import Affine, Variable, index
from einc.compiler.ir.loops import Block, For, If, Store, statements
from einc.compiler.ir.traversal import free_indices, reads
from einc.compiler.lower.access import is_unrolled
from einc.compiler.transform.contractions import products
from einc.runtime.signature import ITEM_BYTES

# The offsets of the indices of wide loops from their first values.
Instance: TypeAlias = Mapping[Variable, Affine]
RunBlock: TypeAlias = Callable[[Block, Sequence[Instance]], Values]

# A body this large hides the cost of masks, so it is emitted once, masked.
_MASKED_THROUGHOUT = 500
_FEW_CELLS = 6
_SMALL_STEP = 30


class WideLoop:
    def __init__(
        self, code: Code, memory: Memory, loop: For, instances: Sequence[Instance], run: RunBlock
    ) -> None:
        self.code, self.memory, self.loop, self.instances, self.run = code, memory, loop, instances, run

    def tile(self, copies: int) -> list[Instance]:
        loop = self.loop
        lane = Affine(((LANE, 1),) if loop.lanes > 1 else ())
        return self._with([lane + copy * loop.lanes for copy in range(copies)])

    def _with(self, offsets: Sequence[Affine]) -> list[Instance]:
        """The shorter side of a tile varies fastest, since its operands all stay in registers."""
        name = Variable(self.loop.index)
        if len(offsets) > len(self.instances):
            return [{**instance, name: offset} for offset in offsets for instance in self.instances]
        return [{**instance, name: offset} for instance in self.instances for offset in offsets]

    def emit(self, here: ir.Value, end: ir.Value, count: int | None) -> None:
        """`count` is the number of positions, where that is literal."""
        loop, builder = self.loop, self.code.builder
        if count is None and len(self.instances) == 1 and _reads_itself_askew(loop):
            few = builder.icmp_signed("<=", builder.sub(end, here), I64(_FEW_CELLS))
            here = self._repeated(here, builder.select(few, end, here), self._one_cell)
        if (
            self.code.processor.has_masks
            and _is_better_in_one_pass(loop)
            and (count is None or count % loop.width)
        ):
            for copies in self._halvings():
                here = self._closed_up(here, end, copies)
        elif loop.lanes == 1 and count is None and _may_overlap(loop) and _has_long_sums(loop):
            self._repeated(self._overlapping_rows(here, end), end, self._one_row)
        else:
            self._in_rungs(here, end, count)

    def _halvings(self) -> list[int]:
        return [copies for copies in (8, 4, 2, 1) if copies <= self.loop.copies]

    def _repeated(self, here: ir.Value, end: ir.Value, step: Callable[[ir.Value], ir.Value]) -> ir.Value:
        builder = self.code.builder
        return repeat(
            builder, [here], lambda at: builder.icmp_signed("<", at[0], end), lambda at: [step(at[0])]
        )[0]

    def _iteration(
        self, here: ir.Value, lanes: Lanes | None, tile: Sequence[Instance], length: int
    ) -> ir.Value:
        with self.code.scope(lanes):
            self.code.bind(self.loop.index, here)
            self.run(self.loop.body, tile)
        return self.code.builder.add(here, I64(length))

    def _one_cell(self, here: ir.Value) -> ir.Value:
        return self._iteration(here, None, self.instances, 1)

    def _one_row(self, here: ir.Value) -> ir.Value:
        return self._iteration(here, None, self.tile(1), 1)

    def _overlapping_rows(self, here: ir.Value, end: ir.Value) -> ir.Value:
        """Tiles for as long as half of one is left. Rows past the end repeat the last."""
        code, builder, loop = self.code, self.code.builder, self.loop
        shifts = {copy: f"{loop.index}#shift{copy}" for copy in range(1, loop.copies)}
        tile = self._with([Affine(), *(index(name) + copy for copy, name in shifts.items())])

        def step(at: ir.Value) -> ir.Value:
            with code.scope():
                for copy, name in shifts.items():
                    code.bind(
                        name, smaller(builder, I64(0), builder.sub(builder.sub(end, at), I64(copy + 1)))
                    )
                return self._iteration(at, None, tile, loop.copies)

        with self._shifted(shifts.values()):
            return self._repeated(here, builder.sub(end, I64(loop.copies // 2 - 1)), step)

    @contextmanager
    def _shifted(self, names: Iterable[str]) -> Iterator[None]:
        outer = self.memory.shifts
        self.memory.shifts = outer | dict.fromkeys(map(Variable, names), self.loop.index)
        yield
        self.memory.shifts = outer

    def _first(self, count: ir.Value) -> Lanes:
        return Lanes(self.loop.lanes, first_lanes(self.code.builder, count, self.loop.lanes), count)

    def _in_rungs(self, here: ir.Value, end: ir.Value, left: int | None) -> None:
        """Whole tiles, then smaller ones, then a vector with some lanes off."""
        loop, builder = self.loop, self.code.builder
        for copies, masked in self._rungs():
            length = loop.lanes * copies
            if left is not None and left < (1 if masked else length):
                continue
            masked = masked and (left is None or left % length > 0)

            def step(at: ir.Value, copies: int = copies, masked: bool = masked) -> ir.Value:
                lanes = Lanes(loop.lanes) if loop.lanes > 1 else None
                if masked:
                    lanes = self._first(smaller(builder, builder.sub(end, at), I64(loop.lanes)))
                return self._iteration(at, lanes, self.tile(copies), loop.lanes * copies)

            if left is not None and (left <= length or (left < 2 * length and not masked)):
                here = step(here)
            elif loop.turns and copies == loop.copies and not masked:
                here = self._turning(here, end, loop.turns, step)
            else:
                here = self._repeated(here, end if masked else builder.sub(end, I64(length - 1)), step)
            if left is not None:
                left = 0 if masked else left % length

    def _turning(
        self, first: ir.Value, end: ir.Value, time: str, step: Callable[[ir.Value], ir.Value]
    ) -> ir.Value:
        """The whole tiles, from the last to the first at odd steps. Gives the position after them."""
        builder, width = self.code.builder, I64(self.loop.width)
        length = builder.sub(end, first)
        last = builder.sub(builder.sub(end, builder.srem(length, width)), width)
        is_odd = builder.trunc(
            self.memory.value(self.memory.unrolled.get(Variable(time), index(time))), ir.IntType(1)
        )

        def mirrored(at: ir.Value) -> ir.Value:
            step(builder.select(is_odd, builder.sub(builder.add(first, last), at), at))
            return builder.add(at, width)

        return self._repeated(first, builder.add(last, I64(1)), mirrored)

    def _rungs(self) -> list[tuple[int, bool]]:
        loop = self.loop
        if loop.lanes == 1:
            return [(loop.copies, False), (1, False)]
        whole = [(copies, False) for copies in self._halvings()]
        # A masked store of bytes holds up the load of the next ones.
        cheap = self.code.processor.has_masks and not _stores_bytes(loop.body)
        if cheap or code_size(loop.body) > _MASKED_THROUGHOUT:
            whole.pop()
        return [*whole, (1, True)]

    def _closed_up(self, here: ir.Value, end: ir.Value, copies: int) -> ir.Value:
        """Tiles for as long as more than half of one is left. Gives the position reached.

        The vectors of a tile all have the same lanes on, and close up. The last may overlap the one before.
        """
        code, builder, loop = self.code, self.code.builder, self.loop
        lane = Affine(((LANE, 1),))
        shifts = {copy: f"{loop.index}#shift{copy}" for copy in range(1, copies)}
        tile = self._with([lane, *(lane + copy * loop.lanes + index(name) for copy, name in shifts.items())])

        def step(at: ir.Value) -> ir.Value:
            total = smaller(builder, builder.sub(end, at), I64(loop.lanes * copies))
            count = builder.udiv(builder.add(total, I64(copies - 1)), I64(copies))
            with code.scope():
                for copy, name in shifts.items():
                    first = smaller(builder, builder.mul(count, I64(copy)), builder.sub(total, count))
                    code.bind(name, builder.sub(first, I64(copy * loop.lanes)))
                return self._iteration(at, self._first(count), tile, loop.lanes * copies)

        with self._shifted(shifts.values()):
            return self._repeated(here, builder.sub(end, I64(copies // 2 * loop.lanes)), step)


def _is_better_in_one_pass(loop: For) -> bool:
    """Whether lanes go round a time loop, which takes about as long for a few as for a whole tile."""
    inner = (s for s in statements(loop.body) if isinstance(s, For))
    is_round_time = any(s.in_order and not is_unrolled(s.start, s.stop) for s in inner)
    return loop.lanes > 1 and loop.copies > 1 and is_round_time and _may_overlap(loop)


def _may_overlap(loop: For) -> bool:
    """Vectors or rows that overlap must go through each statement together."""
    return not any(
        (isinstance(s, For) and s.order == "scattered")
        or (isinstance(s, If) and any(member.coefficient(loop.index) for member in s.domain))
        for s in statements(loop.body)
    )


def _has_long_sums(loop: For) -> bool:
    """A row by itself then takes half as long as a whole tile."""
    return any(products(store.value) for store in statements(loop.body) if isinstance(store, Store))


def _reads_itself_askew(loop: For) -> bool:
    """Whether a small step loads vectors that straddle those it stored, which is slow just afterwards."""
    match loop.body:
        case (Store(array, subscripts, value),) if loop.lanes > 1 and code_size(loop.body) <= _SMALL_STEP:
            own = [at for at in subscripts if loop.index in free_indices(at)]
            return len(subscripts) > 1 and any(
                loop.index in free_indices(at) and at not in own
                for read in reads(value)
                if read.array == array
                for at in read.subscripts
            )
    return False


def _stores_bytes(block: Block) -> bool:
    return any(isinstance(store, Store) and ITEM_BYTES[store.value.dtype] == 1 for store in statements(block))
