"""The statements of a block, each elaborated after those that it reads."""

import re
from collections.abc import Mapping, Sequence

from einc.compiler.frontend.annotations import Subject, held_to
from einc.compiler.frontend.checks import agree
from einc.compiler.frontend.hints import LEADING_MINUS, starts_with_minus
from einc.compiler.frontend.ordering import Group, Order, order_of
from einc.compiler.frontend.recurrences import Defined, seen_by, settle
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.storage import named, store
from einc.compiler.frontend.subscripts import row
from einc.compiler.frontend.system import Sighting
from einc.compiler.frontend.values import (
    Closure,
    Computed,
    List,
    Scalar,
    Tuple,
    Value,
    View,
    describe,
    is_integer,
)
from einc.compiler.ir import build
from einc.compiler.ir.expressions import integer
from einc.grammar import tree
from einc.runtime.errors import Diagnostic, Span

_DIVISOR = re.compile(r"\s*//\s*\d+\s*")


def define_all(scope: Scope, statements: tuple[tree.Statement, ...]) -> Scope:
    """The scope at the end of the statements."""
    if not statements:
        return scope
    order, defined = definitions(scope, statements)
    return scope.with_names({name: defined[definition][name] for name, definition in order.last.items()})


def definitions(scope: Scope, statements: tuple[tree.Statement, ...]) -> tuple[Order, Defined]:
    orders = scope.system.orders
    if statements not in orders:
        orders[statements] = order_of(statements)
    defined: Defined = {}
    for group in orders[statements].groups:
        found = _define_group(scope, group, defined)
        defined.update(found)
        for definition, values in found.items():
            span = definition.statements[0].span
            scope.system.sightings += [
                Sighting(name, value, span, scope.around) for name, value in values.items()
            ]
    return orders[statements], defined


def _define_group(scope: Scope, group: Group, defined: Defined) -> Defined:
    if any(definition.clauses for definition in group.definitions):
        return settle(scope, group, defined, _define)
    first = group.definitions[0]
    (statement,) = first.statements
    if group.recursive:
        help = "write a recurrence, as in `let f[n in 1..N] = n * f[n - 1]`"
        raise scope.error(
            "unsupported", "this calls itself, and functions are inlined", statement.span, help=help
        )
    return {first: _define(seen_by(scope, first, statement, defined), statement)}


def _define(scope: Scope, statement: tree.Statement) -> Mapping[str, Value]:
    match statement:
        case tree.Let(pattern=pattern) | tree.Const(name=pattern):
            words = f"`{pattern.name}`" if isinstance(pattern, tree.Name) else "this value"
            subject = Subject(words, statement.value.span)
            value = held_to(scope, scope.evaluate(statement.value), statement.type, subject)
            _warn_of_floor_division(scope, value, statement.value.span)
            return _unpack(scope, pattern, value)
        case tree.Function():
            return {
                statement.name: Closure(statement, scope.home, scope.names, scope.lineage, scope.float_type)
            }
        case tree.Effect():
            scope.evaluate(statement.expression)
            if starts_with_minus(statement):
                message = "the value of this line is thrown away"
                scope.system.warnings.append(
                    Diagnostic("unused-value", message, statement.span, help=LEADING_MINUS)
                )
            return {}
    raise scope.error(
        "unsupported", "`use` belongs at the top level of a file", statement.span, help="move it there"
    )


def _warn_of_floor_division(scope: Scope, value: Value, span: Span) -> None:
    """Python's `let half = T // 2` is legal here, and is `T`."""
    is_unknown = isinstance(value, Scalar) and is_integer(value) and build.literal(value.expr) is None
    if is_unknown and _DIVISOR.fullmatch(span.text, span.column - 1 + span.width):
        message, remedy = "`//` starts a comment, so nothing is divided", "write `div(a, b)`"
        scope.system.warnings.append(Diagnostic("commented-divisor", message, span, help=remedy))


def _unpack(scope: Scope, pattern: tree.Pattern, value: Value) -> dict[str, Value]:
    if isinstance(pattern, tree.Name):
        return {pattern.name: named(scope, pattern.name, value, pattern.name, pattern.span)}
    fields = _fields(scope, value, len(pattern.items), pattern.span)
    return {
        name: each
        for item, field in zip(pattern.items, fields, strict=True)
        for name, each in _unpack(scope, item, field).items()
    }


def _fields(scope: Scope, value: Value, count: int, span: Span) -> Sequence[Value]:
    match value:
        case Tuple(items) | List(items) | Computed(items=items) | View(items=items) if (
            items and len(items) == count
        ):
            return items
        case Computed() | View():
            # Its length says nothing while it may stand in for a tuple of arrays.
            if not scope.system.tolerate():
                message = "this pattern has {0} names, but the array has the length {1}"
                agree(
                    scope, integer(count), value.shape[0], scope.diagnostic("shape-mismatch", message, span)
                )
            array = store(scope, value, "", span) if isinstance(value, Computed) else value
            return [row(scope, array, position, span) for position in range(count)]
        case Scalar() if scope.system.tolerate():
            return [value] * count
    scope.system.blame(value, count)
    raise scope.error(
        "type-mismatch", f"this pattern has {count} names, but the value is {describe(value)}", span
    )
