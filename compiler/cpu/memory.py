"""Loads and stores of one cell for each active lane."""

import math
from collections.abc import Callable, Mapping

from llvmlite import ir

from einc.compiler.cpu.code import I64, LANE, Code, offset, stored_type
from einc.compiler.cpu.instructions import constant, intrinsic, llvm_type, shuffle
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Op, Variable, integer
from einc.compiler.ir.loops import Buffer, subscript
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import free_indices, substitute
from einc.compiler.lower.access import pattern
from einc.compiler.lower.storage import CACHE_LINE
from einc.runtime.signature import DType

_CLEARED_CELLS = 16


def load_cells(builder: ir.IRBuilder, pointer: ir.Value, cells: ir.Type, mask: ir.Value | None) -> ir.Value:
    if mask is None:
        return builder.load(pointer, typ=cells, align=1)
    return intrinsic(builder, "llvm.masked.load", cells, [pointer, mask, ir.Constant(cells, None)])


def store_cells(builder: ir.IRBuilder, pointer: ir.Value, cells: ir.Value, mask: ir.Value | None) -> None:
    if mask is None:
        builder.store(cells, pointer, align=1)
    else:
        intrinsic(builder, "llvm.masked.store", ir.VoidType(), [cells, pointer, mask])


def prefetch(builder: ir.IRBuilder, pointer: ir.Value, soon: bool = False) -> None:
    """Unless `soon`, into the second-level cache: rows a power of two apart would crowd the first."""
    flags = (constant(flag, "i32") for flag in (0, 3 if soon else 2, 1))
    intrinsic(builder, "llvm.prefetch", ir.VoidType(), [pointer, *flags])


def literal_cells(buffer: Buffer) -> int:
    return math.prod(max(int(build.literal(extent) or 0), 0) for extent in buffer.extents)


