"""The type in which values meet, and conversion to it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.values import WEAK_FLOAT, WEAK_INT, Computed, Numeric, Scalar, Type, View
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Expr, Op, Select, integer
from einc.compiler.ir.operators import integer_range, is_float
from einc.runtime.errors import Span
from einc.runtime.signature import ITEM_BYTES, DType

_LOOKED_INTO = 6


def join(types: Iterable[Type]) -> Type:
    """The least type that holds them all."""
    return reduce(_join, types)


def _join(a: Type, b: Type) -> Type:
    low, high = sorted((a, b), key=_height)
    if {low.dtype, high.dtype} == {"i8", "u8"}:
        return Type("i16")
    return high


def _height(type: Type) -> tuple[int, bool, int]:
    return 2 if is_float(type.dtype) else int(type.dtype != "bool"), not type.weak, ITEM_BYTES[type.dtype]


def for_arithmetic(type: Type) -> Type:
    if type.dtype == "bool":
        return WEAK_INT
    return Type("i32") if ITEM_BYTES[type.dtype] < ITEM_BYTES["i32"] else type


def as_float(type: Type) -> Type:
    return type if is_float(type.dtype) else WEAK_FLOAT


def convert(scope: Scope, value: Numeric, type: Type, span: Span, checked: bool = False) -> Numeric:
    """An implicit conversion. A weak integer must fit, and so must any other when `checked`."""
    if value.type == type:
        return value
    if value.quotient and is_float(type.dtype) and not scope.system.tolerate():
        raise scope.error(
            "integer-division",
            "a quotient of integers meets a float",
            value.quotient,
            "this drops the remainder",
            "make one side a float (`a as float / b`), or write `div(a, b)` to truncate",
        )
    narrows = not is_float(value.type.dtype) and not is_float(type.dtype) and (checked or value.type.weak)

    def cell(expr: Expr) -> Expr:
        return _fitted(scope, expr, type.dtype, span) if narrows else cast(expr, type.dtype)

    quotient = None if is_float(type.dtype) else value.quotient
    if isinstance(value, Scalar):
        index = None if is_float(type.dtype) else value.index
        return Scalar(cell(value.expr), type.weak, index, quotient)
    if isinstance(value, View) and value.stored == value.type.dtype and not narrows:
        return replace(value, type=type, quotient=quotient, items=None)
    depth = value.depth + 1 if isinstance(value, Computed) else 1
    return Computed(
        shape=value.shape, type=type, at=lambda p: cell(value.at(p)), depth=depth, quotient=quotient
    )


def converted(scope: Scope, value: Scalar, type: Type, span: Span) -> Expr:
    return convert(scope, value, type, span).at(())


def cast(expr: Expr, dtype: DType) -> Expr:
    """A choice among literals becomes a choice among literals of the new type."""
    if expr.dtype != dtype and isinstance(expr, Select) and _among_literals(expr, _LOOKED_INTO):
        return Select(expr.condition, cast(expr.then, dtype), cast(expr.otherwise, dtype))
    return build.cast(expr, dtype)


def _among_literals(expr: Expr, levels: int) -> bool:
    if isinstance(expr, Select) and levels:
        return _among_literals(expr.then, levels - 1) and _among_literals(expr.otherwise, levels - 1)
    return build.literal(expr) is not None


def fits(expr: Expr, dtype: DType) -> bool:
    """Whether an integer is evidently within the range of the type."""
    (low, high), (least, most) = _interval(expr, _LOOKED_INTO), integer_range(dtype)
    return least <= low and high <= most


def _fitted(scope: Scope, expr: Expr, dtype: DType, span: Span) -> Expr:
    if fits(expr, dtype):
        return cast(expr, dtype)
    known = build.literal(expr)
    help = "convert the other side with `as int`, or this one with `as`, which wraps"
    if known is not None and not scope.around.guards:
        raise scope.error("type-mismatch", f"{known} does not fit in {dtype}", span, help=help)
    least, most = integer_range(dtype)
    wide = build.cast(expr, "i64")
    inside = build.all_of([build.op("le", integer(least), wide), build.op("le", wide, integer(most))])
    fault = scope.diagnostic("type-mismatch", f"{{0}} does not fit in {dtype}", span, help=help)
    return build.check(inside, build.cast(expr, dtype), fault, (wide,))


def _interval(expr: Expr, levels: int) -> tuple[int, int]:
    known = build.literal(expr)
    if known is not None:
        return int(known), int(known)
    least, most = integer_range(expr.dtype)
    match expr if levels else None:
        case Op("cast", (inner,)) if not is_float(inner.dtype):
            ends = list(_interval(inner, levels - 1))
        case Select(_, a, b) | Op("min" | "max", (a, b)):
            ends = [*_interval(a, levels - 1), *_interval(b, levels - 1)]
        case Op("add" | "sub" | "mul" as name, (a, b)):
            pairs = [(x, y) for x in _interval(a, levels - 1) for y in _interval(b, levels - 1)]
            ends = [{"add": x + y, "sub": x - y, "mul": x * y}[name] for x, y in pairs]
        case _:
            ends = [least, most]
    return (min(ends), max(ends)) if least <= min(ends) and max(ends) <= most else (least, most)
