"""A kernel while it is being put together, and the finished way to run a stage."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from einc.compiler.cuda.barriers import verify_barriers
from einc.compiler.cuda.code import (
    COMBINING_BYTES,
    Allocate,
    Code,
    Derive,
    Launch,
    Memory,
    Release,
    Steps,
    Team,
    name_of,
)
from einc.compiler.cuda.formulas import Term, largest, pieces, plus, term, times
from einc.compiler.ir.equations import Origin, Program
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Read, index, integer, size
from einc.compiler.ir.loops import Buffer, subscript
from einc.compiler.ir.traversal import fresh_name, sizes_in
from einc.compiler.lower.context import Context
from einc.runtime.errors import Diagnostic
from einc.runtime.signature import ITEM_BYTES, DType

# Shared memory is handed out in units that the widest load can take.
UNIT = 16
MEETING = "#meeting"


@dataclass(frozen=True)
class Site:
    """A stage. `whole` holds the arrays that outlive it, and a kernel's name starts with `name`."""

    context: Context
    whole: Mapping[str, Buffer]
    name: str

    @property
    def exact(self) -> bool:
        return self.context.machine.exact

    def is_given(self, read: Read) -> bool:
        """Whether a read is of an array in device memory that the stage does not write."""
        return bool(read.subscripts) and read.array in self.whole and read.array not in self.context.written


@dataclass(frozen=True)
class Placement:
    """Where a family that no other stage sees is kept: the first of `places` whose condition holds."""

    places: tuple[tuple[Expr, str], ...]
    bytes: Expr
    window: Expr | None


@dataclass(frozen=True)
class Schedule:
    """One way to run a stage. It is right where `possible` holds, and the best where it also `suits`.

    `needs` says that in words. `sizes` come before the choice. `detail` is a template over the values
    `quoted`, and `drawbacks` say when, and why, the schedule is a poor one.
    """

    kind: str
    title: str
    detail: str
    sizes: Steps
    steps: Steps
    quoted: tuple[Expr, ...] = ()
    placements: Mapping[str, Placement] = field(default_factory=dict)
    possible: Expr = TRUE
    suits: Expr = TRUE
    needs: str = ""
    drawbacks: tuple[tuple[Expr, str], ...] = ()


class Draft:
    def __init__(self, site: Site, role: str, small: Iterable[str] = ()) -> None:
        """`small` names the small sizes of another draft that this one uses."""
        self.site, self.name = site, f"{site.name}_{role}"
        self.memories = {name: Memory(buffer, "all", far=integer(0)) for name, buffer in site.whole.items()}
        self.shared_units: Expr = integer(COMBINING_BYTES // UNIT)
        self._names: set[str] = set()
        self.small_sizes = set(small)
        self._sizes: list[Derive] = []
        self._scratch: list[Allocate] = []

    @property
    def sizes(self) -> Steps:
        return tuple(self._sizes)

    def size(self, name: str, value: Term) -> Affine:
        """A value that the host works out."""
        value = term(value)
        if isinstance(value, Affine) and not value.terms:
            return value
        named = self.later(name)
        self._sizes.append(Derive(name_of(named), value))
        return named

    def small(self, name: str, value: Term) -> Affine:
        """A size from 0 to `SMALL`, wherever the kernel runs. Arithmetic on those needs only 32 bits."""
        named = self.size(name, value)
        self.small_sizes.update(sizes_in(named))
        return named

    def later(self, name: str) -> Affine:
        """A small size that the kernel can use before `define` gives its value."""
        name = fresh_name(f"#{self.name}.{name}", self._names.__contains__)
        self._names.add(name)
        return size(name)

    def define(self, named: Affine, value: Expr) -> None:
        self.small_sizes.add(name_of(named))
        self._sizes.append(Derive(name_of(named), value))

    def registers(self, name: str, dtype: DType, *extents: int) -> "Array":
        buffer = plain_buffer(fresh_name(f"#{name}", self.memories.__contains__), dtype, *extents)
        self.memories[buffer.name] = Memory(buffer, "thread")
        return Array(buffer)

    def shared(self, buffer: Buffer) -> "Array":
        """A buffer of a team that is a block."""
        self.memories[buffer.name] = Memory(buffer, "team", near=self.reserve(units(buffer)))
        return Array(buffer)

    def reserve(self, count: Expr) -> Affine:
        """The start, in bytes, of that many more units of shared memory."""
        start = self.small("start", self.shared_units)
        self.shared_units = plus(start, count)
        return start * UNIT

    def use(self, buffer: Buffer) -> "Array":
        """A device array that the kernels of a schedule pass to each other."""
        self.memories[buffer.name] = Memory(buffer, "all", far=integer(0))
        return Array(buffer)

    def scratch(self, name: str, dtype: DType, count: Expr, zeroed: bool = False) -> None:
        """A device array for this launch alone."""
        self._scratch.append(allocation(self.site, plain_buffer(name, dtype, count), zeroed))

    def launch(self, body: Code, team: Team, blocks: Term, threads: Term, most_threads: int) -> Steps:
        if team.kind == "grid":
            self.scratch(MEETING, "i64", plus(times(blocks, 2), 1), zeroed=True)
        shared_bytes = times(self.shared_units, UNIT)
        kernel = Launch(
            self.name,
            body,
            self.memories,
            team,
            term(blocks),
            term(threads),
            most_threads,
            shared_bytes,
            frozenset(self.small_sizes),
        )
        verify_barriers(kernel, self.site.context.facts)
        return *self._scratch, kernel, *(Release(each.buffer.name) for each in self._scratch)


@dataclass(frozen=True)
class Array:
    """Called with subscripts, it gives the cell."""

    buffer: Buffer

    def __call__(self, *subscripts: Term) -> Read:
        return Read(self.buffer.name, tuple(map(term, subscripts)), self.buffer.dtype)


def plain_buffer(name: str, dtype: DType, *extents: Term) -> Buffer:
    position = tuple(index(subscript(axis).name) for axis in range(len(extents)))
    return Buffer(name, dtype, "heap", tuple(map(term, extents)), position)


def cells(buffer: Buffer) -> Expr:
    return times(*(largest(extent, 0) for extent in buffer.extents))


def size_in_bytes(buffer: Buffer) -> Expr:
    return times(cells(buffer), ITEM_BYTES[buffer.dtype])


def units(buffer: Buffer) -> Expr:
    return pieces(size_in_bytes(buffer), UNIT)


def allocation(site: Site, buffer: Buffer, zeroed: bool = False) -> Allocate:
    blamed = buffer.name if buffer.name in site.context.written else next(iter(site.context.written), "")
    return replace(array_allocation(site.context.program, buffer, blamed), zeroed=zeroed)


def array_allocation(program: Program, buffer: Buffer, blamed: str) -> Allocate:
    origin = program.arrays[blamed].origin if blamed else Origin("", program.span)
    name = origin.name.replace("{", "{{").replace("}", "}}")
    what = (
        f"`{name}`" if name else "a result" if blamed in program.outputs else "the values of this expression"
    )
    message = f"the GPU has no memory for {what}, which would take {{0:,}} bytes"
    hint = "free other arrays on the device, keep only the last steps, or use smaller sizes"
    return Allocate(buffer, Diagnostic("limit", message, origin.span, help=hint))
