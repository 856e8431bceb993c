"""Move the constant background of a band into its readers, so that only the band is computed.

    D[i, j] = inf; D[i, j in i - w..=i + w] = f(D[i - 1, j])

    D[i, j in i - w..=i + w] = f(if j <= i - 1 + w { D[i - 1, j] } else { inf })

A band that is written as a condition, `if abs(i - j) <= w { ... } else { inf }`, is first split by it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from einc.compiler.analysis.dependences import dependences
from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Expr, Read, Select, Variable
from einc.compiler.ir.intervals import as_constraints
from einc.compiler.ir.traversal import free_indices, substitute
from einc.compiler.transform.extraction import Extractor, Scope


def narrow_to_bands(program: Program) -> Program:
    families = dict(program.families)
    backgrounds: dict[str, list[Equation]] = {}
    for name, family in program.families.items():
        equations = [piece for equation in family.equations for piece in _split(equation)]
        outside = [
            e for e in equations if build.literal(e.body) is not None and any(map(_is_slanted, e.domain))
        ]
        inside = tuple(e for e in equations if e not in outside)
        if not outside or name in program.outputs:
            continue
        if any(_is_band(equation.domain) for equation in inside) or (
            inside and _are_unread(program, outside)
        ):
            families[name], backgrounds[name] = replace(family, equations=inside, partial=True), outside
    if not backgrounds:
        return program
    extractor = Extractor(replace(program, families=families))

    def rule(node: Expr, scope: Scope) -> Expr | None:
        if not isinstance(node, Read) or node.array not in backgrounds:
            return None
        subscripts = tuple(extractor.visit(position, scope, rule) for position in node.subscripts)
        value: Expr = replace(node, subscripts=subscripts)
        for piece in backgrounds[node.array]:
            value = build.select(
                _hits(extractor, families[node.array], piece, subscripts, scope), piece.body, value
            )
        return value

    return extractor.rewritten(rule)


def _are_unread(program: Program, equations: Sequence[Equation]) -> bool:
    """As the half of a table beside a triangle often is."""
    written = {edge.writer for edge in dependences(program, Facts(program))}
    return all(equation in program.equations and equation not in written for equation in equations)


def _hits(
    extractor: Extractor, family: Family, piece: Equation, subscripts: Sequence[Expr], scope: Scope
) -> Expr:
    """The condition under which a read falls in `piece`."""
    values = dict(zip(map(Variable, family.indices), subscripts, strict=True))
    members = [substitute(member, values) for member in piece.domain]
    affine = [member for member in members if isinstance(member, Affine)]
    if extractor.facts.is_empty((*scope.domain, *affine)):
        return build.const(False, "bool")
    opaque = [build.op("le", Affine(), member) for member in members if not isinstance(member, Affine)]
    return build.all_of([build.inside(extractor.facts.simplify(affine, scope.domain)), *opaque])


def _split(equation: Equation) -> Iterator[Equation]:
    if isinstance(equation.body, Select):
        choice = equation.body
        for holds, work, background in (
            (True, choice.then, choice.otherwise),
            (False, choice.otherwise, choice.then),
        ):
            band = as_constraints(choice.condition, holds)
            if band and _is_band(band) and build.literal(background) is not None:
                yield replace(equation, domain=equation.domain + band, body=work)
                for number, member in enumerate(band):
                    yield replace(
                        equation, domain=(*equation.domain, *band[:number], -member - 1), body=background
                    )
                return
    yield equation


def _is_slanted(member: Affine) -> bool:
    return len(free_indices(member)) > 1


def _is_band(domain: Sequence[Affine]) -> bool:
    slanted = list(filter(_is_slanted, domain))
    return any(not free_indices(a + b) and (a + b) != Affine() for a in slanted for b in slanted)
