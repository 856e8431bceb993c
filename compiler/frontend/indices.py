"""The indices in scope. A range may be learnt only after the body that uses the index is elaborated."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from einc.compiler.ir.expressions import Affine, Expr, Variable, index
from einc.runtime.errors import Span

_MOST_BOUNDS = 8


@dataclass(eq=False)
class Index:
    """An index with `start <= index < stop` for all `starts` and `stops`; no `stops` until inferred.

    `name` is unique in the program and `label` is the user's, or empty for a position. `owner` is the head
    that can be unrolled over this index. `exact` is the range of a reduction whose bounds are not affine.
    Even once it is `unrolled`, it is an axis of what reads the arrays that it `orders`. An `until` also
    sees it `early_steps` before its range.
    """

    name: str
    label: str
    span: Span
    starts: list[Affine]
    stops: list[Affine] = field(default_factory=list)
    reverse: bool = False
    owner: object = None
    exact: tuple[Expr, Expr] | None = None
    unrolled: bool = False
    orders: frozenset[str] = frozenset()
    early_steps: int = 0

    @property
    def value(self) -> Affine:
        return index(self.name)

    @property
    def ends(self) -> tuple[list[Affine], list[Affine]]:
        """Values that it is never below, and values that it is never above."""
        below, above = (0, self.early_steps) if self.reverse else (self.early_steps, 0)
        return [start - below for start in self.starts], [stop - 1 + above for stop in self.stops]

    @property
    def constraints(self) -> list[Affine]:
        return [self.value - start for start in self.starts] + [stop - 1 - self.value for stop in self.stops]


@dataclass(eq=False)
class Pack:
    """`..rest`. Its first use as a subscript shows how many indices it is.

    A use on a scalar that may stand in for an array shows only that it `may_be_empty`.
    """

    name: str
    label: str
    span: Span
    indices: list[Index] | None = None
    may_be_empty: bool = False


def flattened(binders: Iterable[Index | Pack]) -> list[Index]:
    return [
        each
        for binder in binders
        for each in (binder.indices or [] if isinstance(binder, Pack) else [binder])
    ]


def label_of(name: str) -> str:
    return name.partition("#")[0]


def age(name: str) -> int:
    """Lower for an index that was declared earlier."""
    return int(name.split("#")[1])


def by_name(indices: Iterable[Index]) -> dict[str, Index]:
    return {each.name: each for each in indices}


def highest(value: Affine, over: Mapping[str, Index]) -> list[Affine]:
    """Bounds that `value` never passes as those indices run, none of which mentions them."""
    inner = [
        over[variable.name] for variable, _ in value.terms if not variable.is_size and variable.name in over
    ]
    if not inner:
        return [value]
    last = max(inner, key=lambda each: age(each.name))
    ends = [stop - 1 for stop in last.stops] if value.coefficient(last.name) > 0 else last.starts
    found = [bound for end in ends for bound in highest(value.substitute({Variable(last.name): end}), over)]
    return list(dict.fromkeys(found))[:_MOST_BOUNDS]


def projected(indices: Sequence[Index], kept: Sequence[Index]) -> list[Affine]:
    """Where the kept indices lie when the others have any value at all (Fourier-Motzkin elimination)."""
    constraints = [constraint for each in indices for constraint in each.constraints]
    for name in [each.name for each in reversed(indices) if each not in kept]:
        below = [c for c in constraints if c.coefficient(name) > 0]
        above = [c for c in constraints if c.coefficient(name) < 0]
        constraints = [c for c in constraints if not c.coefficient(name)]
        constraints += [a * -b.coefficient(name) + b * a.coefficient(name) for a in below for b in above]
    return constraints
