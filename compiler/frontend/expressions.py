"""The value of each kind of expression."""

from dataclasses import replace
from functools import partial

from einc.compiler.frontend import hints, limits
from einc.compiler.frontend.annotations import Subject, element_type, held_to
from einc.compiler.frontend.arithmetic import RULES
from einc.compiler.frontend.blocks import define_all
from einc.compiler.frontend.calls import Argument, call
from einc.compiler.frontend.derivatives import derivative
from einc.compiler.frontend.elementwise import choose, condition, elementwise, stack
from einc.compiler.frontend.filters import filtered
from einc.compiler.frontend.mentions import sole_reduction, variables_in
from einc.compiler.frontend.modules import BuiltIn, Item, Target
from einc.compiler.frontend.promotion import cast
from einc.compiler.frontend.reductions import reduction
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.storage import bind, shallow
from einc.compiler.frontend.subscripts import field, index
from einc.compiler.frontend.system import Surroundings
from einc.compiler.frontend.values import (
    Choice,
    Closure,
    List,
    Names,
    Nothing,
    Numeric,
    Scalar,
    Text,
    Tuple,
    Value,
    constant,
    describe,
    is_numeric,
    number,
)
from einc.compiler.frontend.vocabulary import BUILTINS, CONSTANTS
from einc.compiler.ir import build
from einc.compiler.ir.expressions import FALSE, TRUE, Expr
from einc.grammar import tree
from einc.runtime.errors import Span


def evaluate(node: tree.Expression, scope: Scope) -> Value:
    system = scope.system
    system.visited.add(node)
    scope.spend(
        limits.NAME_COST if isinstance(node, tree.Name | tree.Constant | tree.Chain) else 1, node.span
    )
    if system.nesting >= limits.MAX_NESTING:
        message = f"expressions and calls are nested more than {limits.MAX_NESTING} deep"
        raise scope.past_limit(message, node.span, "write repeated calls as a recurrence")
    system.nesting += 1
    try:
        return shallow(scope, _value(node, scope), node.span)
    finally:
        system.nesting -= 1


def _value(node: tree.Expression, scope: Scope) -> Value:
    match node:
        case tree.Name():
            return scope.names.find(node.name) or _module_value(scope, node)
        case tree.Constant():
            return _literal(scope, node.value, node.span)
        case tree.Index():
            return index(scope, node)
        case tree.Chain():
            return _chain(scope, node)
        case tree.Parenthesised():
            return scope.evaluate(node.inner)
        case tree.Call():
            return _call(scope, node, [])
        case tree.Reduction():
            return reduction(scope, node)
        case tree.Unary(operator="-", operand=tree.Constant(value=int(magnitude))) if magnitude > 1:
            return _literal(scope, -magnitude, node.span)
        case tree.Unary():
            rule = partial(RULES["neg" if node.operator == "-" else "!"], scope, node.span)
            return elementwise(scope, node.operator, [scope.evaluate(node.operand)], node.span, rule)
        case tree.If():
            return _conditional(scope, node)
        case tree.Block():
            scope = define_all(scope, node.statements)
            return scope.evaluate(node.result) if node.result else Nothing()
        case tree.Tuple():
            return Tuple(tuple(map(scope.evaluate, node.items)))
        case tree.Array(items=()):
            return List(())
        case tree.Array():
            return stack(scope, [scope.evaluate(item) for item in node.items], node.span)
        case tree.Field():
            return field(scope, scope.evaluate(node.base), node.position, node.span)
        case tree.Lambda():
            return Closure(node, scope.home, scope.names, scope.lineage, scope.float_type)
        case tree.Pipeline():
            return _pipeline(scope, node)
        case tree.Path():
            return _target_value(scope, scope.home.follow(node.parts, node.span), node.span)
        case tree.Cast():
            return _cast(scope, node)
        case tree.Where():
            return _where(scope, node)
        case tree.Derivative():
            return derivative(scope, node)


def _literal(scope: Scope, value: bool | int | float | str | None, span: Span) -> Value:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise scope.error(
            "type-mismatch", "this integer does not fit in 64 bits", span, help="write it as a float"
        )
    return constant(value)


def _module_value(scope: Scope, node: tree.Name) -> Value:
    target = scope.home.find(node.name) or (BuiltIn(node.name) if node.name in BUILTINS else None)
    if target is None:
        help = hints.for_unknown(scope, node)
        raise scope.error("unknown-name", f"`{node.name}` is not defined here", node.span, help=help)
    return _target_value(scope, target, node.span)


def _target_value(scope: Scope, target: Target, span: Span) -> Value:
    match target:
        case BuiltIn(name):
            return number(CONSTANTS[name]) if name in CONSTANTS else target
        case Item(tree.Function() as function, home):
            return Closure(function, home, Names({}), scope.lineage, scope.float_type)
        case Item(tree.Const() as node):
            return _const(scope, node, target, span)
    raise scope.error(
        "type-mismatch", "this is a module, not a value", span, help="name something in it, with `::`"
    )


