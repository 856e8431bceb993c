"""Split an equation where its subscripts wrap round or are clamped only near the ends of an axis.

    y[i in 0..N] = x[mod(i - 1, N)]      ->      y[i in 1..N] = x[i - 1];  y[i in 0..1] = x[mod(i - 1, N)]

Inside, the read is then contiguous.
"""

from collections.abc import Iterator
from dataclasses import replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import Affine, Check, Expr, Op
from einc.compiler.ir.traversal import free_indices, reads, rewrite, walk

_WIDEST_BORDER = 16
# Each border repeats the body.
_MOST_NODES = 600


def split_interiors(program: Program) -> Program:
    facts = Facts(program)
    families = {
        name: replace(family, equations=tuple(piece for e in family.equations for piece in _pieces(facts, e)))
        for name, family in program.families.items()
    }
    return replace(program, families=families)


def _pieces(facts: Facts, equation: Equation) -> Iterator[Equation]:
    needs: list[Affine] = []

    def inside(node: Expr) -> Expr:
        if node not in in_subscripts:
            return node
        for value, conditions in _plain_forms(node):
            open_ones = [c for c in conditions if not facts.holds(c, equation.domain)]
            if all(_is_near_an_end(condition, equation.domain) for condition in open_ones):
                needs.extend(open_ones)
                return value
        return node

    subscripts = [at for read in reads(equation.body) for at in read.subscripts]
    in_subscripts = {node for node in walk(*subscripts) if isinstance(node, Op | Check)}
    body = rewrite(equation.body, inside) if in_subscripts else equation.body
    borders = facts.simplify(needs, equation.domain)
    if body is equation.body or len(borders) * sum(1 for _ in walk(body)) > _MOST_NODES:
        yield equation
        return
    # Again, for the outer of `min(max(i - 1, 0), N - 1)`.
    yield from _pieces(facts, replace(equation, domain=facts.simplify(equation.domain + borders), body=body))
    for number, border in enumerate(borders):
        domain = facts.simplify((*equation.domain, *borders[:number], -border - 1))
        if not facts.is_empty(domain):
            yield replace(equation, domain=domain)


def _plain_forms(node: Expr) -> Iterator[tuple[Affine, tuple[Affine, ...]]]:
    """What a node equals, and where."""
    match node:
        case Check(Op("ne", (Affine() as divisor, Affine((), 0))), Affine() as value):
            yield value, (divisor - 1,)
        case Op("mod" | "rem", (Affine() as value, Affine() as length)):
            for turns in (0, 1):
                yield value - length * turns, (value - length * turns, length * (turns + 1) - 1 - value)
        case Op("min" | "max" as name, (Affine() as a, Affine() as b)):
            for value, other in ((a, b), (b, a)):
                if free_indices(value):
                    yield value, (value - other if name == "max" else other - value,)


def _is_near_an_end(condition: Affine, domain: tuple[Affine, ...]) -> bool:
    gaps = (member - condition for member in domain)
    return len(free_indices(condition)) == 1 and any(
        not g.terms and g.constant <= _WIDEST_BORDER for g in gaps
    )
