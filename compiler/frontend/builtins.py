"""The built-in functions: those that look at a whole value, and the way to those on scalars."""

from collections.abc import Callable, Sequence
from functools import partial

from einc.compiler.frontend.arithmetic import RULES
from einc.compiler.frontend.checks import require
from einc.compiler.frontend.elementwise import choose, condition, elementwise, numeric, stack
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.sizes import ZERO
from einc.compiler.frontend.subscripts import provisional_length
from einc.compiler.frontend.values import (
    WEAK_INT,
    Choice,
    Computed,
    List,
    Nothing,
    Numeric,
    Scalar,
    Text,
    Tuple,
    Value,
    View,
    counted,
    describe,
    number,
)
from einc.compiler.frontend.vocabulary import FUNCTIONS
from einc.runtime.errors import Span


def call_builtin(scope: Scope, name: str, values: Sequence[Value], span: Span) -> Value:
    fewest, most = FUNCTIONS[name]
    if not fewest <= len(values) <= most:
        wanted = counted(fewest, "argument") + ("" if fewest == most else " or more" if most > 2 else " or 2")
        help = f"over an array, write `{name}[i](x[i])`" if name in ("min", "max") else ""
        raise scope.error(
            "type-mismatch", f"`{name}` takes {wanted}, but is given {len(values)}", span, help=help
        )
    if name in _WHOLE:
        return _WHOLE[name](scope, span, *values)
    return elementwise(scope, name, values, span, partial(RULES[name], scope, span))


def _length(scope: Scope, span: Span, value: Value) -> Value:
    match value:
        case Tuple(fields):
            return Tuple(tuple(_length(scope, span, field) for field in fields))
        case List(items):
            return number(len(items))
        case Choice(test, then, otherwise):
            return choose(scope, test, _length(scope, span, then), _length(scope, span, otherwise), span)
        case Computed() | View():
            return scope.length(value.shape[0])
        case Scalar() if scope.system.tolerate():
            return Scalar(provisional_length(scope), weak=True)
    scope.system.blame(value, "axis")
    code = "shape-mismatch" if isinstance(value, Scalar) else "type-mismatch"
    raise scope.error(code, f"`len` takes an array, not {describe(value)}", span)


def _shape(scope: Scope, span: Span, value: Value) -> Value:
    if isinstance(value, Tuple):
        return Tuple(tuple(_shape(scope, span, field) for field in value.fields))
    array = numeric(scope, value, "the argument of `shape`", span)
    if not array.shape and scope.system.may_gain_axes(array):
        return Scalar(provisional_length(scope), weak=True)
    lengths = [scope.length(length) for length in array.shape]
    if lengths:
        return stack(scope, lengths, span)
    return Computed(shape=(ZERO,), type=WEAK_INT, at=lambda _: ZERO, items=())


def _type_of(scope: Scope, span: Span, value: Value) -> Value:
    match value:
        case Scalar():
            return Text(value.expr.dtype)
        case Computed() | View():
            return Text("rectangular")
        case Choice(test, then, otherwise):
            return choose(scope, test, _type_of(scope, span, then), _type_of(scope, span, otherwise), span)
    return Text({Nothing: "none", Text: "str", Tuple: "tuple", List: "list"}.get(type(value), "function"))


def _assert(scope: Scope, span: Span, test: Value, message: Value | None = None) -> Value:
    if not isinstance(message, Text | None):
        scope.system.blame(message, "constant")
        raise scope.error(
            "type-mismatch", f"the message of `assert` must be a string, not {describe(message)}", span
        )
    text = message.text if message else "an assertion failed"
    fault = scope.diagnostic("assertion", text.replace("{", "{{").replace("}", "}}"), span)
    if isinstance(test, Numeric):
        indices = [scope.system.index("", span, length) for length in test.shape]
        for index in indices:
            scope = scope.inside(index)
        test = Scalar(test.at(tuple(index.value for index in indices)))
    require(scope, condition(scope, test, span), fault)
    return Nothing()


def _print(scope: Scope, span: Span, *values: Value) -> Value:
    if not (scope.system.may_print and scope.outermost) or scope.around.guards:
        help = "return the value, or ask for it from Python with `observe`"
        raise scope.error(
            "unsupported", "`print` is allowed only at the top level of a file", span, help=help
        )
    scope.system.prints.append((span, list(values)))
    return Nothing()


_WHOLE: dict[str, Callable[..., Value]] = {
    "len": _length,
    "shape": _shape,
    "typeof": _type_of,
    "assert": _assert,
    "print": _print,
}
