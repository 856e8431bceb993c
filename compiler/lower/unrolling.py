"""A loop body with its short literal loops and sums written out, so that each cell has a store of its own."""

from collections.abc import Iterator, Mapping
from functools import reduce

from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Reduce, Variable
from einc.compiler.ir.loops import Block, For, If, Statement, Store
from einc.compiler.ir.traversal import rewrite, substitute
from einc.compiler.lower.access import is_unrolled, literal_count


def written_out(block: Block, values: Mapping[Variable, Affine]) -> Iterator[Statement]:
    """Other loops are passed on as they are, and so are the bodies of conditions that stay."""
    for statement in block:
        match statement:
            case Store(array, subscripts, value):
                body = rewrite(substitute(value, values), _sum_of_terms)
                yield Store(array, tuple(substitute(at, values) for at in subscripts), body)
            case For(name, Affine() as start, stop, inner, "any") if statement.width == 1 and is_unrolled(
                start, stop
            ):
                for number in range(literal_count(start, stop) or 0):
                    yield from written_out(
                        inner, {**values, Variable(name): start.substitute(values) + number}
                    )
            case If(domain, inner):
                members = [member.substitute(values) for member in domain]
                open_ones = tuple(member for member in members if member.terms)
                if all(member.terms or member.constant >= 0 for member in members):
                    yield from [If(open_ones, inner)] if open_ones else written_out(inner, values)
            case _:
                yield statement


def _sum_of_terms(node: Expr) -> Expr:
    if not isinstance(node, Reduce) or node.reducer != "sum" or not is_unrolled(node.start, node.stop):
        return node
    positions = [
        build.op("add", node.start, Affine((), n)) for n in range(literal_count(node.start, node.stop) or 0)
    ]
    term = (
        node.body if node.where == TRUE else build.select(node.where, node.body, build.const(0, node.dtype))
    )
    terms = [substitute(term, {Variable(node.index): position}) for position in positions]
    return reduce(lambda a, b: build.op("add", a, b), terms) if terms else build.const(0, node.dtype)
