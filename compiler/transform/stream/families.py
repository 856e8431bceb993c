"""Changes to every expression of a program or a family, its sizes included."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Affine, Check, Expr


def rewritten(program: Program, change: Callable[[Expr], Expr]) -> Program:
    """The program with every expression changed. What is affine must stay so."""
    checks = map(change, program.checks)
    return replace(
        program,
        inputs=tuple(replace(given, shape=affines(map(change, given.shape))) for given in program.inputs),
        families={name: rewritten_family(family, change) for name, family in program.families.items()},
        checks=tuple(check for check in checks if isinstance(check, Check)),
        batch=(),
    )


def rewritten_family(family: Family, change: Callable[[Expr], Expr]) -> Family:
    lower, upper, shape = (affines(map(change, ends)) for ends in (family.lower, family.upper, family.shape))
    equations = tuple(
        replace(each, domain=affines(map(change, each.domain)), body=change(each.body))
        for each in family.equations
    )
    return replace(family, lower=lower, upper=upper, shape=shape, equations=equations)


def affines(values: Iterable[Expr]) -> tuple[Affine, ...]:
    found = []
    for value in values:
        assert isinstance(value, Affine)
        found.append(value)
    return tuple(found)
