"""The loops of one thread as the code of a team.

Long nests over independent axes are dealt out. All else is done by every member, where it ends in
registers, and otherwise by the first.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from einc.compiler.cuda.code import (
    FAILED,
    IS_FIRST,
    WARP,
    Code,
    Jointly,
    Loop,
    Spread,
    Statement,
    Team,
    When,
    assign,
    statements,
)
from einc.compiler.cuda.drafts import Draft
from einc.compiler.cuda.formulas import at_most, below, both, choose, equal, largest, minus, plus, smallest
from einc.compiler.cuda.sums import SHORT, is_long, is_short, long_reductions, with_flat_reductions
from einc.compiler.ir import build, loops
from einc.compiler.ir.expressions import TRUE, Affine, Read, Reduce, index, integer
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Advance, Block, For, If, Settled, Store
from einc.compiler.ir.traversal import free_indices, walk
from einc.compiler.lower.access import literal_count

_LARGEST_UNROLLED = 4000
_RESTING, _MOVING, _BROKEN = 0, 1, 2


def marked(block: Block) -> Block:
    """The block with lanes on the loops that a team deals out."""
    result: list[loops.Statement] = []
    for statement in block:
        nest = _nest(statement)
        counts = [literal_count(loop.start, loop.stop) for loop in nest]
        if None in counts or math.prod(filter(None, counts)) > SHORT:
            body = nest[-1].body
            for loop in reversed(nest):
                body = (replace(loop, body=body, lanes=WARP),)
            result += body
        elif isinstance(statement, For | If):
            result.append(replace(statement, body=marked(statement.body)))
        else:
            result.append(statement)
    return tuple(result)


def _nest(statement: loops.Statement) -> list[For]:
    """Loops over a box, with nothing between them."""
    nest: list[For] = []
    while isinstance(statement, For) and not statement.in_order:
        if any(outer.index in free_indices(statement.start) | free_indices(statement.stop) for outer in nest):
            break
        nest.append(statement)
        if len(statement.body) != 1:
            break
        statement = statement.body[0]
    return nest


def written_out_size(code: Code) -> int:
    total = 0
    for statement in code:
        match statement:
            case Store(_, _, value) | Jointly(Store(_, _, value)):
                nodes = list(walk(value))
                terms = [
                    literal_count(n.start, n.stop) for n in nodes if isinstance(n, Reduce) and not is_long(n)
                ]
                total += len(nodes) * math.prod(sorted(filter(None, terms))[-2:])
            case Loop(span, body, unrolled=True):
                total += (literal_count(span.start, span.stop) or 0) * written_out_size(body)
            case Loop(_, body) | When(_, body) | Spread(_, body):
                total += written_out_size(body)
    return total


class Translator:
    def __init__(self, draft: Draft, team: Team) -> None:
        self.draft, self.team = draft, team
        # For each stop flag, the register that says whether it was false anywhere in this step.
        self._states: dict[str, Read] = {}

    def code(self, block: Block) -> Code:
        return self._block(block, alone=self.team.kind == "thread")

    def _block(self, block: Block, alone: bool) -> Code:
        """A thread is `alone` inside a nest that is dealt out."""
        return tuple(new for statement in block for new in self._statement(statement, alone))

    def _statement(self, statement: loops.Statement, alone: bool) -> Iterator[Statement]:
        match statement:
            case Store():
                yield from self._store(statement, alone)
            case Advance(array):
                yield from self._by_the_owner(array, (statement,), alone)
            case If(domain, body):
                yield When(build.inside(domain), self._block(body, alone))
            case For(lanes=lanes) if lanes > 1:
                yield self._spread(statement)
            case For(settled=Settled() as settled):
                yield from self._until_settled(statement, settled, alone)
            case For():
                yield self._loop(statement, alone)

    def _store(self, store: Store, alone: bool) -> Iterator[Statement]:
        exact = self.draft.site.exact
        if not alone and long_reductions(store.value, exact=exact):
            total = self.draft.registers("total", store.value.dtype)()
            yield Jointly(assign(total, with_flat_reductions(store.value, exact)), exact)
            store = replace(store, value=total)
        code: Code = (store,)
        if state := self._states.get(store.array):
            flag = Read(store.array, store.subscripts, "bool")
            code += (assign(state, choose(flag, state, _MOVING)),)
        yield from self._by_the_owner(store.array, code, alone)

    def _by_the_owner(self, array: str, code: Code, alone: bool) -> Code:
        return code if alone or self.draft.memories[array].owner == "thread" else (When(IS_FIRST, code),)

    def _spread(self, loop: For) -> Spread:
        spans, guard = list[Range](), list[Affine]()
        body: Block = (loop,)
        while True:
            match body:
                case (For(lanes=lanes) as inner,) if lanes > 1:
                    spans.append(inner.range)
                    body = inner.body
                case (If(domain, rest),):
                    guard += domain
                    body = rest
                case _:
                    code = self._block(body, alone=True)
                    return Spread(tuple(spans), (When(build.inside(guard), code),) if guard else code)

    def _loop(self, loop: For, alone: bool) -> Loop:
        body = self._block(loop.body, alone)
        needs_the_team = any(
            isinstance(s, Spread | Jointly) or (isinstance(s, When) and s.condition == IS_FIRST)
            for s in statements(body)
        )
        written = Loop(loop.range, body, reverse=loop.order == "reverse", unrolled=True)
        fits = is_short(loop.start, loop.stop) and written_out_size((written,)) <= _LARGEST_UNROLLED
        return replace(written, unrolled=fits and not needs_the_team)

    def _until_settled(self, loop: For, settled: Settled, alone: bool) -> Iterator[Statement]:
        """A failed check ends the loop too, since its flags might never come true."""
        state, quiet = (self.draft.registers(name, "i64")() for name in ("state", "quiet"))
        self._states.update(dict.fromkeys(settled.flags, state))
        here, backward = index(loop.index), loop.order == "reverse"
        too_early = at_most(settled.since, here) if backward else below(here, settled.since)
        body: Code = (
            assign(state, choose(too_early, _MOVING, _RESTING)),
            *self._block(loop.body, alone),
            assign(state, choose(FAILED, _BROKEN, state)),
        )
        if not alone:
            body += (
                Jointly(assign(state, Reduce("max", "#member", integer(0), self.team.size, state, TRUE))),
            )
        body += (assign(quiet, choose(equal(state, _RESTING), plus(quiet, 1), 0)),)
        to_the_end = minus(here + 1, loop.start) if backward else minus(loop.stop, here)
        skip = to_the_end
        for start, stop in settled.needed:
            gap = largest(minus(here + 1, stop) if backward else minus(start, here), 1)
            step = minus(here, gap) if backward else plus(here, gap)
            skip = choose(both(at_most(start, step), below(step, stop)), smallest(gap, skip), skip)
        step = choose(equal(state, _BROKEN), to_the_end, choose(below(settled.patience, quiet), skip, 1))
        yield assign(quiet, integer(0))
        yield Loop(loop.range, body, step, backward)
