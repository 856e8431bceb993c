"""Expressions of each sort, as source text. `Scope` says what keeps the floats tame."""

from dataclasses import replace

from tests.differential.draft import Scope, Sort, State, shifted, subscripted

_MOST_INDICES = 4
_LITERALS = {
    Sort.REAL: ("0.3", "1.0", "-0.7", "0.0"),
    Sort.GRID: ("0.5", "0.0", "-0.25", "1.0"),
    Sort.INTEGER: ("1", "0", "2", "3", "7"),
    Sort.BOOLEAN: ("true", "false"),
}

# In a template, `s` is an operand that carries the states, `e` one that does not, `u` a factor within
# -1..1, `g` a grid float, `n` an integer and `c` a condition. Each mention is a new expression.
_SHARED = {
    "({s} + {e})": 6,
    "({e} - {s})": 2,
    "max({s}, {s})": 2,
    "min({s}, {e})": 2,
    "abs({s})": 1,
    "(-{s})": 1,
}
_TEMPLATES = {
    Sort.REAL: {
        **_SHARED,
        "({u} * {s})": 3,
        "({u} * {s} + {e})": 8,
        "(0.5 * {s} + 0.4 * {s})": 5,
        "({s} / (2.0 + {u}))": 1,
        "tanh({s})": 3,
        "sin({s})": 1,
        "erf(0.5 * {s})": 1,
        "softplus({s})": 1,
        "exp(-abs({s}))": 1,
        "log1p(abs({s}))": 1,
        "sqrt(1.0 + {s} ** 2)": 1,
        "logaddexp({s}, {e})": 1,
        "clamp({s}, -0.5, 2)": 1,
        "(sigmoid({s}) * tanh(0.5 * {s}))": 2,
        "({s} + 0.25 * (mod({n}, 5) as i32))": 1,
        "({s} * {c})": 1,
        '({{ assert(!isnan({g}), "a gap"); {s} }})': 1,
    },
    Sort.GRID: {**_SHARED, "max({s} + {e}, {s}, {e})": 3, "floor({s})": 1, "({s} + sign({g}))": 1},
    Sort.INTEGER: {
        **_SHARED,
        "({s} + {s})": 3,
        "({s} * {e})": 3,
        "({s} / (1 + mod({e}, 5)))": 1,
        "({s} / (mod({e}, 23) - 13))": 1,
        "({s} % 7)": 1,
        "mod({s}, 11)": 2,
        "bitxor({s}, {e})": 1,
        "bitand({s}, {e})": 1,
        "shl({s}, mod({e}, 9))": 1,
        "shr({s}, 2)": 1,
        "({s} + {c})": 2,
        "({s} + ({g} * 4) as i32)": 1,
        "({s} as i32 as i8)": 1,
        "({s} as i32 as u8)": 1,
        "({s} as i32 as i16)": 1,
        "({s} as i64)": 1,
    },
    Sort.BOOLEAN: {
        "({g} < {g})": 4,
        "({g} >= 0.25)": 3,
        "({g} == {g})": 1,
        "({n} <= {n})": 2,
        "(mod({n}, 3) != 0)": 2,
        "({s} && {e})": 2,
        "({e} || {s})": 2,
        "({s} != {e})": 1,
        "(!{s})": 1,
        "isnan({g})": 1,
    },
}
_REDUCERS = {
    Sort.REAL: ("sum", "sum", "sum", "max", "min", "logsumexp", "prod"),
    Sort.GRID: ("max", "min", "sum"),
    Sort.INTEGER: ("sum", "prod", "max", "min", "argmax", "argmin"),
    Sort.BOOLEAN: ("any", "all"),
}


class _Holes(dict):
    def __getitem__(self, letter):
        return super().__getitem__(letter)()


