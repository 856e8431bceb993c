"""Scalar operations on whole arrays and tuples, choices between values, and array literals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from einc.compiler.frontend.checks import same_shape
from einc.compiler.frontend.promotion import cast, convert, join
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.storage import can_fail, check_rank, depth
from einc.compiler.frontend.values import (
    WEAK_FLOAT,
    Choice,
    Computed,
    List,
    Nothing,
    Numeric,
    Scalar,
    Text,
    Tuple,
    Value,
    describe,
    is_numeric,
)
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Read, integer
from einc.compiler.ir.operators import is_float
from einc.runtime.errors import Span


def numeric(scope: Scope, value: Value, what: str, span: Span) -> Numeric:
    if isinstance(value, List) and all(isinstance(item, Numeric | List) for item in value.items):
        value = stack(scope, [numeric(scope, item, what, span) for item in value.items], span)
    if isinstance(value, Numeric):
        return value
    if isinstance(value, Text) or (isinstance(value, Choice) and isinstance(value.then, Text)):
        message = f"{what} must be a number or an array, and strings exist only at compile time"
        raise scope.error(
            "unsupported", message, span, help="compare strings with `==`, or use integer codes"
        )
    help = (
        "test for it first, as in `if x == none { ... } else { ... }`" if isinstance(value, Nothing) else ""
    )
    raise scope.error(
        "type-mismatch", f"{what} must be a number or an array, not {describe(value)}", span, help=help
    )


def scalar(scope: Scope, value: Value, what: str, span: Span) -> Scalar:
    found = numeric(scope, value, what, span)
    if not isinstance(found, Scalar):
        raise scope.error("type-mismatch", f"{what} must be one value, not {describe(value)}", span)
    return found


def truth(scope: Scope, value: Scalar, span: Span) -> Expr:
    """An integer is true when it is not 0."""
    if is_float(value.expr.dtype):
        scope.system.blame(value, "integer")
        help = "compare it, as in `x != 0.0`"
        raise scope.error("type-mismatch", "a condition must be true or false, not a float", span, help=help)
    if value.expr.dtype == "bool":
        return value.expr
    return build.op("ne", value.expr, build.const(0, value.expr.dtype))


def condition(scope: Scope, value: Value, span: Span) -> Expr:
    if isinstance(value, Numeric) and value.shape:
        message = f"a condition must be one value, not {describe(value)}"
        help = "index it, or reduce it with `all[i](...)` or `any[i](...)`"
        raise scope.error("type-mismatch", message, span, help=help)
    if not isinstance(value, Scalar):
        message = f"a condition must be true or false, not {describe(value)}"
        help = (
            "tuples compare field by field: write `p.0 == a && p.1 == b`" if isinstance(value, Tuple) else ""
        )
        raise scope.error("type-mismatch", message, span, help=help)
    return truth(scope, value, span)


def by_field(
    scope: Scope, values: Sequence[Value], span: Span, apply: Callable[[list[Value]], Value]
) -> Tuple:
    """Apply to each field of the tuples; any other value goes with every field."""
    scope.spend(1, span)
    counts = sorted({len(value.fields) for value in values if isinstance(value, Tuple)})
    if len(counts) > 1:
        raise scope.error(
            "type-mismatch", f"tuples of {counts[0]} and of {counts[1]} do not go together", span
        )
    return Tuple(
        tuple(apply([v.fields[n] if isinstance(v, Tuple) else v for v in values]) for n in range(counts[0]))
    )


def elementwise(
    scope: Scope, name: str, values: Sequence[Value], span: Span, rule: Callable[[Sequence[Scalar]], Scalar]
) -> Value:
    if any(isinstance(value, Tuple) for value in values):
        return by_field(scope, values, span, lambda fields: elementwise(scope, name, fields, span, rule))
    operands = [numeric(scope, value, f"an operand of `{name}`", span) for value in values]
    # The rule gives the type, and any error, from stand-ins for the arrays' cells.
    sample = rule(
        [
            each if isinstance(each, Scalar) else _cell(each, Read("", (), each.type.dtype))
            for each in operands
        ]
    )
    shapes = [each.shape for each in operands]
    shape = reduce(lambda a, b: same_shape(scope, a, b, f"the operands of `{name}`", span), shapes)
    if not shape:
        return sample

    def at(position: tuple[Expr, ...]) -> Expr:
        cells = [each if isinstance(each, Scalar) else _cell(each, each.at(position)) for each in operands]
        return cast(rule(cells).expr, sample.expr.dtype)

    deepest = max(map(_depth, operands)) + depth(sample.expr) - 1
    return Computed(shape=shape, type=sample.type, at=at, depth=deepest, quotient=sample.quotient)


def _cell(array: Numeric, expr: Expr) -> Scalar:
    return Scalar(expr, array.type.weak, quotient=array.quotient)


def _depth(value: Numeric) -> int:
    return value.depth if isinstance(value, Computed) else 1


def choose(scope: Scope, test: Expr, then: Value, otherwise: Value, span: Span) -> Value:
    """The value of an `if` that is decided at run time."""
    scope.spend(1, span)
    pair = [then, otherwise]
    if any(isinstance(each, Tuple) for each in pair) and all(
        isinstance(each, Tuple | Scalar) for each in pair
    ):
        return by_field(scope, pair, span, lambda fields: choose(scope, test, fields[0], fields[1], span))
    if not (is_numeric(then) or is_numeric(otherwise)):
        return (
            then if isinstance(then, Nothing | Text) and then == otherwise else Choice(test, then, otherwise)
        )
    if not (isinstance(then, Numeric) and isinstance(otherwise, Numeric)):
        message = f"one branch gives {describe(then)}, and the other {describe(otherwise)}"
        help = "an `if` that gives a value needs an `else`" if isinstance(otherwise, Nothing) else ""
        raise scope.error("type-mismatch", message, span, help=help)
    type = join([then.type, otherwise.type])
    a = convert(scope.given(test), then, type, span)
    b = convert(scope.given(build.op("not", test)), otherwise, type, span)
    quotient = a.quotient or b.quotient
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return Scalar(build.select(test, a.expr, b.expr), type.weak, quotient=quotient)
    return Computed(
        shape=_chosen_shape(scope, test, a.shape, b.shape, span),
        type=type,
        at=lambda position: build.select(test, a.at(position), b.at(position)),
        depth=max(_depth(a), _depth(b)) + 1,
        quotient=quotient,
    )


def _chosen_shape(
    scope: Scope, test: Expr, a: tuple[Affine, ...], b: tuple[Affine, ...], span: Span
) -> tuple[Affine, ...]:
    sizes = scope.sizes
    if len(a) != len(b) or can_fail(test) or not all(map(sizes.is_static, (test, *a, *b))):
        return same_shape(scope, a, b, "the branches", span)
    pairs = zip(map(sizes.resolve, a), map(sizes.resolve, b), strict=True)
    return tuple(x if x == y else sizes.of(build.select(test, x, y), span) for x, y in pairs)


def stack(scope: Scope, items: Sequence[Value], span: Span) -> Value:
    """`[a, b, c]`: an array if the items are numbers, arrays or tuples of them, and else a list."""
    if not all(map(is_numeric, items)):
        return List(tuple(items))
    if any(isinstance(item, Tuple) for item in items):
        return by_field(scope, items, span, lambda fields: stack(scope, fields, span))
    rows = [item for item in items if isinstance(item, Numeric)]
    type = join(row.type for row in rows) if rows else WEAK_FLOAT
    rows = [convert(scope, row, type, span) for row in rows]
    if _is_jagged([row.shape for row in rows]) and not scope.system.tolerate():
        help = "pad the rows to one length, or keep them in a tuple"
        raise scope.error("unsupported", "the rows of this array differ in shape", span, help=help)
    shapes = [row.shape for row in rows] or [()]
    inner = reduce(lambda a, b: same_shape(scope, a, b, "the rows of this array", span), shapes)
    check_rank(1 + len(inner), span)

    def at(position: tuple[Expr, ...], start: int = 0, stop: int = len(rows)) -> Expr:
        if stop - start <= 1:
            return rows[start].at(position[1:]) if rows else build.const(0, type.dtype)
        middle = (start + stop) // 2
        first_half = build.op("lt", position[0], integer(middle))
        return build.select(first_half, at(position, start, middle), at(position, middle, stop))

    return Computed(
        shape=(integer(len(rows)), *inner),
        type=type,
        at=at,
        depth=max(map(_depth, rows), default=0) + len(rows).bit_length(),
        items=tuple(replace(row, quotient=None) for row in rows),
    )


def _is_jagged(shapes: list[tuple[Affine, ...]]) -> bool:
    if len(set(map(len, shapes))) > 1:
        return True
    return any(len({n for n in lengths if not n.terms}) > 1 for lengths in zip(*shapes, strict=True))
