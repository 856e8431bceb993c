"""Operators and built-in functions on scalars: the type that each works in, and its expression."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from einc.compiler.frontend import random
from einc.compiler.frontend.elementwise import truth
from einc.compiler.frontend.promotion import as_float, converted, fits, for_arithmetic, join
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.values import Scalar, Type
from einc.compiler.ir import build
from einc.compiler.ir.expressions import FALSE, TRUE, Affine, Expr
from einc.compiler.ir.operators import OPERATORS, is_float
from einc.runtime.errors import Span

Rule = Callable[[Scope, Span, Sequence[Scalar]], Scalar]

_LARGEST_MULTIPLIED_POWER = 16


def _operands(scope: Scope, span: Span, values: Sequence[Scalar], type: Type) -> list[Expr]:
    return [converted(scope, value, type, span) for value in values]


def _common(values: Sequence[Scalar]) -> Type:
    return join(value.type for value in values)


def _result(expr: Expr, type: Type, values: Sequence[Scalar]) -> Scalar:
    quotient = next((value.quotient for value in values if value.quotient), None)
    return Scalar(expr, type.weak, quotient=None if is_float(type.dtype) else quotient)


def _plain(name: str, scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    type = for_arithmetic(_common(values))
    return _result(build.op(name, *_operands(scope, span, values, type)), type, values)


def _of_floats(name: str, scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    type = as_float(_common(values))
    return Scalar(build.op(name, *_operands(scope, span, values, type)), type.weak)


def _rsqrt(scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    root = _of_floats("sqrt", scope, span, values)
    return Scalar(build.op("div", build.const(1, root.expr.dtype), root.expr), root.weak)


def _rounding(name: str, scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    (value,) = values
    # `ceil(n / 2)` on integers is a slip: the conversion reports it.
    return _of_floats(name, scope, span, values) if is_float(value.expr.dtype) or value.quotient else value


def _integers(name: str, scope: Scope, span: Span, values: Sequence[Scalar]) -> None:
    for value in values:
        if not is_float(value.expr.dtype):
            continue
        scope.system.blame(value, "integer")
        raise scope.error(
            "type-mismatch", f"`{name}` takes integers, not floats", span, help="convert with `as int`"
        )


def _bitwise(name: str, scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    _integers(name, scope, span, values)
    return Scalar((result := _plain(name, scope, span, values)).expr, result.weak)


def _random(draw: Callable[[list[Expr]], Expr], scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    _integers(draw.__name__, scope, span, values)
    return Scalar(draw([build.cast(value.expr, "i64") for value in values]), weak=True)


def _dividing(name: str, scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    type = for_arithmetic(_common(values))
    a, b = _operands(scope, span, values, type)
    if is_float(type.dtype):
        return Scalar(build.op("div" if name == "quot" else name, a, b), type.weak)
    positive = isinstance(b, Affine) and scope.sizes.never_negative(b - 1)
    allowed = TRUE if positive else build.op("ne", b, build.const(0, type.dtype))
    fault = scope.diagnostic("division-by-zero", "an integer is divided by zero", span)
    return _result(build.check(allowed, build.op(name, a, b), fault), type, values)


def _divide(scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    result = _dividing("quot", scope, span, values)
    return Scalar(result.expr, result.weak, quotient=None if is_float(result.expr.dtype) else span)


def _truncated_quotient(scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    result = _dividing("quot", scope, span, values)
    return Scalar(build.op("trunc", result.expr) if is_float(result.expr.dtype) else result.expr, result.weak)


def _power(scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    type = for_arithmetic(_common(values))
    base, exponent = _operands(scope, span, values, type)
    known, floats = build.literal(exponent), is_float(type.dtype)
    small = known is not None and abs(known) <= _LARGEST_MULTIPLIED_POWER and known == int(known)
    if known is not None and small and (known >= 0 or floats) and build.literal(base) is None:
        product = _multiplied(base, abs(int(known)))
        return _result(
            product if known >= 0 else build.op("div", build.const(1, type.dtype), product), type, values
        )
    power = build.op("pow", base, exponent)
    if not floats and not (isinstance(exponent, Affine) and scope.sizes.never_negative(exponent)):
        message = "an integer is raised to the negative power {0}"
        fault = scope.diagnostic("invalid-argument", message, span, help="make the base a float")
        allowed = build.op("le", build.const(0, type.dtype), exponent)
        power = build.check(allowed, power, fault, (build.cast(exponent, "i64"),))
    return _result(power, type, values)


def _multiplied(base: Expr, times: int) -> Expr:
    if times <= 1:
        return base if times else build.const(1, base.dtype)
    half = _multiplied(base, times // 2)
    square = build.op("mul", half, half)
    return build.op("mul", square, base) if times % 2 else square


def _holding(values: Sequence[Scalar]) -> Type:
    """A type in which to compare: the narrow one, unless a weak integer might not fit in it."""
    type = _common(values)
    if is_float(type.dtype) or all(fits(value.expr, type.dtype) for value in values):
        return type
    return Type("i64")


def _compare(name: str, swapped: bool, scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    type = _holding(values)
    if type.dtype == "bool" and OPERATORS[name].takes != "any":
        type = for_arithmetic(type)
    a, b = _operands(scope, span, values, type)
    return Scalar(build.op(name, b, a) if swapped else build.op(name, a, b), type.weak)


def _extreme(name: str, scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    type = _common(values)
    if type.dtype == "bool":
        return Scalar((build.any_of if name == "max" else build.all_of)(v.expr for v in values), type.weak)
    if _holding(values) != type:
        type = for_arithmetic(type)
    return Scalar(_balanced(partial(build.op, name), _operands(scope, span, values, type)), type.weak)


def _balanced(combine: Callable[[Expr, Expr], Expr], operands: list[Expr]) -> Expr:
    """From the left for a few operands, and as a shallow tree for many."""
    if len(operands) <= 8:
        return reduce(combine, operands)
    half = len(operands) // 2
    return combine(_balanced(combine, operands[:half]), _balanced(combine, operands[half:]))


def _clamp(scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    value, low, high = values
    return _extreme("min", scope, span, [_extreme("max", scope, span, [value, low]), high])


def _test(name: str, scope: Scope, span: Span, values: Sequence[Scalar]) -> Scalar:
    (value,) = values
    return Scalar(build.op(name, value.expr) if is_float(value.expr.dtype) else FALSE)


def _logical(
    combine: Callable[[list[Expr]], Expr], scope: Scope, span: Span, values: Sequence[Scalar]
) -> Scalar:
    return Scalar(combine([truth(scope, value, span) for value in values]))


_FLOAT_FUNCTIONS = (
    "exp expm1 log log1p log2 sqrt sin cos tan atan2 tanh erf lgamma sigmoid softplus logaddexp"
)

RULES: dict[str, Rule] = {
    "+": partial(_plain, "add"),
    "-": partial(_plain, "sub"),
    "*": partial(_plain, "mul"),
    "/": _divide,
    "%": partial(_dividing, "rem"),
    "**": _power,
    "<": partial(_compare, "lt", False),
    "<=": partial(_compare, "le", False),
    ">": partial(_compare, "lt", True),
    ">=": partial(_compare, "le", True),
    "==": partial(_compare, "eq", False),
    "!=": partial(_compare, "ne", False),
    "&&": partial(_logical, build.all_of),
    "||": partial(_logical, build.any_of),
    "!": partial(_logical, lambda operands: build.op("not", *operands)),
    "neg": partial(_plain, "neg"),
    "ln": partial(_of_floats, "log"),
    "rsqrt": _rsqrt,
    "div": _truncated_quotient,
    "mod": partial(_dividing, "mod"),
    "clamp": _clamp,
    "uniform": partial(_random, random.uniform),
    "normal": partial(_random, random.normal),
    **{name: partial(_of_floats, name) for name in _FLOAT_FUNCTIONS.split()},
    **{name: partial(_plain, name) for name in ("abs", "sign")},
    **{name: partial(_extreme, name) for name in ("min", "max")},
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "round")},
    **{name: partial(_bitwise, name) for name in ("bitand", "bitor", "bitxor", "shl", "shr")},
    **{name: partial(_test, name) for name in ("isnan", "isinf")},
}
