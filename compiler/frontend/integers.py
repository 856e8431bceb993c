"""Integers as subscripts and bounds: affine wherever naming a part as a size makes them so."""

from collections.abc import Callable
from functools import cache, reduce

from einc.compiler.frontend.checks import agree
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.sizes import ZERO
from einc.compiler.frontend.storage import can_fail, store
from einc.compiler.frontend.system import System
from einc.compiler.frontend.values import Scalar, Tuple, Value, describe
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Check, Const, Expr, Op, Read, integer
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import free_indices, rewrite
from einc.runtime.errors import Span
from einc.runtime.signature import ITEM_BYTES


def whole_number(scope: Scope, value: Value, what: str, span: Span) -> Expr:
    """An i64. A tuple of equal lengths, as `len` gives for a tuple of arrays, counts as that length."""
    if isinstance(value, Tuple):
        lengths = [whole_number(scope, field, what, span) for field in value.fields]
        if len(affine := [length for length in lengths if isinstance(length, Affine)]) == len(lengths):
            message = "the fields of this tuple differ in length: {0} and {1}"
            fault = scope.diagnostic("shape-mismatch", message, span)
            return reduce(lambda a, b: agree(scope, a, b, fault), affine)
    if not isinstance(value, Scalar) or is_float(value.expr.dtype):
        help = "convert it with `as int`" if isinstance(value, Scalar) else ""
        message = f"{what} must be an integer, not {describe(value)}"
        scope.system.blame(value, "integer")
        raise scope.error("type-mismatch", message, span, help=help)
    return build.cast(value.expr, "i64")


def as_subscript(scope: Scope, expr: Expr, span: Span) -> Expr:
    """Affine if its other parts are known before the run; a part that is read from data stays in place."""
    if isinstance(expr, Affine):
        return expr

    def name(part: Expr) -> Affine | None:
        safe = not (scope.around.guards and can_fail(part))
        if safe and (scope.sizes.is_static(part) or scope.sizes.has(part)):
            return scope.sizes.of(part, span)
        return None

    return _linear(expr, name) or expr


def as_extent(scope: Scope, expr: Expr, span: Span) -> Expr:
    """Affine unless it is a function of indices that is not."""

    def name(part: Expr) -> Affine:
        system = scope.system
        for source in system.sources(part) if system.unfinished else ():
            if source in system.unfinished:
                message = "a range cannot depend on the recurrence that it is part of"
                help = "give the range its largest size, and stop early with `until`"
                raise scope.error("cycle", message, span, help=help)
        if scope.around.guards and can_fail(part):
            # A size is worked out whatever the conditions around it, so its checks stay behind, under them.
            store(scope, Scalar(part), "", span, required=True)
            part = unfailing(system, part)
        return scope.sizes.of(part, span)

    return _linear(expr, name) or expr


def fixed_extent(scope: Scope, value: Value, what: str, span: Span) -> Affine:
    found = as_extent(scope, whole_number(scope, value, what, span), span)
    if not isinstance(found, Affine):
        message = f"{what} may use indices only in sums and multiples"
        help = "cover the whole range, and pick the cells with `where` or `if`"
        raise scope.error("unsupported", message, span, help=help)
    return found


def limits_of(expr: Expr, extreme: str, convert: Callable[[Expr], Expr]) -> list[Expr]:
    """Values whose `max` or `min` is `expr`: `min(M, i + w) + 1` is the least of `M + 1` and `i + w + 1`."""
    whole = convert(expr)
    match whole:
        case Op(name, operands) if name == extreme:
            return [
                limit for each in operands for limit in limits_of(build.cast(each, "i64"), extreme, convert)
            ]
        case Op("cast", (Op() as inner,)) if inner.dtype == "i32":
            widened = tuple(build.cast(operand, "i64") for operand in inner.operands)
            if inner.name in (extreme, "add", "sub"):
                return limits_of(build.op(inner.name, *widened), extreme, convert)
        case Op("add" | "sub" as name, (left, right)) if isinstance(offset := convert(right), Affine):
            return [build.op(name, limit, offset) for limit in limits_of(left, extreme, convert)]
        case Op("add", (left, right)) if isinstance(offset := convert(left), Affine):
            return [build.op("add", limit, offset) for limit in limits_of(right, extreme, convert)]
    return [whole]


def unfailing(system: System, expr: Expr) -> Expr:
    """The same value wherever `expr` has one, and some value elsewhere."""

    def rule(node: Expr) -> Expr:
        match node:
            case Check():
                return node.value
            case Read(name, subscripts) if subscripts and (name in system.inputs or name in system.drafts):
                shape = (system.inputs.get(name) or system.drafts[name]).shape
                own = zip(subscripts[len(subscripts) - len(shape) :], shape, strict=True)
                tests = [t for s, n in own for t in (build.op("le", ZERO, s), build.op("lt", s, n))]
                return build.select(build.all_of(tests), node, build.const(0, node.dtype))
        return node

    return rewrite(expr, rule)


def _linear(root: Expr, name: Callable[[Expr], Affine | None]) -> Affine | None:
    """Sums in i32 are taken as exact: a subscript that would wrap is out of bounds either way."""

    @cache
    def visit(expr: Expr) -> Affine | None:
        match expr:
            case Affine():
                return expr
            case Const(value):
                return integer(int(value))
            case Op("cast", (inner,)) if _widens(inner, expr):
                return visit(inner)
            case Check(value=Op("cast", (inner,)), quoted=(wide,)) if wide == inner:
                return visit(inner)
            case Op("add" | "sub" | "neg" | "mul", operands) if _keeps_linear(expr):
                parts = [part for operand in operands if (part := visit(operand))]
                whole = build.op(expr.name, *parts) if len(parts) == len(operands) else None
                if isinstance(whole, Affine):
                    return whole
        return None if free_indices(expr) else name(build.cast(expr, "i64"))

    return visit(root)


def _widens(inner: Expr, outer: Expr) -> bool:
    return inner.dtype in ("i16", "i32") and ITEM_BYTES[inner.dtype] < ITEM_BYTES[outer.dtype]


def _keeps_linear(expr: Op) -> bool:
    return expr.name != "mul" or any(build.literal(operand) is not None for operand in expr.operands)
