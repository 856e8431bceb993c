"""`@y / @x`: a family that stands for the derivative until the equations have been analysed."""

import math
from dataclasses import replace

from einc.compiler.frontend.elementwise import numeric
from einc.compiler.frontend.mentions import variable_of
from einc.compiler.frontend.promotion import cast, join
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.storage import store
from einc.compiler.frontend.values import Computed, Numeric, Scalar, Tuple, Value, View, describe, number
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Expr, Op
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import reads
from einc.grammar import tree


def derivative(scope: Scope, node: tree.Derivative) -> Value:
    name = variable_of(node)
    if name is None or scope.names.find(name.name) is None:
        if name:
            scope.evaluate(name)
        message = "a derivative is taken with respect to a parameter, a family or a `let`"
        help = "give this value a name with `let`, and compute the other from that name"
        raise scope.error("unsupported", message, node.respect.span, help=help)
    by, of = scope.evaluate(name), scope.evaluate(node.of)
    whole = _of_fields(scope, node, of, by, name.name)
    if name is node.respect:
        return whole
    if not isinstance(of, Scalar):
        message = f"the derivative of {describe(of)} is taken with respect to the whole of `{name.name}`"
        raise scope.error("unsupported", message, node.respect.span, help="take that, and index the result")
    return scope.with_names({name.name: whole}).evaluate(node.respect)


def _of_fields(scope: Scope, node: tree.Derivative, of: Value, by: Value, label: str) -> Value:
    if isinstance(of, Tuple):
        return Tuple(tuple(_of_fields(scope, node, field, by, label) for field in of.fields))
    if isinstance(by, Tuple):
        fields = enumerate(by.fields)
        return Tuple(tuple(_of_fields(scope, node, of, field, f"{label}.{n}") for n, field in fields))
    if isinstance(by, Scalar | View) and is_float(by.type.dtype):
        return _stand_in(scope, node, numeric(scope, of, "what is differentiated", node.of.span), by)
    if isinstance(by, Numeric) and scope.system.tolerate():
        return number(0.0)
    kind = f"an array of {by.type.dtype}" if isinstance(by, Computed | View) else describe(by)
    message = f"there is no derivative with respect to `{label}`, which is {kind}"
    raise scope.error("type-mismatch", message, node.respect.span, help="make it a float")


def _stand_in(scope: Scope, node: tree.Derivative, of: Numeric, by: Scalar | View) -> Value:
    type = join((of.type, by.type))
    converted = Computed(shape=of.shape, type=type, at=lambda position: cast(of.at(position), type.dtype))
    copy = store(scope, converted, "", node.span, everywhere=True)

    def at(position: tuple[Expr, ...]) -> Expr:
        factors = copy.at(position[: len(of.shape)]), build.const(math.nan, type.dtype)
        return Op("mul", factors, type.dtype)

    result = store(
        scope, replace(converted, shape=of.shape + by.shape, at=at), "", node.span, everywhere=True
    )
    scope.system.derivatives.append((_array(result), _array(copy), _array(by)))
    return result if result.shape else Scalar(result.at(()), type.weak)


def _array(value: Scalar | View) -> str:
    return value.array if isinstance(value, View) else reads(value.expr)[0].array
