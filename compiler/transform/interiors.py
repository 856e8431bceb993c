"""Split an equation where its subscripts wrap round or are clamped only near the ends of an axis.

    y[i in 0..N] = x[mod(i - 1, N)]      ->      y[i in 1..N] = x[i - 1];  y[i in 0..1] = x[mod(i - 1, N)]

Inside, the read is then contiguous. So go the range of a sum that is cut short at an end, and a condition
that marks off several edges.
"""

from collections.abc import Iterator
from dataclasses import replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import FALSE, TRUE, Affine, Check, Expr, Op, Reduce, Select
from einc.compiler.ir.intervals import as_constraints
from einc.compiler.ir.traversal import free_indices, reads, rewrite, walk
from einc.compiler.transform.editing import recurrences

_WIDEST_BORDER = 16
# Each border repeats the body.
_MOST_NODES = 600


def split_interiors(program: Program) -> Program:
    facts, circles, families = Facts(program), recurrences(program), {}
    for name, family in program.families.items():
        pieces = (piece for e in family.equations for piece in _pieces(facts, e, name in circles))
        families[name] = replace(family, equations=tuple(pieces))
    return replace(program, families=families)


def _pieces(facts: Facts, equation: Equation, recurs: bool) -> Iterator[Equation]:
    needs: list[Affine] = []

    def inside(node: Expr) -> Expr:
        if node not in in_subscripts and node not in framed:
            return node
        for value, conditions in _plain_forms(node, equation.domain):
            open_ones = [c for c in conditions if not facts.holds(c, equation.domain)]
            if all(_is_near_an_end(condition, equation.domain) for condition in open_ones):
                needs.extend(open_ones)
                return value
        return node

    subscripts = [at for read in reads(equation.body) for at in read.subscripts]
    subscripts += [end for n in walk(equation.body) if isinstance(n, Reduce) for end in (n.start, n.stop)]
    in_subscripts = {node for node in walk(*subscripts) if isinstance(node, Op | Check)}
    framed = {node for node in walk(equation.body) if recurs and _is_frame(node, equation.domain)}
    body = rewrite(equation.body, inside) if in_subscripts or framed else equation.body
    borders = facts.simplify(needs, equation.domain)
    if body is equation.body or len(borders) * sum(1 for _ in walk(body)) > _MOST_NODES:
        yield equation
        return
    # Again, for the outer of `min(max(i - 1, 0), N - 1)`.
    interior = replace(equation, domain=facts.simplify(equation.domain + borders), body=body)
    yield from _pieces(facts, interior, recurs)
    for number, border in enumerate(borders):
        domain = facts.simplify((*equation.domain, *borders[:number], -border - 1))
        if not facts.is_empty(domain):
            yield replace(equation, domain=domain, body=_beyond(equation, framed, facts, domain))


def _is_frame(node: Expr, domain: tuple[Affine, ...]) -> bool:
    for _, inside in _plain_forms(node, domain) if isinstance(node, Select) and node.dtype != "bool" else ():
        if sum(_is_near_an_end(member, domain) for member in inside) > 1:
            return True
    return False


def _beyond(whole: Equation, frames: set[Expr], facts: Facts, border: tuple[Affine, ...]) -> Expr:
    """The body without the branches that are for the inside."""

    def outside(node: Expr) -> Expr:
        if isinstance(node, Select) and node in frames:
            for value, inside in _plain_forms(node, whole.domain):
                if facts.is_empty(border + inside):
                    return node.otherwise if value is node.then else node.then
        return node

    return rewrite(whole.body, outside) if frames else whole.body


def _plain_forms(node: Expr, domain: tuple[Affine, ...]) -> Iterator[tuple[Expr, tuple[Affine, ...]]]:
    """What a node equals, and where."""
    match node:
        case Check(Op("ne", (Affine() as divisor, Affine((), 0))), Affine() as value):
            yield value, (divisor - 1,)
        case Op("mod" | "rem", (Affine() as value, Affine() as length)):
            for turns in (0, 1):
                yield value - length * turns, (value - length * turns, length * (turns + 1) - 1 - value)
        case Op("min" | "max" as name, (Affine() as a, Affine() as b)):
            for value, other in ((a, b), (b, a)) if free_indices(a) else ((b, a), (a, b)):
                if free_indices(node):
                    yield value, (value - other if name == "max" else other - value,)
        case Select(condition, then, otherwise):
            for holds, branch in ((True, then), (False, otherwise)):
                if len(inside := _bounds(condition, holds, domain) or ()) > 1:
                    yield branch, inside


def _bounds(condition: Expr, holds: bool, domain: tuple[Affine, ...]) -> tuple[Affine, ...] | None:
    """Where a condition has that value. To differ from an end of the domain is to lie inside it."""
    match condition:
        case Op("eq" | "ne" as name, (Affine() as a, Affine() as b)) if holds == (name == "ne"):
            return next(((gap - 1,) for gap in (a - b, b - a) if gap in domain), None)
        case Select(first, then, otherwise) if otherwise == FALSE if holds else then == TRUE:
            parts = _bounds(first, holds, domain), _bounds(then if holds else otherwise, holds, domain)
            return parts[0] and parts[1] and parts[0] + parts[1]
    return as_constraints(condition, holds)


def _is_near_an_end(condition: Affine, domain: tuple[Affine, ...]) -> bool:
    gaps = (member - condition for member in domain)
    return len(free_indices(condition)) == 1 and any(
        not g.terms and g.constant <= _WIDEST_BORDER for g in gaps
    )
