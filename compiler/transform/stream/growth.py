"""How the sizes and arrays of a program change as a stream gets longer."""

from dataclasses import dataclass

import networkx as nx

from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Affine, Check, Expr, Op, Select, Variable, index, integer, size
from einc.compiler.ir.traversal import free_indices, reads, rewrite, sizes_in, substitute
from einc.compiler.transform.editing import uses
from einc.compiler.transform.stream.clock import Clock
from einc.compiler.transform.stream.lines import Lines


@dataclass(frozen=True)
class Sequence:
    """An array that only gets longer. The cells before `end` along `axis` are there, and stay as they are."""

    axis: int
    end: Affine


class Growth:
    """What is `live` depends on the stream. `definitions` holds the sizes that need only its length."""

    def __init__(self, program: Program, clock: Clock) -> None:
        self.program, self.clock = program, clock
        self.steps = size(clock.steps)
        graph = uses(program)
        sources = {clock.steps, *clock.axes}
        self.live = frozenset(sources.union(*(nx.descendants(graph, name) for name in sources)))
        self.definitions: dict[str, Expr] = {}
        for name in sorted(self.live):
            self._define(name)
        self.lines = Lines(program, clock.steps, self.live, self.definitions)
        self._eventually: dict[str, Affine] = {}
        self.sequences = {name: Sequence(axis, self.steps) for name, axis in clock.axes.items()}
        for name, family in program.families.items():
            if sequence := self._sequence(family):
                self.sequences[name] = sequence

    @property
    def totals(self) -> frozenset[str]:
        """The values so far."""
        return self.live.difference(self.sequences, self.definitions, [self.clock.steps])

    def keep_only(self, program: Program) -> None:
        self.sequences = {name: each for name, each in self.sequences.items() if name in program.arrays}

    def arrived(self, family: Family) -> Affine:
        """The condition on its time index that a cell of a sequence is there."""
        sequence = self.sequences[family.name]
        return sequence.end - 1 - index(family.indices[sequence.axis])

    def moves(self, *exprs: Expr) -> bool:
        """Whether a size in them depends on the stream."""
        return not self.live.isdisjoint(sizes_in(*exprs))

    def eventually(self, value: Affine) -> Affine:
        """What a value is once the stream is long: `T` for `max(T, 1)`, and 1 for `min(T, 1)`."""
        sizes = [name for name in sizes_in(value) if name in self.definitions]
        return value.substitute({Variable(name, True): self._eventual_size(name) for name in sizes})

    def in_the_end(self, expr: Expr) -> Expr:
        """`eventually` for any expression, with the comparisons that growth decides."""
        return rewrite(expr, self._decided)

    def grows(self, value: Expr) -> bool:
        """Whether the part of a value that is made of live sizes passes every bound."""
        return self.lines.grows(self.moving_part(value) if isinstance(value, Affine) else value)

    def moving_part(self, value: Affine) -> Affine:
        return Affine(tuple(term for term in value.terms if term[0].is_size and term[0].name in self.live))

    def at(self, expr: Expr, steps: Affine) -> Expr:
        """An expression of sizes, for a stream of that length."""
        values: dict[Variable, Expr] = {Variable(self.clock.steps, True): steps}
        for name in sizes_in(expr):
            if name in self.definitions:
                values[Variable(name, True)] = self.at(self.definitions[name], steps)
        return substitute(expr, values)

    def _define(self, name: str) -> bool:
        family = self.program.families.get(name)
        if name in self.definitions or family is None or family.indices or family.dtype != "i64":
            return name in self.definitions or name == self.clock.steps
        match family.equations:
            case (only,) if not only.domain and not any(read.array in self.live for read in reads(only.body)):
                if all(self._define(used) for used in sizes_in(only.body) if used in self.live):
                    self.definitions[name] = only.body
        return name in self.definitions

    def _eventual_size(self, name: str) -> Affine:
        if name not in self._eventually:
            value = self.in_the_end(self.definitions[name])
            self._eventually[name] = value if isinstance(value, Affine) else size(name)
        return self._eventually[name]

    def _decided(self, node: Expr) -> Expr:
        match node:
            case Affine():
                return self.eventually(node)
            case Select(_, then, otherwise) if then == otherwise:
                return then
            case Op("min" | "max" | "lt" | "le" | "eq" | "ne" as name, (a, b)) if a.dtype == "i64":
                for sign, (low, high) in ((1, (a, b)), (-1, (b, a))):
                    if self.moves(node) and self.grows(build.op("sub", high, low)):
                        ordered = {"min": low, "max": high}
                        return ordered[name] if name in ordered else build.op(name, integer(0), integer(sign))
        return node

    def _sequence(self, family: Family) -> Sequence | None:
        moving = [axis for axis, end in enumerate(family.upper) if self.moves(end)]
        if len(moving) != 1:
            return None
        (axis,) = moving
        end = self.eventually(family.upper[axis])
        starts = (self.eventually(start) if n == axis else start for n, start in enumerate(family.lower))
        is_sequence = not self.moves(*starts) and self.grows(end) and self.never_falls(end)
        return Sequence(axis, end) if is_sequence else None

    def never_falls(self, expr: Expr) -> bool:
        match expr:
            case _ if not self.moves(expr):
                return not free_indices(expr)
            case Affine():
                return all(
                    factor > 0
                    and (
                        name == self.clock.steps or self.never_falls(self.definitions.get(name, -size(name)))
                    )
                    for (name, _), factor in self.moving_part(expr).terms
                )
            case Check(_, value):
                return self.never_falls(value)
            case Op("add" | "min" | "max", operands):
                return all(map(self.never_falls, operands))
            case Op("sub" | "quot" | "mul", (moving, fixed)) if not self.moves(fixed):
                return self.never_falls(moving)
            case Op("mul", (fixed, moving)) if not self.moves(fixed):
                return self.never_falls(moving)
        return False
