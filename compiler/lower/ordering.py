"""Sum over earlier steps from the oldest, so that only the last term waits for the step before."""

from dataclasses import replace

from einc.compiler.ir.expressions import Affine, Expr, Reduce, Variable, index
from einc.compiler.ir.loops import Block, Statement, Store, rebuild
from einc.compiler.ir.traversal import reads, rewrite, substitute
from einc.compiler.lower.access import accesses
from einc.compiler.lower.context import Context


def oldest_first(context: Context, block: Block) -> Block:
    """For `sum[k](a[k] * y[t - 1 - k])` in the innermost time loop."""
    times = {access.store: access.loops[-1] for access in accesses(block) if access.loops}

    def rule(statement: Statement) -> list[Statement]:
        if not isinstance(statement, Store) or statement not in times or not times[statement].in_order:
            return [statement]
        time = times[statement]

        def turned(node: Expr) -> Expr:
            if not isinstance(node, Reduce) or node.reducer != "sum":
                return node
            own = [at for r in reads(node.body) if r.array in context.written for at in r.subscripts]
            slopes = {
                at.coefficient(node.index)
                for at in own
                if isinstance(at, Affine) and at.coefficient(time.index)
            }
            if slopes != {1 if time.order == "reverse" else -1}:
                return node
            if not isinstance(node.start, Affine) or not isinstance(node.stop, Affine):
                return node
            mirror = {Variable(node.index): node.start + node.stop - 1 - index(node.index)}
            return replace(node, body=substitute(node.body, mirror), where=substitute(node.where, mirror))

        return [replace(statement, value=rewrite(statement.value, turned))]

    return block if context.machine.exact else rebuild(block, rule)
