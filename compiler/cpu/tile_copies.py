"""The loops that `lower.staging` and `lower.packing` mark as transposed, as calls of `transposing`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from llvmlite import ir

from einc.compiler.cpu.code import LANE, stored_type
from einc.compiler.cpu.memory import Memory, load_cells, store_cells
from einc.compiler.cpu.transposing import copy_rows, load_records, store_records
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Expr, Read, Variable, index, integer
from einc.compiler.ir.loops import For, Store
from einc.compiler.ir.traversal import substitute, variables
from einc.compiler.lower.access import literal_count


def are_one_row(memory: Memory, records: For, fields: For) -> bool:
    """Whether the cells that two loops copy follow each other, both in the rows and in the tile."""
    cells, count = _target_and_source(fields), literal_count(fields.start, fields.stop)
    buffers = [memory.buffer(cell.array) for cell in cells]
    return (
        memory.code.lanes.are_leading
        and records.width == 1
        and count is not None
        and all(cell.subscripts[-2:] == (index(records.index), index(fields.index)) for cell in cells)
        and all(buffer.extents[-1 - buffer.padded] == integer(count) for buffer in buffers)
    )


@dataclass(frozen=True)
class TileCopies:
    """For one vector of a register tile, to which `at` moves an expression."""

    memory: Memory
    at: Callable[[Expr], Expr]

    def of_records(self, records: For, fields: For) -> None:
        count, width = (build.op("sub", loop.stop, loop.start) for loop in (records, fields))
        with self.memory.code.scope():
            self.memory.code.bind(records.index, self.memory.value(self.at(records.start)))
            self.of_rows(replace(fields, stop=build.op("add", fields.start, build.op("mul", count, width))))

    def of_rows(self, loop: For) -> None:
        code, memory = self.memory.code, self.memory
        target, source = _target_and_source(loop)
        into_tile = memory.buffer(target.array).padded
        tile, rows = (target, source) if into_tile else (source, target)

        def address(cell: Read, column: int, lane: int = 0) -> ir.Value:
            along = {Variable(loop.index): build.op("add", loop.start, integer(column))}
            subscripts = tuple(self.at(substitute(at, along)) for at in cell.subscripts)
            return memory.address(cell.array, subscripts, lane)

        fields = literal_count(loop.start, loop.stop)
        if (
            fields
            and memory.buffer(rows.array).extents[-1] == integer(fields)
            and fields <= code.lanes.width
            and LANE in variables(self.at(rows.subscripts[-2]))
        ):
            places = [address(tile, field) for field in range(fields)]
            if into_tile:
                vectors = load_records(code, rows.dtype, address(rows, 0), fields)
                for place, vector in zip(places, vectors, strict=True):
                    store_cells(code.builder, place, vector, None)
            else:
                cells, first = stored_type(rows.dtype, code.lanes.width), address(rows, 0)
                store_records(code, first, [load_cells(code.builder, at, cells, None) for at in places])
            return
        length = memory.value(self.at(build.op("sub", loop.stop, loop.start)))
        in_rows = [address(rows, 0, lane) for lane in (0, 1)]
        copy_rows(code, rows.dtype, into_tile, in_rows, [address(tile, column) for column in (0, 1)], length)


def _target_and_source(loop: For) -> tuple[Read, Read]:
    (copy,) = loop.body
    assert isinstance(copy, Store) and isinstance(copy.value, Read)
    return Read(copy.array, copy.subscripts, copy.value.dtype), copy.value
