"""The program while it is being built. All that a definition adds can be taken back, to try it again."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from einc.compiler.frontend.indices import Index, Pack, by_name
from einc.compiler.frontend.ordering import Order
from einc.compiler.frontend.sizes import ZERO, Sizes
from einc.compiler.frontend.values import Axis, Numeric, Type, Value
from einc.compiler.ir import build
from einc.compiler.ir.equations import Batch, Input, Origin
from einc.compiler.ir.expressions import Affine, Check, Expr
from einc.compiler.ir.traversal import fresh_name, reads, variables
from einc.grammar import tree
from einc.runtime.errors import Diagnostic, Span
from einc.runtime.signature import DType

# What a value would have to be to fit: an integer, of higher rank, something that exists at compile time
# only, or a tuple of so many fields.
Lack: TypeAlias = Literal["integer", "axis", "constant"] | int


@dataclass(frozen=True)
class Stoppable:
    """Of a clause that `until` may stop: the indices that may be its time, and those that are tested."""

    times: tuple[Index | Pack, ...]
    tested: tuple[Index | Pack, ...]


@dataclass(frozen=True)
class Surroundings:
    """The indices around a definition, outermost first, and the run-time conditions under which it runs."""

    binders: tuple[Index | Pack, ...] = ()
    guards: tuple[Expr, ...] = ()
    calls: tuple[tuple[str, Span], ...] = ()
    stoppable: tuple[Stoppable, ...] = ()


@dataclass(frozen=True)
class Piece:
    """An equation over one index for each of the family's own axes."""

    indices: tuple[Index, ...]
    body: Expr
    span: Span
    where: Expr | None = None
    until: Expr | None = None

    @property
    def expressions(self) -> list[Expr]:
        return [expr for expr in (self.body, self.where, self.until) if expr is not None]


@dataclass(frozen=True)
class Draft:
    """A family whose surroundings may still lack their ranges. The `kept` ones are its leading axes."""

    dtype: DType
    origin: Origin
    around: Surroundings
    kept: tuple[Index, ...]
    shape: tuple[Affine, ...]
    pieces: tuple[Piece, ...]
    required: bool = False
    specialised: bool = False


@dataclass(frozen=True)
class Use:
    """A subscript, from which the range of an index in it may be inferred. `bare` names an index alone."""

    subscript: Affine
    bare: str | None
    axis: Axis
    array: str
    label: str
    span: Span
    guarded: bool = False


@dataclass(frozen=True)
class Sighting:
    """A definition that `observe` can ask for."""

    name: str
    value: Value
    span: Span
    around: Surroundings


class Mark(NamedTuple):
    operations: float
    lengths: tuple[int, ...]


