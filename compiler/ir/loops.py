"""Loops over buffers: what a back end turns into code.

Subscripts stay those of the equations; a `Buffer` says where each cell is kept.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal, TypeAlias

from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Affine, Expr, Read, Variable, index, integer
from einc.compiler.ir.intervals import Range
from einc.runtime.errors import Diagnostic
from einc.runtime.signature import ITEM_BYTES, DType

THREADS = "#threads"


@dataclass(frozen=True)
class Machine:
    """What lowering needs to know of the target. With `vector_bytes` 0 all code is scalar."""

    vector_bytes: int
    registers: int
    exact: bool


def tile_of(name: str) -> str:
    """The index of the tile loop around the loop over `name`."""
    return f"{name}#tile"


def subscript(axis: int) -> Variable:
    """Stands for an access's subscript in `Buffer.position`."""
    return Variable(f"#{axis}")


@dataclass(frozen=True)
class Buffer:
    """Memory for an array: C order over `extents`, with a cell at `position`.

    A loop index in `position` means the first value of that loop's current iteration. Cells that are
    neighbours along `unit_axis` of the array are neighbours in memory. A buffer made for `lanes` has whole
    vectors along that axis, with room also for the lanes past the end of the loop.
    """

    name: str
    dtype: DType
    home: Literal["input", "output", "frame", "heap", "worker", "stack"]
    extents: tuple[Expr, ...] = ()
    position: tuple[Expr, ...] = ()
    unit_axis: int | None = None
    lanes: int = 1

    @property
    def padded(self) -> bool:
        return self.lanes > 1

    @property
    def bytes(self) -> Expr:
        """As a float, which cannot overflow."""
        total = build.const(ITEM_BYTES[self.dtype], "f64")
        for extent in self.extents:
            total = build.op("mul", total, build.cast(build.op("max", extent, integer(0)), "f64"))
        return total


@dataclass(frozen=True, eq=False)
class Store:
    array: str
    subscripts: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True, eq=False)
class Evaluate:
    """Evaluates an expression for the checks in it."""

    value: Expr


@dataclass(frozen=True, eq=False)
class If:
    """Runs `body` where every member of `domain` is at least 0."""

    domain: tuple[Affine, ...]
    body: "Block"


@dataclass(frozen=True)
class Settled:
    """Lets a time loop skip ahead once each of `flags` has been stored as true for `patience` steps.

    Steps count from `since`. It goes on at the first step inside one of `needed`, or ends. The `families`
    that it skips must be kept in rings, which by then hold one value throughout.
    """

    flags: frozenset[str]
    families: frozenset[str]
    since: Expr
    needed: tuple[tuple[Expr, Expr], ...]
    patience: Expr = field(default_factory=lambda: integer(2))


@dataclass(frozen=True, eq=False)
class Linear:
    """`following = gains * state + terms`, where None is zero; or the `max` or `min` of a cell and a term."""

    operator: str
    state: tuple[Read, ...]
    following: tuple[Read, ...]
    gains: tuple[tuple[Expr | None, ...], ...]
    terms: tuple[Expr | None, ...]


@dataclass(frozen=True, eq=False)
class Scan:
    """A way to take `lanes` steps of a time loop at once, up to the step `limit`.

    `parts` give the same values as the loop's body. `lags` says how far back each cell of a step is
    read. The `local` families are not stored by the vectors at all. The `guarded` statements copy cells out,
    at every step or at none.
    """

    lanes: int
    parts: tuple[Store | Linear, ...]
    lags: Mapping[Read, int]
    local: frozenset[str]
    limit: Expr
    guarded: tuple[If, ...] = ()


