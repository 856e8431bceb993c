"""Split loops so that their main work runs without testing for the edges.

    for t in -1..T: { if t == -1 { h = 0 }  if t >= 0 { h = f(h) } }

    h = 0; for t in 0..T: h = f(h)

The pieces run in the order of the whole, so nothing else changes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, index
from einc.compiler.ir.intervals import ends, greatest, least, upper_bounds
from einc.compiler.ir.loops import Block, For, If, Statement, Store, statements
from einc.compiler.ir.traversal import free_indices, walk
from einc.compiler.lower.access import UNROLLED, Access, accesses, is_unrolled, literal_count
from einc.compiler.lower.bounds import Known, extreme
from einc.compiler.transform.editing import arithmetic

# The edges may repeat this much of the body, plus a few small statements.
_REPEATED_SHARE = 0.5
_REPEATED_NODES = 30


def partition(facts: Facts, block: Block, known: Known | None = None) -> Block:
    known = known or Known()
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, If):
            result.append(
                replace(statement, body=partition(facts, statement.body, known.given(statement.domain)))
            )
        elif isinstance(statement, For):
            for piece in _pieces(facts, statement, known):
                inner = known.inside(piece.range, piece.width > 1)
                result.append(_unswitched(replace(piece, body=partition(facts, piece.body, inner))))
        else:
            result.append(statement)
    return tuple(result)


def main_store(found: Iterable[Access]) -> Access:
    """The write that most of the time goes into."""

    def weight(access: Access) -> tuple[int, int]:
        loops = [loop for loop in access.loops if loop.tile is None and not _is_border(loop)]
        return len(loops), arithmetic(access.store.value) + _size((access.store,))

    return max((access for access in found if access.read is None), key=weight)


def _is_border(loop: For) -> bool:
    """Whether a loop takes a few positions at most, as one at the clamped end of an axis does."""
    return literal_count(loop.start, loop.stop) is None and _are_few(loop.start, loop.stop)


def _unswitched(loop: For) -> Statement:
    """A condition on the whole body goes outside the loop, as far as it does not use its index."""
    match loop.body:
        case (If(domain, body),):
            inner = tuple(member for member in domain if member.coefficient(loop.index))
            if outer := tuple(member for member in domain if member not in inner):
                return If(outer, (replace(loop, body=(If(inner, body),) if inner else body),))
    return loop


def _pieces(facts: Facts, loop: For, known: Known) -> list[For]:
    stores = [access for access in accesses(loop.body) if access.read is None]
    if loop.tile or loop.width > 1 or loop.settled or not stores or literal_count(loop.start, loop.stop) == 1:
        return [loop]
    main = main_store(stores)
    choices = [[main]]
    if loop.in_order and not any(
        isinstance(s, For) and not is_unrolled(s.start, s.stop) for s in statements(loop.body)
    ):
        # Steps go on the lanes only where every recurrence has left its base cases behind.
        choices.insert(0, [main, *(store for store in stores if _begins_soon(loop, store, known))])
    for chosen in choices:
        starts, stops = _guarded_ends(loop, chosen, known)
        if (starts or stops) and (pieces := _cut(facts, loop, starts, stops, known)) is not None:
            return pieces
    return [loop]


def _guarded_ends(loop: For, stores: Iterable[Access], known: Known) -> tuple[list[Affine], list[Affine]]:
    guards = (m for store in stores for around in store.path if isinstance(around, If) for m in around.domain)
    return ends(
        (m for m in dict.fromkeys(guards) if free_indices(m) <= {loop.index, *known.narrow}), loop.index
    )


def _begins_soon(loop: For, store: Access, known: Known) -> bool:
    """Whether a store is left out of only a few first steps, and then goes on for many."""
    starts, stops = _guarded_ends(loop, [store], known)
    start, stop = greatest([loop.start, *starts]), least([loop.stop, *stops])
    skipped = (stop, loop.stop) if loop.order == "reverse" else (loop.start, start)
    return _are_few(*skipped) and not _are_few(start, stop)


def _are_few(start: Expr, stop: Expr) -> bool:
    counts = upper_bounds(build.op("sub", stop, start))
    return any(not count.terms and count.constant <= UNROLLED for count in counts)


def _cut(
    facts: Facts, loop: For, starts: list[Affine], stops: list[Affine], known: Known
) -> list[For] | None:
    """The loop before, between and after those ends, unless that repeats too much of its body."""
    here = index(loop.index)

    def piece(start: list[Expr], stop: list[Expr], failing: list[Affine]) -> Iterator[For]:
        span = replace(
            loop,
            start=extreme(facts, "max", start, known.domain),
            stop=extreme(facts, "min", stop, known.domain),
        )
        domain = known.domain + span.range.constraints()
        if not facts.is_empty(domain) and (body := specialised(facts, loop.body, domain, frozenset(failing))):
            yield replace(span, body=body)

    middle = list(piece([loop.start, *starts], [loop.stop, *stops], []))
    before = (
        list(piece([loop.start], [loop.stop, greatest(starts)], [here - s for s in starts])) if starts else []
    )
    after = (
        list(piece([loop.start, *starts, least(stops)], [loop.stop], [s - 1 - here for s in stops]))
        if stops
        else []
    )
    repeated = _size((*before, *middle, *after)) - _size(loop.body)
    if repeated > _REPEATED_SHARE * _size(loop.body) + _REPEATED_NODES:
        return None
    pieces = [*(_tightened(p, known) for p in before), *middle, *(_tightened(p, known) for p in after)]
    return pieces[::-1] if loop.order == "reverse" else pieces


def specialised(
    facts: Facts, block: Block, domain: tuple[Affine, ...], failing: frozenset[Affine] = frozenset()
) -> Block:
    """The block on `domain`, where the members of `failing` do not all hold."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, If):
            left = failing - set(statement.domain)
            if (failing and not left) or facts.is_empty(domain + statement.domain):
                continue
            guard = facts.simplify(statement.domain, domain)
            body = specialised(facts, statement.body, domain + guard, left)
            result += [If(guard, body)] if guard and body else body
        elif isinstance(statement, For):
            if body := specialised(facts, statement.body, domain + statement.range.constraints(), failing):
                result.append(replace(statement, body=body))
        else:
            result.append(statement)
    return tuple(result)


def _tightened(loop: For, known: Known) -> For:
    """The loop without the iterations at which none of its conditions holds."""
    usable = {loop.index, *known.narrow}
    found = [
        ends((m for m in s.domain if free_indices(m) <= usable) if isinstance(s, If) else (), loop.index)
        for s in loop.body
    ]
    if all(starts for starts, _ in found):
        loop = replace(loop, start=greatest([loop.start, least(greatest(starts) for starts, _ in found)]))
    if all(stops for _, stops in found):
        loop = replace(loop, stop=least([loop.stop, greatest(least(stops) for _, stops in found)]))
    return loop


def _size(block: Block) -> int:
    return sum(1 for s in statements(block) if isinstance(s, Store) for _ in walk(s.value))
