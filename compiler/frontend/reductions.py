"""`sum[k](...)` and its kin, as nested `Reduce` nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import takewhile
from typing import cast

from einc.compiler.frontend.arithmetic import RULES
from einc.compiler.frontend.elementwise import elementwise, numeric, truth
from einc.compiler.frontend.filters import filtered
from einc.compiler.frontend.indices import Index, Pack, flattened
from einc.compiler.frontend.mentions import mentions, slot_name
from einc.compiler.frontend.promotion import as_float, converted, for_arithmetic
from einc.compiler.frontend.ranges import Pins, declare, extreme_of, infer, unresolved, unrolled
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.storage import shallow, store
from einc.compiler.frontend.values import (
    BOOL,
    WEAK_INT,
    Computed,
    Numeric,
    Scalar,
    Tuple,
    Type,
    Value,
    number,
)
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Reduce, Reducer, Variable
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import free_indices, substitute
from einc.grammar import tree
from einc.runtime.errors import EincError, Span

# How the parts of an unrolled reduction are put together, and its value when there are none.
_UNROLLED: dict[str, tuple[str, bool | int | float]] = {
    "sum": ("+", 0),
    "prod": ("*", 1),
    "max": ("max", -float("inf")),
    "min": ("min", float("inf")),
    "logsumexp": ("logaddexp", -float("inf")),
    "any": ("||", False),
    "all": ("&&", True),
}


@dataclass(frozen=True)
class _Level:
    name: str
    start: Expr
    stop: Expr


@dataclass(frozen=True)
class _Terms:
    """The terms of a reduction, outermost index first."""

    levels: tuple[_Level, ...]
    body: Expr
    where: Expr

    def reduced(self, reducer: Reducer) -> Expr:
        if not self.levels:
            return build.select(self.where, self.body, build.identity(reducer, self.body.dtype))
        total, where = self.body, self.where
        for level in reversed(self.levels):
            total, where = Reduce(reducer, level.name, level.start, level.stop, total, where), TRUE
        return total

    def substituted(self, values: dict[Variable, Expr]) -> "_Terms":
        levels = (
            _Level(v.name, substitute(v.start, values), substitute(v.stop, values)) for v in self.levels
        )
        return _Terms(tuple(levels), substitute(self.body, values), substitute(self.where, values))


def reduction(
    scope: Scope, node: tree.Reduction, items: Sequence[tree.Binding | tree.Expression] = ()
) -> Value:
    """`items` are those of a `where` that sees the indices."""
    labels = [slot_name(slot) for slot in node.indices]
    if len(set(labels)) < len(labels):
        raise scope.error("duplicate-name", "this reduction names an index twice", node.span)

    def comes_first(item: tree.Node) -> bool:
        return isinstance(item, tree.Binding) and not any(m.name in labels for m in mentions(item.value))

    leading = list(takewhile(comes_first, items))
    scope, _ = filtered(scope, leading)
    attempt = partial(_reduce, scope, node, items[len(leading) :])
    if node.operator not in _UNROLLED:
        return attempt(None)
    combiner, empty = _UNROLLED[node.operator]
    rule = partial(RULES[combiner], scope, node.span)

    def combine(a: Value, b: Value) -> Value:
        return shallow(scope, elementwise(scope, node.operator, [a, b], node.span, rule), node.span)

    return reduce(combine, unrolled(scope, attempt) or [_without_terms(scope, attempt, number(empty))])


def _without_terms(scope: Scope, attempt: Callable[[Pins | None], Value], untyped: Value) -> Value:
    """It has the type and shape of its terms, if the items of their list agree in those."""
    mark = scope.system.mark()
    try:
        return attempt(None)
    except EincError:
        scope.system.rollback(mark)
        return untyped


def _reduce(
    scope: Scope, node: tree.Reduction, items: Sequence[tree.Binding | tree.Expression], pins: Pins | None
) -> Value:
    first_use = len(scope.system.uses)
    inner, binders = scope, []
    for slot in node.indices:
        inner, binder = declare(inner, slot, pins, reduced=True)
        binders.append(binder)
    inner, test = filtered(inner, items)
    where = test or TRUE
    body = inner.evaluate(node.body)
    indices = flattened(binders)
    infer(scope, indices, first_use, pins, reduced=True)
    for binder in binders:
        if isinstance(binder, Pack) and binder.indices is None and not scope.system.tolerate():
            raise unresolved(scope, f"..{binder.label}", binder.span)
    for index in indices:
        if not index.stops:
            raise unresolved(scope, index.label, index.span)
    pinned = [index for index in indices if pins and index.label in pins.values]
    levels = tuple(_level(inner, index) for index in indices if index not in pinned)
    return _over(scope, node, levels, body, where)


def _level(scope: Scope, index: Index) -> _Level:
    if index.exact:
        return _Level(index.name, *index.exact)
    stops = [scope.in_place(stop) for stop in index.stops]
    return _Level(index.name, extreme_of("max", index.starts), extreme_of("min", stops))


def _over(scope: Scope, node: tree.Reduction, levels: tuple[_Level, ...], value: Value, where: Expr) -> Value:
    if isinstance(value, Tuple):
        return Tuple(tuple(_over(scope, node, levels, field, where) for field in value.fields))
    body = numeric(scope, value, f"a term of `{node.operator}`", node.body.span)
    if any(level.name in free_indices(length) for level in levels for length in body.shape):
        raise scope.error("shape-mismatch", f"the terms of this `{node.operator}` differ in shape", node.span)
    type = _term_type(node.operator, body.type)

    def terms(position: tuple[Expr, ...]) -> _Terms:
        cell = Scalar(body.at(position), body.type.weak, quotient=body.quotient)
        if node.operator in ("any", "all"):
            return _Terms(levels, truth(scope, cell, node.body.span), where)
        return _Terms(levels, converted(scope, cell, type, node.span), where)

    if node.operator in ("argmax", "argmin"):
        return _best(scope, node, body.shape, terms, len(levels))
    if node.operator == "logsumexp":
        return _array(scope, body.shape, type, lambda position: _log_sum(scope, terms(position)), node.span)
    reducer = {"max": "any", "min": "all"}.get(node.operator) if type.dtype == "bool" else None
    chosen = cast(Reducer, reducer or node.operator)
    return _array(scope, body.shape, type, lambda position: terms(position).reduced(chosen), node.span)


def _term_type(operator: str, type: Type) -> Type:
    match operator:
        case "any" | "all":
            return BOOL
        case "max" | "min":
            return type
        case "logsumexp":
            return as_float(type)
    return for_arithmetic(type)


def _array(
    scope: Scope, shape: tuple[Affine, ...], type: Type, at: Callable[[tuple[Expr, ...]], Expr], span: Span
) -> Numeric:
    return (
        store(scope, Computed(shape=shape, type=type, at=at), "", span)
        if shape
        else Scalar(at(()), type.weak)
    )


def _renamed(scope: Scope, terms: _Terms) -> _Terms:
    """The same terms under new indices, to stand inside a reduction over the old ones."""
    system = scope.system
    new = {}
    for level in terms.levels:
        old = system.indices[level.name]
        new[level.name] = system.index(old.label, old.span)
    moved = terms.substituted({Variable(name): index.value for name, index in new.items()})
    return replace(moved, levels=tuple(replace(level, name=new[level.name].name) for level in moved.levels))


def _log_sum(scope: Scope, terms: _Terms) -> Expr:
    peak = _renamed(scope, terms).reduced("max")
    # Infinity minus itself is NaN, and with no shift at all the answer is right.
    shift = build.select(build.op("isinf", peak), build.const(0, peak.dtype), peak)
    shifted = replace(terms, body=build.op("exp", build.op("sub", terms.body, shift)))
    return build.op("add", build.op("log", shifted.reduced("sum")), shift)


def _best(
    scope: Scope,
    node: tree.Reduction,
    shape: tuple[Affine, ...],
    terms: Callable[[tuple[Expr, ...]], _Terms],
    count: int,
) -> Value:
    """One index at a time: the first that reaches the best value, then the next one given that."""
    if count == 2 and not shape and (cell := _best_cell(scope, node, terms(()))):
        return cell
    found: list[Numeric] = []

    def next_index(position: tuple[Expr, ...]) -> Expr:
        every = terms(position)
        known = {Variable(v.name): at.at(position) for v, at in zip(every.levels, found, strict=False)}
        left = replace(every, levels=every.levels[len(found) :]).substituted(dict(known))
        return _first_best(scope, node, left, checked=not found)

    for number_found in range(count):
        value = _array(scope, shape, WEAK_INT, next_index, node.span)
        is_last = number_found == count - 1
        found.append(value if is_last or shape else store(scope, value, "", node.span))
    return found[0] if count == 1 else Tuple(tuple(found))


def _best_cell(scope: Scope, node: tree.Reduction, terms: _Terms) -> Value | None:
    """Of a rectangle, from the best of each column. No row is read again, so a table need not be kept."""
    rows, columns = terms.levels
    start, width = columns.start, build.op("sub", columns.stop, columns.start)
    if terms.where != TRUE or not (isinstance(start, Affine) and isinstance(width, Affine)):
        return None
    if any(map(free_indices, (rows.start, rows.stop, start, width))) or not scope.sizes.never_negative(width):
        return None
    finder, extreme = cast(Reducer, node.operator), cast(Reducer, node.operator.removeprefix("arg"))

    def of_columns(reducer: Reducer, type: Type) -> Expr:
        def at(position: tuple[Expr, ...]) -> Expr:
            column = {Variable(columns.name): build.op("add", start, position[0])}
            return _renamed(scope, replace(terms, levels=(rows,))).substituted(column).reduced(reducer)

        return _array(scope, (width,), type, at, node.span).at(
            (scope.system.indices[columns.name].value - start,)
        )

    def across(reducer: Reducer, body: Expr, where: Expr = TRUE) -> Expr:
        return _renamed(scope, _Terms((columns,), body, where)).reduced(reducer)

    def kept(value: Expr) -> Expr:
        return store(scope, Scalar(value, False), "", node.span).at(())

    top, top_row = of_columns(extreme, Type(terms.body.dtype)), of_columns(finder, WEAK_INT)
    ties = build.op("eq", top, kept(across(extreme, top)))
    ties = build.any_of([ties, build.op("isnan", top)]) if is_float(top.dtype) else ties
    any_term = build.all_of(build.op("lt", level.start, level.stop) for level in terms.levels)
    fault = scope.diagnostic("invalid-argument", f"this `{node.operator}` has no terms", node.span)
    row = kept(build.check(any_term, across("min", top_row, ties), fault))
    return Tuple((Scalar(row, True), Scalar(across(finder, top, build.op("eq", top_row, row)), True)))


def _first_best(scope: Scope, node: tree.Reduction, terms: _Terms, checked: bool) -> Expr:
    first, *inner = terms.levels
    rest = replace(terms, levels=tuple(inner))
    body = rest.reduced("max" if node.operator == "argmax" else "min") if inner else terms.body
    where = replace(rest, body=terms.where, where=TRUE).reduced("any") if inner else terms.where
    best = Reduce(cast(Reducer, node.operator), first.name, first.start, first.stop, body, where)
    if not checked:
        return best
    count = build.op("sub", first.stop, first.start)
    if where == TRUE and isinstance(count, Affine) and scope.sizes.never_negative(count - 1):
        return best
    any_term = build.op("lt", first.start, first.stop) if where == TRUE else build.op("le", first.start, best)
    fault = scope.diagnostic("invalid-argument", f"this `{node.operator}` has no terms", node.span)
    return build.check(any_term, best, fault)