class Terms:
    def __init__(self, draft):
        self.draft = draft

    def literal(self, sort):
        text = self.draft.pick(_LITERALS[sort])
        return f"({text})" if text.startswith("-") else text

    def term(self, sort, scope):
        if scope.depth <= 0:
            return self.leaf(sort, scope)
        has_room = not scope.closed and len(scope.indices) < _MOST_INDICES
        forms = {
            self.operation: 22,
            self.leaf: 4,
            self.branch: 4,
            self.named: 2,
            self.called: 2,
            self.reduction: 4 * has_room,
            self.contraction: 4 * (has_room and sort != Sort.BOOLEAN),
            self.nested_recurrence: 1 * has_room,
        }
        return self.draft.weighted(forms)(sort, scope)

    def operation(self, sort, scope):
        holes = _Holes(
            s=lambda: self.term(sort, scope.deeper()),
            e=lambda: self.term(sort, scope.aside()),
            u=lambda: self.factor(scope.aside()),
            g=lambda: self.term(Sort.GRID, scope.aside()),
            n=lambda: self.term(Sort.INTEGER, scope.aside()),
            c=lambda: self.condition(scope.aside()),
        )
        return self.draft.weighted(_TEMPLATES[sort]).format_map(holes)

    def factor(self, scope):
        """A float within -1..1."""
        way = self.draft.weighted({"literal": 2, "input": 5 * (not scope.closed), "squashed": 2})
        if way == "input":
            return self.input_read(Sort.REAL, scope)
        if way == "squashed":
            return f"{self.draft.pick(['tanh', 'sigmoid', 'cos'])}({self.term(Sort.REAL, scope.aside())})"
        return self.draft.pick(["0.5", "0.9", "(-0.6)"])

    def condition(self, scope):
        if not scope.indices or self.draft.chance(0.55):
            return self.term(Sort.BOOLEAN, replace(scope, depth=1, live=False))
        index, other = self.draft.pick(scope.indices), self.draft.pick(scope.indices)
        i, j, n = index.name, other.name, index.axis
        affine = [f"{i} > 0", f"{i} == 1", f"{i} + 2 < {n}", f"2 * {i} >= {n}", f"{i} % 2 == 0", f"{n} > 2"]
        related = [f"{i} <= {j}", f"{i} != {j}", f"{i} == {j}", f"abs({i} - {j}) < 2"]
        return f"({self.draft.pick(affine if index is other else related)})"

    def branch(self, sort, scope):
        condition = self.condition(scope.aside())
        taken, other = (
            self.term(sort, scope.deeper()),
            self.term(sort, self.draft.pick([scope.deeper(), scope.aside()])),
        )
        return f"(if {condition} {{ {taken} }} else {{ {other} }})"

    def _function_of(self, name, sort, scope):
        return self.operation(sort, scope.carrying(State(sort, lambda _: name)))

    def named(self, sort, scope):
        name, value = self.draft.name("v"), self.term(sort, scope.deeper())
        body = self._function_of(name, sort, scope.deeper())
        if self.draft.chance(0.3):
            spare = self.leaf(Sort.INTEGER, scope.aside())
            return f"({{ let ({name}, {self.draft.name('v')}) = ({value}, {spare}); {body} }})"
        return f"({{ let {name} = {value}; {body} }})"

    def called(self, sort, scope):
        draft = self.draft
        name, value = draft.name("v"), self.term(sort, scope.deeper())
        way = draft.pick(["function", "function", "lambda", "list"])
        if way == "function":
            function, body = draft.name("f"), self._function_of(name, sort, Scope(depth=1, closed=True))
            draft.functions.append(
                f"fn {function}({name}, keep = false) {{ if keep {{ {name} }} else {{ {body} }} }}"
            )
            calls = [f"{function}({value})", f"({value} |> {function})", f"{function}({value}, keep = true)"]
            return draft.pick(calls)
        function = draft.name("f")
        first = f"|{name}| {self._function_of(name, sort, scope.deeper())}"
        if way == "lambda":
            return f"({{ let {function} = {first}; {function}({value}) }})"
        second = f"|{name}| {self._function_of(name, sort, scope.deeper())}"
        which = f"mod({self.leaf(Sort.INTEGER, scope.aside())}, 2)"
        return f"({{ let {function} = [{first}, {second}]; {function}[{which}]({value}) }})"

    def nested_recurrence(self, sort, scope):
        name, index = self.draft.name("g"), scope.new_index(self.draft.pick(self.draft.axes))
        start = self.term(sort, scope.deeper())
        previous = State(sort, lambda _: f"{name}[{index.name} - 1]")
        step = self.operation(sort, replace(scope.deeper().over(index).carrying(previous), damped=True))
        clauses = f"let {name}[-1] = {start}; let {name}[{index.ranged()}] = {step}"
        return self._damped(f"({{ {clauses}; {name}[{index.axis} - 1] }})", sort, scope)

    def _damped(self, text, sort, scope):
        return f"(0.125 * {text})" if scope.damped and sort == Sort.REAL else text

    def reduction(self, sort, scope, filtered=False):
        """With `filtered`, the text is the whole body of a clause and ends in a `where`."""
        draft = self.draft
        reducer = draft.pick(_REDUCERS[sort])
        if scope.live and (sort, reducer) in ((Sort.GRID, "sum"), (Sort.REAL, "prod")):
            reducer = "max"
        finds = reducer.startswith("arg")
        axes = [draft.pick(draft.axes)]
        if not finds and len(scope.indices) + 1 < _MOST_INDICES and draft.chance(0.15):
            axes.append(draft.pick(draft.axes))
        inner = replace(scope.deeper().over_new(axes), damped=scope.damped or reducer == "sum")
        if reducer == "prod" and sort == Sort.REAL:
            body = self.factor(inner)
        else:
            body = self.term(draft.pick([Sort.GRID, Sort.INTEGER]) if finds else sort, inner)
        where = f" where {self.condition(inner.aside())}" if filtered and not finds else ""
        slots = [draft.slot(index) for index in inner.indices[len(scope.indices) :]]
        last = inner.indices[-1]
        outer = [index.name for index in inner.indices[:-1] if index.axis == last.axis]
        is_part = bool(outer) and draft.chance(0.5)
        if is_part:
            i, n = draft.pick(outer), last.axis
            parts = [f"0..={i}", f"{i}..{n}", f"max(0, {i} - 2)..={i}"] + [f"0..{i}"] * (not finds)
            slots[-1] = f"{last.name} in {draft.pick(parts)}"
        text = f"{reducer}[{', '.join(slots)}]({body})"
        return text + where if filtered else self._tamed(text, reducer, sort, scope, axes)

    def _tamed(self, text, reducer, sort, scope, axes):
        """Keep a float sum from growing, and the infinity of an empty reduction from hiding all else."""
        if sort == Sort.REAL and reducer == "sum":
            count = " * ".join(f"({axis} + 1)" for axis in axes)
            return f"({text} / ({count}))" if scope.live else self._damped(text, sort, scope)
        if sort in (Sort.REAL, Sort.GRID) and reducer != "prod" and self.draft.chance(0.7):
            return f"min({text}, 4.0)" if reducer == "min" else f"max({text}, -4.0)"
        return text

    def contraction(self, sort, scope):
        """A matrix product, or its max-plus cousin."""
        draft = self.draft
        free = scope.indices[-1:] if draft.chance(0.7) else draft.some(scope.indices, 1)
        index = scope.new_index(free[0].axis if free and draft.chance(0.7) else draft.pick(draft.axes))
        pair = draft.some([*free, index], 2)
        weight = self.read_at(draft.new_input(sort, [each.axis for each in pair]), pair)
        value = self.leaf(sort, replace(scope.over(index), damped=False))
        reducer, times = ("max", "+") if sort == Sort.GRID else ("sum", "*")
        text = f"{reducer}[{draft.slot(index)}]({weight} {times} {value})"
        return self._tamed(text, reducer, sort, scope, [index.axis])

    def leaf(self, sort, scope):
        draft = self.draft
        draft.work[tuple(index.axis for index in scope.indices)] += 1
        fits = {sort, Sort.GRID} if sort == Sort.REAL else {sort}
        # Exact states have no rounding to amplify, but grid floats would outgrow their grid.
        may_carry = scope.live or (sort in (Sort.INTEGER, Sort.BOOLEAN) and draft.chance(0.4))
        states = [state for state in scope.states if state.sort in fits]
        if states and may_carry:
            return draft.pick(states).read(scope)
        if scope.closed:
            return self.literal(sort)
        families = [array for array in draft.arrays if not array.is_input and array.sort in fits]
        way = draft.weighted({"input": 8, "literal": 1, "family": 8 * bool(families), "counted": 2})
        if way == "family":
            return self._damped(self.read(draft.pick(families), scope), sort, scope)
        if way == "counted" and sort == Sort.INTEGER:
            return draft.pick([*(index.name for index in scope.indices), *draft.axes])
        if way == "counted" and sort == Sort.REAL and draft.chance(0.5):
            counters = ["7", *(index.name for index in scope.indices)]
            return f"{draft.pick(['uniform', 'normal'])}({', '.join(counters)})"
        return self.literal(sort) if way == "literal" else self.input_read(sort, scope)

    def input_read(self, sort, scope):
        draft = self.draft
        in_scope = {index.axis for index in scope.indices}
        known = [a for a in draft.arrays if a.is_input and a.sort == sort and in_scope.issuperset(a.axes)]
        if known and draft.chance(0.4):
            return self.read(draft.pick(known), scope)
        indices = [index for index in scope.indices if draft.chance(0.8)][-3:]
        if draft.chance(0.25):
            indices = draft.some(indices, 3)
        if not indices or not draft.chance(0.12):
            return self.read(draft.new_input(sort, [index.axis for index in indices]), scope)
        first, last = indices[0], indices[-1]
        i, n = last.name, last.axis
        spread = [(f"{n} + {n}", f"2 * {i} + 1"), (f"{n} + {n}", f"{n} + {i}"), (f"{n} + 2", f"{i} + 2")]
        axis, subscript = draft.pick([*spread, (f"{first.axis} + {n}", f"{first.name} + {i}")])
        longer = draft.new_input(sort, [*(index.axis for index in indices[:-1]), axis])
        return subscripted(longer.name, [*(index.name for index in indices[:-1]), subscript])

    def read_at(self, array, indices):
        return subscripted(array.name, [self._bare(array, index) for index in indices])

    def _bare(self, array, index):
        index.anchored |= array.is_input
        index.misled |= not array.tight
        return index.name

    def read(self, array, scope, fixed=None, guards=()):
        """One cell, with the subscripts in `fixed` at their axes, and all others anywhere in bounds."""
        draft = self.draft
        draft.note_read(array)
        subscripts, guards, reduced = dict(fixed or {}), list(guards), []
        unused = list(scope.indices)
        for position, axis in reversed(list(enumerate(array.axes))):
            if position in subscripts:
                continue
            along = [index for index in unused if index.axis == axis]
            if along:
                index = along[-1] if draft.chance(0.8) else draft.pick(along)
                unused.remove(index)
                moves = draft.chance(0.6 if index.before or index.after else 0.15)
                subscripts[position] = self._near(index, scope, guards) if moves else self._bare(array, index)
            elif len(scope.indices) + len(reduced) < _MOST_INDICES and draft.chance(0.5):
                reduced.append(scope.over(*reduced).new_index(axis))
                subscripts[position] = reduced[-1].name
            else:
                guards += [f"{axis} > 0"] * draft.chance(0.9)
                ends = draft.pick(["0", f"{axis} - 1", f"{axis} - 1"])
                subscripts[position] = self._gathered(axis, scope) if draft.chance(0.3) else ends
        text = subscripted(array.name, [subscripts[position] for position in range(len(array.axes))])
        if reduced:
            draft.work[tuple(index.axis for index in (*scope.indices, *reduced))] += 1
            reducer = {Sort.GRID: "max", Sort.BOOLEAN: "any"}.get(array.sort, "sum")
            text = f"{reducer}[{', '.join(index.ranged() for index in reduced)}]({text})"
            text = self._tamed(
                text, reducer, array.sort, replace(scope, live=True), [i.axis for i in reduced]
            )
        return (
            f"(if {' && '.join(guards)} {{ {text} }} else {{ {self.literal(array.sort)} }})"
            if guards
            else text
        )

    def _near(self, index, scope, guards):
        """A subscript that is not the index itself. It adds to `guards` what keeps it in bounds."""
        draft, i, n = self.draft, index.name, index.axis
        if index.before or index.after:
            return shifted(i, draft.pick([-index.before, index.after]))
        step = draft.pick([1, 1, 2])
        way = draft.pick(["behind", "ahead", "wrapped", "gathered", "tested"])
        if way == "behind":
            guards.append(f"{i} >= {step}")
            return f"{i} - {step}"
        if way == "ahead":
            guards.append(f"{i} + {step} < {n}")
            return f"{i} + {step}"
        if way == "tested":
            anywhere = self.input_read(Sort.INTEGER, replace(scope, indices=()))
            guards.append(f"{i} - {anywhere} >= 0 && {i} - {anywhere} < {n}")
            return f"{i} - {anywhere}"
        wrapped = [f"{n} - 1 - {i}", f"mod({i} - {step}, {n})", f"min({i} + {step}, {n} - 1)", f"div({i}, 2)"]
        return draft.pick(wrapped) if way == "wrapped" else self._gathered(n, scope)

    def _gathered(self, axis, scope):
        if scope.depth >= 0 and self.draft.chance(0.4):
            return f"mod({self.leaf(Sort.INTEGER, replace(scope.aside(), depth=-1))}, {axis})"
        indices = self.draft.some(scope.indices, 2)
        key = self.draft.new_key([index.axis for index in indices], axis)
        return subscripted(key, [index.name for index in indices])
