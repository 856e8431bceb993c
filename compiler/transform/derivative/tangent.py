"""Forward mode: a tangent family for each array that a derivative passes through.

    h[t] = a * h[t - 1] + x[t]      ->      h.tangent[t] = da * h[t - 1] + a * h.tangent[t - 1] + dx[t]

A tangent's equations have the domains and the conditions of the family's own, and read the same cells.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.expressions import Affine, Expr, Read, index, integer
from einc.compiler.ir.traversal import fresh_name
from einc.compiler.transform.derivative.activity import Activity
from einc.compiler.transform.derivative.rules import Branch, Link, along
from einc.compiler.transform.editing import between, cell
from einc.compiler.transform.naming import index_names, unshadowed

# The change that is made to an array's cell, given its subscripts and the position among the columns.
Direction = Callable[[Sequence[Expr], Sequence[Affine]], Expr]


@dataclass(frozen=True)
class Tangents:
    """`of` names the tangent of each array that was asked for, and of each family on the way."""

    program: Program
    of: Mapping[str, str]


def tangents(
    program: Program,
    directions: Mapping[str, Direction],
    results: Sequence[str],
    columns: Sequence[Affine] = (),
    through: Collection[str] | None = None,
) -> Tangents:
    """How the float arrays `results` change, by way of the families `through`.

    Each tangent has further axes, last, of the lengths `columns`: one direction for each position there.
    """
    activity = Activity(program, directions, results, through)
    forward = _Forward(program, activity, directions, columns)
    varying = [name for name in program.families if name in activity.arrays]
    names = {name: forward.name(name) for name in (*varying, *results)}
    added = {own: unshadowed(forward.family(program.arrays[name])) for name, own in names.items()}
    return Tangents(replace(program, families={**program.families, **added}), names)


class _Forward:
    def __init__(
        self,
        program: Program,
        activity: Activity,
        directions: Mapping[str, Direction],
        columns: Sequence[Affine],
    ) -> None:
        self._program, self._activity, self._directions = program, activity, directions
        self._lengths = tuple(columns)
        self._taken = index_names(program.families.values())
        self._columns = tuple(self._index("by") for _ in columns)
        self._position = tuple(map(index, self._columns))

    def name(self, array: str) -> str:
        return fresh_name(f"{array}.tangent", self._program.arrays.__contains__)

    def family(self, array: Input | Family) -> Family:
        source = array if isinstance(array, Family) else self._as_family(array)
        name, zeros = self.name(array.name), (integer(0),) * len(self._columns)
        ranges = between(self._columns, zeros, self._lengths)
        equations = tuple(
            replace(e, family=name, domain=e.domain + ranges, body=self._body(source, e, source is array))
            for e in source.equations
        )
        return replace(
            source,
            name=name,
            indices=source.indices + self._columns,
            lower=source.lower + zeros,
            upper=source.upper + self._lengths,
            shape=source.shape + self._lengths,
            equations=equations,
            origin=replace(array.origin, name=array.origin.name and f"@{array.origin.name}", binders=()),
            required=False,
            # A direction may go on changing after the family has settled.
            settling=None if array.name in self._directions else source.settling,
        )

    def _index(self, wanted: str) -> str:
        self._taken.add(name := fresh_name(wanted, self._taken.__contains__))
        return name

    def _as_family(self, given: Input) -> Family:
        indices, zeros = tuple(self._index("i") for _ in given.shape), (integer(0),) * len(given.shape)
        copy = Equation(
            given.name, between(indices, zeros, given.shape), cell(given, indices), given.origin.span
        )
        return Family(
            given.name, given.dtype, indices, zeros, given.shape, given.shape, (copy,), given.origin
        )

    def _body(self, family: Family, equation: Equation, is_own: bool) -> Expr:
        own, done = cell(family, family.indices), dict[Expr, Expr]()

        def tangent(node: Expr) -> Expr:
            if node not in done:
                if isinstance(node, Read):
                    done[node] = self._read(node)
                else:
                    links = self._activity.links(node, own if node is equation.body else None)
                    done[node] = _sum(
                        [(k, k.scaled(build.cast(tangent(k.operand), node.dtype))) for k in links]
                    )
            return done[node]

        terms = [tangent(equation.body)] if self._activity.passes_through(equation) else []
        if is_own and family.name in self._directions:
            terms.append(self._directions[family.name](own.subscripts, self._position))
        return reduce(_add, terms) if terms else build.const(0, family.dtype)

    def _read(self, read: Read) -> Expr:
        if read.array not in self._program.families:
            return self._directions[read.array](read.subscripts, self._position)
        return Read(self.name(read.array), read.subscripts + self._position, read.dtype)


def _add(a: Expr, b: Expr) -> Expr:
    return build.op("add", a, b)


def _sum(terms: Sequence[tuple[Link, Expr]]) -> Expr:
    match terms:
        case [(Link(path=(Branch(one),)), a), (Link(path=(Branch(other),)), b)] if other == build.op(
            "not", one
        ):
            return build.select(one, a, b)
    return reduce(_add, (along(link.path, term) for link, term in terms))
