"""Lay out, once before a stage, the operands that its vector loops read again and again.

    z[b, g] = sum[k](R[g, k] * h[b, k])      with lanes over g

reads `R` down its columns. The packed copy holds, for each register tile's worth of `g`, all its `k` in a
row, so the innermost loop streams through it.
"""

from dataclasses import replace

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Read, index, integer
from einc.compiler.ir.intervals import Range, lower_bounds, of_sizes, upper_bounds
from einc.compiler.ir.loops import Block, Buffer, For, Statement, Store, rebuild, subscript, tile_of
from einc.compiler.ir.traversal import free_indices, rewrite
from einc.compiler.lower.access import Access, accesses, pattern
from einc.compiler.lower.bounds import earliest
from einc.compiler.lower.context import Context
from einc.compiler.lower.lanes import is_packable
from einc.compiler.lower.staging import copy_nest
from einc.compiler.transform.editing import box


def pack_operands(context: Context, block: Block) -> tuple[Block, dict[str, Buffer]]:
    buffers: dict[str, Buffer] = {}
    names: dict[tuple[object, ...], str] = {}
    copies: list[Statement] = []
    renamed: dict[Store, dict[Expr, Expr]] = {}
    for access in accesses(block):
        vector = next((loop for loop in access.loops if loop.lanes > 1), None)
        if not (access.read and vector and _gains(context, access, access.read, vector)):
            continue
        axis = next(n for n, at in enumerate(access.subscripts) if vector.index in free_indices(at))
        span = _rows(context, access, vector, axis)
        if span is None:
            continue
        key = access.array, axis, span, vector.lanes, vector.copies
        if key not in names:
            names[key] = name = f"{access.array}#packed{len(names)}"
            buffers[name], copy = _packed(context, name, access.array, axis, span, vector)
            copies.append(copy)
        renamed.setdefault(access.store, {})[access.read] = replace(access.read, array=names[key])

    def rule(statement: Statement) -> list[Statement]:
        if not isinstance(statement, Store) or statement not in renamed:
            return [statement]
        reads = renamed[statement]
        return [replace(statement, value=rewrite(statement.value, lambda node: reads.get(node, node)))]

    return (*copies, *rebuild(block, rule)), buffers


def _gains(context: Context, access: Access, read: Read, vector: For) -> bool:
    if not is_packable(context, read, vector.index, [loop.index for loop in access.loops if loop.in_order]):
        return False
    varying = frozenset().union(*(free_indices(at) for at in read.subscripts if isinstance(at, Affine)))
    repeats = [loop for loop in access.loops if loop.tile is None and loop.index not in varying]
    if pattern(read.subscripts, vector.index, context.last_axis(read.array)) == "scattered":
        return bool(repeats)
    return any(span.name in varying for span in access.reductions) and any(
        loop.copies > 1 for loop in repeats
    )


def _rows(context: Context, access: Access, vector: For, axis: int) -> tuple[Affine, Expr] | None:
    """The positions that the lanes cover, when every vector starts a whole number of vectors into them."""
    offset = build.op("sub", access.subscripts[axis], index(vector.index))
    tiles = [loop for loop in access.loops if loop.index == tile_of(vector.index)]
    start = tiles[0].start if tiles else vector.start
    if not isinstance(offset, Affine) or not isinstance(start, Affine) or free_indices(start):
        return None
    if set(lower_bounds(vector.start)) - {index(tile_of(vector.index))} != {start}:
        return None
    lower, upper = box(context.program.arrays[access.array])
    if not context.facts.holds(start + offset - lower[axis]):
        return None
    stops = [stop + offset for stop in of_sizes(upper_bounds(vector.stop))]
    return start + offset, earliest(context.facts, [*stops, upper[axis]], ())


def _packed(
    context: Context, name: str, source: str, axis: int, span: tuple[Affine, Expr], vector: For
) -> tuple[Buffer, For]:
    array = context.program.arrays[source]
    lower, upper = box(array)
    others = [n for n in range(len(lower)) if n != axis]
    row, width = index(subscript(axis).name) - span[0], integer(vector.width)
    panels = build.op("quot", build.op("add", build.op("sub", span[1], span[0]), width - 1), width)
    buffer = Buffer(
        name,
        array.dtype,
        "heap",
        (panels, *(upper[n] - lower[n] for n in others), width),
        (
            build.op("shr", row, integer(vector.width.bit_length() - 1)),
            *(index(subscript(n).name) - lower[n] for n in others),
            build.op("bitand", row, width - 1),
        ),
        axis,
        vector.lanes,
    )
    cell = tuple(index(f"{name}.{n}") for n in range(len(lower)))
    loops = [Range(f"{name}.{n}", lower[n], upper[n]) for n in others]
    copy = copy_nest(Store(name, cell, Read(source, cell, array.dtype)), loops, (), axis != len(lower) - 1)
    return buffer, For(f"{name}.{axis}", *span, copy, lanes=vector.lanes)
