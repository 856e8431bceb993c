"""Mark the conditions whose branches are better both evaluated, where neither can fail.

That holds for cheap branches, and for a condition that differs between lanes or between the rows of a
register tile, since both branches would usually run anyway.
"""

from dataclasses import replace
from functools import cache

from einc.compiler.ir.expressions import Affine, Expr, Reduce, Select
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Block, For, If, Statement, Store
from einc.compiler.ir.traversal import children, free_indices, with_children
from einc.compiler.lower.context import Context
from einc.compiler.transform.editing import arithmetic
from einc.compiler.transform.extraction import cannot_fail

_CHEAP = 12


def speculate(
    context: Context, block: Block, domain: tuple[Affine, ...] = (), wide: frozenset[str] = frozenset()
) -> Block:
    result: list[Statement] = []
    for statement in block:
        match statement:
            case Store():
                statement = replace(statement, value=_marked(context, statement.value, domain, wide))
            case If():
                statement = replace(
                    statement, body=speculate(context, statement.body, domain + statement.domain, wide)
                )
            case For():
                inner = wide | {statement.index} if statement.width > 1 else wide
                within = () if statement.tile else statement.range.constraints()
                statement = replace(
                    statement, body=speculate(context, statement.body, domain + within, inner)
                )
        result.append(statement)
    return tuple(result)


def _marked(context: Context, root: Expr, domain: tuple[Affine, ...], wide: frozenset[str]) -> Expr:
    done: dict[Expr, Expr] = {}

    @cache
    def is_safe(node: Expr) -> bool:
        if isinstance(node, Select):
            return all(map(is_safe, children(node)))
        return cannot_fail(node, domain, context.program, context.facts)

    def visit(node: Expr) -> Expr:
        if node in done:
            return done[node]
        if isinstance(node, Reduce):
            outer = tuple(member for member in domain if not member.coefficient(node.index))
            inner = outer + Range(node.index, node.start, node.stop).constraints()
            body, where = (_marked(context, part, inner, wide) for part in (node.body, node.where))
            new: Expr = replace(node, body=body, where=where)
        else:
            new = with_children(node, [visit(child) for child in children(node)])
        if isinstance(new, Select) and (
            not wide.isdisjoint(free_indices(new.condition))
            or arithmetic(new) - arithmetic(new.condition) <= _CHEAP
        ):
            new = replace(new, eager=is_safe(new.then) and is_safe(new.otherwise))
        done[node] = new
        return new

    return visit(root)
