"""Where the cells of a family are, at one point of the tensor program.

Tensors cannot be written into, so a family is a stack of layers: one for each equation computed so far, for
the earlier steps of each loop around, and for each loop that has ended. A read becomes a choice among the
layers that can hold its cell, and nearly always there is only one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from einc.compiler.analysis.formulas import Formula, all_of, negate
from einc.compiler.export.grids import Proofs, not_negative
from einc.compiler.export.ranges import Ranges, rewrite_in_ranges
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Affine, Expr, Read, Variable
from einc.compiler.ir.traversal import substitute


@dataclass(frozen=True)
class Request:
    """The subscripts of a read, the ranges of their indices, and what holds wherever its value counts."""

    subscripts: tuple[Expr, ...]
    ranges: Ranges
    given: tuple[Formula, ...]


@dataclass(frozen=True)
class Layer:
    """`read` gives the cells in `region`, which is over the family's indices and those of loops.

    Outside `new`, it only repeats the layers below. `whole` answers a request in full, where it can.
    """

    region: tuple[Affine, ...]
    read: Callable[[Request], Expr]
    new: tuple[Affine, ...] = ()
    whole: Callable[[Request], bool] = lambda _: False


Layers: TypeAlias = Mapping[str, tuple[Layer, ...]]


def resolved(
    body: Expr, ranges: Ranges, given: Sequence[Affine], layers: Layers, program: Program, proofs: Proofs
) -> Expr:
    """`body` with reads of tensors for those of families. It is right wherever `given` holds."""

    def rule(old: Expr, node: Expr, around: Ranges) -> Expr:
        if not (isinstance(old, Read) and isinstance(node, Read) and node.array in program.families):
            return node
        family = program.families[node.array]
        position = [proofs.affine(at) for at in old.subscripts]
        in_the_box = (
            bound
            for at, low, high in zip(position, family.lower, family.upper, strict=True)
            for bound in (at - low, high - 1 - at)
        )
        known = (*given, *(bound for each in around for bound in each.constraints()), *in_the_box)
        return _chosen(family, Request(node.subscripts, around, known), position, layers[family.name], proofs)

    return rewrite_in_ranges(body, ranges, rule)


def _chosen(
    family: Family, request: Request, position: Sequence[Affine], layers: Sequence[Layer], proofs: Proofs
) -> Expr:
    facts, given = proofs.facts, request.given
    indices = list(map(Variable, family.indices))
    cell = dict(zip(indices, position, strict=True))
    choices: list[tuple[list[Affine], Layer]] = []
    for layer in reversed(layers):
        region = [member.substitute(cell) for member in layer.region]
        if facts.is_empty((*given, *region, *(member.substitute(cell) for member in layer.new))):
            continue
        tests = [
            member for member, here in zip(layer.region, region, strict=True) if not facts.holds(here, given)
        ]
        choices.append((tests, layer))
        if not tests or layer.whole(request):
            break
        given = (*given, negate(all_of(region)))
    if not choices:
        return build.const(0, family.dtype)
    subscripts = dict(zip(indices, request.subscripts, strict=True))
    value = choices.pop()[1].read(request)
    for tests, layer in reversed(choices):
        condition = build.all_of(not_negative(substitute(test, subscripts)) for test in tests)
        value = build.select(condition, layer.read(request), value)
    return value
