"""Puts the values that some results need in an order of computing, loop by loop."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from einc.compiler.export.tensors import Loop, Value


@dataclass(frozen=True, eq=False)
class Scan:
    """A loop, with only what is needed of it."""

    loop: Loop
    counter: Value | None
    steps: tuple[Value, ...]
    states: tuple[Value, ...]
    body: "Block"
    finals: tuple[Value, ...]
    histories: tuple[Value, ...]

    @property
    def results_of_a_step(self) -> list[Value]:
        following = (self.loop.following[state] for state in self.states)
        return [*following, *(each.operands[0] for each in self.histories), *filter(None, [self.loop.done])]


Block: TypeAlias = tuple[Value | Scan, ...]


def ordered(
    results: Sequence[Value], given: Collection[Value] = (), elsewhere: Mapping[Loop, Sequence[Value]] = {}
) -> Block:
    """The work from `given` to `results`. A loop that is written `elsewhere` needs just the values listed."""
    return _Ordering(results, given, elsewhere).block(None)


def values_in(block: Block) -> Iterator[Value]:
    for item in block:
        if isinstance(item, Value):
            yield item
        else:
            yield from (*filter(None, [item.counter]), *item.steps, *item.states)
            yield from (*values_in(item.body), *item.finals, *item.histories)


class _Ordering:
    def __init__(
        self, results: Sequence[Value], given: Collection[Value], elsewhere: Mapping[Loop, Sequence[Value]]
    ) -> None:
        self._elsewhere = elsewhere
        self._live: set[Value] = set()
        pending = list(results)
        while pending:
            value = pending.pop()
            if value not in self._live and value not in given:
                self._live.add(value)
                pending += self._needs(value)
        self._results: dict[Loop, list[Value]] = defaultdict(list)
        self._members: dict[Loop | None, list[Value]] = defaultdict(list)
        live = sorted(self._live, key=lambda value: value.number)
        for value in live:
            if value.op in ("final", "history"):
                self._results[value.detail[0]].append(value)
        for value in live:
            self._members[self._home(value)].append(value)

    def _home(self, value: Value) -> Loop | None:
        return value.loop if value.loop in self._results else None

    def _needs(self, value: Value) -> list[Value]:
        if value.op in ("final", "history"):
            loop: Loop = value.detail[0]
            if loop in self._elsewhere:
                return [*self._elsewhere[loop], *value.operands[1:]]
            return [*value.operands, loop.count, *filter(None, [loop.done])]
        if value.loop and value.op == "state":
            return [*value.operands, value.loop.following[value]]
        if value.loop and value.op == "counter":
            return [value.loop.start, value.loop.stop]
        return list(value.operands)

    def _needed_before(self, loop: Loop) -> list[Value]:
        inner = [each for each in self._results if each is not loop and _is_inside(each, loop)]
        members = (value for each in (loop, *inner) for value in self._members[each])
        needs = {need for value in (*self._results[loop], *members) for need in self._needs(value)}
        return sorted(needs, key=lambda value: value.number)

    def block(self, home: Loop | None) -> Block:
        items: list[Value | Scan] = []
        placed: set[Value] = set()

        def place(value: Value) -> None:
            if value in placed or value not in self._live or self._home(value) is not home:
                return
            if value.op in ("final", "history"):
                placed.update(self._results[value.detail[0]])
                for need in self._needed_before(value.detail[0]):
                    place(need)
                items.append(self._scan(value.detail[0]))
            elif value.op not in ("counter", "step", "state"):
                placed.add(value)
                for operand in value.operands:
                    place(operand)
                items.append(value)

        for value in self._members[home]:
            place(value)
        return tuple(items)

    def _scan(self, loop: Loop) -> Scan:
        def among(values: list[Value], op: str) -> tuple[Value, ...]:
            return tuple(value for value in values if value.op == op)

        members, results = self._members[loop], self._results[loop]
        return Scan(
            loop,
            next(iter(among(members, "counter")), None),
            among(members, "step"),
            among(members, "state"),
            self.block(loop),
            among(results, "final"),
            among(results, "history"),
        )


def _is_inside(inner: Loop | None, outer: Loop) -> bool:
    return inner is not None and (inner is outer or _is_inside(inner.outer, outer))
