"""What the threads of a kernel do, and what the host does between kernels.

Threads work in *teams*: one thread, part of a warp, a block or the whole grid. All members of a team run the
same statements, and differ in `RANK`. Expressions, `Store` and `Advance` are those of `ir`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from einc.compiler.cuda.formulas import equal
from einc.compiler.ir.expressions import Affine, Expr, Read, index, integer, size
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Advance, Buffer, Evaluate, Store
from einc.runtime.errors import Diagnostic

WARP = 32
# Blocks of this size leave 128 registers to each thread.
LARGEST_BLOCK = 512
SMALL = 2**24 - 1
# The start of a block's shared memory is where its warps combine their parts of a reduction.
COMBINING_BYTES = 2 * 8 * WARP

THREAD, BLOCK, RANK = index("#thread"), index("#block"), index("#rank")
IS_FIRST = equal(RANK, 0)
# Whether a check has failed in this thread.
FAILED = Read("#failed", (), "bool")
# Facts about the device.
PROCESSORS, SHARED_BYTES = size("#processors"), size("#shared_bytes")


@dataclass(frozen=True)
class Memory:
    """Where a buffer is, and whose it is.

    It starts `near` bytes into the block's shared memory or, where that is None or negative, `far` cells
    into the device array of its name, with its cells `spacing` apart. With neither it is in registers.
    Each cell of a buffer of `all` is written at most once in a call.
    """

    buffer: Buffer
    owner: Literal["thread", "team", "all"]
    near: Expr | None = None
    far: Expr | None = None
    spacing: Expr = field(default_factory=lambda: integer(1))

    @property
    def in_registers(self) -> bool:
        return self.near is None and self.far is None


@dataclass(frozen=True, eq=False)
class Let:
    """Binds an index for the rest of the block."""

    index: str
    value: Expr


@dataclass(frozen=True, eq=False)
class When:
    condition: Expr
    body: "Code"


@dataclass(frozen=True, eq=False)
class Loop:
    """`step` is evaluated after each iteration. An `unrolled` loop is written out, and has no barrier."""

    span: Range
    body: "Code"
    step: Expr = field(default_factory=lambda: integer(1))
    reverse: bool = False
    unrolled: bool = False


@dataclass(frozen=True, eq=False)
class Spread:
    """Deals the points of a box out to the team in turn, the last index fastest."""

    spans: tuple[Range, ...]
    body: "Code"


@dataclass(frozen=True, eq=False)
class Jointly:
    """A store to registers, in which the team shares the terms of each of its `long_reductions`."""

    store: Store
    exact: bool = False


@dataclass(frozen=True, eq=False)
class Shuffle:
    """Sets a register to the `value` that thread `source` of the warp has. The whole warp takes part."""

    cell: Read
    value: Expr
    source: Expr


@dataclass(frozen=True, eq=False)
class Barrier:
    """Waits for the team. Each member then sees what the others wrote before."""


@dataclass(frozen=True, eq=False)
class Prefetch:
    """Starts to fetch a cell, which need not exist. One that is `far_ahead` does, and stops in L2."""

    cell: Read
    far_ahead: bool = False


Statement: TypeAlias = Store | Advance | Let | When | Loop | Spread | Jointly | Shuffle | Barrier | Prefetch
Code: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True)
class Team:
    """A team of up to a warp is a power of two, and a larger one is a whole block or the grid."""

    size: Affine
    kind: Literal["thread", "any", "block", "grid"]


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel. `threads` is never more than `most_threads`. Without blocks, nothing happens."""

    name: str
    body: Code
    memories: Mapping[str, Memory]
    team: Team
    blocks: Expr
    threads: Expr
    most_threads: int
    shared_bytes: Expr
    small_sizes: frozenset[str]


@dataclass(frozen=True, eq=False)
class Derive:
    """Defines a size of a launch. Unlike the program's own arithmetic, it does not wrap."""

    name: str
    value: Expr


@dataclass(frozen=True, eq=False)
class Allocate:
    """Gives an array its device memory, or fails with `fault`."""

    buffer: Buffer
    fault: Diagnostic
    zeroed: bool = False


@dataclass(frozen=True, eq=False)
class Release:
    name: str


@dataclass(frozen=True, eq=False)
class Fetch:
    """Waits for a size that the device computes."""

    name: str


@dataclass(frozen=True, eq=False)
class Branch:
    condition: Expr
    then: "Steps"
    otherwise: "Steps" = ()


# On the host, a `Store` computes a scalar and an `Evaluate` makes a check.
Step: TypeAlias = Store | Evaluate | Derive | Allocate | Release | Fetch | Launch | Branch
Steps: TypeAlias = tuple[Step, ...]


def name_of(variable: Affine) -> str:
    return variable.terms[0][0].name


def assign(cell: Read, value: Expr) -> Store:
    return Store(cell.array, cell.subscripts, value)


def bind(point: Mapping[str, Expr]) -> Code:
    return tuple(Let(name, value) for name, value in point.items())


def written_out(name: str, count: int, *body: Statement) -> Loop:
    return Loop(Range(name, integer(0), integer(count)), body, unrolled=True)


def statements(code: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement at any depth, parents first."""
    for statement in code:
        yield statement
        match statement:
            case When() | Loop() | Spread():
                yield from statements(statement.body)
            case Jointly(store):
                yield store


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """Those of the statement itself, without its body."""
    match statement:
        case Store(_, subscripts, value):
            return *subscripts, value
        case Let(_, value) | When(value) | Prefetch(value):
            return (value,)
        case Loop(span, _, step):
            return span.start, span.stop, step
        case Spread(spans):
            return tuple(end for span in spans for end in (span.start, span.stop))
        case Shuffle(cell, value, source):
            return cell, value, source
    return ()


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Branch):
            yield from all_steps(step.then + step.otherwise)
