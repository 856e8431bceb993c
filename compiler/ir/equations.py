"""A program: a flat system of scalar equations over integer domains."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from einc.compiler.ir.expressions import Affine, Check, Expr
from einc.runtime.errors import Diagnostic, Span
from einc.runtime.signature import DType, Structure


@dataclass(frozen=True)
class Origin:
    """The definition that a family came from.

    `name` is the user's, or empty for a value that has none. `calls` holds the function and call site of
    each inlined call around it, outermost first. The first `enclosing` axes belong to the definitions and
    reductions around it, and the user does not see them. `binders` identifies, for each axis, the indices of
    the source that run along it, so an enclosing axis shares one with the axis that it belongs to.
    """

    name: str
    span: Span
    calls: tuple[tuple[str, Span], ...] = ()
    enclosing: int = 0
    binders: tuple[frozenset[str], ...] = ()


@dataclass(frozen=True)
class Input:
    """An array or scalar argument. The program's checks hold `shape` to the real one."""

    name: str
    dtype: DType
    shape: tuple[Affine, ...]
    origin: Origin


@dataclass(frozen=True, eq=False)
class Equation:
    """`family[indices] = body`, at the integer points where every member of `domain` is at least 0.

    The domain is over the family's indices and sizes, and bounds each index from both sides. `reverse`
    holds the axes marked `rev`. Until `analysis.clauses` has run, equations may overlap, the later one
    winning where its `where` holds; `until` lasts until `analysis.stopping` has run.
    """

    family: str
    domain: tuple[Affine, ...]
    body: Expr = field(repr=False)
    span: Span
    reverse: frozenset[int] = frozenset()
    where: Expr | None = None
    until: Expr | None = None


@dataclass(frozen=True)
class Settling:
    """Once the boolean family `flag` is true at a step, this family is the same at all later steps.

    `axis` is the family's time axis. The flag itself settles, at true.
    """

    flag: str
    axis: int


@dataclass(frozen=True)
class Sampling:
    """Along `axis`, only the cells a multiple of `period` away from `anchor` are ever read."""

    axis: int
    period: Expr
    anchor: Expr


@dataclass(frozen=True)
class Family:
    """An array that equations define.

    Every cell lies in `lower <= position < upper`; the array as users see it is `0 <= position < shape`.
    All three are made of sizes only, and `shape` is never negative. A `partial` family is defined only
    where its surroundings run and is never read elsewhere, so it has no holes to fill. A `required` family
    is computed though nothing reads it, for the checks in it. A `specialised` one has ranges in which a
    caller has put numbers, or one size, for several sizes. Along the `scattered` axes its cells are not
    computed one by one, since each term of its sum says which cell it belongs to. A `ceiling` is
    an integer for which any larger one would do as well.
    """

    name: str
    dtype: DType
    indices: tuple[str, ...]
    lower: tuple[Affine, ...]
    upper: tuple[Affine, ...]
    shape: tuple[Affine, ...]
    equations: tuple[Equation, ...]
    origin: Origin
    partial: bool = False
    required: bool = False
    settling: Settling | None = None
    sampling: Sampling | None = None
    specialised: bool = False
    scattered: frozenset[int] = frozenset()
    ceiling: bool = False


@dataclass(frozen=True)
class Lasting:
    """The inputs and sizes in `steady` are the same in every call that has the same input `addresses`."""

    addresses: str
    steady: frozenset[str]


@dataclass(frozen=True)
class Derivative:
    """`@of / @by`. Until it is expanded, the family `result` holds `of * nan`, and so needs what it will.

    `result` has the axes of `of` and then the own axes of `by`, whose enclosing axes are those in `shared`.
    Only the families `through` count as lying between the two, which holds the enclosing indices fixed.
    """

    result: str
    of: str
    by: str
    shared: tuple[int, ...]
    through: frozenset[str]


@dataclass(frozen=True)
class Program:
    """One kernel at one signature.

    Inputs and families share one set of names. A size is an i64 input or family of rank 0. Each of
    `checks` is made of sizes and `Dim`s only, and runs, in this order, as soon as those are known and
    before anything else. `outputs` names the families and inputs that `result` and `prints` refer to by
    number. `batch` holds the sizes named by `#[batch]`. Until analysis, a program with fixed sizes has the
    same kernel without them as `general`. `replays` says which histories, of those that a later time loop
    reads, are to be computed again from saved states.
    """

    name: str
    span: Span
    inputs: tuple[Input, ...]
    families: Mapping[str, Family]
    checks: tuple[Check, ...]
    outputs: tuple[str, ...]
    result: Structure
    prints: tuple[tuple[Structure, ...], ...] = ()
    batch: tuple["Batch", ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
    general: "Program | None" = None
    derivatives: tuple[Derivative, ...] = ()
    replays: Literal["nothing", "large", "all"] = "nothing"
    lasting: Lasting | None = None

    @cached_property
    def arrays(self) -> Mapping[str, Input | Family]:
        return {**{given.name: given for given in self.inputs}, **self.families}

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        return tuple(equation for family in self.families.values() for equation in family.equations)


@dataclass(frozen=True)
class Batch:
    """A promise that, among `families`, no position along an axis of length `size` depends on another."""

    name: str
    size: Affine
    families: frozenset[str]