class Memory:
    """`pointers` holds the arrays that the function is given; `stored` the scalars that it sets itself."""

    def __init__(
        self,
        code: Code,
        buffers: Mapping[str, Buffer],
        pointers: Mapping[str, ir.Value],
        stored: frozenset[str],
        value: Callable[[Expr], ir.Value],
    ) -> None:
        self.code, self.buffers, self.stored, self.value = code, buffers, stored, value
        self.pointers = dict(pointers)
        # The loop indices that are written out, and so have no register.
        self.unrolled: dict[Variable, Affine] = {}
        # How far the vectors of a tile have closed up, along which index. In its own buffers they have not.
        self.shifts: dict[Variable, str] = {}
        # Whether no other thread runs meanwhile.
        self.is_alone = False
        self._scalars: dict[str, ir.Value] = {}

    def buffer(self, name: str) -> Buffer:
        """Sizes that lowering added are not listed."""
        return self.buffers.get(name) or Buffer(name, "i64", "frame")

    def unit_axis(self, name: str) -> int | None:
        return self.buffer(name).unit_axis

    def base(self, name: str) -> ir.Value:
        buffer = self.buffer(name)
        name = buffer.name  # several arrays may lie in one piece of memory
        if buffer.home == "frame":
            return self.code.slot(self.code.frame.value(name))
        if name not in self.pointers:
            assert buffer.home == "stack"
            self.pointers[name] = self.code.local(
                ir.ArrayType(stored_type(buffer.dtype), literal_cells(buffer))
            )
            self.pointers[name].align = CACHE_LINE
            if not buffer.padded and literal_cells(buffer) <= _CLEARED_CELLS:
                # A scan loads the steps before the first even where the source never reads them.
                nothing = ir.Constant(stored_type(buffer.dtype), None)
                for place in range(literal_cells(buffer)):
                    self.code.entry.store(
                        nothing, offset(self.code.entry, self.pointers[name], I64(place), nothing.type)
                    )
        return self.pointers[name]

    def address(self, name: str, subscripts: tuple[Expr, ...], lane: int | None = None) -> ir.Value:
        """Of the cell in one lane, or a vector of them all, unless they are all the same."""
        buffer = self.buffer(name)
        # The constant goes last, where the processor's addressing takes it and neighbours share the rest.
        cells, constant_part = _without_constant(self._cells(buffer, subscripts, lane))
        builder, cell = self.code.builder, stored_type(buffer.dtype)
        pointer = offset(builder, self.base(name), self.value(cells), cell)
        moved = offset(builder, pointer, I64(constant_part), cell)
        moved.type = pointer.type
        return moved

    def _straddled(self, buffer: Buffer, subscripts: tuple[Expr, ...]) -> ir.Value | None:
        """A load across two vectors of a local buffer, as a shuffle, so both can stay in registers."""
        first = build.literal(self._cells(buffer, subscripts, 0)) if buffer.padded else None
        if first is None or buffer.home != "stack" or first % buffer.lanes == 0:
            return None
        builder, cells = self.code.builder, stored_type(buffer.dtype, buffer.lanes)
        vector, lane = divmod(int(first), buffer.lanes)
        low, high = (
            load_cells(builder, offset(builder, self.base(buffer.name), I64(vector + n), cells), cells, None)
            for n in (0, 1)
        )
        return shuffle(builder, low, high, range(lane, lane + buffer.lanes))

    def _cells(self, buffer: Buffer, subscripts: tuple[Expr, ...], lane: int | None) -> Expr:
        if lane is not None:
            subscripts = tuple(substitute(at, {LANE: integer(lane)}) for at in subscripts)
        cells: Expr = integer(0)
        for place, extent in zip(buffer.position, buffer.extents, strict=True):
            # Only along the tile's own axis: another subscript may read an array at the true position.
            own = {shift: integer(0) for shift, name in self.shifts.items() if name in free_indices(place)}
            values: dict[Variable, Expr] = {
                **self.unrolled,
                **{subscript(n): substitute(at, own) for n, at in enumerate(subscripts)},
            }
            cells = build.op("add", _scaled(cells, extent), substitute(place, values))
        return cells

    def load(self, name: str, subscripts: tuple[Expr, ...]) -> ir.Value:
        code, buffer = self.code, self.buffer(name)
        if not subscripts and buffer.home in ("input", "frame"):
            return self._scalar(buffer)
        kind = pattern(subscripts, LANE.name, buffer.unit_axis)
        width, mask = code.lanes.width, code.lanes.mask
        cells = stored_type(buffer.dtype, width)
        if kind == "uniform":
            loaded = load_cells(code.builder, self.address(name, subscripts), stored_type(buffer.dtype), None)
        elif kind == "contiguous" and (pair := self._straddled(buffer, subscripts)) is not None:
            loaded = pair
        elif kind == "contiguous":
            # Under a condition, the first lanes may lie before a packed copy's start.
            whole = (buffer.padded and buffer.home == "stack") or self._has_slack(buffer)
            loaded = load_cells(
                code.builder, self.address(name, subscripts, 0), cells, None if whole else mask
            )
        elif kind == "backward":
            lowest = self.address(name, subscripts, width - 1)
            loaded = self._reversed(load_cells(code.builder, lowest, cells, mask and self._reversed(mask)))
        else:
            operands = [
                code.wide(self.address(name, subscripts)),
                mask or constant(True, "bool", width),
                ir.Constant(cells, None),
            ]
            loaded = intrinsic(code.builder, "llvm.masked.gather", cells, operands)
        return code.operations.cast(loaded, "u8", "bool") if buffer.dtype == "bool" else loaded

    def store(self, name: str, subscripts: tuple[Expr, ...], value: ir.Value) -> None:
        code, buffer = self.code, self.buffer(name)
        kind = pattern(subscripts, LANE.name, buffer.unit_axis)
        if buffer.dtype == "bool":
            value = code.operations.cast(value, "bool", "u8")
        if kind == "uniform":
            store_cells(code.builder, self.address(name, subscripts), value, None)
            return
        value, mask = code.wide(value), code.lanes.mask
        if kind == "backward":
            lowest = self.address(name, subscripts, code.lanes.width - 1)
            store_cells(code.builder, lowest, self._reversed(value), mask and self._reversed(mask))
            return
        if kind != "contiguous":
            operands = [
                value,
                code.wide(self.address(name, subscripts)),
                mask or constant(True, "bool", code.lanes.width),
            ]
            intrinsic(code.builder, "llvm.masked.scatter", ir.VoidType(), operands)
            return
        pointer = self.address(name, subscripts, 0)
        # A masked store is slow without AVX-512, and everywhere it holds up the loads that follow it.
        whole = buffer.padded or (self._has_slack(buffer) and (buffer.home == "worker" or self.is_alone))
        if whole and mask is not None and not (buffer.padded and code.lanes.are_leading):
            value = code.builder.select(mask, value, load_cells(code.builder, pointer, value.type, None))
        store_cells(code.builder, pointer, value, None if whole else mask)

    def _has_slack(self, buffer: Buffer) -> bool:
        """Whether all the lanes lie in the buffer's memory, which has a vector to spare at its end."""
        return buffer.home in ("heap", "worker") and self.code.lanes.are_leading

    def prefetch(self, name: str, subscripts: tuple[Expr, ...], vectors: int, soon: bool) -> None:
        first, cells = (
            self.address(name, subscripts, 0),
            stored_type(self.buffer(name).dtype, self.code.lanes.width),
        )
        for vector in range(vectors):
            prefetch(self.code.builder, offset(self.code.builder, first, I64(vector), cells), soon)

    def advance(self, name: str) -> None:
        buffer, builder = self.buffer(name), self.code.builder
        cells, total = stored_type(buffer.dtype, buffer.lanes), literal_cells(buffer) // buffer.lanes
        row = total // int(build.literal(buffer.extents[0]) or 1)
        places = [offset(builder, self.base(name), I64(place), cells) for place in range(total)]
        # The first row is left undefined, or it would take registers of its own.
        moved = [ir.Constant(cells, ir.Undefined)] * row + [
            load_cells(builder, at, cells, None) for at in places[:-row]
        ]
        for at, value in zip(places, moved, strict=True):
            store_cells(builder, at, value, None)

    def _scalar(self, buffer: Buffer) -> ir.Value:
        """Read once at the top of the function, unless the function also sets it."""
        if buffer.name in self._scalars:
            return self._scalars[buffer.name]
        builder = self.code.builder if buffer.name in self.stored else self.code.entry
        slot = self.code.slot(self.code.frame.value(buffer.name), builder)
        held: DType = buffer.dtype if buffer.home == "frame" else "f64" if is_float(buffer.dtype) else "i64"
        value = builder.load(slot, typ=stored_type(held))
        if buffer.dtype == "bool":
            value = builder.icmp_unsigned("!=", value, ir.Constant(value.type, 0))
        elif held != buffer.dtype:
            value = (builder.fptrunc if is_float(held) else builder.trunc)(value, llvm_type(buffer.dtype))
        if buffer.name not in self.stored:
            self._scalars[buffer.name] = value
        return value

    def _reversed(self, vector: ir.Value) -> ir.Value:
        return shuffle(self.code.builder, vector, vector, reversed(range(self.code.lanes.width)))


def _scaled(cells: Expr, extent: Expr) -> Expr:
    return cells if cells == integer(0) else build.op("mul", cells, extent)


def _without_constant(cells: Expr) -> tuple[Expr, int]:
    match cells:
        case Affine(terms, constant_part):
            return Affine(terms), constant_part
        case Op("add", (rest, Affine(terms, constant_part))):
            return build.op("add", rest, Affine(terms)) if terms else rest, constant_part
    return cells, 0
