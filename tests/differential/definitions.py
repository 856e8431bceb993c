"""Families and recurrences, as lines of source. Each is legal at every size by the way it is made."""

import re
from dataclasses import dataclass, replace

from tests.differential.draft import LAG, Array, Scope, Sort, State, shifted, subscripted
from tests.differential.terms import Terms

_SORTS = {Sort.REAL: 6, Sort.GRID: 2, Sort.INTEGER: 3, Sort.BOOLEAN: 1}
_DECLARED = {Sort.REAL: "f64", Sort.GRID: "f64", Sort.INTEGER: "i64", Sort.BOOLEAN: "bool"}
_JOINED = {
    Sort.REAL: "0.5 * {} + 0.4 * {}",
    Sort.GRID: "max({}, {})",
    Sort.INTEGER: "{} - {}",
    Sort.BOOLEAN: "({} != {})",
}
_FAR_STEP = 10**12
_LAST_MOVING_STEP = 9
# The methods of `Definitions`, with how often each is drawn.
KINDS = {
    "recurrence": 12,
    "elementwise": 4,
    "table": 4,
    "linear": 6,
    "stencil": 4,
    "cascade": 2,
    "band": 2,
    "alignment": 3,
    "layer": 3,
    "knapsack": 2,
    "histogram": 2,
    "windowed": 1,
    "reading_ahead": 1,
    "folded": 2,
    "vector_cell": 2,
    "stopping": 2,
    "any_rank": 1,
    "whole_arrays": 1,
}


@dataclass(frozen=True)
class Clock:
    """A time axis. Reads go up to `reach` steps back, and `start` says what the first steps then find.

    That is cells `before` the array, its own `first` cells, an earlier clause as `background`, or a `guard`.
    """

    axis: str
    backwards: bool
    reach: str
    start: str

    def steps(self, t):
        skips = self.start in ("first", "background")
        if self.backwards:
            return f"{t} in rev(0..{self.axis}{f' - {self.reach}' * skips})"
        return f"{t} in {self.reach if skips else 0}..{self.axis}"

    def base(self, t):
        """The slot of the base clause."""
        n, reach = self.axis, self.reach
        match self.start, self.backwards:
            case "background", _:
                return f"{t} in 0..{n}"
            case "before", False:
                return "-1" if reach == "1" else f"{t} in -{reach}..0"
            case "before", True:
                return f"({n})" if reach == "1" else f"{t} in {n}..{n} + {reach}"
            case "first", False:
                return "0" if reach == "1" else f"{t} in 0..{reach}"
        return f"{n} - 1" if reach == "1" else f"{t} in {n} - {reach}..{n}"

    def back(self, t, distance):
        """The subscript that many steps earlier, and the guards that it needs."""
        subscript = f"{t} {'+' if self.backwards else '-'} {distance}"
        guard = f"{subscript} < {self.axis}" if self.backwards else f"{t} >= {distance}"
        return subscript, [guard] * (self.start == "guard")

    def earlier(self, t):
        return f"{t} + 1..{self.axis}" if self.backwards else f"0..{t}"

    @property
    def tight(self):
        return (self.start, self.backwards) not in (("before", True), ("first", False))


