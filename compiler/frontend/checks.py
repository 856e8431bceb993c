"""Conditions that must hold: settled now, checked from the sizes before the run, or checked in place."""

from dataclasses import replace

from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.sizes import doubt
from einc.compiler.frontend.storage import store
from einc.compiler.frontend.system import conjunction
from einc.compiler.frontend.values import Scalar
from einc.compiler.ir import build
from einc.compiler.ir.expressions import FALSE, TRUE, Affine, Check, Dim, Expr, Op
from einc.compiler.ir.traversal import free_indices, reads
from einc.runtime.errors import Diagnostic, Span, error


def require(scope: Scope, condition: Expr, fault: Diagnostic, quoted: tuple[Expr, ...] = ()) -> None:
    """The call fails unless `condition` holds wherever this place is reached."""
    if condition == TRUE or doubt(condition):
        return
    guards = scope.around.guards
    if condition == FALSE and not guards and None not in (known := list(map(build.literal, quoted))):
        raise error(fault.filled(known))
    if scope.around.binders or reads(condition, *guards, *quoted):
        assert fault.span
        store(scope, Scalar(Check(condition, TRUE, fault, quoted)), "", fault.span, required=True)
    else:
        scope.system.checks.append(
            Check(build.select(conjunction(guards), condition, TRUE), TRUE, fault, quoted)
        )


def require_of_shapes(scope: Scope, condition: Expr, fault: Diagnostic, quoted: tuple[Expr, ...]) -> None:
    """Shapes must fit even where a range around them is empty, as in NumPy."""
    if not any(map(free_indices, (condition, *quoted, *scope.around.guards))):
        scope = replace(scope, around=replace(scope.around, binders=()))
    require(scope, condition, fault, quoted)


def agree(scope: Scope, a: Affine, b: Affine, fault: Diagnostic) -> Affine:
    """The length that `a` and `b` must both be. The fault quotes them as `{0}` and `{1}`."""
    sizes = scope.sizes
    a, b = sizes.resolve(a), sizes.resolve(b)
    if a == b or doubt(a) or doubt(b):
        return min(a, b, key=doubt)
    quoted: tuple[Expr, ...] = (scope.in_place(a), scope.in_place(b))
    condition = build.op("eq", *quoted)
    if condition != FALSE and not (scope.around.guards or free_indices(condition)):
        dropped = sizes.unify(a, b)
        if dropped and not dropped.label and isinstance(dim := dropped.definition, Dim):
            # The argument's shape is now given in other sizes, and this check is what holds it to them.
            quoted = tuple(dim if _defined_as(scope, each, dim) else each for each in (a, b))
            condition = Op("eq", quoted, "bool")
    require_of_shapes(scope, condition, fault, quoted)
    return sizes.resolve(b if a.terms and not b.terms and not scope.around.guards else a)


def _defined_as(scope: Scope, value: Affine, dim: Dim) -> bool:
    match value:
        case Affine(((variable, 1),), 0):
            return scope.sizes.table[variable.name].definition == dim
    return False


def same_shape(
    scope: Scope, a: tuple[Affine, ...], b: tuple[Affine, ...], what: str, span: Span
) -> tuple[Affine, ...]:
    """The shape of two values that are combined cell by cell. A scalar goes with any shape."""
    if not (a and b):
        return a or b
    if len(a) != len(b):
        if scope.system.tolerate():
            return max(a, b, key=len)
        message = f"{what} have different numbers of axes: {len(a)} and {len(b)}"
        raise scope.error(
            "shape-mismatch", message, span, help="only a scalar broadcasts; write the indices out"
        )

    def fault(axis: int) -> Diagnostic:
        message = f"{what} differ in length along axis {axis}: {{0}} and {{1}}"
        return scope.diagnostic("shape-mismatch", message, span)

    return tuple(agree(scope, x, y, fault(axis)) for axis, (x, y) in enumerate(zip(a, b, strict=True)))
