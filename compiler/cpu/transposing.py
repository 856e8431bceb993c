"""Copies between rows, one for each lane, and a tile in which the lanes are neighbours."""

from llvmlite import ir

from einc.compiler.cpu.builder import Builder
from einc.compiler.cpu.code import (
    I64,
    POINTER,
    Code,
    Values,
    first_lanes,
    offset,
    repeat,
    smaller,
    stored_type,
)
from einc.compiler.cpu.memory import load_cells, prefetch, store_cells
from einc.compiler.cpu.shuffles import deinterleave, interleave, transpose
from einc.runtime.signature import DType

_BYTE = ir.IntType(8)
_AHEAD_BYTES = 256


def copy_rows(
    code: Code, dtype: DType, into_tile: bool, rows: Values, tile: Values, length: ir.Value
) -> None:
    """`rows` and `tile` each give the address of the first cell and of the one in the next row."""
    builder, width = code.builder, code.lanes.width
    name = f"einc.rows_{'in' if into_tile else 'out'}.{dtype}.x{width}"
    function = builder.module.globals.get(name) or _define(builder.module, name, dtype, width, into_tile)
    row_bytes, tile_bytes = (
        builder.sub(builder.ptrtoint(b, I64), builder.ptrtoint(a, I64)) for a, b in (rows, tile)
    )
    builder.call(function, [rows[0], row_bytes, code.lanes.count or I64(width), tile[0], tile_bytes, length])


def load_records(code: Code, dtype: DType, first: ir.Value, fields: int) -> Values:
    """A vector for each field of records that lie one after another."""
    cells = stored_type(dtype, code.lanes.width)
    parts = [
        load_cells(code.builder, at, cells, mask) for at, mask in _record_parts(code, cells, first, fields)
    ]
    return deinterleave(code.builder, parts)


def store_records(code: Code, first: ir.Value, fields: Values) -> None:
    places = _record_parts(code, fields[0].type, first, len(fields))
    for part, (at, mask) in zip(interleave(code.builder, fields), places, strict=True):
        store_cells(code.builder, at, part, mask)


def _record_parts(
    code: Code, cells: ir.Type, first: ir.Value, fields: int
) -> list[tuple[ir.Value, ir.Value | None]]:
    builder, lanes = code.builder, code.lanes
    parts = []
    for part in range(fields):
        left = lanes.count and builder.sub(builder.mul(lanes.count, I64(fields)), I64(part * lanes.width))
        parts.append(
            (offset(builder, first, I64(part), cells), left and first_lanes(builder, left, lanes.width))
        )
    return parts


def _define(module: ir.Module, name: str, dtype: DType, width: int, into_tile: bool) -> ir.Function:
    signature = ir.FunctionType(ir.VoidType(), [POINTER, I64, I64, POINTER, I64, I64])
    function = ir.Function(module, signature, name)
    function.attributes.add("noinline")
    builder = Builder(function.append_basic_block())
    rows, row_bytes, row_count, tile, tile_bytes, length = function.args
    cells = stored_type(dtype, width)

    def lines(first: ir.Value, apart: ir.Value, count: ir.Value | None) -> Values:
        # Lines past the end repeat the last, and are stored before it.
        last = count and builder.sub(count, I64(1))
        numbers = [I64(n) if last is None else smaller(builder, I64(n), last) for n in range(width)]
        return [offset(builder, first, builder.mul(number, apart), _BYTE) for number in numbers]

    def square(column: ir.Value, rows_left: ir.Value | None, columns_left: ir.Value | None) -> None:
        mask = columns_left and first_lanes(builder, columns_left, width)
        in_rows = lines(offset(builder, rows, column, stored_type(dtype)), row_bytes, rows_left)
        in_tile = lines(
            offset(builder, tile, builder.mul(column, tile_bytes), _BYTE), tile_bytes, columns_left
        )
        sources, targets = (in_rows, in_tile) if into_tile else (in_tile, in_rows)
        loaded = [load_cells(builder, at, cells, mask if into_tile else None) for at in sources]
        for at in in_rows:
            # There are more rows than the processor follows by itself.
            prefetch(builder, offset(builder, at, I64(_AHEAD_BYTES), _BYTE))
        for at, vector in reversed(list(zip(targets, transpose(builder, loaded), strict=True))):
            store_cells(builder, at, vector, None if into_tile else mask)

    def whole(carried: Values) -> Values:
        square(carried[0], None, None)
        return [builder.add(carried[0], I64(width))]

    def partial(carried: Values) -> Values:
        square(carried[0], row_count, smaller(builder, builder.sub(length, carried[0]), I64(width)))
        return [builder.add(carried[0], I64(width))]

    all_rows = builder.icmp_signed("==", row_count, I64(width))
    whole_end = builder.select(all_rows, builder.sub(length, I64(width - 1)), I64(0))
    reached = repeat(builder, [I64(0)], lambda c: builder.icmp_signed("<", c[0], whole_end), whole)
    repeat(builder, reached, lambda c: builder.icmp_signed("<", c[0], length), partial)
    builder.ret_void()
    return function
