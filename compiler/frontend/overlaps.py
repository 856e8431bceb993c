"""Where a later clause takes a cell from an earlier one, the values inside the earlier one do not run.

    y[t in 0..T] = f(2 * x[t - 1])      v[t] = if t > 0 { 2 * x[t - 1] } else { 0 }
    y[0] = 0                       =>   y[t in 0..T] = f(v[t])

Analysis cuts the clauses themselves apart, but by then such a value is a family like any other.
"""

from collections.abc import Sequence
from dataclasses import replace

from einc.compiler.frontend.clauses import Part
from einc.compiler.frontend.indices import by_name
from einc.compiler.frontend.storage import can_fail
from einc.compiler.frontend.system import System
from einc.compiler.ir import build
from einc.compiler.ir.expressions import FALSE, TRUE, Expr, Variable
from einc.compiler.ir.traversal import free_indices, reads, substitute


def skip_hidden_cells(system: System, parts: Sequence[Part]) -> None:
    """`parts` are those of one family, in the order of the text."""
    for number, part in enumerate(parts):
        later = [other for other in parts[number + 1 :] if part.inner and other.clause is not part.clause]
        hidden = [cells for other in later if (cells := _taken_by(other, part)) != FALSE]
        for name in part.inner if hidden else ():
            draft = system.drafts[name]
            # A value that lacks one of the indices is shared with cells that are not hidden.
            kept = by_name(draft.kept).keys()
            own = [build.op("not", each) for each in hidden if free_indices(each) <= kept]
            around = replace(draft.around, guards=(*own, *draft.around.guards))
            system.drafts[name] = replace(draft, around=around)


def _taken_by(later: Part, part: Part) -> Expr:
    """A condition on the indices of `part` under which `later` defines all of that cell."""
    sizes, where = part.scope.sizes, later.where or TRUE
    if len(later.indices) > len(part.indices) or reads(where) or can_fail(where):
        return FALSE
    cell = {
        Variable(theirs.name): own.value if own.label and not own.unrolled else own.starts[0]
        for theirs, own in zip(later.indices, part.indices, strict=False)
    }
    bounds = [bound.substitute(cell) for index in later.indices for bound in index.constraints]
    if any(sizes.never_negative(-bound - 1) for bound in bounds):
        return FALSE
    inside = build.inside(bound for bound in bounds if not sizes.never_negative(bound))
    return build.all_of([inside, substitute(where, dict(cell))])
