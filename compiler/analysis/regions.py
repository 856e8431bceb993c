"""Sets of cells as lists of disjoint convex domains."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import TypeAlias

import numpy as np

from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.formulas import Formula, all_of, any_of, negate
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Equation, Family
from einc.compiler.ir.expressions import Affine, Read, Variable, index

Domain: TypeAlias = tuple[Affine, ...]

# Joining tries every pair of pieces.
_MOST_PIECES_JOINED = 24


class Boxes:
    """The literal bounds of a family's equations, which set most pairs apart without a question."""

    def __init__(self, family: Family) -> None:
        self._family = family
        shape = len(family.equations), len(family.indices), 2
        ends = [_literal_ends(equation.domain, family.indices) for equation in family.equations]
        self._ends = np.array(ends, float).reshape(shape)

    def around(self, position: Sequence[Affine]) -> list[Equation]:
        """The equations that may define the cell."""
        return self._meeting([(-math.inf, math.inf) if at.terms else (at.constant,) * 2 for at in position])

    def near(self, domain: Domain) -> list[Equation]:
        """The equations that may overlap the domain."""
        return self._meeting(_literal_ends(domain, self._family.indices))

    def _meeting(self, ends: Sequence[tuple[float, ...]]) -> list[Equation]:
        low, high = np.array(ends, float).reshape(len(ends), 2).T
        meets = ((self._ends[..., 0] <= high) & (low <= self._ends[..., 1])).all(axis=1)
        return [self._family.equations[place] for place in np.flatnonzero(meets)]


class Regions:
    """Set operations on domains over one list of indices."""

    def __init__(self, indices: Sequence[str], facts: Facts) -> None:
        self._indices = indices
        self._facts = facts

    def overlap(self, a: Domain, b: Domain) -> bool:
        ends = _literal_ends((*a, *b), self._indices)
        return all(low <= high for low, high in ends) and not self._facts.is_empty((*a, *b))

    def subtract(self, pieces: Iterable[Domain], removed: Domain) -> list[Domain]:
        """A piece that `removed` does not touch comes back as it is."""
        rest = []
        for piece in pieces:
            if not self.overlap(piece, removed):
                rest.append(piece)
                continue
            # Outer axes are cut first, which leaves long rows along the inner ones.
            cuts = sorted(self._facts.simplify(removed, piece), key=self._last_axis)
            for place, cut in enumerate(cuts):
                beyond = (*piece, *cuts[:place], -cut - 1)
                if not self._facts.is_empty(beyond):
                    rest.append(self.tidy(beyond))
        return rest

    def join(self, pieces: Sequence[Domain]) -> list[Domain]:
        """The same cells, with any two pieces whose union is convex made one."""
        if len(pieces) <= _MOST_PIECES_JOINED:
            for a, b in combinations(pieces, 2):
                if any(negate(member) in b for member in a) and (union := self._union(a, b)) is not None:
                    return self.join([union if piece is a else piece for piece in pieces if piece is not b])
        return list(pieces)

    def tidy(self, domain: Domain) -> Domain:
        """Without redundant members, but for those that bound an index in terms of the earlier ones."""
        needed = list(self._facts.simplify(domain))
        for member in sorted(domain, key=lambda member: (len(member.terms), member.constant)):
            if self._last_axis(member) >= 0 and self._side(member) not in map(self._side, needed):
                needed.append(member)
        return tuple(sorted(needed, key=self._side))

    def _union(self, a: Domain, b: Domain) -> Domain | None:
        facts = self._facts
        hull = (*(m for m in a if facts.holds(m, b)), *(m for m in b if facts.holds(m, a)))
        return self.tidy(hull) if facts.holds(any_of((all_of(a), all_of(b))), hull) else None

    def _last_axis(self, member: Affine) -> int:
        used = traversal.free_indices(member)
        return max((axis for axis, name in enumerate(self._indices) if name in used), default=-1)

    def _side(self, member: Affine) -> tuple[int, bool]:
        axis = self._last_axis(member)
        return axis, axis >= 0 and member.coefficient(self._indices[axis]) < 0


def extent(position: Sequence[Affine], shape: Sequence[Affine]) -> Domain:
    """`0 <= position < shape`."""
    return tuple(end for at, length in zip(position, shape, strict=True) for end in (at, length - at - 1))


def own_extent(family: Family) -> Domain:
    return extent([index(name) for name in family.indices], family.shape)


def _literal_ends(domain: Domain, indices: Sequence[str]) -> list[tuple[float, ...]]:
    lows, highs = dict.fromkeys(indices, -math.inf), dict.fromkeys(indices, math.inf)
    for member in domain:
        match member.terms:
            case ((Variable(name, False), 1),):
                lows[name] = max(lows[name], -member.constant)
            case ((Variable(name, False), -1),):
                highs[name] = min(highs[name], member.constant)
    return list(zip(lows.values(), highs.values(), strict=True))


def is_defined(family: Family, read: Read) -> Formula:
    """Where a read takes a cell of one of the family's equations."""
    position = zip(family.indices, read.subscripts, strict=True)
    values = {Variable(name): at for name, at in position if isinstance(at, Affine)}
    return any_of(all_of(m.substitute(values) for m in equation.domain) for equation in family.equations)
