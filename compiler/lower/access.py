"""Where a block reads and writes, and how an access moves from one lane to the next."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from einc.compiler.ir.expressions import Affine, Check, Expr, Op, Read, Reduce, Select
from einc.compiler.ir.intervals import Range, reads_in_reductions
from einc.compiler.ir.loops import Block, For, If, Machine, Store, statements
from einc.compiler.ir.traversal import children, free_indices, walk
from einc.runtime.signature import ITEM_BYTES, DType

# Loops and reductions over at most this many literal positions are written out.
UNROLLED = 8

Pattern = Literal["uniform", "contiguous", "backward", "scattered"]
UnitAxis = Callable[[str], int | None]


@dataclass(frozen=True, eq=False)
class Access:
    """`read` is None for the write of `store`. `path` holds the loops and conditions around it."""

    array: str
    subscripts: tuple[Expr, ...]
    store: Store
    read: Read | None
    path: tuple[For | If, ...]
    reductions: tuple[Range, ...] = ()

    @property
    def loops(self) -> tuple[For, ...]:
        return tuple(around for around in self.path if isinstance(around, For))

    def ranges(self, inside: For | None = None) -> list[Range]:
        """Of the loops within `inside`, or of all, and then of the reductions."""
        loops = self.loops[self.loops.index(inside) + 1 :] if inside else self.loops
        return [*(loop.range for loop in loops), *self.reductions]


def accesses(block: Block, path: tuple[For | If, ...] = ()) -> Iterator[Access]:
    """In the order of the code: a store comes after its own reads."""
    for statement in block:
        if isinstance(statement, For) and statement.order == "scattered":
            yield from _reads_of_ends(statement, path)
        if isinstance(statement, For | If):
            yield from accesses(statement.body, (*path, statement))
        elif isinstance(statement, Store):
            for read, reductions in reads_in_reductions(statement.value):
                yield Access(read.array, read.subscripts, statement, read, path, reductions)
            yield Access(statement.array, statement.subscripts, statement, None, path)


def _reads_of_ends(loop: For, path: tuple[For | If, ...]) -> Iterator[Access]:
    """Data choose the cell that a scatter adds to, and whether it does. They count as reads of its store."""
    for store in (statement for statement in statements(loop.body) if isinstance(statement, Store)):
        for end in dict.fromkeys((loop.start, loop.stop)):
            for read, reductions in reads_in_reductions(end):
                yield Access(read.array, read.subscripts, store, read, path, reductions)


def certain(roots: Iterable[Expr], known: Container[Expr] = ()) -> dict[Expr, None]:
    """The nodes that are evaluated whenever the roots are, other than those under a `known` one."""
    found: dict[Expr, None] = {}
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node not in found and node not in known:
            found[node] = None
            lazy = isinstance(node, Check | Reduce) or (isinstance(node, Select) and not node.eager)
            stack += children(node)[:1] if lazy else children(node)
    return found


def stride(expr: Expr, name: str) -> int | None:
    """How much a subscript grows with an index, when that is a constant."""
    if name not in free_indices(expr):
        return 0
    match expr:
        case Affine():
            return expr.coefficient(name)
        case Check(condition, value) if name not in free_indices(condition):
            return stride(value, name)
        case Op("add" | "sub" as operator, (a, b)):
            first, second = stride(a, name), stride(b, name)
            if first is not None and second is not None:
                return first + second if operator == "add" else first - second
    return None


def pattern(subscripts: tuple[Expr, ...], name: str, unit_axis: int | None) -> Pattern:
    moving = [axis for axis, position in enumerate(subscripts) if name in free_indices(position)]
    if not moving:
        return "uniform"
    if moving == [unit_axis]:
        patterns: dict[int | None, Pattern] = {1: "contiguous", -1: "backward"}
        return patterns.get(stride(subscripts[moving[0]], name), "scattered")
    return "scattered"


def literal_count(start: Expr, stop: Expr) -> int | None:
    if isinstance(start, Affine) and isinstance(stop, Affine) and start.terms == stop.terms:
        return max(stop.constant - start.constant, 0)
    return None


def is_unrolled(start: Expr, stop: Expr) -> bool:
    count = literal_count(start, stop)
    return count is not None and count <= UNROLLED


def lanes_for(machine: Machine, *exprs: Expr) -> int:
    """As many lanes as suit the type that most of the work is done in."""
    weights: dict[DType, int] = {}
    for node in walk(*exprs):
        if isinstance(node, Op | Read) and node.dtype != "bool":
            weights[node.dtype] = weights.get(node.dtype, 0) + 1
    main = max(weights, key=weights.__getitem__, default=exprs[0].dtype)
    return max(machine.vector_bytes // max(ITEM_BYTES[main], 4), 1)


def reduction_lanes(
    node: Reduce,
    machine: Machine,
    unit_axis: UnitAxis,
    packed: Callable[[Read, str], bool] = lambda *_: False,
) -> int:
    """The lanes that the terms of a reduction take when no loop around it has them."""
    if not node.may_reorder(machine.exact) or is_unrolled(node.start, node.stop):
        return 1
    parts = list(walk(node.body, node.where))
    if any(
        isinstance(part, Reduce) and reduction_lanes(part, machine, unit_axis, packed) > 1 for part in parts
    ):
        return 1
    cells = [part for part in parts if isinstance(part, Read) and not packed(part, node.index)]
    gathers = sum(pattern(c.subscripts, node.index, unit_axis(c.array)) == "scattered" for c in cells)
    if gathers and 4 * gathers > sum(isinstance(part, Op) for part in parts):
        return 1
    return lanes_for(machine, node.body, node.where)
