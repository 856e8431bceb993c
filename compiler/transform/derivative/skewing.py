"""Numbers the cells of a band from its diagonal, so that storing all of it takes no more than the band.

dD[i, j in i - w..=i + w] = f(dD[i + 1, j])      ->      dD[i, j in -w..=w] = f(dD[i + 1, j - 1])

An adjoint is often summed along both its axes, and must then be stored.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Affine, Expr, Read, Variable, index, size
from einc.compiler.ir.traversal import free_indices, fresh_name, substitute
from einc.compiler.transform.editing import size_family, with_item, with_reads


def skewed(program: Program, names: Collection[str], facts: Facts) -> Program:
    """Those of the named families that lie in a band."""
    families = dict(program.families)
    for name in sorted(names):
        if families[name].partial and (band := next(_bands(families[name], facts), None)):
            _skew(families, families[name], *band)
    return replace(program, families=families)


def _bands(family: Family, facts: Facts) -> Iterator[tuple[int, int, Affine, Affine]]:
    """Two axes, and the least and the most by which the second index exceeds the first."""
    members = dict.fromkeys(member for equation in family.equations for member in equation.domain)
    for (row, i), (column, j) in combinations(enumerate(family.indices), 2):
        gap = index(j) - index(i)
        lows, highs = (
            [
                gap - member * sign
                for member in members
                if not free_indices(gap - member * sign)
                and all(facts.holds(member, equation.domain) for equation in family.equations)
            ]
            for sign in (1, -1)
        )
        if lows and highs:
            yield row, column, lows[0], highs[0]


def _skew(
    families: dict[str, Family], family: Family, row: int, column: int, low: Affine, high: Affine
) -> None:
    def define(role: str, value: Expr) -> Affine:
        name = fresh_name(f"{family.name}.{role}", families.__contains__)
        families[name] = size_family(name, value, family.origin.span)
        return size(name)

    def from_the_diagonal(read: Read) -> Read:
        at = build.op("sub", read.subscripts[column], read.subscripts[row])
        return replace(read, subscripts=with_item(read.subscripts, column, at))

    # The band may be far wider than the table.
    lower, upper = list(family.lower), list(family.upper)
    lower[column] = define("lowest", build.op("max", low, family.lower[column] - family.upper[row] + 1))
    upper[column] = define("highest", build.op("min", high + 1, family.upper[column] - family.lower[row]))
    i, j = family.indices[row], family.indices[column]
    moved = {Variable(j): index(j) + index(i)}
    within = index(j) - lower[column], upper[column] - 1 - index(j)
    equations = tuple(
        replace(e, domain=(*(m.substitute(moved) for m in e.domain), *within), body=substitute(e.body, moved))
        for e in family.equations
    )
    families[family.name] = replace(family, lower=tuple(lower), upper=tuple(upper), equations=equations)
    for name, reader in families.items():
        families[name] = with_reads(reader, {family.name}, from_the_diagonal)
