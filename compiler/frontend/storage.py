"""When a value becomes a family of its own, and when it stays an expression."""

import math
from collections.abc import Iterable
from dataclasses import replace

from einc.compiler.frontend.indices import Index, flattened
from einc.compiler.frontend.limits import (
    FAMILY_COST,
    MAX_EXPRESSION_DEPTH,
    MAX_OPERATIONS,
    MAX_RANK,
    NAME_COST,
    exceeded,
)
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.system import Draft, Piece
from einc.compiler.frontend.values import Axis, Computed, List, Numeric, Scalar, Tuple, Value, View
from einc.compiler.ir.expressions import Affine, Check, Const, Expr, Read
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import children, free_indices, reads, walk
from einc.runtime.errors import Span


def store(
    scope: Scope, value: Numeric, label: str, span: Span, required: bool = False, everywhere: bool = False
) -> Scalar | View:
    """Stored `everywhere`, it has all the indices around it, even those that it does not need."""
    system = scope.system
    scope.spend(FAMILY_COST if value.shape else 1, span)
    indices = tuple(system.index("", span, length) for length in value.shape)
    piece = Piece(indices, value.at(tuple(each.value for each in indices)), span)
    # A check belongs to the steps that are taken, whatever it reads.
    steps = [time for each in scope.around.stoppable for time in flattened(each.times)] if required else []
    steps += [each for each in flattened(scope.around.binders) if everywhere and not each.unrolled]
    kept = needed_indices(scope, [piece.body, *value.shape, *(time.value for time in steps)])
    check_rank(len(kept) + len(indices), span)
    name = system.name(label, scope.outermost)
    origin = scope.origin(label, span, len(kept))
    system.drafts[name] = Draft(value.type.dtype, origin, scope.around, kept, value.shape, (piece,), required)
    view = View(
        array=name,
        label=label,
        stored=value.type.dtype,
        type=value.type,
        shape=value.shape,
        axes=tuple(map(Axis, value.shape)),
        span=span,
        leading=tuple(each.value for each in kept),
        spans=(None,) * len(kept),
        quotient=value.quotient,
    )
    if isinstance(value, Scalar):
        return Scalar(view.at(()), value.weak, quotient=value.quotient)
    # Rows that are named can make an array far larger than its text.
    is_small = math.prod(length.constant for length in value.shape) <= MAX_OPERATIONS
    return replace(view, items=value.items) if is_small and value.items and _is_simple(value) else view


def needed_indices(scope: Scope, expressions: Iterable[Expr]) -> tuple[Index, ...]:
    """The surrounding indices on which the expressions, or the conditions around them, depend.

    Whether a step is taken is such a condition, and depends on the indices that `until` tests.
    """
    roots, indices = [*expressions, *scope.around.guards], flattened(scope.around.binders)
    needed = set().union(*map(free_indices, roots))
    needed.update(each.name for each in indices if each.orders and _reads_any(roots, each.orders))
    times = flattened(time for clause in scope.around.stoppable for time in clause.times)
    needed.update(time.name for time in times if time.unrolled)
    count = 0
    while count < len(needed):
        count = len(needed)
        for each in reversed(indices):
            if each.name in needed:
                needed.update(*map(free_indices, each.starts + each.stops))
        for clause in scope.around.stoppable:
            if any(time.name in needed for time in flattened(clause.times)):
                needed.update(each.name for each in flattened(clause.tested))
    return tuple(each for each in indices if each.name in needed)


def _reads_any(expressions: Iterable[Expr], arrays: frozenset[str]) -> bool:
    return any(read.array in arrays for read in reads(*expressions))


def check_rank(rank: int, span: Span) -> None:
    if rank > MAX_RANK:
        raise exceeded(f"this value has {rank} axes with those around it, and the limit is {MAX_RANK}", span)


def bind(scope: Scope, value: Value, label: str, span: Span) -> Value:
    """The value as a name or a parameter holds it: computed once, however often it is used."""
    match value:
        case Tuple():
            scope.spend(NAME_COST * len(value.fields), span)
            fields = enumerate(value.fields)
            return Tuple(tuple(bind(scope, field, label and f"{label}.{n}", span) for n, field in fields))
        case List():
            scope.spend(NAME_COST * len(value.items), span)
            return List(tuple(bind(scope, item, "", span) for item in value.items))
        case Computed():
            return store(scope, value, label, span)
        case Scalar() if not scope.around.binders and not _is_simple(value):
            return _bind_scalar(scope, value, label, span)
        # Left to `shallow`, each of its uses would be cut off with a copy of it.
        case Scalar() if depth(value.expr) > MAX_EXPRESSION_DEPTH * 3 // 4:
            return store(scope, value, "", span)
    return value


def named(scope: Scope, name: str, value: Value, label: str, span: Span) -> Value:
    """`bind`, but the variable of a derivative gets cells of its own, apart from any other with its value."""
    match value:
        case Tuple(fields) if name in scope.variables:
            labels = (label and f"{label}.{n}" for n in range(len(fields)))
            return Tuple(tuple(named(scope, name, *each, span) for each in zip(fields, labels, strict=True)))
        case Scalar() | Computed() | View() if name in scope.variables and is_float(value.type.dtype):
            stored = store(scope, value, label, span, everywhere=True)
            return replace(stored, items=None) if isinstance(stored, View) else stored
    return bind(scope, value, label, span)


def _bind_scalar(scope: Scope, value: Scalar, label: str, span: Span) -> Value:
    expr = value.expr
    if isinstance(expr, Read) and not expr.subscripts:
        return value
    if is_float(expr.dtype) or not scope.sizes.is_static(expr):
        return store(scope, value, label, span)
    # Analysis can reason about conditions and integers that are made of sizes, so those stay in sight.
    if expr.dtype == "i64" and not (scope.around.guards and can_fail(expr)):
        return replace(value, expr=scope.sizes.of(expr, span, label))
    return value


def as_plain_array(scope: Scope, value: Value) -> Value:
    """A finished family crosses into or out of a function without the cells that lie outside it."""
    match value:
        case Tuple():
            return Tuple(tuple(as_plain_array(scope, field) for field in value.fields))
        case View() if value.array not in scope.system.unfinished and any(a.overhanging for a in value.axes):
            if value.whole and all(
                isinstance(s, Affine) and scope.sizes.never_negative(s) for s in value.leading
            ):
                return replace(value, plain=True, axes=tuple(map(Axis, value.shape)))
            return Computed(shape=value.shape, type=value.type, at=value.at)
    return value


def shallow(scope: Scope, value: Value, span: Span) -> Value:
    """The same value, cut off as a family if its expression has grown too deep."""
    match value:
        case Tuple():
            return Tuple(tuple(shallow(scope, field, span) for field in value.fields))
        case Scalar() if depth(value.expr) > MAX_EXPRESSION_DEPTH:
            return store(scope, value, "", span)
        case Computed() if value.depth > MAX_EXPRESSION_DEPTH:
            return store(scope, value, "", span)
    return value


def depth(expr: Expr) -> int:
    found: int | None = expr.__dict__.get("_depth")
    if found is None:
        found = expr.__dict__["_depth"] = 1 + max(map(depth, children(expr)), default=0)
    return found


def can_fail(expr: Expr) -> bool:
    return any(isinstance(node, Check) or (isinstance(node, Read) and node.subscripts) for node in walk(expr))


def _is_simple(value: Value) -> bool:
    if isinstance(value, Computed | View):
        return value.items is not None and all(map(_is_simple, value.items))
    return isinstance(value, Scalar) and isinstance(value.expr, Affine | Const)
