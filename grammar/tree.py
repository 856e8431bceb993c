"""The syntax tree: what a source file says, before any name is looked up.

Nodes compare and hash by identity. A node's span covers its text, cut at the end of its first line.
Names are in NFKC, as Python's are.

Whatever is long in the source is flat here: a sum of 2,000 terms is one `Chain`, and a run of `else if`
is one `If`. No path from the `Module` to a leaf has more than `MAX_DEPTH` nodes, so a recursive walk
needs that many times its frames for each node.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from einc.runtime.errors import Span

MAX_DEPTH = 300

REDUCTIONS = frozenset({"sum", "prod", "max", "min", "argmax", "argmin", "logsumexp", "any", "all"})


@dataclass(frozen=True, eq=False)
class Node:
    span: Span


# Expressions


@dataclass(frozen=True, eq=False)
class Constant(Node):
    """A number (never negative: `-1` is a `Unary`), `true`, `false`, a string, or `none` as None."""

    value: bool | int | float | str | None


@dataclass(frozen=True, eq=False)
class Name(Node):
    name: str


@dataclass(frozen=True, eq=False)
class Path(Node):
    """`ml::lstm`: two parts or more."""

    parts: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Parenthesised(Node):
    """Kept because a slot `(n)` is a position beyond doubt."""

    inner: Expression


@dataclass(frozen=True, eq=False)
class Tuple(Node):
    """`(a, b)` or `(a,)`; never empty."""

    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Array(Node):
    """`[a, b]`: an array literal, or a list of compile-time values."""

    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Unary(Node):
    operator: Literal["-", "!"]
    operand: Expression


@dataclass(frozen=True, eq=False)
class Link(Node):
    """An operator and its right operand. The span runs from the start of the chain to this operand."""

    operator: str
    operand: Expression


@dataclass(frozen=True, eq=False)
class Chain(Node):
    """Binary operators of one precedence, applied from the left: `a - b + c`.

    The levels are `||`; `&&`; `== != < <= > >=`; `+ -`; `* / %`; `**`. A comparison or a power has one link.
    """

    first: Expression
    links: tuple[Link, ...]


@dataclass(frozen=True, eq=False)
class Cast(Node):
    operand: Expression
    type: Type


@dataclass(frozen=True, eq=False)
class Derivative(Node):
    """`@of / @respect`."""

    of: Expression
    respect: Expression


@dataclass(frozen=True, eq=False)
class Rest(Node):
    """`..rest`: any number of axes."""

    name: str


@dataclass(frozen=True, eq=False)
class Ranged(Node):
    """`t in start..stop`; `closed` for `..=`, `reverse` for `rev(...)`."""

    index: Name
    start: Expression
    stop: Expression
    closed: bool
    reverse: bool


@dataclass(frozen=True, eq=False)
class Index(Node):
    base: Expression
    subscripts: tuple[Expression | Rest, ...]


@dataclass(frozen=True, eq=False)
class Field(Node):
    """`p.0`."""

    base: Expression
    position: int


@dataclass(frozen=True, eq=False)
class Argument(Node):
    name: str | None
    value: Expression


@dataclass(frozen=True, eq=False)
class Call(Node):
    """Named arguments follow the positional ones, and no name is repeated."""

    function: Expression
    arguments: tuple[Argument, ...]


@dataclass(frozen=True, eq=False)
class Pipeline(Node):
    """`source |> f |> g(a)`. A stage that is a `Call` takes the value first; any other is called with it."""

    source: Expression
    stages: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Reduction(Node):
    """`sum[i, j in 0..n](body)`, for a name in `REDUCTIONS`."""

    operator: str
    indices: tuple[Name | Ranged | Rest, ...]
    body: Expression


@dataclass(frozen=True, eq=False)
class Branch(Node):
    condition: Expression
    body: Block


@dataclass(frozen=True, eq=False)
class If(Node):
    """`if a {..} else if b {..} else {..}`."""

    branches: tuple[Branch, ...]
    otherwise: Block | None


@dataclass(frozen=True, eq=False)
class Block(Node):
    """`result` is the last statement when that is an expression, even `assert(...)`, with or without `;`."""

    statements: tuple[Statement, ...]
    result: Expression | None


@dataclass(frozen=True, eq=False)
class Lambda(Node):
    parameters: tuple[Parameter, ...]
    body: Expression


@dataclass(frozen=True, eq=False)
class Binding(Node):
    """`i = o + k` after `where`."""

    name: Name
    value: Expression


@dataclass(frozen=True, eq=False)
class Where(Node):
    """`body where items`. It is only ever the whole of a definition's body or of a block's result."""

    body: Expression
    items: tuple[Binding | Expression, ...]


Expression: TypeAlias = (
    Constant
    | Name
    | Path
    | Parenthesised
    | Tuple
    | Array
    | Unary
    | Chain
    | Cast
    | Derivative
    | Index
    | Field
    | Call
    | Pipeline
    | Reduction
    | If
    | Block
    | Lambda
    | Where
)


# Types


@dataclass(frozen=True, eq=False)
class NamedType(Node):
    """`f32`, `float`, or any other word: the name is not checked here."""

    name: str


@dataclass(frozen=True, eq=False)
class AnySize(Node):
    """`?`: one axis of any size."""


@dataclass(frozen=True, eq=False)
class ArrayType(Node):
    """`[float]` has one `AnySize` axis; `axes` is None for `[float; *]`."""

    element: NamedType
    axes: tuple[Expression | AnySize | Rest, ...] | None


@dataclass(frozen=True, eq=False)
class TupleType(Node):
    items: tuple[Type, ...]


Type: TypeAlias = NamedType | ArrayType | TupleType


# Statements


@dataclass(frozen=True, eq=False)
class TuplePattern(Node):
    items: tuple[Pattern, ...]


Pattern: TypeAlias = Name | TuplePattern


@dataclass(frozen=True, eq=False)
class Let(Node):
    """`let x = value` or `let (a, b) = value`."""

    pattern: Pattern
    type: Type | None
    value: Expression


@dataclass(frozen=True, eq=False)
class Clause(Node):
    """`let name[slots]: type = body until condition`. The span covers `name[slots]`."""

    name: Name
    slots: tuple[Ranged | Rest | Expression, ...]
    type: Type | None
    body: Expression
    until: Expression | None


@dataclass(frozen=True, eq=False)
class Const(Node):
    name: Name
    type: Type | None
    value: Expression
    public: bool


@dataclass(frozen=True, eq=False)
class Parameter(Node):
    """`type_text` and `default_text` are the source's own words on one line, or empty."""

    name: str
    type: Type | None
    default: Expression | None
    const: bool
    type_text: str
    default_text: str


