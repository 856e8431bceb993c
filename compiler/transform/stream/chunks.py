"""The program for one chunk: the state and the next steps in, the next results and the new state out.

    h[-1] = 0                      h[-1] = if start == 0 { 0 } else { state[0] }
    h[t in 0..] = h[t - 1] + t  ->  h[t in 0..length] = h[t - 1] + (start + t)
                                   next_state[j in 0..1] = h[length - 1 + j]

Each sequence is numbered from the start of the chunk, so its equations keep the form that they had.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from einc.compiler.analysis import formulas
from einc.compiler.analysis.wording import escape, title
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.expressions import Affine, Expr, Read, Variable, index
from einc.compiler.ir.traversal import children, reads, substitute, with_children
from einc.compiler.transform.editing import between, box, indices_of, whole, with_item
from einc.compiler.transform.stream.draft import Draft
from einc.compiler.transform.stream.families import affines, rewritten_family
from einc.compiler.transform.stream.growth import Growth
from einc.compiler.transform.stream.history import History
from einc.compiler.transform.stream.lines import ZERO
from einc.runtime.errors import Diagnostic


@dataclass(frozen=True)
class Carried:
    """A part of the state: the last steps of the array `source`, or its `first` ones, along `axis`."""

    source: str
    axis: int
    first: bool
    input: str
    output: str


@dataclass(frozen=True)
class _Part:
    """A sequence in a chunk. Step `t` is at `t - shift` in `name`, and the new steps are `first..stop`."""

    name: str
    axis: int
    shift: Affine
    first: Affine
    stop: Affine
    window: Affine


class Chunk:
    def __init__(self, program: Program, growth: Growth, history: History, draft: Draft) -> None:
        self._program, self._growth, self._history, self._draft = program, growth, history, draft
        self._parts = {name: self._part(name) for name in growth.sequences}
        self._recent: dict[str, str] = {}
        self._held: dict[str, tuple[str, Affine, Affine]] = {}
        self.carried: list[Carried] = []

    def add_families(self) -> None:
        draft = self._draft
        for name, part in self._parts.items():
            self._add_state(self._program.arrays[name], part)
        for name, family in self._program.families.items():
            if name in self._parts:
                draft.families[name] = self._steps(family, self._parts[name])
            elif name in self._growth.totals:
                draft.families[name] = self._so_far(family)
            else:
                draft.families[name] = rewritten_family(family, draft.now)
        for name, part in self._parts.items():
            array = self._program.arrays[name]
            if isinstance(array, Input) and part.name != name:
                draft.families[part.name] = self._with_its_past(array, part)
        for carried in self.carried:
            draft.families[carried.output] = self._next_state(carried)

    def piece(self, name: str) -> str:
        """The output that holds the new cells of a sequence."""
        draft, part, array = self._draft, self._parts[name], self._program.arrays[name]
        end = self._growth.sequences[name].end
        if end == self._growth.steps:
            return name
        # Cells that come before any step, such as a base case, go out with the first step.
        begin, stop = (
            draft.size(build.select(build.inside([steps - 1]), build.op("max", ZERO, cells), ZERO))
            for steps, cells in ((draft.start, draft.before(end)), (draft.total, draft.now(end)))
        )
        shape = with_item(array.shape, part.axis, stop - begin)
        names = indices_of(array)
        at = with_item(tuple(map(index, names)), part.axis, index(names[part.axis]) + begin - part.shift)
        output = draft.name(f"{name}.piece")
        draft.families[output] = whole(output, array, shape, Read(part.name, at, array.dtype))
        return output

    def _part(self, name: str) -> _Part:
        draft, sequence = self._draft, self._growth.sequences[name]
        moving = self._growth.moving_part(sequence.end)
        shift, window = draft.before(moving), draft.size(self._history.windows[name], "window")
        (stop,) = affines([draft.now(sequence.end)])
        own = draft.name(f"{name}.recent") if name in self._growth.clock.axes and window != ZERO else name
        return _Part(own, sequence.axis, shift, sequence.end - moving, stop - shift, window)

    def _add_state(self, array: Input | Family, part: _Part) -> None:
        def carry(role: str, steps: Affine) -> str:
            draft = self._draft
            extents = (high - low for low, high in zip(*box(array), strict=True))
            shape = tuple(steps if n == part.axis else draft.at_least_zero(e) for n, e in enumerate(extents))
            given = draft.state(f"{array.name}.{role}", array.dtype, shape, array.origin)
            output = draft.name(f"{given}.next")
            self.carried.append(Carried(array.name, part.axis, role == "first", given, output))
            return given

        if part.window != ZERO:
            self._recent[array.name] = carry("last", part.window)
        if array.name in self._history.held:
            first, count = map(self._draft.size, self._history.held[array.name])
            self._held[array.name] = carry("first", count), first, count

    def _steps(self, family: Family, part: _Part) -> Family:
        draft, growth = self._draft, self._growth
        equations = [each for equation in family.equations for each in self._pieces(family, equation, part)]
        if family.name in self._recent:
            equations.insert(0, self._from_the_state(family, part, (draft.start - 1,)))
        # Only a stream that has had no step computes the cells before the first.
        at_first = growth.at(growth.moving_part(growth.sequences[family.name].end), ZERO)
        lows = [part.first - part.window, draft.size(build.op("sub", family.lower[part.axis], at_first))]
        low = next((a for a, b in (lows, lows[::-1]) if draft.facts.holds(b - a)), None)
        settles_in_time = family.settling is not None and family.settling.axis == part.axis
        return replace(
            family,
            lower=with_item(family.lower, part.axis, low or draft.size(build.op("min", *lows))),
            upper=with_item(family.upper, part.axis, part.stop),
            shape=with_item(family.shape, part.axis, part.stop),
            equations=tuple(equations),
            partial=True,
            settling=None if settles_in_time else family.settling,
        )

    def _pieces(self, family: Family, equation: Equation, part: _Part) -> Iterator[Equation]:
        draft, time = self._draft, index(family.indices[part.axis])
        shifted = {Variable(family.indices[part.axis]): time + part.shift}
        body = substitute(self._body(equation), shifted)
        domain = tuple(member.substitute(shifted) for member in equation.domain)
        waits = any((equation, read) in self._history.premature for read in reads(equation.body))
        nothing = build.const(0, family.dtype)
        unstarted = {variable: ZERO for variable, _ in draft.start.terms}
        early = build.select(build.inside([draft.total - 1]), body, nothing) if waits else body
        pieces = [
            (
                (-draft.start, part.first - 1 - time, *(member.substitute(unstarted) for member in domain)),
                substitute(early, unstarted),
            ),
            ((time - part.first, part.stop - 1 - time, *domain), body),
        ]
        for members, value in pieces:
            if not draft.facts.is_empty(members):
                reverse = equation.reverse - {part.axis}
                yield replace(equation, domain=draft.facts.simplify(members), body=value, reverse=reverse)

    def _from_the_state(self, array: Input | Family, part: _Part, when: tuple[Affine, ...]) -> Equation:
        names, (lower, upper) = indices_of(array), box(array)
        lower, upper = (
            with_item(lower, part.axis, part.first - part.window),
            with_item(upper, part.axis, part.first),
        )
        at = tuple(index(name) - low for name, low in zip(names, lower, strict=True))
        body = Read(self._recent[array.name], at, array.dtype)
        return Equation(part.name, (*between(names, lower, upper), *when), body, array.origin.span)

    def _with_its_past(self, given: Input, part: _Part) -> Family:
        shape = with_item(given.shape, part.axis, part.stop)
        new = whole(
            part.name, given, shape, Read(given.name, tuple(map(index, indices_of(given))), given.dtype)
        )
        equations = self._from_the_state(given, part, ()), *new.equations
        return replace(new, lower=with_item(new.lower, part.axis, -part.window), equations=equations)

    def _so_far(self, family: Family) -> Family:
        wanted, nothing = build.inside([self._draft.closing]), build.const(0, family.dtype)
        equations = tuple(
            replace(each, body=build.select(wanted, self._body(each), nothing)) for each in family.equations
        )
        return rewritten_family(replace(family, equations=equations), self._draft.now)

    def _body(self, equation: Equation) -> Expr:
        done: dict[Expr, Expr] = {}

        def visit(node: Expr) -> Expr:
            if node not in done:
                new = with_children(node, [visit(child) for child in children(node)])
                if isinstance(node, Read) and isinstance(new, Read) and node.array in self._parts:
                    is_old = (equation, node) in self._history.old
                    cell = self._any_step(new) if is_old else self._step(new)
                    is_total = equation.family not in self._parts
                    is_risky = is_total and (equation, node) in self._history.premature
                    new = self._once_there(new, cell, equation) if is_risky else cell
                done[node] = new
            return done[node]

        return self._draft.now(visit(equation.body))

    def _step(self, read: Read) -> Read:
        part = self._parts[read.array]
        at = list(read.subscripts)
        at[part.axis] = build.op("sub", at[part.axis], part.shift)
        return Read(part.name, tuple(at), read.dtype, read.span and replace(read.span, plain=False))

    def _any_step(self, read: Read) -> Expr:
        """From the held steps, where it is too old to be among the recent ones."""
        part = self._parts[read.array]
        is_old = build.op("lt", read.subscripts[part.axis], part.shift + part.first - part.window)
        is_held = build.all_of([build.inside([self._draft.start - 1]), is_old])
        return build.select(is_held, self._held_cell(read), self._step(read))

    def _held_cell(self, read: Read) -> Read:
        name, first, _ = self._held[read.array]
        lower = with_item(box(self._program.arrays[read.array])[0], self._parts[read.array].axis, first)
        at = (build.op("sub", position, low) for position, low in zip(read.subscripts, lower, strict=True))
        return Read(name, tuple(at), read.dtype)

    def _once_there(self, read: Read, cell: Expr, equation: Equation) -> Expr:
        sequence = self._growth.sequences[read.array]
        message = (
            f"the stream has not come to step {{0}} of {escape(title(self._program.arrays[read.array]))}"
        )
        span = read.span.whole if read.span else equation.span
        fault = Diagnostic("out-of-bounds", message, span, help="begin with a longer chunk")
        at = read.subscripts[sequence.axis]
        return build.check(build.op("lt", at, sequence.end), cell, fault, (at,))

    def _next_state(self, carried: Carried) -> Family:
        draft, array = self._draft, self._program.arrays[carried.source]
        part, names = self._parts[carried.source], indices_of(array)
        shape = next(given.shape for given in draft.inputs if given.name == carried.input)
        first = self._held[array.name][1] - part.shift if carried.first else part.stop - part.window
        lower = with_item(box(array)[0], part.axis, first)
        at = tuple(index(name) + low for name, low in zip(names, lower, strict=True))
        cells = between(names, (ZERO,) * len(names), shape)
        value = self._where_defined(Read(part.name, at, array.dtype), cells)
        if carried.first:
            is_old = build.inside([draft.start - 1, part.first - 1 - at[part.axis]])
            value = build.select(is_old, Read(carried.input, tuple(map(index, names)), array.dtype), value)
        return whole(carried.output, array, shape, value)

    def _where_defined(self, read: Read, domain: tuple[Affine, ...]) -> Expr:
        at = affines(read.subscripts)
        if family := self._draft.families.get(read.array):
            cell: Mapping[Variable, Affine] = dict(zip(map(Variable, family.indices), at, strict=True))
            domains = [[member.substitute(cell) for member in each.domain] for each in family.equations]
        else:
            part = self._parts[read.array]
            domains = [[at[part.axis], part.stop - 1 - at[part.axis]]]
        defined = self._draft.facts.specialise(formulas.any_of(map(formulas.all_of, domains)), domain)
        return build.select(formulas.expression(defined, {}), read, build.const(0, read.dtype))
