"""Give each layer of a table a family of its own, where layers are only ever named by number.

    X[0, i, j] = f(X[1, i, j - 1]);  X[1, i, j] = g(X[0, i - 1, j])

    X.0[i, j] = f(X.1[i, j - 1]);  X.1[i, j] = g(X.0[i - 1, j])

Each cell then reads only its near neighbours, as anti-diagonals need.
"""

from dataclasses import replace
from typing import TypeVar

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Affine, Expr, Read, Variable, integer
from einc.compiler.ir.traversal import fresh_name, reads, substitute
from einc.compiler.transform.editing import recurrences, with_reads

_MOST_LAYERS = 8
_Item = TypeVar("_Item")


def split_layers(program: Program) -> Program:
    for name in sorted(recurrences(program).keys() - set(program.outputs)):
        family = program.families[name]
        if (
            len(family.indices) > 2
            and not family.settling
            and (axis := _layer_axis(program, family)) is not None
        ):
            program = _split(program, family, axis)
    return program


def _layer_axis(program: Program, family: Family) -> int | None:
    cells = [r.subscripts for r in reads(*(e.body for e in program.equations)) if r.array == family.name]
    along = list(zip(*cells, strict=True))
    lagged = [any(isinstance(at, Affine) and at.terms and at.constant for at in each) for each in along]
    for axis, positions in enumerate(along if sum(lagged) > 1 else ()):
        layers = _layers(family, axis)
        if 1 < len(layers) <= _MOST_LAYERS and all(build.literal(at) in layers for at in positions):
            return axis
    return None


def _layers(family: Family, axis: int) -> range:
    lower, upper = family.lower[axis], family.upper[axis]
    return range(0) if lower.terms or upper.terms else range(lower.constant, upper.constant)


def _split(program: Program, family: Family, axis: int) -> Program:
    facts, families = Facts(program), dict(program.families)
    del families[family.name]

    def without(items: tuple[_Item, ...]) -> tuple[_Item, ...]:
        return items[:axis] + items[axis + 1 :]

    names: dict[Expr, str] = {}
    for layer in map(integer, _layers(family, axis)):
        name = names[layer] = fresh_name(f"{family.name}.{layer.constant}", program.arrays.__contains__)
        here, equations = {Variable(family.indices[axis]): layer}, []
        for equation in family.equations:
            domain = tuple(member.substitute(here) for member in equation.domain)
            if not facts.is_empty(domain):
                reverse = frozenset(n - (n > axis) for n in equation.reverse if n != axis)
                domain, body = (
                    tuple(member for member in domain if member.terms),
                    substitute(equation.body, here),
                )
                equations.append(replace(equation, family=name, domain=domain, body=body, reverse=reverse))
        if not equations:
            return program
        lower, upper, shape = map(without, (family.lower, family.upper, family.shape))
        origin = replace(family.origin, name="")
        families[name] = replace(
            family,
            name=name,
            indices=without(family.indices),
            lower=lower,
            upper=upper,
            shape=shape,
            equations=tuple(equations),
            origin=origin,
        )

    def of_a_layer(read: Read) -> Read:
        return replace(read, array=names[read.subscripts[axis]], subscripts=without(read.subscripts))

    renamed = {name: with_reads(each, {family.name}, of_a_layer) for name, each in families.items()}
    return replace(program, families=renamed)
