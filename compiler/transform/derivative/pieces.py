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

# Each piece is a loop nest to compile. Past this many, terms are selected instead.
_MOST_PIECES = 8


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
    domain: Domain, terms: Sequence[Term], indices: Sequence[str], dtype: DType, facts: Facts
) -> list[tuple[Domain, Expr]]:
    """Disjoint domains that make up the given one, each with the sum there."""
    pieces = [_restricted(domain, terms, facts)]
    for axis in range(len(indices)):
        pieces = _cut(pieces, frozenset(indices[: axis + 1]), facts) or pieces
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


def _cut(pieces: Sequence[_Piece], names: frozenset[str], facts: Facts) -> list[_Piece] | None:
    """The pieces cut wherever a term ends along these indices, unless that makes too many."""
    done, pending = list[_Piece](), list(pieces)
    while pending:
        if len(done) + len(pending) > _MOST_PIECES:
            return None
        piece = pending.pop(0)
        cut = next((m for term in piece.terms for m in term.domain if _is_along(m, names)), None)
        if cut is None:
            done.append(piece)
        else:
            sides = ((*piece.domain, side) for side in (-cut - 1, cut))
            pending[:0] = [_restricted(side, piece.terms, facts) for side in sides]
    return done


def _is_along(member: Affine, names: frozenset[str]) -> bool:
    unit = all(abs(factor) == 1 for variable, factor in member.terms if not variable.is_size)
    return unit and bool(free_indices(member)) and free_indices(member) <= names
