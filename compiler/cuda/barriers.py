"""Put barriers where a team needs them, and prove that a kernel has them all.

Two touches of a buffer need a barrier between them unless both read, or the same thread makes both. Within
one `Spread` there can be none. There the plan has shown that no point needs another's result, so what is left
to prove is that folded storage does not put their cells in one place.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.cuda.code import (
    IS_FIRST,
    RANK,
    Barrier,
    Code,
    Jointly,
    Launch,
    Let,
    Loop,
    Memory,
    Prefetch,
    Shuffle,
    Spread,
    Statement,
    When,
    expressions,
    statements,
)
from einc.compiler.cuda.sums import long_reductions
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Expr, index
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Advance, Store, subscript
from einc.compiler.ir.traversal import free_indices, reads, replaced
from einc.compiler.ir.verifier import CompilerBugError
from einc.compiler.transform.editing import conjuncts


@dataclass(frozen=True)
class _Touch:
    """Touches with one `toucher` give each cell to the same thread. None is any thread."""

    array: str
    writes: bool
    toucher: Hashable | None
    subscripts: tuple[Expr, ...] = field(default=(), compare=False)
    guards: tuple[Expr, ...] = field(default=(), compare=False)


_Touches = frozenset[_Touch]


def with_barriers(code: Code, memories: Mapping[str, Memory]) -> Code:
    return _Walk(memories).block(code, frozenset(), free_indices(RANK))[0]


def verify_barriers(kernel: Launch, facts: Facts) -> None:
    if kernel.team.kind != "thread":
        _Walk(kernel.memories, kernel.name, facts).block(kernel.body, frozenset(), free_indices(RANK))


class _Walk:
    """Adds the barriers that are missing or, given the name of a kernel to verify, complains of them."""

    def __init__(
        self, memories: Mapping[str, Memory], verified: str | None = None, facts: Facts | None = None
    ) -> None:
        self.memories, self.verified, self.facts = memories, verified, facts
        self._touches: dict[Statement, list[_Touch]] = {}

    def block(self, code: Code, pending: _Touches, varying: frozenset[str]) -> tuple[Code, _Touches]:
        """`pending` are the touches since the last barrier. The `varying` indices differ within the team."""
        result: list[Statement] = []
        for statement in code:
            varies = any(free_indices(part) & varying for part in expressions(statement))
            if isinstance(statement, Let) and varies:
                varying |= {statement.index}
            if isinstance(statement, Barrier):
                pending = frozenset()
            elif isinstance(statement, When) and not varies:
                result, pending = self._before(result, pending, self._own(statement))
                body, after = self.block(statement.body, pending | self._own(statement), varying)
                statement, pending = replace(statement, body=body), pending | after
            elif isinstance(statement, Loop) and not (varies or statement.unrolled):
                # One barrier before the loop is cheaper than one in each step.
                needed = self._own(statement) if self.verified else self._all(statement)
                result, pending = self._before(result, pending, needed)
                statement, pending = self._loop(statement, pending, varying)
            else:
                self._verify_alone(statement, varies, varying)
                result, pending = self._before(result, pending, self._all(statement))
                pending = pending.union(self._all(statement))
            result.append(statement)
        return tuple(result), pending

    def _loop(self, loop: Loop, pending: _Touches, varying: frozenset[str]) -> tuple[Loop, _Touches]:
        body, after = self.block(loop.body, pending, varying)
        while not after <= pending:
            pending |= after
            body, after = self.block(body, pending, varying)
        return replace(loop, body=body), pending

    def _before(
        self, code: list[Statement], pending: _Touches, coming: Iterable[_Touch]
    ) -> tuple[list[Statement], _Touches]:
        for later in coming:
            if any(self._clash(earlier, later) for earlier in pending):
                if self.verified:
                    raise self._bug(f"no barrier separates two threads' uses of `{later.array}`")
                return [*code, Barrier()], frozenset()
        return code, pending

    def _clash(self, earlier: _Touch, later: _Touch) -> bool:
        if earlier.array != later.array or (earlier.toucher is not None and earlier.toucher == later.toucher):
            return False
        if self.memories[later.array].owner == "all":
            return earlier.writes and not later.writes
        return earlier.writes or later.writes

    def _verify_alone(self, statement: Statement, varies: bool, varying: frozenset[str]) -> None:
        """For a statement in which the threads go their own ways."""
        if not self.verified:
            return
        inside = list(statements([statement]))[1:]
        if any(isinstance(inner, Barrier | Jointly) for inner in inside) or (
            varies and any(isinstance(inner, Shuffle) for inner in inside)
        ):
            raise self._bug("only some threads may reach a barrier")
        touches = self._all(statement)
        for write in (touch for touch in touches if touch.writes):
            memory = self.memories[write.array]
            kept = frozenset[str]().union(*map(free_indices, memory.buffer.position))
            for other in touches:
                if other is write or memory.owner == "all" or not self._clash(write, other):
                    continue
                if isinstance(statement, Spread) and _are_of_one_point(statement, write, other):
                    continue
                pairs = enumerate(zip(write.subscripts, other.subscripts, strict=False))
                overwrites = any(a != b and subscript(axis).name not in kept for axis, (a, b) in pairs)
                is_hazard = overwrites or not (other.writes or isinstance(statement, Spread))
                if is_hazard and not self._never_both(write, other, varying | _bound_in(statement)):
                    raise self._bug(f"a thread may overwrite a cell of `{write.array}` that another reads")

    def _never_both(self, a: _Touch, b: _Touch, varying: frozenset[str]) -> bool:
        """Whether the two are made at different steps, as those of a base case and of a recurrence are."""
        assert self.facts
        common = [test for test in a.guards + b.guards if not (free_indices(test) & varying or reads(test))]
        return self.facts.is_empty(map(self.facts.terms.condition, common))

    def _bug(self, problem: str) -> CompilerBugError:
        return CompilerBugError(f"in GPU kernel `{self.verified}`, {problem}")

    def _own(self, statement: Statement) -> _Touches:
        found = (_Touch(read.array, False, None) for read in reads(*expressions(statement)))
        return frozenset(filter(self._is_common, found))

    def _all(self, statement: Statement) -> list[_Touch]:
        if statement not in self._touches:
            self._touches[statement] = list(filter(self._is_common, _touches(statement, None)))
        return self._touches[statement]

    def _is_common(self, touch: _Touch) -> bool:
        return touch.array in self.memories and self.memories[touch.array].owner != "thread"


def _bound_in(statement: Statement) -> frozenset[str]:
    names: set[str] = set()
    for inner in statements([statement]):
        match inner:
            case Let(name):
                names.add(name)
            case Loop(span):
                names.add(span.name)
            case Spread(spans):
                names.update(span.name for span in spans)
    return frozenset(names)


def _are_of_one_point(spread: Spread, a: _Touch, b: _Touch) -> bool:
    pairs = set(zip(a.subscripts, b.subscripts, strict=False))
    return all((index(span.name),) * 2 in pairs for span in spread.spans)


def _touches(statement: Statement, dealt: Sequence[Range] | None) -> Iterator[_Touch]:
    """`dealt` is the box that is dealt out to the threads: empty for the first alone, None for all alike."""
    if isinstance(statement, Prefetch):
        return
    for read in reads(*expressions(statement)):
        yield _Touch(read.array, False, _toucher(dealt, read.subscripts), read.subscripts)
    match statement:
        case Store(array, subscripts):
            yield _Touch(array, True, _toucher(dealt, subscripts), subscripts)
        case Advance(array):
            yield _Touch(array, True, _toucher(dealt, ()))
        case Jointly():
            yield from _joint_reads(statement)
        case When(condition, body):
            for inner in body:
                for touch in _touches(inner, () if condition == IS_FIRST else dealt):
                    yield replace(touch, guards=(*conjuncts(condition), *touch.guards))
        case Loop(_, body):
            yield from (touch for inner in body for touch in _touches(inner, dealt))
        case Spread(spans, body):
            yield from (touch for inner in body for touch in _touches(inner, spans))


def _joint_reads(joint: Jointly) -> Iterator[_Touch]:
    shared = long_reductions(joint.store.value, exact=joint.exact)
    for node in shared:
        dealt = [Range(node.index, node.start, node.stop)]
        for read in reads(node.body, node.where):
            yield _Touch(read.array, False, _toucher(dealt, read.subscripts))
    without_terms = {node: replace(node, body=build.const(0, node.body.dtype), where=TRUE) for node in shared}
    for read in reads(replaced(joint.store.value, dict[Expr, Expr](without_terms.items()))):
        yield _Touch(read.array, False, None)


def _toucher(dealt: Sequence[Range] | None, subscripts: tuple[Expr, ...]) -> Hashable | None:
    if dealt is None or any(index(span.name) not in subscripts for span in dealt):
        return None
    if any(free_indices(span.start) | free_indices(span.stop) for span in dealt):
        return None
    return tuple((subscripts.index(index(span.name)), span.start, span.stop) for span in dealt)