class System:
    def __init__(self, span: Span, reserved: set[str], fixed: Mapping[str, int]) -> None:
        self.span = span
        self.fixed = fixed
        # Whether the caller has given numbers for what the source names.
        self.specialised = bool(fixed)
        self.may_print = False
        self.inputs: dict[str, Input] = {}
        self.drafts: dict[str, Draft] = {}
        self._indices: dict[str, Index] = {}
        # A pack may learn its indices in a pass that is taken back, so those are kept apart.
        self.indices = ChainMap(self._indices, {})
        self.checks: list[Check] = []
        self.uses: list[Use] = []
        self.warnings: list[Diagnostic] = []
        self.batches: list[Batch] = []
        self.sightings: list[Sighting] = []
        self.prints: list[tuple[Span, list[Value]]] = []
        # For each `@y / @x`, the names of its stand-in, of a copy of y, and of x.
        self.derivatives: list[tuple[str, str, str]] = []
        # A `const` has a value for each meaning of `float`.
        self.constants: dict[tuple[tree.Const, Type], Value] = {}
        # The inputs of `main` that no range bound uses: as a slot, such a name is an index.
        self.loose_inputs: dict[str, Value] = {}
        self.orders: dict[tuple[tree.Statement, ...], Order] = {}
        self.sizes = Sizes(self._size_name, self.indices, span)
        # The families whose clauses are being elaborated.
        self.unfinished: set[str] = set()
        # How deep families are nested here, and the depth of the innermost that tolerates provisional values.
        self.depth = 0
        self.tolerant = 0
        self.tolerated = 0
        # Whether ranges still wait for extents that are unknown.
        self.patient = True
        self.operations = 0.0
        self.effort = 0.0
        self.nested_recurrences = 0
        self.visited: set[tree.Expression] = set()
        self.nesting = 0
        # Inputs of which another type or rank might have avoided an error, likeliest last.
        self.suspects: list[tuple[str, Lack]] = []
        self._reserved = reserved
        self._names: dict[str, str] = {}
        self._size_names: set[str] = set()
        self._suffixes: dict[str, int] = {}

    def name(self, label: str, outermost: bool = False) -> str:
        """A new name for an array. The kernel's own definitions keep theirs."""
        stem = label.replace(".", "_") or "value"
        name = stem
        while name in self._names or name in self._size_names or (name in self._reserved and not outermost):
            self._suffixes[stem] = self._suffixes.get(stem, 1) + 1
            name, outermost = f"{stem}_{self._suffixes[stem]}", False
        self._names[name] = stem
        return name

    def _size_name(self, label: str) -> str:
        """Sizes outlive a rollback, and so do their names."""
        stem = label.replace(".", "_") or f"size{len(self._size_names) + 1}"
        name = fresh_name(
            stem, lambda name: name in self._names or name in self._size_names or name in self._reserved
        )
        self._size_names.add(name)
        return name

    def index(self, label: str, span: Span, stop: Affine | None = None) -> Index:
        made = Index(f"{label}#{len(self._indices)}", label, span, [ZERO], [] if stop is None else [stop])
        self.indices[made.name] = made
        return made

    def pack(self, label: str, span: Span) -> Pack:
        return Pack(self.index(label, span).name, label, span)

    def fill(self, pack: Pack, stops: Sequence[Affine | None]) -> None:
        pack.indices = [
            Index(f"{pack.name}#{n}", pack.label, pack.span, [ZERO], [] if stop is None else [stop])
            for n, stop in enumerate(stops)
        ]
        self.indices.maps[1].update(by_name(pack.indices))

    def tolerate(self) -> bool:
        """Whether a misfit may come from a family's provisional type. If so, it is looked at again later."""
        self.tolerated += bool(self.tolerant)
        return bool(self.tolerant)

    def may_gain_axes(self, value: Numeric) -> bool:
        """Whether it may stand in for an array of higher rank. A number made of arguments alone cannot."""
        # `false` stands in for a `let` that has failed.
        is_number = not value.shape and value.type.dtype != "bool"
        is_final = is_number and all(read.array in self.inputs for read in reads(value.at(())))
        return not is_final and self.tolerate()

    def blame(self, value: Value, lacks: Lack) -> None:
        if isinstance(value, Numeric):
            sources = list(self.sources(value.at((ZERO,) * len(value.shape))))
            self.suspects += [
                (self.inputs[name].origin.name, lacks) for name in reversed(sources) if name in self.inputs
            ]

    def mark(self) -> Mark:
        return Mark(self.operations, tuple(map(len, self._records())))

    def rollback(self, mark: Mark) -> None:
        self.operations = mark.operations
        *_, names = mark.lengths
        while len(self._names) > names:
            name, stem = self._names.popitem()
            if name != stem:
                self._suffixes[stem] = int(name.rpartition("_")[2]) - 1
        for record, length in zip(self._records(), mark.lengths, strict=True):
            _truncate(record, length)

    def _records(self) -> tuple[list[Any] | dict[Any, Any], ...]:
        lists = (self.checks, self.uses, self.warnings, self.batches, self.sightings, self.prints)
        return (
            *lists,
            self.derivatives,
            self.drafts,
            self._indices,
            self.constants,
            self.sizes.equal,
            self._names,
        )

    def sources(self, expr: Expr) -> Iterator[str]:
        """The arrays and sizes that `expr` needs, nearest first."""
        seen: set[str] = set()
        pending = [expr]
        for each in pending:
            sizes = sorted(variable.name for variable in variables(each) if variable.is_size)
            for name in [read.array for read in reads(each)] + sizes:
                if name not in seen:
                    seen.add(name)
                    yield name
                    if name in self.drafts:
                        pending += [e for piece in self.drafts[name].pieces for e in piece.expressions]
                    elif name in self.sizes.table and (definition := self.sizes.table[name].definition):
                        pending.append(definition)


def conjunction(conditions: Sequence[Expr]) -> Expr:
    """Tested from the first to the last, as a shallow tree however many there are."""
    if len(conditions) <= 8:
        return build.all_of(conditions)
    half = len(conditions) // 2
    return build.all_of([conjunction(conditions[:half]), conjunction(conditions[half:])])


def _truncate(record: list[Any] | dict[Any, Any], length: int) -> None:
    if isinstance(record, list):
        del record[length:]
    else:
        while len(record) > length:
            record.popitem()
