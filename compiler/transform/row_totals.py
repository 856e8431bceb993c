"""Turn a reduction along the row of a table into a recurrence, so that one sweep of the row does both.

    top[i] = max[j](H[i, j])

    a[-1, i] = -inf;  a[j, i] = max(a[j - 1, i], H[i, j]);  top[i] = a[M - 1, i]

Sums of floats stay as they are, since their running totals would be twice as wide as the table.
"""

from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Affine, Expr, Reduce, integer
from einc.compiler.transform.extraction import Extractor, Scope
from einc.compiler.transform.running import Running
from einc.compiler.transform.tables import RowFinder


def running_along_rows(program: Program) -> Program:
    rows, extractor = RowFinder(program), Extractor(program)

    def rule(node: Expr, scope: Scope) -> Expr | None:
        if not isinstance(node, Reduce) or extractor.recurs(node, scope):
            return None
        reverse, start, stop = rows.direction(node), node.start, node.stop
        if reverse is None or not (isinstance(start, Affine) and isinstance(stop, Affine)):
            return None
        site = extractor.site(node, scope)
        if site is None or node.index in site.indices:
            return None
        return Running(extractor, site, node, start, stop, integer(0), reverse).result()

    return extractor.rewritten(rule) if rows.tables else program
