"""A program while it is being written: its names, inputs and families, and what is in scope."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum

from tests.differential.case import Parameter

INTEGER_TYPES = ("int", "i32", "i32", "i16", "i8", "u8")
LAG = "P"
_INDEX_NAMES = "tbijklmnopqr"


class Sort(StrEnum):
    """A `GRID` float is a multiple of 1/8 reached with no rounding, so it may decide a branch."""

    REAL = "real"
    GRID = "grid"
    INTEGER = "integer"
    BOOLEAN = "boolean"


@dataclass(frozen=True)
class Array:
    """An input or family. Its extent may be larger than `axes` unless it is `tight`."""

    name: str
    axes: tuple[str, ...]
    sort: Sort
    is_input: bool = False
    tight: bool = True
    time: int | None = None


@dataclass(eq=False)
class Index:
    """An index in `before..axis - after`. Reads note on it whether its range could be left out."""

    name: str
    axis: str
    before: int = 0
    after: int = 0
    anchored: bool = False
    misled: bool = False

    def ranged(self):
        return f"{self.name} in {self.before}..{shifted(self.axis, -self.after)}"


@dataclass(frozen=True)
class State:
    """Something that a recurrence carries. `read` gives one legal read of it in a scope."""

    sort: Sort
    read: Callable[["Scope"], str]


@dataclass(frozen=True)
class Scope:
    """Where an expression stands.

    A `live` expression reads the states, and a float one changes by no more than they do, so rounding never
    grows. A `damped` one is about to be added up many times. A `closed` one sees no parameter of the kernel.
    """

    indices: tuple[Index, ...] = ()
    states: tuple[State, ...] = ()
    depth: int = 2
    live: bool = False
    damped: bool = False
    closed: bool = False
    hidden: tuple[Index, ...] = ()

    def deeper(self):
        return replace(self, depth=self.depth - 1)

    def aside(self):
        """The scope of an operand that carries no float state."""
        return replace(self, depth=self.depth - 1, live=False)

    def over(self, *indices):
        return replace(self, indices=(*self.indices, *indices))

    def without(self, *indices):
        """The scope with those indices out of reach. Their names stay taken."""
        left = tuple(index for index in self.indices if index not in indices)
        return replace(self, indices=left, hidden=(*self.hidden, *indices))

    def carrying(self, *states):
        return replace(self, states=states, live=True)

    def new_index(self, axis, before=0, after=0):
        taken = {index.name for index in (*self.indices, *self.hidden)}
        return Index(next(name for name in _INDEX_NAMES if name not in taken), axis, before, after)

    def over_new(self, axes):
        scope = self
        for axis in axes:
            scope = scope.over(scope.new_index(axis))
        return scope


def shifted(text, offset):
    return f"{text} {'-' if offset < 0 else '+'} {abs(offset)}" if offset else text


def subscripted(name, subscripts):
    return f"{name}[{', '.join(subscripts)}]" if subscripts else name


class Draft:
    def __init__(self, random):
        self.random = random
        literal = [str(self.pick([3, 4, 4, 5, 8, 17, 17, 36]))] if self.chance(0.35) else []
        self.axes = ["T", "B", "N", "M"][: self.pick([2, 3, 3, 4]) - len(literal)] + literal
        self.float_types = self.pick([("float",)] * 5 + [("float", "f32", "f64")])
        self.parameters = []
        self.arrays = []
        self.functions = []
        self.lines = []
        self.respelled = {}
        self.unread = []
        # The time axis of a linear recurrence that has no other axis.
        self.scanned = None
        # How many leaves stand in each nest of axes: the evaluator's time follows from this.
        self.work = Counter()
        self._named = Counter()

    def pick(self, options):
        return options[self.random.randrange(len(options))]

    def chance(self, probability):
        return self.random.randrange(100) >= 100 - 100 * probability

    def weighted(self, weights):
        return self.pick([option for option, weight in weights.items() for _ in range(weight)])

    def some(self, options, count):
        """Up to `count` of the options, in any order."""
        left = list(options)
        return [left.pop(self.random.randrange(len(left))) for _ in range(min(count, len(left)))]

    def name(self, stem):
        self._named[stem] += 1
        return f"{stem}{self._named[stem]}"

    def new_input(self, sort, axes):
        types = {Sort.INTEGER: INTEGER_TYPES, Sort.BOOLEAN: ("bool",)}.get(sort, self.float_types)
        name = self.name({Sort.REAL: "x", Sort.GRID: "w", Sort.INTEGER: "a", Sort.BOOLEAN: "on"}[sort])
        self.parameters.append(Parameter(name, self.pick(types), tuple(axes), sort))
        self.arrays.append(Array(name, tuple(axes), sort, is_input=True))
        return self.arrays[-1]

    def new_key(self, axes, into):
        """An input that holds positions along the axis `into`."""
        name = self.name("key")
        self.parameters.append(Parameter(name, self.pick(INTEGER_TYPES), tuple(axes), "key", into))
        return name

    def define(self, array):
        self.arrays.append(array)
        self.unread.append(array)

    def note_read(self, array):
        if array in self.unread:
            self.unread.remove(array)

    def slot(self, index):
        """The index as a clause or a reduction introduces it. Call this after writing the body."""
        whole = not index.before and not index.after
        inferred = whole and index.anchored and not index.misled and self.chance(0.5)
        return index.name if inferred else index.ranged()