class Definitions:
    def __init__(self, draft):
        self.draft = draft
        self.terms = Terms(draft)

    def add(self, kind=None):
        getattr(self, kind or self.draft.weighted(KINDS))()

    def _scope(self, axes, **fields):
        return Scope(depth=self.draft.pick([1, 2, 2, 3]), **fields).over_new(axes)

    def _line(self, name, slots, body, declared=""):
        keyword = "" if slots and not declared and self.draft.chance(0.1) else "let "
        return f"{keyword}{subscripted(name, slots)}{declared} = {body};"

    def _clause(self, name, scope, body, slots=None, declared=""):
        """A clause over the scope's indices, but for the axes whose slots are given."""
        written = [(slots or {}).get(n) or self.draft.slot(index) for n, index in enumerate(scope.indices)]
        self.draft.lines.append(self._line(name, written, body, declared))

    def _edge(self, array, slots, depth=1):
        """A clause that uses no index of the axes in `slots`. It may be a recurrence along another."""
        scope = Scope(depth=depth).over_new(array.axes)
        inner = scope.without(*(scope.indices[n] for n in slots))
        written = {n: slot(scope.indices[n].name) for n, slot in slots.items()}
        body = self.terms.term(array.sort, inner)
        if inner.indices and self.draft.chance(0.12):
            along = self.draft.pick(inner.indices)
            for index in inner.indices:
                index.misled = True
            cell = [written.get(n, index.name).partition(" in ")[0] for n, index in enumerate(scope.indices)]
            cell[scope.indices.index(along)] += " - 1"
            joined = _JOINED[array.sort].format(body, subscripted(array.name, cell))
            body = f"if {along.name} >= 1 {{ {joined} }} else {{ {self.terms.leaf(array.sort, inner)} }}"
        self._clause(array.name, scope, body, written)

    def _filter(self, scope):
        return f" where {self.terms.condition(scope.aside())}"

    def _part(self, scope):
        """Slots for part of a scope: its interior, a triangle or a band. Each leaves cells out."""
        *outer, last = scope.indices
        j, n = last.name, last.axis
        parts = [f"1..{n}", f"0..{n} - 1", f"1..{n} - 1"]
        for i in [index.name for index in outer if index.axis == n]:
            parts += [f"0..={i}", f"{i}..{n}", f"0..{i}", f"max(0, {i} - 1)..min({n}, {i} + 2)"]
        return {len(outer): f"{j} in {self.draft.pick(parts)}"}

    def elementwise(self):
        draft, terms = self.draft, self.terms
        axes = tuple(draft.pick(draft.axes) for _ in range(draft.pick([0, 1, 1, 2, 2, 3])))
        array = Array(draft.name("y"), axes, draft.weighted(_SORTS))
        scope = self._scope(axes)
        way = draft.weighted({"plain": 4, "terms": 1, "overlap": 3 * bool(axes), "holes": 2 * bool(axes)})
        if way == "terms":
            self._clause(array.name, scope, terms.reduction(array.sort, scope, filtered=True))
        elif way == "holes":
            body = terms.term(array.sort, scope) + (self._filter(scope) if draft.chance(0.3) else "")
            self._clause(array.name, scope, body, self._part(scope), self._declared(array))
        else:
            self._clause(array.name, scope, terms.term(array.sort, scope))
        if way == "overlap":
            scope = self._scope(axes)
            body = terms.operation(array.sort, scope)
            if draft.chance(0.4):
                self._clause(array.name, scope, body + self._filter(scope))
            else:
                self._clause(array.name, scope, body, self._part(scope))
        draft.define(array)

    def _declared(self, array):
        return f": [{_DECLARED[array.sort]}; {', '.join(array.axes)}]"

    def _clock(self, axis, reaches, starts):
        return Clock(axis, self.draft.chance(0.25), self.draft.pick(reaches), self.draft.weighted(starts))

    def recurrence(self):
        """Up to three families that step together, each with time at an axis of its own."""
        draft = self.draft
        time, *others = draft.some(draft.axes, draft.pick([1, 2, 2, 2, 3, 3]))
        starts = {"before": 5, "first": 3, "background": 2, "guard": 1}
        clock = self._clock(time, ["1"] * 6 + ["2", "2"] + [LAG], starts)
        sort, members = draft.weighted(_SORTS), []
        for _ in range(draft.pick([1, 1, 1, 2, 2, 3])):
            axes = [axis for axis in others if draft.chance(0.9)]
            position = 0 if draft.chance(0.5) else draft.pick(range(len(axes) + 1))
            axes.insert(position, time)
            sort = draft.weighted(_SORTS) if draft.chance(0.15) else sort
            members.append(Array(draft.name("h"), tuple(axes), sort, tight=clock.tight, time=position))
        for n in draft.some(range(len(members)), len(members)):
            self._member(clock, members[n], members, members[:n])
        for member in members:
            draft.define(member)

    def _member(self, clock, member, members, ready):
        draft, terms = self.draft, self.terms
        if clock.start == "background":
            scope = Scope(depth=1).over_new(member.axes)
            self._clause(member.name, scope, terms.term(member.sort, scope))
        elif clock.start != "guard":
            self._edge(member, {member.time: clock.base}, draft.pick([0, 0, 1]))
        scope = self._scope(member.axes, damped=True)
        now = scope.indices[member.time]
        for index in scope.indices:
            if clock.start == "background" and index is not now and draft.chance(0.6):
                index.before, index.after = draft.pick([(1, 1), (1, 1), (1, 0), (0, 2)])
        states = [
            State(each.sort, lambda at, each=each: self._past(clock, each, now, at)) for each in members
        ]
        states += [
            State(each.sort, lambda at, each=each: terms.read(each, at.without(now), {each.time: now.name}))
            for each in ready
        ]
        scope = scope.carrying(*states)
        body = terms.operation(member.sort, scope) + (self._filter(scope) if draft.chance(0.06) else "")
        declared = self._declared(member) if not clock.tight and draft.chance(0.3) else ""
        steps = {member.time: clock.steps(now.name)}
        is_overlaid = scope.indices[-1] is not now and clock.start != "background" and draft.chance(0.15)
        if is_overlaid and clock.start == "guard":
            # A range would be inferred from the overlay too, which is shorter.
            is_overlaid = not re.search(r"\[[\w, ]+\]\(", body)
            scope.indices[-1].misled = True
        self._clause(member.name, scope, body, steps, declared)
        if is_overlaid:
            self._clause(member.name, scope, terms.operation(member.sort, scope), steps | self._part(scope))

    def _past(self, clock, member, now, scope):
        """A read of earlier steps."""
        draft, terms, t = self.draft, self.terms, now.name
        has_room = len(scope.indices) < 4 and member.sort != Sort.BOOLEAN
        far = clock.reach != "1"
        way = draft.weighted(
            {"last": 14, "reach": 14 * far, "data": 2 * far, "window": 4 * far * has_room, "all": has_room}
        )
        if way in ("last", "reach", "data"):
            distance = "1" if way == "last" else clock.reach
            if way == "data":
                distance = f"(1 + mod({terms.input_read(Sort.INTEGER, Scope((now,)))}, {clock.reach}))"
            subscript, guards = clock.back(t, distance)
            return terms.read(member, scope.without(now), {member.time: subscript}, guards)
        k = scope.new_index(clock.reach if way == "window" else clock.axis)
        inner = replace(scope.over(k), depth=-1)
        draft.work[tuple(index.axis for index in inner.indices)] += 1
        subscript, guards = clock.back(t, f"({k.name} + 1)") if way == "window" else (k.name, [])
        span = f"{k.name} in {f'0..{clock.reach}' if way == 'window' else clock.earlier(t)}"
        cell = terms.read(member, inner, {member.time: subscript}, guards)
        if member.sort == Sort.GRID:
            return f"max(max[{span}]({cell}), -4.0)"
        total = f"sum[{span}]({terms.input_read(member.sort, Scope((k,)))} * {cell})"
        return f"({total} / {k.axis})" if member.sort == Sort.REAL else total

    def _drive(self, sort, scope):
        """A term that reads no state and, more often than not, has no loop."""
        return self.terms.term(sort, replace(scope, depth=self.draft.pick([0, 0, 1]), damped=True))

    def linear(self):
        """One or two states that are linear in their last steps, as a scan needs."""
        draft, terms = self.draft, self.terms
        time, *batch = draft.some(draft.axes, draft.pick([1, 1, 2]))
        clock = self._clock(time, ["1", "1", "2"], {"before": 5, "first": 2, "guard": 1})
        sort = draft.pick([Sort.REAL, Sort.REAL, Sort.INTEGER, Sort.GRID])
        members = [
            Array(draft.name("h"), (*batch, time), sort, tight=clock.tight, time=len(batch))
            for _ in range(1 if sort == Sort.GRID else draft.pick([1, 1, 2]))
        ]
        for member in members:
            if clock.start != "guard":
                self._edge(member, {member.time: clock.base}, 0)
            scope = Scope(depth=0).over_new(member.axes)
            *rest, t = (index.name for index in scope.indices)
            cells = []
            for distance in draft.some(["1", clock.reach], draft.pick([1, 2])):
                step, guards = clock.back(t, distance)
                cells.append(terms.read(draft.pick(members), scope, dict(enumerate([*rest, step])), guards))
            drive = self._drive(sort, scope)
            if sort == Sort.GRID:
                body = f"{draft.pick(['min', 'max'])}({cells[0]}, {drive})"
            else:
                gains = ["3", "(-1)"] if sort == Sort.INTEGER else ["0.45", "(-0.3)"]
                if draft.chance(0.4):
                    gains[0] += f" * {terms.input_read(sort, scope)}"
                body = " + ".join(
                    [*(f"{gain} * {cell}" for gain, cell in zip(gains, cells, strict=False)), drive]
                )
            if draft.chance(0.2):
                body = f"if {terms.condition(scope)} {{ {self._drive(sort, scope)} }} else {{ {body} }}"
            self._clause(member.name, scope, body, {member.time: clock.steps(t)})
        for member in members:
            draft.define(member)
        draft.scanned = None if batch else time

    def stencil(self):
        """Fields that read the rows beside them: at the last steps or, of an earlier field, at this one."""
        draft = self.draft
        time, row = draft.some(draft.axes, 2)
        axes = (time, row, *draft.some(draft.axes, draft.pick([0, 0, 1])))
        sort, reach = draft.pick([Sort.REAL, Sort.REAL, Sort.INTEGER]), draft.pick([1, 1, 2])
        reach = 1 if row in ("3", "4") else reach
        members = [Array(draft.name("u"), axes, sort, time=0) for _ in range(draft.pick([1, 1, 2, 3]))]
        for number, member in enumerate(members):
            self._edge(member, {0: lambda t: f"{t} in -2..{time}"}, 0)
            scope = Scope(depth=draft.pick([1, 1, 2]), damped=True).over_new(axes)
            now, across = scope.indices[:2]
            across.before, across.after = draft.pick([(reach, reach), (reach, 0), (0, reach), (1, reach)])
            sources = [(each, -draft.pick([1, 1, 2])) for each in members] + [
                (each, 0) for each in members[:number]
            ]

            def neighbour(at, sources=sources, now=now, across=across):
                source, back = draft.pick(sources)
                aside = draft.pick([-across.before, across.after, 0])
                fixed = {0: shifted(now.name, back), 1: shifted(across.name, aside)}
                return self.terms.read(source, at.without(now, across), fixed)

            scope = scope.carrying(State(sort, neighbour))
            one, other = self.terms.term(sort, scope), neighbour(scope)
            body = f"0.5 * {one} - 0.4 * {other}" if sort == Sort.REAL else f"{one} - {other}"
            self._clause(member.name, scope, body, {0: now.ranged()})
        for member in members:
            draft.define(member)

    def table(self):
        """Families that step along two axes, as an alignment does, perhaps only in a band or a triangle."""
        draft = self.draft
        row, column = draft.pick(draft.axes), draft.pick(draft.axes)
        clocks = [self._clock(axis, ["1"], {"before": 5, "guard": 1}) for axis in (row, column)]
        batch = draft.some([axis for axis in draft.axes if axis not in (row, column)], draft.pick([0, 1]))
        first = draft.pick([0, len(batch)])
        axes = (*batch[:first], row, column, *batch[first:])
        sort, tight = draft.weighted(_SORTS), all(clock.tight for clock in clocks)
        members = [
            Array(draft.name("d"), axes, sort, tight=tight, time=first) for _ in range(draft.pick([1, 1, 2]))
        ]
        for n, member in enumerate(members):
            self._table_member(clocks, member, members, members[:n])
        for member in members:
            draft.define(member)

    def _table_member(self, clocks, member, members, ready):
        draft, terms, first = self.draft, self.terms, member.time

        def with_edge(clock):
            edge = int(clock.start == "before")
            ends = (0, shifted(clock.axis, edge)) if clock.backwards else (-edge, clock.axis)
            return lambda t: f"{t} in {ends[0]}..{ends[1]}"

        rows, columns = clocks
        is_part = draft.chance(0.25)
        if is_part:
            self._edge(member, {first: with_edge(rows), first + 1: with_edge(columns)}, 0)
        if not is_part and rows.start == "before":
            self._edge(member, {first: rows.base, first + 1: with_edge(columns)}, 0)
        if not is_part and columns.start == "before":
            self._edge(member, {first + 1: columns.base}, draft.pick([0, 1]))
        scope = self._scope(member.axes, damped=True)
        i, j = (index.name for index in scope.indices[first : first + 2])

        def neighbour(at, each):
            (above, in_rows), (left, in_columns) = rows.back(i, "1"), columns.back(j, "1")
            ahead = (
                (f"{j} - 1", f"{j} > 0") if columns.backwards else (f"{j} + 1", f"{j} + 1 < {columns.axis}")
            )
            cells = [(above, j, in_rows), (i, left, in_columns), (above, left, in_rows + in_columns)] * 3
            cells += [(above, ahead[0], [*in_rows, ahead[1]])] + [(i, j, [])] * 6 * (each in ready)
            down, across, guards = draft.pick(cells)
            return terms.read(each, at, {first: down, first + 1: across}, guards)

        scope = scope.carrying(
            *(State(each.sort, lambda at, each=each: neighbour(at, each)) for each in members)
        )
        parts = [terms.term(member.sort, scope.deeper()) for _ in range(draft.pick([2, 3]))]
        if member.sort == Sort.BOOLEAN:
            body = f"({parts[0]} != {parts[1]})"
        else:
            body = (
                f"{draft.pick(['min', 'max'])}({', '.join(parts)}) + {terms.leaf(member.sort, scope.aside())}"
            )
        slots = {first: rows.steps(i), first + 1: columns.steps(j)}
        if is_part:
            n = columns.axis
            span = draft.pick([f"max(0, {i} - 2)..min({n}, {i} + 3)", f"{i}..{n}", f"0..min({n}, {i} + 1)"])
            slots[first + 1] = f"{j} in rev({span})" if columns.backwards else f"{j} in {span}"
        self._clause(member.name, scope, body, slots)

    def cascade(self):
        """Sections in a row: each has a state, and is driven by the one before at the same step."""
        draft, terms = self.draft, self.terms
        time, sections, *batch = draft.some(draft.axes, draft.pick([2, 2, 3]))
        sort, v, z = draft.pick([Sort.REAL, Sort.REAL, Sort.INTEGER]), draft.name("v"), draft.name("z")
        scope = Scope(depth=0).over_new((*batch, sections, time))
        *rest, s, t = scope.indices
        here, ranges = [index.name for index in rest], [index.ranged() for index in rest]
        clock = Clock(time, draft.chance(0.2), "1", "before")

        def gain():
            if sort == Sort.INTEGER:
                return draft.pick(["3", "(-1)", terms.input_read(sort, Scope((s,)))])
            return f"0.45 * {terms.factor(Scope((*rest, s), depth=0))}"

        passed = subscripted(v, [*here, f"{s.name} - 1", t.name])
        state = subscripted(z, [*here, s.name, clock.back(t.name, "1")[0]])
        fed_back = draft.pick([state, subscripted(v, [*here, s.name, t.name])])
        slots = [*ranges, s.ranged(), clock.steps(t.name)]
        first_slots = [*ranges, s.ranged(), clock.base(t.name)]
        output, update = f"{gain()} * {passed} + {state}", f"{gain()} * {passed} - {gain()} * {fed_back}"
        if sort == Sort.REAL and draft.chance(0.2):
            output = draft.pick(["clamp({}, -1.0, 1.0)", "max({}, -0.5)"]).format(output)
        if draft.chance(0.4):
            delayed = draft.name("z")
            update += f" + {gain()} * {gain()} * {state.replace(z, delayed, 1)}"
            draft.lines += [
                self._line(delayed, first_slots, terms.leaf(sort, scope.without(t))),
                self._line(delayed, slots, f"{gain()} * {draft.pick([passed, fed_back])}"),
            ]
        draft.lines += [
            self._line(v, [*ranges, "-1", t.ranged()], self._drive(sort, scope.without(s))),
            self._line(z, first_slots, terms.leaf(sort, scope.without(t))),
            self._line(v, slots, output),
            self._line(z, slots, update),
        ]
        draft.work[*batch, sections, time] += 8
        if draft.chance(0.2):
            draft.define(Array(z, (*batch, sections, time), sort, tight=clock.tight, time=len(batch) + 1))
        draft.define(Array(v, (*batch, sections, time), sort, time=len(batch)))

    def band(self):
        """A table that is constant away from its diagonal, by a range or by a condition."""
        draft, terms = self.draft, self.terms
        rows, columns, name = draft.pick(draft.axes), draft.pick(draft.axes), draft.name("d")
        sort, width = draft.pick([Sort.GRID, Sort.INTEGER]), draft.pick(["1", "2", "9", LAG])
        scope = Scope(depth=0).over_new((rows, columns))
        i, j = (index.name for index in scope.indices)
        far = "1000" if sort == Sort.INTEGER else draft.pick(["inf", "64.0"])
        cells = [f"{name}[{i} - 1, {j}]", f"{name}[{i}, {j} - 1]", f"{name}[{i} - 1, {j} - 1]"]
        body = f"min({', '.join(draft.some(cells, draft.pick([2, 3, 3])))}) + {terms.leaf(sort, scope)}"
        span = f"max(0, {i} - {width})..min({columns}, {i} + {width} + 1)"
        if draft.chance(0.5):
            span, body = f"0..{columns}", f"if abs({i} - {j}) <= {width} {{ {body} }} else {{ {far} }}"
        draft.lines += [
            self._line(name, [f"{i} in -1..{rows}", f"{j} in -1..{columns}"], far),
            self._line(name, ["-1", "-1"], terms.literal(sort)),
            self._line(name, [f"{i} in 0..{rows}", f"{j} in {span}"], body),
        ]
        draft.work[rows, columns] += 4
        draft.define(Array(name, (rows, columns), sort, time=0))

    def alignment(self):
        """A table with plain edges and a light cell, which is what anti-diagonals take."""
        draft, terms = self.draft, self.terms
        rows, columns = (draft.pick(draft.axes[:3]) for _ in range(2))
        array = Array(draft.name("d"), (rows, columns), draft.pick([Sort.GRID, Sort.INTEGER]), time=0)
        self._edge(array, {0: lambda _: "-1", 1: lambda j: f"{j} in -1..{columns}"}, 0)
        self._edge(array, {1: lambda _: "-1"}, 0)
        scope = Scope(depth=0).over_new(array.axes)
        i, j = (index.name for index in scope.indices)
        down, across = (terms.input_read(array.sort, Scope((index,))) for index in scope.indices)
        cost = draft.pick(
            [f"abs({down} - {across})", f"({down} != {across})", terms.input_read(array.sort, scope)]
        )
        above, left, corner = (
            f"{array.name}[{at}]" for at in (f"{i} - 1, {j}", f"{i}, {j} - 1", f"{i} - 1, {j} - 1")
        )
        parts = [
            f"{left} + {terms.literal(array.sort)}",
            *draft.some([above, f"{corner} + {cost}"], draft.pick([1, 2, 2])),
        ]
        body = f"{draft.pick(['min', 'max'])}({', '.join(parts)}) - {cost}"
        draft.lines.append(self._line(array.name, [index.ranged() for index in scope.indices], body))
        draft.work[array.axes] += 4
        draft.define(array)

    def layer(self):
        """A state that is multiplied by a matrix, and driven by another product."""
        draft = self.draft
        time, width, *batch = draft.some(draft.axes, draft.pick([2, 3]))
        member = Array(draft.name("h"), (time, *batch, width), Sort.REAL, time=0)
        self._edge(member, {0: lambda _: "-1"}, 0)
        scope = Scope().over_new((*member.axes, draft.pick(draft.axes), width))
        t, *rest, j, k, m = scope.indices

        def matrix(*indices):
            pair = draft.some(indices, 2)
            return self.terms.read_at(draft.new_input(Sort.REAL, [each.axis for each in pair]), pair)

        given = self.terms.read_at(draft.new_input(Sort.REAL, [i.axis for i in (t, *rest, k)]), (t, *rest, k))
        last = subscripted(member.name, [f"{t.name} - 1", *(index.name for index in (*rest, m))])
        mixed = f"sum[{m.ranged()}]({matrix(j, m)} * {last}) / ({width} + 1)"
        body = f"tanh(0.125 * sum[{k.ranged()}]({matrix(j, k)} * {given}) + {mixed})"
        draft.lines.append(self._line(member.name, [index.ranged() for index in (t, *rest, j)], body))
        draft.work.update({(*member.axes, index.axis): 2 for index in (k, m)})
        draft.define(member)

    def knapsack(self):
        """Each row reads the one before at a distance that comes from data."""
        draft, terms = self.draft, self.terms
        items, room = draft.some(draft.axes, 2)
        member = Array(draft.name("h"), (items, room), draft.pick([Sort.GRID, Sort.INTEGER]), time=0)
        self._edge(member, {0: lambda _: "-1"}, 0)
        scope = Scope(depth=0).over_new(member.axes)
        i, c = (index.name for index in scope.indices)
        weight = f"{draft.new_key([items], room)}[{i}]"
        sign, fits = draft.pick(
            [("-", f"{weight} <= {c}"), ("-", f"{c} - {weight} >= 0"), ("+", f"{c} + {weight} < {room}")]
        )
        left = f"{member.name}[{i} - 1, {c}]"
        taken = f"{member.name}[{i} - 1, {c} {sign} {weight}] + {terms.leaf(member.sort, scope)}"
        slots = [index.ranged() for index in scope.indices]
        body = f"if {fits} {{ max({left}, {taken}) }} else {{ {left} }}"
        draft.lines.append(self._line(member.name, slots, body))
        draft.work[member.axes] += 4
        draft.define(member)

    def histogram(self):
        """A sum whose terms say which cell they belong to."""
        draft = self.draft
        bins, items, *batch = draft.some(draft.axes, draft.pick([2, 2, 3]))
        array = Array(draft.name("y"), (*batch, bins), draft.pick([Sort.REAL, Sort.GRID, Sort.INTEGER]))
        scope = Scope(depth=draft.pick([0, 1]), damped=True).over_new((*array.axes, items))
        *rest, k, i = scope.indices
        keyed = [*draft.some(rest, draft.pick([0, 1])), i]
        key = subscripted(draft.new_key([each.axis for each in keyed], bins), [each.name for each in keyed])
        term = self.terms.term(array.sort, scope.without(k))
        body = f"sum[{i.ranged()}]({term}) where {key} == {k.name}"
        if draft.chance(0.4):
            body = f"sum[{i.ranged()}](if {k.name} == {key} {{ {term} }} else {{ 0 }})"
        draft.lines.append(self._line(array.name, [index.ranged() for index in (*rest, k)], body))
        draft.work[*array.axes, items] += 2
        draft.define(array)

    def windowed(self):
        """A reduction over the positions near each, which a filter picks out."""
        draft = self.draft
        axis, *batch = draft.some(draft.axes, draft.pick([1, 2]))
        array = Array(draft.name("y"), (*batch, axis), draft.pick([Sort.GRID, Sort.INTEGER]))
        scope = Scope(depth=draft.pick([0, 1])).over_new((*array.axes, axis))
        *outer, t, k = scope.indices
        reach, term = draft.pick(["2", "8", LAG]), self.terms.term(array.sort, scope.without(t))
        near = draft.pick([f"{k.name} >= {t.name} - {reach}", f"{t.name} - {k.name} < {reach}"])
        body = f"{draft.pick(['sum', 'max', 'min'])}[{k.name} in 0..={t.name}]({term}) where {near}"
        draft.lines.append(self._line(array.name, [index.ranged() for index in (*outer, t)], body))
        draft.work[*array.axes, axis] += 1
        draft.define(array)

    def reading_ahead(self):
        """A recurrence that reads the next steps of a family which is too costly to compute twice."""
        draft = self.draft
        time, *batch = draft.some(draft.axes, draft.pick([1, 2]))
        source = Array(draft.name("y"), (time, *batch), Sort.REAL)
        scope = self._scope(source.axes)
        self._clause(
            source.name,
            scope,
            f"tanh(sin({self.terms.input_read(Sort.REAL, scope)}) + {scope.indices[0].name})",
        )
        member = Array(draft.name("h"), source.axes, Sort.REAL, tight=False, time=0)
        clock = Clock(time, draft.chance(0.3), "1", "before")
        self._edge(member, {0: clock.base}, 0)
        t, *rest = Scope().over_new(member.axes).indices
        here, lead = [index.name for index in rest], draft.pick([1, 2])
        ahead, is_there = (f"{t.name} + {lead}", f"{t.name} + {lead} < {time}")
        if clock.backwards:
            ahead, is_there = f"{t.name} - {lead}", f"{t.name} >= {lead}"
        last, now, then = (
            subscripted(array.name, [step, *here])
            for array, step in ((member, clock.back(t.name, "1")[0]), (source, t.name), (source, ahead))
        )
        body = f"0.5 * {last} * {now} + (if {is_there} {{ {then} }} else {{ 0.0 }})"
        draft.lines.append(self._line(member.name, [clock.steps(t.name), *(i.ranged() for i in rest)], body))
        draft.define(member)

    def folded(self):
        """A state of two fields, stepped by a lambda that a general `scan` calls."""
        draft, terms = self.draft, self.terms
        scan, name, axis = draft.name("scan"), draft.name("s"), draft.pick(draft.axes)
        clauses = "let s[-1] = start; let s[t in 0..steps] = cell(s[t - 1], t)"
        draft.functions.append(f"fn {scan}(cell, start, steps) {{ {clauses}; s }}")
        outer = Scope(depth=1).over_new(draft.some([a for a in draft.axes if a != axis], draft.pick([0, 1])))
        sorts = [draft.weighted(_SORTS) for _ in range(2)]
        start = ", ".join(terms.term(sort, outer) for sort in sorts)
        t = outer.new_index(axis)
        states = [State(sort, lambda _, n=n: f"pair.{n}") for n, sort in enumerate(sorts)]
        inner = replace(outer.over(t).carrying(*states), damped=True, depth=draft.pick([1, 2]))
        step = ", ".join(terms.operation(sort, inner) for sort in sorts)
        slots = [index.ranged() for index in outer.indices]
        draft.lines.append(self._line(name, slots, f"{scan}(|pair, {t.name}| ({step}), ({start}), {axis})"))
        axes = tuple(index.axis for index in inner.indices)
        for n, sort in enumerate(sorts):
            draft.lines.append(f"let {name}_{n} = {name}.{n};")
            draft.define(Array(f"{name}_{n}", axes, sort, time=len(axes) - 1))

    def vector_cell(self):
        """A state that is a vector, stepped by a block with families of its own."""
        draft, terms = self.draft, self.terms
        time, *batch = draft.some(draft.axes, draft.pick([1, 2]))
        width, sort = draft.pick(draft.axes), draft.weighted(_SORTS)
        member = Array(draft.name("h"), (time, *batch, width), sort, time=0)
        self._edge(member, {0: lambda _: "-1"}, 0)
        outer = Scope(depth=draft.pick([1, 2]), damped=True).over_new(member.axes[:-1])
        now, *rest = [index.name for index in outer.indices]
        vectors = [Array(draft.name("z"), (width,), sort)]
        statements = [f"let {vectors[0].name} = {subscripted(member.name, [f'{now} - 1', *rest])}"]
        for _ in range(draft.pick([1, 2])):
            j = outer.new_index(width)
            states = [State(sort, lambda at, each=each: terms.read(each, at)) for each in vectors]
            body = terms.term(sort, outer.over(j).carrying(*states))
            vectors.append(Array(draft.name("z"), (width,), sort))
            statements.append(f"let {vectors[-1].name}[{j.ranged()}] = {body}")
        block = f"{{ {'; '.join(statements)}; {vectors[-1].name} }}"
        draft.lines.append(self._line(member.name, [index.ranged() for index in outer.indices], block))
        draft.define(member)

    def stopping(self):
        """A recurrence with `until`. Its condition stays true once it holds, so a plain `if` can stand in."""
        draft, terms = self.draft, self.terms
        is_far, sort, name = (
            draft.chance(0.5),
            draft.pick([Sort.REAL, Sort.GRID, Sort.INTEGER]),
            draft.name("h"),
        )
        time, *others = draft.some(draft.axes, draft.pick([1, 2, 2, 3]))
        member = Array(name, (time, *others), sort)
        self._edge(member, {0: lambda _: "0"})
        outer = self._scope(member.axes, damped=True)
        now, *rest = outer.indices
        t, here = now.name, [index.name for index in rest]
        joint = bool(rest) and draft.chance(0.4)

        def previous(at):
            fixed = dict(enumerate([f"{t} - 1", *(here[:-1] if joint else here)]))
            return terms.read(member, at.without(now), fixed)

        scope = outer.carrying(State(sort, previous))
        body = terms.operation(sort, scope.without(now) if is_far else scope)
        if f"{name}[" not in body:
            # Only a recurrence can be stopped.
            body = f"max({body}, {subscripted(name, [f'{t} - 1', *here])})"
        test = {Sort.REAL: "abs({}) < 0.3137", Sort.GRID: "{} >= 0.5", Sort.INTEGER: "mod({}, 5) == 0"}[sort]
        over = draft.pick(["all", "any"])

        def stops(step):
            met = test.format(subscripted(name, [step, *here[:-1], "e"] if joint else [step, *here]))
            met = f"{over}[e in 0..{others[-1]}]({met})" if joint else met
            return f"{met} || {step} >= {_LAST_MOVING_STEP}" if is_far else met

        ranges = [index.ranged() for index in rest]
        end, near_end = (_FAR_STEP, _LAST_MOVING_STEP + 2) if is_far else (time, time)
        kept = subscripted(name, [f"{t} - 1", *here])
        self._respelled(
            f"let {subscripted(name, [f'{t} in 1..{end}', *ranges])} = {body} until {stops(t)};",
            f"let {subscripted(name, [f'{t} in 1..{near_end}', *ranges])} = "
            f"if {stops(f'{t} - 1')} {{ {kept} }} else {{ {body} }};",
        )
        if is_far:
            self._respelled(
                f"let {name}_end = {name}[{end - 1}];", f"let {name}_end = {name}[{near_end - 1}];"
            )
            draft.work[(str(10 * _LAST_MOVING_STEP), *others)] += 4
            draft.define(Array(f"{name}_end", tuple(others), sort))
        else:
            draft.define(replace(member, tight=False, time=0))

    def _respelled(self, line, without_until):
        self.draft.lines.append(line)
        self.draft.respelled[line] = without_until

    def _operand(self):
        """A float array of exactly the extent that its axes say."""
        draft = self.draft
        known = [
            a for a in draft.arrays if a.sort == Sort.REAL and a.tight and a.axes and a.axes[-1] in draft.axes
        ]
        if known and draft.chance(0.7):
            array = draft.pick(known)
        else:
            array = draft.new_input(Sort.REAL, draft.some(draft.axes, draft.pick([1, 2, 3])))
        draft.note_read(array)
        draft.work[array.axes] += 4
        return array

    def any_rank(self):
        """A function that runs along the first or last axis of an array of any rank."""
        draft, array = self.draft, self._operand()
        function, name, last = draft.name("along"), draft.name("y"), draft.chance(0.5)
        at = "..rest, {}" if last else "{}, ..rest"
        previous = State(Sort.REAL, lambda _: f"s[{at.format('t - 1')}]")
        step = self.terms.operation(Sort.REAL, Scope(depth=1, closed=True).carrying(previous))
        draft.functions.append(
            f"fn {function}(x: [{_DECLARED[Sort.REAL]}; {at.format('L')}]) {{ let s[{at.format(-1)}] = 0.0; "
            f"let s[{at.format('t in 0..L')}] = {step} + 0.25 * x[{at.format('t')}]; s }}"
        )
        draft.lines.append(f"let {name} = {function}({array.name});")
        draft.define(Array(name, array.axes, Sort.REAL, time=len(array.axes) - 1 if last else 0))

    def whole_arrays(self):
        draft, array = self.draft, self._operand()
        name = draft.name("y")
        forms = ["tanh({0}) * {0}", "0.5 * {0} + 1", "max({0}, 0) - sin({0})", "{0} / (1 + {0} * {0})"]
        draft.lines.append(f"let {name} = {draft.pick(forms).format(array.name)};")
        draft.define(Array(name, array.axes, Sort.REAL))

    def observation(self, array):
        """An expression that shows the array, or the part of it that a caller might want."""
        draft, terms = self.draft, self.terms
        ways = {
            "whole": 5,
            "last": 5,
            "near the end": 2,
            "fixed": 1,
            "reversed": 1,
            "reduced": 2,
            "relative": 1,
        }
        way = draft.weighted(ways) if array.axes else "whole"
        if way == "whole":
            return array.name
        position = draft.pick(range(len(array.axes))) if array.time is None else array.time
        scope = Scope().over_new(array.axes)
        t, n = scope.indices[position].name, array.axes[position]
        slots = [index.ranged() for index in scope.indices]
        draft.work[array.axes] += 1

        def at(step):
            return subscripted(
                array.name, [step if index.name == t else index.name for index in scope.indices]
            )

        if way == "reversed":
            body = at(f"{n} - 1 - {t}")
        elif way == "relative":
            body = f"{at(t)} {'!=' if array.sort == Sort.BOOLEAN else '-'} {at(f'{n} - 1')}"
        elif way == "reduced":
            reducers = {Sort.REAL: ["sum", "max", "logsumexp"], Sort.BOOLEAN: ["any", "all"]}
            reducer = draft.pick(reducers.get(array.sort, ["sum", "min", "max", "argmax"]))
            body = f"{reducer}[{slots.pop(position)}]({at(t)})"
        else:
            steps = {"last": 1, "near the end": draft.pick([2, 3]), "fixed": draft.pick([1, 2, 3])}[way]
            body = at(str(steps - 1) if way == "fixed" else f"{n} - {steps}")
            if draft.chance(0.4 if way == "last" else 0.7):
                body = f"if {n} >= {steps} {{ {body} }} else {{ {terms.literal(array.sort)} }}"
            del slots[position]
        name = draft.name("out")
        draft.lines.append(self._line(name, slots, body))
        return name