def _const(scope: Scope, node: tree.Const, item: Item, span: Span) -> Value:
    name, constants = node.name.name, scope.system.constants
    if node in scope.lineage:
        raise scope.error("cycle", f"the constant `{name}` is defined in terms of itself", span)
    key = node, scope.float_type
    if key not in constants:
        lineage = frozenset([node, *(each for each in scope.lineage if isinstance(each, tree.Const))])
        top = replace(scope, home=item.home, names=Names({}), around=Surroundings(), lineage=lineage)
        top = replace(top, variables=variables_in(node))
        value = held_to(top, top.evaluate(node.value), node.type, Subject(f"`{name}`", node.value.span))
        constants[key] = bind(top, value, name, node.name.span)
    return constants[key]


def _chain(scope: Scope, node: tree.Chain) -> Value:
    value = scope.evaluate(node.first)
    for link in node.links:
        scope.spend(1, link.span)
        if link.operator in ("&&", "||") and isinstance(value, Scalar):
            value = _short_circuit(scope, condition(scope, value, link.span), link)
        else:
            value = _binary(scope, link.operator, value, scope.evaluate(link.operand), link.span)
        value = shallow(scope, value, link.span)
    return value


def _binary(scope: Scope, operator: str, left: Value, right: Value, span: Span) -> Value:
    if operator in ("==", "!=") and not (is_numeric(left) and is_numeric(right)):
        same = _same(scope, left, right, span)
        return Scalar(same if operator == "==" else build.op("not", same), weak=True)
    return elementwise(scope, operator, [left, right], span, partial(RULES[operator], scope, span))


def _same(scope: Scope, left: Value, right: Value, span: Span) -> Expr:
    """`==` where a side exists at compile time only."""
    scope.spend(limits.NAME_COST, span)
    match left, right:
        case (Choice(test, then, otherwise), other) | (other, Choice(test, then, otherwise)):
            return build.select(test, _same(scope, then, other, span), _same(scope, otherwise, other, span))
        case (List(a), List(b)) | (Tuple(a), Tuple(b)) if len(a) == len(b):
            return build.all_of(_same(scope, x, y, span) for x, y in zip(a, b, strict=True))
        case (List() as items, other) | (other, List() as items) if _rows(other) is not None:
            return _same(scope, items, List(_rows(other) or ()), span)
        case Scalar() as x, Scalar() as y:
            return RULES["=="](scope, span, [x, y]).expr
        case Closure() as f, Closure() as g:
            return TRUE if f.node is g.node else FALSE
    return TRUE if isinstance(left, Text | Nothing | BuiltIn) and left == right else FALSE


def _rows(value: Value) -> tuple[Value, ...] | None:
    return value.items if isinstance(value, Numeric) and not isinstance(value, Scalar) else None


def _short_circuit(scope: Scope, left: Expr, link: tree.Link) -> Value:
    conjunction = link.operator == "&&"
    goes_on = left if conjunction else build.op("not", left)
    if goes_on == FALSE:
        return Scalar(left)
    right = scope.given(goes_on).evaluate(link.operand)
    return _binary(scope, link.operator, Scalar(left), right, link.span)


def _conditional(scope: Scope, node: tree.If) -> Value:
    taken: list[tuple[Scope, Expr, Value]] = []
    last = node.otherwise
    for branch in node.branches:
        test = condition(scope, scope.evaluate(branch.condition), branch.condition.span)
        if test == TRUE:
            last = branch.body
            break
        if test != FALSE:
            taken.append((scope, test, scope.given(test).evaluate(branch.body)))
            scope = scope.given(build.op("not", test))
    value = scope.evaluate(last) if last else Nothing()
    for outer, test, then in reversed(taken):
        value = shallow(outer, choose(outer, test, then, value, node.span), node.span)
    return value


def _call(scope: Scope, node: tree.Call, piped: list[Argument]) -> Value:
    function = scope.evaluate(node.function)
    arguments = [Argument(scope.evaluate(each.value), each.span, each.name) for each in node.arguments]
    return call(scope, function, piped + arguments, node.span)


def _pipeline(scope: Scope, node: tree.Pipeline) -> Value:
    value = scope.evaluate(node.source)
    for stage in node.stages:
        scope.spend(1, stage.span)
        piped = [Argument(value, stage.span)]
        if isinstance(stage, tree.Call):
            value = _call(scope, stage, piped)
        else:
            value = call(scope, scope.evaluate(stage), piped, stage.span)
        value = shallow(scope, value, stage.span)
    return value


def _cast(scope: Scope, node: tree.Cast) -> Value:
    target = node.type.element if isinstance(node.type, tree.ArrayType) else node.type
    if not isinstance(target, tree.NamedType):
        raise scope.error("type-mismatch", "`as` takes an element type, such as `f32`", node.type.span)
    type = element_type(scope, target)
    value = scope.evaluate(node.operand)
    return elementwise(
        scope, "as", [value], node.span, lambda v: Scalar(cast(v[0].expr, type.dtype), type.weak)
    )


def _where(scope: Scope, node: tree.Where) -> Value:
    if only := sole_reduction(node.body):
        return reduction(scope, only, node.items)
    inner, test = filtered(scope, node.items)
    value = inner.evaluate(node.body)
    if test is None or test == TRUE:
        return value
    if not is_numeric(value):
        raise scope.error("type-mismatch", f"{describe(value)} cannot be filtered with `where`", node.span)
    return choose(scope, test, value, number(False), node.span)
