"""The range of a loop that serves several equations, and the conditions that are left for each."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir.expressions import Affine, Expr, index
from einc.compiler.ir.intervals import Range, ends, greatest, least, operands_of
from einc.compiler.ir.plan import Compute
from einc.compiler.ir.traversal import free_indices
from einc.compiler.lower.context import Context


@dataclass(frozen=True)
class Known:
    """What holds inside some loops. Bounds of further loops may use only the `narrow` indices."""

    indices: frozenset[str] = frozenset()
    narrow: frozenset[str] = frozenset()
    domain: tuple[Affine, ...] = ()

    def inside(self, span: Range, wide: bool = False) -> "Known":
        narrow = self.narrow if wide else self.narrow | {span.name}
        return Known(self.indices | {span.name}, narrow, self.domain + span.constraints())

    def given(self, domain: Iterable[Affine]) -> "Known":
        return replace(self, domain=(*self.domain, *domain))


def hull(context: Context, computes: Sequence[Compute], name: str, known: Known) -> Range:
    facts = context.facts
    each = [_own_ends(context, compute, name, known.narrow) for compute in computes]
    here = index(name)

    def everywhere(side: int, claim: Affine, end: Affine) -> bool:
        return all(
            end in own[side] or facts.holds(claim, compute.domain + known.domain)
            for own, compute in zip(each, computes, strict=True)
        )

    starts = [s for s in dict.fromkeys(s for own in each for s in own[0]) if everywhere(0, here - s, s)]
    stops = [s for s in dict.fromkeys(s for own in each for s in own[1]) if everywhere(1, s - 1 - here, s)]
    return Range(
        name,
        latest(facts, starts, known.domain) if starts else least(greatest(own[0]) for own in each),
        earliest(facts, stops, known.domain) if stops else greatest(least(own[1]) for own in each),
    )


def _own_ends(
    context: Context, compute: Compute, name: str, narrow: Collection[str]
) -> tuple[list[Affine], list[Affine]]:
    usable = {name, *narrow}
    members = [member for member in compute.domain if member.coefficient(name)]
    if not all(free_indices(member) <= usable for member in members):
        members = list(context.facts.project(compute.domain, usable & set(compute.indices)))
    starts, stops = ends(members, name)
    family, axis = context.program.families[compute.family], compute.indices.index(name)
    return [*starts, family.lower[axis]], [*stops, family.upper[axis]]


def latest(facts: Facts, values: Iterable[Affine], domain: tuple[Affine, ...]) -> Expr:
    """The greatest of some values, without those that are known never to be it."""
    return greatest(_undominated(facts, values, domain))


def earliest(facts: Facts, values: Iterable[Affine], domain: tuple[Affine, ...]) -> Expr:
    return least(-value for value in _undominated(facts, (-value for value in values), domain))


def extreme(facts: Facts, name: str, values: Iterable[Expr], domain: tuple[Affine, ...] = ()) -> Expr:
    """The `max` or `min` of any integer expressions, as short as the facts allow."""
    flat = [part for value in values for part in operands_of(name, value)]
    affine = [value for value in flat if isinstance(value, Affine)]
    parts = [(latest if name == "max" else earliest)(facts, affine, domain)] if affine else []
    return (greatest if name == "max" else least)(parts + [value for value in flat if value not in affine])


def _undominated(facts: Facts, values: Iterable[Affine], domain: tuple[Affine, ...]) -> list[Affine]:
    kept: list[Affine] = []
    for value in values:
        if not any(facts.holds(other - value, domain) for other in kept):
            kept = [other for other in kept if not facts.holds(value - other, domain)] + [value]
    return kept


def shared_guard(context: Context, computes: Sequence[Compute], known: Known) -> tuple[Affine, ...]:
    """The members of all the domains that can be tested here and are not yet known to hold."""
    common = [
        member
        for member in computes[0].domain
        if free_indices(member) <= known.indices
        and member not in known.domain
        and all(member in other.domain for other in computes)
    ]
    return context.facts.simplify(common, known.domain) if common else ()