@dataclass(frozen=True, eq=False)
class Attribute(Node):
    """`#[batch(B)]`; the name is not checked here."""

    name: str
    arguments: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Function(Node):
    """The span covers the name. No parameter is repeated. `result` is the type after `->`."""

    name: str
    parameters: tuple[Parameter, ...]
    result: Type | None
    body: Block
    public: bool
    attributes: tuple[Attribute, ...]
    doc: str


@dataclass(frozen=True, eq=False)
class Use(Node):
    """One import: `use a::{b, c as d}` gives two. With `glob`, `path` is what stands before `::*`."""

    path: tuple[str, ...]
    alias: str | None
    glob: bool
    public: bool


@dataclass(frozen=True, eq=False)
class Effect(Node):
    """An expression that stands as a statement, such as `assert(...)` or `print(...)`."""

    expression: Expression


Statement: TypeAlias = Let | Clause | Const | Function | Use | Effect


@dataclass(frozen=True, eq=False)
class Module(Node):
    statements: tuple[Statement, ...]


def children(node: Node) -> Iterator[Node]:
    """The nodes directly under `node`, in the order of its fields."""
    for value in vars(node).values():
        if isinstance(value, Node):
            yield value
        elif isinstance(value, tuple):
            yield from [item for item in value if isinstance(item, Node)]


def walk(node: Node) -> Iterator[Node]:
    """`node` and all under it, parents first, with no recursion."""
    pending = [node]
    while pending:
        current = pending.pop()
        yield current
        pending.extend(reversed(list(children(current))))
