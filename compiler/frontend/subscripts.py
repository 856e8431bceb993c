"""`x[i, j]`: cells and sub-arrays, fields of tuples, and items of compile-time lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from einc.compiler.frontend.checks import require
from einc.compiler.frontend.elementwise import choose, numeric
from einc.compiler.frontend.indices import Pack
from einc.compiler.frontend.integers import as_subscript, whole_number
from einc.compiler.frontend.ranges import unroll_over
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.sizes import ZERO, unknown
from einc.compiler.frontend.storage import store
from einc.compiler.frontend.system import Use
from einc.compiler.frontend.values import (
    Axis,
    Choice,
    Computed,
    List,
    Nothing,
    Numeric,
    Scalar,
    Tuple,
    Value,
    View,
    counted,
    describe,
)
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, integer
from einc.compiler.ir.traversal import free_indices
from einc.grammar import tree
from einc.runtime.errors import Span


@dataclass(frozen=True)
class Subscript:
    """`bare` names the index, if the subscript is one alone. `negative` is a literal such as `-1`."""

    expr: Expr
    span: Span
    bare: str | None = None
    negative: bool = False


def index(scope: Scope, node: tree.Index) -> Value:
    base = scope.evaluate(node.base)
    label = node.base.name if isinstance(node.base, tree.Name) else ""
    return _take(scope, base, [_subscript(scope, each) for each in node.subscripts], label, node.span)


def field(scope: Scope, base: Value, position: int, span: Span) -> Value:
    if isinstance(base, Choice):
        then, otherwise = (field(scope, each, position, span) for each in (base.then, base.otherwise))
        return choose(scope, base.condition, then, otherwise, span)
    if isinstance(base, Tuple) and position < len(base.fields):
        return base.fields[position]
    if isinstance(base, Numeric) and scope.system.tolerate():
        return base
    scope.system.blame(base, max(position + 1, 2))
    help = f"an array is indexed as `[{position}]`" if isinstance(base, Computed | View) else ""
    raise scope.error("type-mismatch", f"{describe(base)} has no field `.{position}`", span, help=help)


def row(scope: Scope, array: Numeric, position: int, span: Span) -> Value:
    return _take(scope, array, [Subscript(integer(position), span)], "", span)


def provisional_length(scope: Scope) -> Affine:
    return unknown(scope.system.tolerant, "")


def _subscript(scope: Scope, node: tree.Expression | tree.Rest) -> Subscript | Pack:
    if isinstance(node, tree.Rest):
        pack = scope.names.find(node.name)
        if not isinstance(pack, Pack):
            message = f"`..{node.name}` is not among the indices here"
            raise scope.error(
                "unknown-name", message, node.span, help="name it in the clause or the reduction"
            )
        return pack
    value = scope.evaluate(node)
    expr = as_subscript(scope, whole_number(scope, value, "a subscript", node.span), node.span)
    negative = isinstance(node, tree.Unary) and isinstance(node.operand, tree.Constant) and expr != ZERO
    return Subscript(expr, node.span, value.index if isinstance(value, Scalar) else None, negative)


def _take(scope: Scope, base: Value, given: Sequence[Subscript | Pack], label: str, span: Span) -> Value:
    match base, given:
        case _, []:
            return base
        case Tuple(fields), _:
            taken = (f if isinstance(f, Nothing) else _take(scope, f, given, label, span) for f in fields)
            return Tuple(tuple(taken))
        case Choice(test, then, otherwise), _:
            then = _take(scope.given(test), then, given, label, span)
            otherwise = _take(scope.given(build.op("not", test)), otherwise, given, label, span)
            return choose(scope, test, then, otherwise, span)
        case List(items), [Subscript() as first, *rest]:
            return _take(scope, _item(scope, items, first, label, span), rest, label, span)
        case ((Computed(items=rows) | View(items=rows)), [Subscript(Affine((), n)), *rest]) if rows and (
            0 <= n < len(rows)
        ):
            return _take(scope, rows[n], rest, label, span)
    array = numeric(scope, base, f"`{label}`" if label else "what is indexed", span)
    if isinstance(array, Computed):
        array = store(scope, array, "", span)
    subscripts = _unpacked(scope, given, array, span)
    if len(subscripts) > len(array.shape):
        _surplus(scope, array, subscripts, label, span)
        if isinstance(array, View) and array.array not in scope.system.unfinished:
            # What is worked out from a stand-in may lack its first axes as well as its last.
            array = replace(array, axes=tuple(Axis(provisional_length(scope)) for _ in array.axes))
    return (
        array
        if isinstance(array, Scalar)
        else _view(scope, array, subscripts[: len(array.shape)], label, span)
    )


def _unpacked(scope: Scope, given: Sequence[Subscript | Pack], array: Numeric, span: Span) -> list[Subscript]:
    """A `..rest` that is met for the first time takes the axes that are left over."""
    open_packs = [each for each in given if isinstance(each, Pack) and each.indices is None]
    if len(open_packs) > 1:
        message = f"cannot tell how many axes are `..{open_packs[0].label}` and `..{open_packs[1].label}`"
        raise scope.error("unknown-range", message, span, help="first use one of them alone")
    rank = len(array.shape)
    taken = sum(len(each.indices or ()) if isinstance(each, Pack) else 1 for each in given)
    for pack in open_packs:
        if rank >= max(taken, 1) or not scope.system.may_gain_axes(array):
            scope.system.fill(pack, [None] * (rank - taken))
        else:
            pack.may_be_empty = True
    subscripts = []
    for each in given:
        if isinstance(each, Pack):
            subscripts += [Subscript(one.value, span, one.name) for one in each.indices or ()]
        else:
            subscripts.append(each)
    return subscripts


def _surplus(scope: Scope, array: Numeric, subscripts: list[Subscript], label: str, span: Span) -> None:
    rank = len(array.shape)
    if not scope.system.tolerate():
        scope.system.blame(array, "axis")
        name, has = f"`{label}`" if label else "this value", counted(rank, "axis") if rank else "no axes"
        message = f"{name} has {has}, but is given {counted(len(subscripts), 'subscript')}"
        raise scope.error("shape-mismatch", message, span)
    for subscript in subscripts[rank:]:
        _note_use(scope, subscript, Axis(provisional_length(scope)), "", label)


def _note_use(scope: Scope, subscript: Subscript, axis: Axis, array: str, label: str) -> None:
    if isinstance(subscript.expr, Affine) and (subscript.bare or free_indices(subscript.expr)):
        use = Use(
            subscript.expr, subscript.bare, axis, array, label, subscript.span, bool(scope.around.guards)
        )
        scope.system.uses.append(use)


def _view(scope: Scope, array: View, subscripts: list[Subscript], label: str, span: Span) -> Value:
    finished = array.array not in scope.system.unfinished
    for subscript, axis, length in zip(subscripts, array.axes, array.shape, strict=False):
        _note_use(scope, subscript, axis, array.array, label or array.label)
        if finished and free_indices(actual := scope.in_place(length)):
            _stay_within(scope, subscript, actual, label or array.label)
    count = len(subscripts)
    view = replace(
        array,
        shape=array.shape[count:],
        axes=array.axes[count:],
        span=span,
        leading=array.leading + tuple(each.expr for each in subscripts),
        spans=array.spans + tuple(each.span for each in subscripts),
        whole=array.whole and not count,
        plain=array.plain or (finished and any(each.negative for each in subscripts)),
        quotient=None,
        items=None,
    )
    return view if view.shape else Scalar(view.at(()), view.type.weak)


def _stay_within(scope: Scope, subscript: Subscript, length: Expr, label: str) -> None:
    """A length that varies with the indices around it is stored at its largest, so analysis cannot see it."""
    at = subscript.expr
    if isinstance(gap := build.op("sub", length, at), Affine) and scope.sizes.never_negative(gap - 1):
        return
    if subscript.bare and not scope.system.indices[subscript.bare].stops:
        return
    message = f"index {{0}} is outside `{label}`, which has {{1}} cells here"
    fault = scope.diagnostic("out-of-bounds", message, subscript.span)
    require(scope, build.op("lt", at, length), fault, (at, length))


def _item(scope: Scope, items: tuple[Value, ...], subscript: Subscript, label: str, span: Span) -> Value:
    at, count = subscript.expr, integer(len(items))
    if build.literal(at) is None:
        unroll_over(scope, at, len(items) if subscript.bare else None)
    _note_use(scope, subscript, Axis(count), "", label)
    named = f"`{label}`" if label else "this list"
    if not items:
        raise scope.error("out-of-bounds", f"{named} has no items", span)
    inside = build.all_of([build.op("le", ZERO, at), build.op("lt", at, count)])
    message = f"index {{0}} is outside {named}, which has {counted(len(items), 'item')}"
    require(scope, inside, scope.diagnostic("out-of-bounds", message, subscript.span), (at,))

    def among(start: int, stop: int) -> Value:
        if stop - start == 1:
            return items[start]
        middle = (start + stop) // 2
        test = build.op("lt", at, integer(middle))
        if (known := build.literal(test)) is not None:
            return among(start, middle) if known else among(middle, stop)
        return choose(scope, test, among(start, middle), among(middle, stop), span)

    return among(0, len(items))
