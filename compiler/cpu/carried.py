"""Keep in registers the cells that a time loop reads back from its last few steps.

A load of a cell that was just stored takes longer than most steps do.
"""

from collections.abc import Mapping

from einc.compiler.ir.expressions import Affine, Read
from einc.compiler.ir.loops import Buffer, For, Store, statements
from einc.compiler.lower.access import certain

_FURTHEST = 4


def read_back(loop: For, buffers: Mapping[str, Buffer]) -> dict[Read, Read]:
    """Each such read, and the cell that it will be in the next step. Every step is sure to make them."""
    if not loop.in_order or loop.tile or loop.settled:
        return {}
    if any(isinstance(inner, For) and inner.order == "scattered" for inner in statements(loop.body)):
        return {}
    stores = [statement for statement in loop.body if isinstance(statement, Store)]
    made = certain(store.value for store in stores)
    found = {}
    for store in stores:
        # LLVM sees through a local buffer, unless it is indexed by the step.
        if store.array not in buffers or not _moves(buffers[store.array]):
            continue
        cell = Read(store.array, store.subscripts, store.value.dtype)
        for _ in range(_FURTHEST):
            earlier = loop.earlier(cell, 1)
            if earlier == cell or earlier not in made:
                break
            found[earlier], cell = cell, earlier
    return found


def _moves(buffer: Buffer) -> bool:
    return buffer.home != "stack" or not all(isinstance(place, Affine) for place in buffer.position)
