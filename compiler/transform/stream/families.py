"""Small ways to rewrite and make families."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from einc.compiler.ir.equations import Equation, Family, Input, Origin, Program
from einc.compiler.ir.expressions import Affine, Check, Expr, integer
from einc.compiler.transform.editing import between
from einc.runtime.errors import Span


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


def size_family(name: str, value: Expr, span: Span) -> Family:
    return Family(name, "i64", (), (), (), (), (Equation(name, (), value, span),), Origin("", span))


def with_item(items: tuple[Affine, ...], axis: int, item: Affine) -> tuple[Affine, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def indices_of(array: Input | Family) -> tuple[str, ...]:
    return array.indices if isinstance(array, Family) else tuple(f"i{n}" for n in range(len(array.shape)))


def whole(name: str, like: Input | Family, shape: tuple[Affine, ...], body: Expr) -> Family:
    names, zeros = indices_of(like), (integer(0),) * len(shape)
    equation = Equation(name, between(names, zeros, shape), body, like.origin.span)
    return Family(name, like.dtype, names, zeros, shape, shape, (equation,), like.origin)
