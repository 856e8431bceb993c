"""Equations for a sum of terms that each have their own domain.

dh[t] = dy[t] + (a * dh[t + 1] where t < T - 1)

dh[T - 1] = dy[T - 1]; dh[t in rev(0..T - 1)] = dy[t] + a * dh[t + 1]
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.regions import Domain, Regions
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr
from einc.compiler.ir.traversal import free_indices
from einc.runtime.signature import DType

# Each piece is a loop nest to compile. Past this many more in a family, terms are selected instead.
_MOST_EXTRA_PIECES = 8


@dataclass(frozen=True)
class Term:
    domain: Domain
    value: Expr


@dataclass(frozen=True)
class _Piece:
    """The domains of the terms hold only what the piece's own does not imply."""

    domain: Domain
    terms: tuple[Term, ...]


def pieces_of(
    domains: Sequence[Domain], terms: Sequence[Term], indices: Sequence[str], dtype: DType, facts: Facts
) -> list[list[tuple[Domain, Expr]]]:
    """For each of a family's domains, disjoint ones that make it up, each with the sum there."""
    groups = [[_restricted(domain, terms, facts)] for domain in domains]
    for axis in range(len(indices)):
        finer, room = [], _MOST_EXTRA_PIECES - sum(len(group) - 1 for group in groups)
        for group in groups:
            finer.append(_cut(group, frozenset(indices[: axis + 1]), len(group) + room, facts))
            room -= len(finer[-1]) - len(group)
            if room < 0:
                break
        else:
            groups = finer
    return [_joined(*each, indices, dtype, facts) for each in zip(domains, groups, strict=True)]


def _joined(
    domain: Domain, pieces: Sequence[_Piece], indices: Sequence[str], dtype: DType, facts: Facts
) -> list[tuple[Domain, Expr]]:
    regions, zero = Regions(indices, facts), build.const(0, dtype)
    bodies: dict[Expr, list[Domain]] = {}
    for piece in pieces:
        values = [build.select(build.inside(term.domain), term.value, zero) for term in piece.terms]
        body = reduce(lambda a, b: build.op("add", a, b), values) if values else zero
        bodies.setdefault(body, []).append(
            piece.domain if piece.domain is domain else regions.tidy(piece.domain)
        )
    return [(joined, body) for body, domains in bodies.items() for joined in regions.join(domains)]


def _restricted(domain: Domain, terms: Sequence[Term], facts: Facts) -> _Piece:
    kept = []
    for term in terms:
        open_members = tuple(member for member in term.domain if not facts.holds(member, domain))
        if not open_members or not facts.is_empty((*domain, *open_members)):
            kept.append(Term(facts.simplify(open_members, domain), term.value))
    return _Piece(domain, tuple(kept))


def _cut(pieces: Sequence[_Piece], names: frozenset[str], most: int, facts: Facts) -> list[_Piece]:
    """The pieces cut wherever a term ends along these indices, or until there are too many."""
    done, pending = list[_Piece](), list(pieces)
    while pending and len(done) + len(pending) <= most:
        piece = pending.pop(0)
        cut = next((m for term in piece.terms for m in term.domain if _is_along(m, names)), None)
        if cut is None:
            done.append(piece)
        else:
            sides = ((*piece.domain, side) for side in (-cut - 1, cut))
            pending[:0] = [_restricted(side, piece.terms, facts) for side in sides]
    return done + pending


def _is_along(member: Affine, names: frozenset[str]) -> bool:
    unit = all(abs(factor) == 1 for variable, factor in member.terms if not variable.is_size)
    return unit and bool(free_indices(member)) and free_indices(member) <= names
