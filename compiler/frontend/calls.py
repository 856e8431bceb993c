"""Calls: matching arguments to parameters, and inlining the body."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from einc.compiler.frontend.annotations import (
    Demand,
    Subject,
    conform,
    float_arguments,
    held_to,
    meet,
    packs_shown,
    with_sizes,
)
from einc.compiler.frontend.builtins import call_builtin
from einc.compiler.frontend.elementwise import choose
from einc.compiler.frontend.integers import fixed_extent
from einc.compiler.frontend.limits import NAME_COST
from einc.compiler.frontend.mentions import mentions, size_names, variables_in
from einc.compiler.frontend.modules import BuiltIn, suggestion
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.storage import as_plain_array, bind, named
from einc.compiler.frontend.values import (
    WEAK_FLOAT,
    Choice,
    Closure,
    Computed,
    List,
    Nothing,
    Numeric,
    Scalar,
    Tuple,
    Type,
    Value,
    View,
    counted,
    describe,
)
from einc.compiler.ir import build
from einc.compiler.ir.equations import Batch
from einc.compiler.ir.expressions import Affine, Expr
from einc.compiler.ir.operators import is_float
from einc.grammar import tree
from einc.runtime.errors import Span


@dataclass(frozen=True)
class Argument:
    value: Value
    span: Span
    name: str | None = None


def call(scope: Scope, function: Value, arguments: Sequence[Argument], span: Span) -> Value:
    scope.spend(NAME_COST, span)
    match function:
        case BuiltIn(name):
            for argument in arguments:
                if argument.name:
                    raise scope.error("type-mismatch", f"`{name}` takes no named arguments", argument.span)
            return call_builtin(scope, name, [argument.value for argument in arguments], span)
        case Choice(test, then, otherwise):
            arguments = [replace(each, value=bind(scope, each.value, "", each.span)) for each in arguments]
            then = call(scope.given(test), then, arguments, span)
            otherwise = call(scope.given(build.op("not", test)), otherwise, arguments, span)
            return choose(scope, test, then, otherwise, span)
        case Closure():
            return _inline(scope, function, arguments, span)
    scope.system.blame(function, "constant")
    help = ""
    if isinstance(function, Numeric):
        help = "a subscript takes square brackets: `x[t]`" if function.shape else "a product needs its `*`"
    raise scope.error("type-mismatch", f"{describe(function)} cannot be called", span, help=help)


def _title(node: tree.Function | tree.Lambda) -> str:
    return f"`{node.name}`" if isinstance(node, tree.Function) else "this function"


def _inline(scope: Scope, function: Closure, arguments: Sequence[Argument], span: Span) -> Value:
    node = function.node
    if node in function.lineage:
        help = "write a recurrence, as in `let f[n in 1..N] = n * f[n - 1]`"
        raise scope.error(
            "unsupported", f"{_title(node)} calls itself, and functions are inlined", span, help=help
        )
    given = matched(scope, node, arguments, span)
    name = node.name if isinstance(node, tree.Function) else "lambda"
    inner = replace(
        scope,
        home=function.home,
        names=function.names,
        around=replace(scope.around, calls=(*scope.around.calls, (name, span))),
        lineage=function.lineage | {node},
        float_type=_float_type(function, given),
    )
    for parameter, argument in given.items():
        plain = as_plain_array(scope, argument.value)
        given[parameter] = replace(argument, value=plain)
    inner = with_parameters(inner, node, given, lambda label, expr, at: scope.sizes.of(expr, at, label))
    return as_plain_array(scope, run_body(inner, node))


def matched(
    scope: Scope, node: tree.Function | tree.Lambda, arguments: Sequence[Argument], span: Span
) -> dict[str, Argument]:
    names = [parameter.name for parameter in node.parameters]
    positional = [argument for argument in arguments if argument.name is None]
    if len(positional) > len(names):
        message = f"{_title(node)} takes {counted(len(names), 'argument')}, but is given {len(positional)}"
        raise scope.error("type-mismatch", message, span)
    given = dict(zip(names, positional, strict=False))
    for argument in arguments:
        if argument.name in given:
            raise scope.error("type-mismatch", f"`{argument.name}` is given twice", argument.span)
        if argument.name and argument.name not in names:
            message = f"{_title(node)} has no parameter `{argument.name}`"
            raise scope.error("unknown-name", message, argument.span, help=suggestion(argument.name, names))
        if argument.name:
            given[argument.name] = argument
    for parameter in node.parameters:
        if parameter.name not in given and parameter.default is None:
            raise scope.error("type-mismatch", f"{_title(node)} needs the argument `{parameter.name}`", span)
    return given


def _float_type(function: Closure, given: Mapping[str, Argument]) -> Type:
    """What `float` is in this call: its arrays decide, then its scalars. Weak arguments stay weak."""
    declared = [
        value
        for parameter in function.node.parameters
        if parameter.type and parameter.name in given
        for value in float_arguments(parameter.type, given[parameter.name].value)
    ]
    strong = [value for value in declared if is_float(value.type.dtype) and not value.type.weak]
    deciding = [value for value in strong if value.shape] or strong
    if deciding:
        return Type("f32" if all(value.type.dtype == "f32" for value in deciding) else "f64")
    return WEAK_FLOAT if declared else function.float_type


def with_parameters(
    scope: Scope,
    node: tree.Function | tree.Lambda,
    given: Mapping[str, Argument],
    define_size: Callable[[str, Expr, Span], Affine],
) -> Scope:
    """The scope of the body. A default may use the other parameters and their sizes."""
    scope = replace(scope, variables=variables_in(node))
    sizes = size_names(node.parameters)
    own_names = sizes | {parameter.name for parameter in node.parameters}
    later = [each for each in node.parameters if each.name not in given and _default_uses(each, own_names)]
    # A stand-in for an array is given the axes that the other arguments have for a pack.
    shown = [
        pack
        for each in node.parameters
        if each.type and each.name in given
        for pack in packs_shown(each.type, given[each.name].value)
    ]
    packs = dict(sorted(shown, key=lambda pack: len(pack[1].lengths)))
    parameters, met = [each for each in node.parameters if each not in later], list[Demand]()
    while True:
        demands: list[Demand] = []
        seeing = scope.with_names(packs)
        values = {
            each.name: _parameter(seeing, node, each, given.get(each.name), demands) for each in parameters
        }
        scope = with_sizes(scope.with_names(values), demands, define_size)
        # A default that has waited may be a size which an earlier argument has already given.
        for demand in met:
            if any(mention.name in values for mention in mentions(demand.node)):
                meet(scope, demand)
        met += demands
        scope = _with_absent(scope, sizes - size_names(later) - {each.name for each in later})
        if not later:
            return replace(scope, argument_sizes=scope.argument_sizes | sizes)
        parameters = [min(later, key=lambda each: _default_uses(each, {other.name for other in later}))]
        later.remove(parameters[0])


def _default_uses(parameter: tree.Parameter, names: set[str]) -> bool:
    return parameter.default is not None and any(each.name in names for each in mentions(parameter.default))


def _with_absent(scope: Scope, sizes: set[str]) -> Scope:
    """A size that only an omitted argument would have given is `none` too."""
    absent = [name for name in sizes if scope.names.find(name) is None and not scope.home.find(name)]
    return scope.with_names(dict.fromkeys(absent, Nothing()))


def _parameter(
    scope: Scope,
    node: tree.Function | tree.Lambda,
    parameter: tree.Parameter,
    argument: Argument | None,
    demands: list[Demand],
) -> Value:
    if argument is None:
        assert parameter.default
        argument = Argument(scope.evaluate(parameter.default), parameter.default.span)
    value, span = argument.value, argument.span
    # The user has never heard of the library's private functions.
    is_known = isinstance(node, tree.Function) and (node.public or not scope.home.title.startswith("std::"))
    of_function = f" of {_title(node)}" if scope.around.calls and is_known else ""
    subject = Subject(f"`{parameter.name}`{of_function}", span)
    optional = isinstance(parameter.default, tree.Constant) and parameter.default.value is None
    if isinstance(value, Nothing) and optional:
        return value
    if parameter.const:
        value = _constant(scope, value, subject)
    if parameter.type:
        value = conform(scope, value, parameter.type, subject, demands, checked=True)
    return named(scope, parameter.name, value, "", span)


def _constant(scope: Scope, value: Value, subject: Subject) -> Value:
    match value:
        case Tuple(fields):
            return Tuple(tuple(_constant(scope, field, subject) for field in fields))
        case List(items) | Computed(items=items) | View(items=items) if items is not None:
            return List(tuple(_constant(scope, item, subject) for item in items))
        case Scalar(Affine() as expr) if not (known := scope.sizes.resolve(expr)).terms:
            return replace(value, expr=known)
    if isinstance(value, Computed | View | Choice) or (
        isinstance(value, Scalar) and build.literal(value.expr) is None
    ):
        scope.system.blame(value, "constant")
        message = f"{subject.words} is `const`, so it must be known at compile time"
        help = "pass a literal, a `const`, or another `const` parameter"
        raise scope.error("type-mismatch", message, subject.span, help=help)
    return value


def run_body(scope: Scope, node: tree.Function | tree.Lambda) -> Value:
    if isinstance(node, tree.Lambda):
        return scope.evaluate(node.body)
    system = scope.system
    first_family = len(system.drafts)
    promised = [size for attribute in node.attributes for size in _batch_sizes(scope, attribute)]
    value = held_to(
        scope, scope.evaluate(node.body), node.result, Subject(f"the result of `{node.name}`", node.span)
    )
    if promised:
        value = bind(scope, value, "", (node.body.result or node).span)
        families = frozenset(list(system.drafts)[first_family:])
        system.batches += [Batch(name, size, families) for name, size in promised]
    return value


def _batch_sizes(scope: Scope, attribute: tree.Attribute) -> list[tuple[str, Affine]]:
    names = [argument for argument in attribute.arguments if isinstance(argument, tree.Name)]
    if attribute.name != "batch" or not names or len(names) < len(attribute.arguments):
        help = "the one attribute is `#[batch(B)]`, where B is the name of a size"
        raise scope.error(
            "unsupported", f"cannot understand the attribute `{attribute.name}`", attribute.span, help=help
        )
    return [
        (name.name, fixed_extent(scope, scope.evaluate(name), "a batch size", name.span)) for name in names
    ]
