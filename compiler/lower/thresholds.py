"""Split a loop where conditions on data change, so that most of it runs without checks.

    for c in 0..C: b[c] = if w[i] <= c { check(c - w[i] < C, a[c - w[i]]) } else { 0 }

    the same for c in 0..w[i];  for c in w[i]..C: b[c] = a[c - w[i]]

The conditions compare the index with what the loop does not change, so they hold over one stretch of it.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Check, Const, Expr, Op, Read, Select, index, integer
from einc.compiler.ir.intervals import greatest, least
from einc.compiler.ir.loops import Block, For, If, Statement, Store, statements
from einc.compiler.ir.traversal import children, free_indices, reads, walk, with_children
from einc.compiler.lower.access import accesses, certain, is_unrolled

# Sums of a few values within these do not wrap.
_MODEST = {"i32": 2**27, "i64": 2**58}
_MOST_PARTS = 8


@dataclass(frozen=True)
class _Line:
    """`slope * index + rest`, in i64, provided that each of `parts` is smaller than its number."""

    slope: int
    rest: Expr
    parts: tuple[tuple[Expr, int], ...]

    def joined(self, name: str, other: "_Line") -> "_Line":
        slope = self.slope + (other.slope if name == "add" else -other.slope)
        return _Line(slope, build.op(name, self.rest, other.rest), self.parts + other.parts)


def split_at_thresholds(block: Block, laid_out: Container[str], wide: frozenset[str] = frozenset()) -> Block:
    """Vectors may not start just anywhere in the arrays that are `laid_out` for them.

    The loops around that are `wide` take several positions at a time, which must agree on the stretch.
    """
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, For) and _may_split(statement, laid_out):
            result += _Stretch(statement, wide).pieces()
        elif isinstance(statement, For | If):
            inner = wide | {statement.index} if isinstance(statement, For) and statement.width > 1 else wide
            result.append(replace(statement, body=split_at_thresholds(statement.body, laid_out, inner)))
        else:
            result.append(statement)
    return tuple(result)


def _may_split(loop: For, laid_out: Container[str]) -> bool:
    return (
        (loop.in_order or loop.order == "any")
        and not (loop.tile or loop.settled or loop.scan or is_unrolled(loop.start, loop.stop))
        and not any(isinstance(statement, For) for statement in statements(loop.body))
        and not any(access.array in laid_out for access in accesses(loop.body))
    )


class _Stretch:
    def __init__(self, loop: For, wide: frozenset[str]) -> None:
        self.loop, self.wide = loop, wide
        self.values = [statement.value for statement in loop.body if isinstance(statement, Store)]
        self.sure = certain(self.values)
        self.written = {
            statement.array for statement in statements(loop.body) if isinstance(statement, Store)
        }
        self.gaps: list[_Line] = []
        self.saves_checks = False
        self._done: dict[Expr, Expr] = {}

    def pieces(self) -> list[For]:
        loop = self.loop
        if not _has_check(*self.values):
            return [loop]
        body = tuple(replace(s, value=self._plain(s.value)) if isinstance(s, Store) else s for s in loop.body)
        if not self.saves_checks:
            return [loop]
        low, high = self._ends(self.gaps)
        edge = replace(loop, copies=1)
        pieces = [
            replace(edge, stop=low),
            replace(loop, start=low, stop=high, body=body),
            replace(edge, start=high),
        ]
        return pieces[::-1] if loop.order == "reverse" else pieces

    def _plain(self, node: Expr) -> Expr:
        """Within the stretch, where checks pass and conditions take the branch that had the checks."""
        if node in self._done:
            return self._done[node]
        new = node
        match node:
            case Check(condition, value) if self._assume(self._plain(condition), True):
                new, self.saves_checks = self._plain(value), True
            case Select(condition, then, otherwise) if _has_check(then) != _has_check(
                otherwise
            ) and self._assume(self._plain(condition), _has_check(then)):
                new = self._plain(then if _has_check(then) else otherwise)
            case Read(_, subscripts):
                new = with_children(node, [self._following(self._plain(at)) for at in subscripts])
            case Op() | Select() | Check():
                new = with_children(node, [self._plain(child) for child in children(node)])
        self._done[node] = new
        return new

    def _assume(self, condition: Expr, holds: bool) -> bool:
        gaps = list(self._gaps(condition, holds))
        if None in gaps:
            return False
        self.gaps += filter(None, gaps)
        return True

    def _following(self, subscript: Expr) -> Expr:
        """In a form that shows how it follows the index."""
        line = None if isinstance(subscript, Affine) else self._line(subscript)
        if not (line and line.slope):
            return subscript
        self.gaps.append(_Line(0, integer(0), line.parts))
        return build.op("add", line.rest, index(self.loop.index) * line.slope)

    def _gaps(self, condition: Expr, holds: bool) -> Iterator[_Line | None]:
        """Lines that are at least 0 where a condition has that value; None for a part that has none."""
        match condition:
            case Op("not", (inner,)):
                yield from self._gaps(inner, not holds)
            case Select(a, b, Const(False)) if holds:
                yield from (*self._gaps(a, True), *self._gaps(b, True))
            case Select(a, Const(True), b) if not holds:
                yield from (*self._gaps(a, False), *self._gaps(b, False))
            case Op("lt" | "le" as name, operands):
                small, large = map(self._line, operands if holds else operands[::-1])
                gap = small and large and large.joined("sub", small)
                strict = _Line(0, integer(int((name == "lt") == holds)), ())
                yield gap.joined("sub", strict) if gap and abs(gap.slope) <= 1 else None
            case _:
                yield None

    def _line(self, expr: Expr) -> _Line | None:
        name, line = self.loop.index, None
        if expr.dtype not in _MODEST or free_indices(expr) & self.wide:
            return None
        match expr:
            case Affine() if abs(slope := expr.coefficient(name)) <= 1:
                rest = expr - index(name) * slope
                parts = (rest, self.loop.start, self.loop.stop) if slope else (rest,)
                line = _Line(slope, rest, tuple((part, _MODEST["i64"]) for part in parts))
            case _ if name not in free_indices(expr) and (expr in self.sure or isinstance(expr, Const)):
                if self.written.isdisjoint(read.array for read in reads(expr)):
                    wide = build.cast(expr, "i64")
                    line = _Line(0, wide, ((wide, _MODEST["i64"]),))
            case Op("cast", (operand,)):
                line = self._line(operand)
            case Op("add" | "sub" as operator, operands):
                first, second = map(self._line, operands)
                line = first and second and first.joined(operator, second)
        if line is None or len(line.parts) > _MOST_PARTS:
            return None
        return replace(line, parts=tuple((part, min(most, _MODEST[expr.dtype])) for part, most in line.parts))

    def _ends(self, gaps: list[_Line]) -> tuple[Expr, Expr]:
        loop, parts = self.loop, dict.fromkeys(part for gap in gaps for part in gap.parts)
        possible = build.all_of(
            [
                build.op("lt", loop.start, loop.stop),
                *(
                    build.op("lt", *pair)
                    for p, most in parts
                    for pair in ((integer(-most), p), (p, integer(most)))
                ),
                *(build.op("le", integer(0), gap.rest) for gap in gaps if gap.slope == 0),
            ]
        )
        first = greatest([loop.start, *(build.op("neg", gap.rest) for gap in gaps if gap.slope == 1)])
        # Whole vectors are skipped, so that those that follow keep their alignment.
        first = build.op(
            "add", first, build.op("mod", build.op("sub", loop.start, first), integer(loop.lanes))
        )
        low = build.select(possible, least([first, loop.stop]), loop.stop)
        last = least([loop.stop, *(build.op("add", gap.rest, integer(1)) for gap in gaps if gap.slope == -1)])
        return low, build.select(possible, greatest([low, last]), loop.stop)


def _has_check(*exprs: Expr) -> bool:
    return any(isinstance(node, Check) for node in walk(*exprs))