@dataclass(frozen=True, eq=False)
class For:
    """`index` over `start <= index < stop`.

    A loop with a `tile` binds the start of each tile, whose length is a multiple of `granule`. Otherwise an
    iteration takes `copies` vectors of `lanes` values each, and all of `body` is done for them together.
    `threads` is the order of tile loops that are shared among `workers`. `transposed` is that of a loop round
    one copy, inside a vector loop, with one side contiguous in each of the two indices. `scattered` loops
    may store into one cell many times, so nothing that they store is known after an iteration. A loop that
    `turns` with the index of a time loop takes its whole iterations backward at every other step.
    """

    index: str
    start: Expr
    stop: Expr
    body: "Block"
    order: Literal["forward", "reverse", "any", "threads", "transposed", "scattered"] = "any"
    tile: Affine | None = None
    granule: int = 1
    lanes: int = 1
    copies: int = 1
    workers: Affine | None = None
    settled: Settled | None = None
    scan: Scan | None = None
    turns: str | None = None

    @property
    def range(self) -> Range:
        return Range(self.index, self.start, self.stop)

    @property
    def width(self) -> int:
        return self.lanes * self.copies

    def index_before(self, steps: int) -> Affine:
        """The index some steps before, for a time loop."""
        return index(self.index) + (steps if self.order == "reverse" else -steps)

    def earlier(self, cell: Read, steps: int) -> Read:
        """The same cell some steps before."""
        moved = self.index_before(steps)
        return Read(
            cell.array, tuple(moved if at == index(self.index) else at for at in cell.subscripts), cell.dtype
        )

    @property
    def in_order(self) -> bool:
        return self.order in ("forward", "reverse")


@dataclass(frozen=True, eq=False)
class Advance:
    """Moves each row of a stack buffer one place up, dropping the last."""

    array: str


@dataclass(frozen=True)
class Prefetch:
    """Starts to fetch some `vectors` from a cell on, which need not exist. Those due `soon` come nearest."""

    array: str
    subscripts: tuple[Expr, ...]
    vectors: int
    soon: bool = False


@dataclass(frozen=True, eq=False)
class Report:
    """Sets a cell that another thread awaits. That thread then sees all that this one wrote before."""

    cell: Read
    value: Expr


@dataclass(frozen=True, eq=False)
class Await:
    """Waits until a cell holds at least `value`."""

    cell: Read
    value: Expr


@dataclass(frozen=True, eq=False)
class Clock:
    """Sets an i64 cell to the seconds of a steady clock, and the next cell to its nanoseconds."""

    cell: Read


@dataclass(frozen=True, eq=False)
class Allocate:
    """Gives a heap or worker buffer its memory, `copies` times over, or fails with `fault`."""

    buffer: Buffer
    copies: Affine
    fault: Diagnostic


@dataclass(frozen=True, eq=False)
class Release:
    buffer: Buffer


@dataclass(frozen=True, eq=False)
class ClaimOutputs:
    """Ends the call unless the caller has supplied outputs of the right shapes."""


@dataclass(frozen=True, eq=False)
class Nest:
    """Statements that become one native function. Indices bound outside it reach it through the frame."""

    body: "Block"
    buffers: Mapping[str, Buffer]


Statement: TypeAlias = (
    Store
    | Evaluate
    | If
    | For
    | Advance
    | Prefetch
    | Report
    | Await
    | Clock
    | Allocate
    | Release
    | ClaimOutputs
    | Nest
)
Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True)
class Routine:
    """A whole kernel. Outside its nests, `body` has only loops and conditions that are affine."""

    program: Program
    body: Block


def statements(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement at any depth, parents first."""
    for statement in block:
        yield statement
        if isinstance(statement, If | For | Nest):
            yield from statements(statement.body)


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """The expressions of a statement itself, without those of its body."""
    match statement:
        case Store():
            return *statement.subscripts, statement.value
        case Evaluate():
            return (statement.value,)
        case Report(cell, value) | Await(cell, value):
            return cell, value
        case If():
            return statement.domain
        case For(settled=settled):
            skips = (settled.since, settled.patience, *chain(*settled.needed)) if settled else ()
            return statement.start, statement.stop, *filter(None, (statement.tile, statement.workers)), *skips
        case Allocate():
            return (statement.copies,)
    return ()


def rebuild(block: Block, rule: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replace each statement by what `rule` makes of it, parents first. Empty loops and conditions go."""
    result: list[Statement] = []
    for statement in block:
        for new in rule(statement):
            if isinstance(new, If | For):
                body = rebuild(new.body, rule)
                result += [replace(new, body=body)] if body else []
            else:
                result.append(new)
    return tuple(result)
