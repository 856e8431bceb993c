"""A recurrence as a loop of the tensor program: what it carries from step to step, and what it gives back.

Each state and each result is made when a read first asks for it. A read a few steps back gets a state for
each of them. One that reaches further gets a window, which moves on by a row in each step.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial, reduce

from einc.compiler.export.grids import difference, not_negative
from einc.compiler.export.layers import Layer, Request
from einc.compiler.export.loop_tree import Item, Recurrence, axis_range
from einc.compiler.export.scopes import Extent, Scope, Stored
from einc.compiler.export.tensors import Loop, Value
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Read, Reduce, Variable, index, integer
from einc.compiler.ir.intervals import Range, of_sizes, upper_bounds

_MOST_SEPARATE_STEPS = 4


def after_loop(scope: Scope, recurrence: Recurrence, run: Callable[[Scope, Sequence[Item]], Scope]) -> Scope:
    """The scope that follows a loop. `run` translates its body."""
    return _Scan(scope, recurrence).run(run)


class _Scan:
    def __init__(self, outer: Scope, recurrence: Recurrence) -> None:
        self._outer, self._recurrence = outer, recurrence
        self._vectors = vectors = outer.vectors
        self._graph, self._axes, program = vectors.graph, recurrence.time.axes, outer.program
        self._families = [program.families[name] for name in self._axes]
        self._forward = -1 if recurrence.time.reverse else 1
        facts = vectors.proofs.facts
        self._spans = [axis_range(program, facts, e, self._axes[e.family]) for e in recurrence.equations]
        self._start = self._end(vectors.proofs.smaller, [start for start, _ in self._spans])
        self._stop = self._end(vectors.proofs.larger, [stop for _, stop in self._spans])
        ends = self._start, self._stop - 1
        self._first, self._last = ends[:: self._forward]
        wanted = self._families[0].indices[self._axes[self._families[0].name]]
        self._name = name = f"{wanted}#{len(vectors.loops)}"
        steps = vectors.proofs.axis(name, self._start, self._stop)
        start, stop, count = map(vectors.scalar, (steps.start, steps.stop, steps.count))
        may_be_empty = not vectors.proofs.at_most(integer(1), steps.count)
        self._loop = loop = Loop(
            wanted, outer.loop, start, stop, count, recurrence.time.reverse, may_be_empty
        )
        if recurrence.can_stop:
            # The test comes last, but no sequence may be made for the steps that it will spare.
            loop.done = self._graph.constant(False, "bool")
        elif vectors.target.idle_step:
            steps = vectors.proofs.axis(name, self._start, vectors.proofs.larger(self._stop, self._start + 1))
        vectors.loops[name] = loop, steps
        vectors.scalars[Variable(name)] = self._graph.counter(loop)
        self._inner = replace(
            outer,
            loop=loop,
            steps=(*outer.steps, Range(name, self._start, self._stop)),
            bound={**outer.bound, **dict.fromkeys(self._axes.items(), name)},
        )
        self._unfinished: list[tuple[Value, Callable[[], Value]]] = []
        self._row, self._earlier = cache(self._make_row), cache(self._make_earlier)
        self._window, self._history = cache(self._make_window), cache(self._make_history)
        self._steps_taken = cache(self._make_steps_taken)

    def _end(self, wider: Callable[[Expr, Expr], Expr], ends: Sequence[Expr]) -> Affine:
        end = reduce(wider, dict.fromkeys(ends))
        return end if isinstance(end, Affine) else self._vectors.size(end)

    def run(self, run: Callable[[Scope, Sequence[Item]], Scope]) -> Scope:
        for family in self._families:
            time = index(family.indices[self._axes[family.name]])
            region = (*self._outer.present(family), (index(self._name) - time) * self._forward - 1)
            past = Layer(
                region, partial(self._read_past, family), new=((time - self._first) * self._forward,)
            )
            self._inner = self._inner.with_layer(family.name, past)
        self._inner = run(self._inner, self._recurrence.body)
        if self._recurrence.can_stop:
            self._loop.done = self._graph.named(self._inner.field(self._has_stopped(), ()).value, "done")
        self._finish_states()
        after = self._outer
        for family in self._families:
            time = index(family.indices[self._axes[family.name]])
            region = (*self._outer.present(family), time - self._start, self._stop - 1 - time)
            result = Layer(region, partial(self._read_result, family), whole=partial(self._is_final, family))
            after = after.with_layer(family.name, result)
        return after

    def _finish_states(self) -> None:
        while self._unfinished:
            state, following = self._unfinished.pop(0)
            self._loop.following[state] = following()

    def _state(
        self, name: str, initial: Value, extents: Sequence[Extent], following: Callable[[], Value]
    ) -> Value:
        state = self._graph.state(self._loop, initial, self._vectors.shape(self._outer.axes(extents)))
        self._unfinished.append((state, following))
        return self._graph.named(state, name)

    def _at(self, family: Family, step: Affine) -> Read:
        position = self._inner.position(family)
        position[self._axes[family.name]] = step
        return Read(family.name, tuple(position), family.dtype)

    def _make_row(self, name: str) -> Value:
        family = self._outer.program.families[name]
        row = self._inner.cells(self._at(family, index(self._name)), self._inner.row(family))
        return self._graph.named(row, name)

    def _make_earlier(self, name: str, back: int) -> Stored:
        family = self._outer.program.families[name]
        extents = self._inner.row(family)
        initial = self._outer.cells(self._at(family, self._first - back * self._forward), extents)
        if back == 1:
            state = self._state(name, initial, extents, lambda: self._row(name))
        else:
            state = self._state(
                f"{name}_back{back}", initial, extents, lambda: self._earlier(name, back - 1).value
            )
        return Stored.of(self._vectors, state, extents)

    def _make_window(self, name: str, depth: Affine) -> Stored:
        """The `depth` steps before the present one, the oldest first."""
        graph, family = self._graph, self._outer.program.families[name]
        slots = Extent(self._axes[name], "#slot", integer(0), depth)
        extents = [slots, *self._inner.row(family)]
        step = self._first - (depth - index(slots.name)) * self._forward
        initial = self._outer.cells(self._at(family, step), extents)

        def moved_on() -> Value:
            longer = graph.make(
                "concat", (state, graph.unsqueeze(self._row(name), [0])), state.dtype, state.rank, 0
            )
            stop = self._vectors.scalar(build.op("add", self._outer.axes([slots])[0].count, integer(1)))
            return graph.index(longer, [(graph.constant(1), stop), *(() for _ in extents[1:])])

        state = self._state(f"{name}_window", initial, extents, moved_on)
        return Stored.of(self._vectors, state, extents)

    def _read_past(self, family: Family, request: Request) -> Expr:
        axis, now = self._axes[family.name], index(self._name)
        at = request.subscripts[axis]
        back = difference(now, at) if self._forward > 0 else difference(at, now)
        if isinstance(back, Affine) and not back.terms and back.constant <= _MOST_SEPARATE_STEPS:
            return self._earlier(family.name, back.constant).read(request.subscripts)
        within_a_step = request.ranges[[each.name for each in request.ranges].index(self._name) + 1 :]
        depth, *_ = *of_sizes(upper_bounds(back, within_a_step)), family.upper[axis] - family.lower[axis]
        subscripts = list(request.subscripts)
        subscripts[axis] = difference(depth, back)
        return self._window(family.name, depth).read(subscripts)

    def _is_final(self, family: Family, request: Request) -> bool:
        """Whether the read is of the last state, even if that is still the one before the first step."""
        outer_steps = (
            request.subscripts[axis] == at
            for axis, at in enumerate(self._outer.position(family))
            if (family.name, axis) in self._outer.bound
        )
        at_the_end = request.subscripts[self._axes[family.name]] == self._last
        return (
            at_the_end
            and all(outer_steps)
            and self._vectors.proofs.at_most(self._start, self._stop, request.given)
        )

    def _read_result(self, family: Family, request: Request) -> Expr:
        graph, axis = self._graph, self._axes[family.name]
        subscripts = list(request.subscripts)
        if subscripts[axis] == self._last:
            state = self._earlier(family.name, 1)
            self._finish_states()
            return Stored.of(self._vectors, graph.final(self._loop, state.value), state.extents).read(
                subscripts
            )
        if self._loop.done:
            at = subscripts[axis]
            taken = difference(at, self._first) if self._forward > 0 else difference(self._first, at)
            subscripts[axis] = build.op("min", taken, self._steps_taken() - 1)
        return self._history(family.name).read(subscripts)

    def _make_history(self, name: str) -> Stored:
        row = self._inner.row(self._outer.program.families[name])
        start, stop = (integer(0), self._steps_taken()) if self._loop.done else (self._start, self._stop)
        extents = sorted(
            [Extent(self._axes[name], self._name, start, stop), *row], key=lambda each: each.axis
        )
        place = sum(each.axis < self._axes[name] for each in row)
        history = self._graph.history(
            self._loop, self._row(name), place, self._vectors.shape(self._inner.axes(row))
        )
        return Stored.of(self._vectors, self._graph.named(history, f"{name}_steps"), extents)

    def _make_steps_taken(self) -> Affine:
        graph = self._graph
        taken: Value = self._state("taken", graph.constant(0), (), lambda: graph.elementwise("add", taken, 1))
        self._finish_states()
        return self._vectors.variable(graph.final(self._loop, taken))

    def _has_stopped(self) -> Expr:
        """Whether every equation has begun, and every flag was set a step ago: then no later step differs."""
        now = index(self._name)
        begun = (
            now - start if self._forward > 0 else stop - 1 - now for start, stop in dict.fromkeys(self._spans)
        )
        known = self._vectors.loops[self._name][1].known
        tests = [not_negative(each) for each in begun if not self._vectors.proofs.facts.holds(each, known)]
        for flag in self._families:
            if (
                flag.settling
                and flag.settling.flag == flag.name
                and flag.settling.axis == self._axes[flag.name]
            ):
                tests.append(self._is_set(flag))
        return build.all_of(tests)

    def _is_set(self, flag: Family) -> Expr:
        time, facts = flag.indices[self._axes[flag.name]], self._vectors.proofs.facts
        row = self._inner.row(flag)
        here = dict(zip(map(Variable, flag.indices), self._inner.position(flag), strict=True))
        box = [bound for each in self._inner.ranges(row) for bound in each.constraints()]
        shadows = (
            [member.substitute(here) for member in equation.domain if not member.coefficient(time)]
            for equation in flag.equations
            if equation in self._recurrence.equations
        )
        cells = (
            build.all_of(not_negative(m) for m in shadow if not facts.holds(m, box)) for shadow in shadows
        )
        exists = build.any_of(dict.fromkeys(cells))
        test = build.select(exists, self._at(flag, index(self._name) - self._forward), TRUE)
        for each in reversed(row):
            test = Reduce("all", each.name, each.start, each.stop, test, TRUE)
        return test
