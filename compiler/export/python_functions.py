"""The body of a Python function: variables for what is named or used again, and a `for` for each loop."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from einc.compiler.export.blocks import Block, Scan, ordered
from einc.compiler.export.model import Argument, Model, Port
from einc.compiler.export.python_expressions import Dialect
from einc.compiler.export.python_text import Code, Names, docstring, indented, listed, literal, quoted, tupled
from einc.compiler.export.tensors import Graph, Loop, Value
from einc.runtime.signature import Structure

# Python's own names that the generated code uses.
BUILT_IN = ("self", "super", "int", "min", "max", "abs", "range", "zip", "reversed", "math", "stored")

_LONGEST_EXPRESSION = 88
_VIEWS = ("transpose", "unsqueeze")
_SELECTIONS = ("index", "take", "gather")
# What to call a value that the user has not named, where that is not its operator.
_NOUNS = {
    **dict.fromkeys(["mul", "matmul", "einsum"], "product"),
    **dict.fromkeys(_SELECTIONS, "part"),
    "add": "sum",
    "sub": "difference",
    "div": "ratio",
    "where": "choice",
    "concat": "whole",
    "nonempty": "padded",
}


class Function:
    """Writes `lines` that compute results from the values in `codes`."""

    def __init__(self, dialect: Dialect, graph: Graph, names: Names) -> None:
        self.dialect, self.graph, self.names = dialect, graph, names
        self.lines: list[str] = []
        self.codes: dict[Value, Code] = {}
        self._uses: Counter[Value] = Counter()

    def compute(
        self,
        results: Sequence[Value],
        elsewhere: Mapping[Loop, tuple[Sequence[Value], Callable[[], None]]] = {},
    ) -> list[Code]:
        """`elsewhere` gives, for each loop that is no `for`, the values that it needs and what writes it."""
        block = ordered(results, self.codes, {loop: needs for loop, (needs, _) in elsewhere.items()})
        self._uses.update(
            [*results, *(need for needs, _ in elsewhere.values() for need in needs for _ in range(2))]
        )
        self._count(block, None)
        for item in block:
            if isinstance(item, Scan) and item.loop in elsewhere:
                elsewhere[item.loop][1]()
            else:
                self._write([item])
        return [self.codes[result] for result in results]

    def variable(self, wanted: str, code: Code) -> Code:
        name = self.names.fresh(wanted)
        self.lines.append(f"{name} = {code}")
        return Code(name, is_number=code.is_number)

    def tensor(self, value: Value) -> Code:
        return self.dialect.tensor(self.codes[value], value.dtype)

    def name_of(self, value: Value) -> str:
        names, loop = self.graph.names, value.loop
        if value in names:
            is_next = loop and any(v is value and names[s] == names[value] for s, v in loop.following.items())
            return f"{names[value]}_next" if is_next else names[value]
        if value.op in ("final", *_VIEWS):
            return self.name_of(value.operands[0])
        if value.op == "step" and loop:
            sequence = value.operands[0]
            whole = sequence.operands[0] if sequence.op in _SELECTIONS else sequence
            return f"{self.name_of(whole)}_{loop.index_name}"
        noun = (
            value.detail[0]
            if value.op == "reduce"
            else "mask"
            if value.dtype == "bool"
            else _NOUNS.get(value.op, value.op)
        )
        is_selected = value.op in (*_SELECTIONS, "nonempty") and value.operands[0] in names
        whose = names[value.operands[0]] if is_selected else value.part_of
        return f"{whose}_{noun}" if whose else noun

    def _count(self, block: Block, loop: Loop | None) -> None:
        """A use in a loop further in counts twice, and a view passes all of its uses on."""
        for item in reversed(block):
            used: Iterable[Value]
            if isinstance(item, Scan):
                self._uses.update(item.results_of_a_step * 2)
                self._count(item.body, item.loop)
                self._uses.update(step.operands[0] for step in item.steps if step.operands[0].op != "index")
                used, times = (port.operands[0] for port in (*item.steps, *item.states)), 1
            else:
                used, times = item.operands, self._uses[item] if item.op in _VIEWS else 1
            for value in used:
                self._uses[value] += times * (1 + (loop is not None and value.loop is not loop))

    def _write(self, block: Iterable[Value | Scan]) -> None:
        for item in block:
            if isinstance(item, Scan):
                self._loop(item)
                continue
            code = self._expression(item)
            is_filled = item.op == "expand" and item.operands[0].literal is not None and not item.loop
            is_cheap = code.is_number or is_filled or item.op in _VIEWS
            is_named = item in self.graph.names and item.op != "arange"
            if not code.text.isidentifier() and (is_named or (self._uses[item] > 1 and not is_cheap)):
                code = self.variable(self.name_of(item), code)
            self.codes[item] = code

    def _expression(self, value: Value) -> Code:
        """Its longest operands get lines of their own, until it is short enough to read."""
        codes = {operand: self.codes[operand] for operand in value.operands}
        while True:
            code = self.dialect.expression(value, [codes[operand] for operand in value.operands])
            parts = [each for each in codes if each.literal is None and not codes[each].text.isidentifier()]
            if len(code.text) <= _LONGEST_EXPRESSION or not parts:
                return code
            longest = max(parts, key=lambda part: len(codes[part].text))
            codes[longest] = self.variable(self.name_of(longest), codes[longest])

    def _loop(self, scan: Scan) -> None:
        loop = scan.loop
        for state in scan.states:
            self.codes[state] = self.variable(self.name_of(state), self.tensor(state.operands[0]))
        lists = [self.variable(self.name_of(history), Code("[]")) for history in scan.histories]
        before = [*self.lines, self._heading(scan)]
        self.lines = []
        self._write(scan.body)
        for history, rows in zip(scan.histories, lists, strict=True):
            self.lines.append(f"{rows}.append({self.tensor(history.operands[0])})")
        done = loop.done and self.codes[loop.done]
        if done and loop.done in (*scan.states, *loop.following.values()):
            done = self.variable("done", done)
        self._pass_on(
            {self.codes[state].text: self.tensor(loop.following[state]).text for state in scan.states}
        )
        if done:
            self.dialect.reads_tensors = True
            self.lines += [f"if {done}:", "    break"]
        self.lines = [*before, *indented(self.lines)]
        self.codes.update({final: self.codes[final.operands[0]] for final in scan.finals})
        for history, rows in zip(scan.histories, lists, strict=True):
            in_order = f"{rows}[::-1]" if loop.reverse and not done else rows.text
            stacked = self.dialect.stacked(in_order, history.detail[1])
            otherwise = f" if {rows} else {self.no_rows(history)}" if loop.may_be_empty else ""
            self.lines.append(f"{rows} = {stacked}{otherwise}")
            self.codes[history] = rows

    def no_rows(self, history: Value, steps: str = "0") -> Code:
        shape = [self.dialect.number(self.codes[length]) for length in history.operands[1:]]
        shape.insert(history.detail[1], steps)
        return self.dialect.filled(shape, literal(0), history.dtype)

    def _heading(self, scan: Scan) -> str:
        loop, number = scan.loop, self.dialect.number
        sources = [
            self.dialect.unstacked(self.codes[step.operands[0]], step.detail[0]) for step in scan.steps
        ]
        self.codes.update({step: Code(self.names.fresh(self.name_of(step))) for step in scan.steps})
        targets = [self.codes[step].text for step in scan.steps]
        if scan.counter:
            start, stop = number(self.codes[loop.start]), number(self.codes[loop.stop])
            sources.insert(0, f"range({stop})" if start == "0" else f"range({start}, {stop})")
            self.codes[scan.counter] = Code(self.names.fresh(loop.index_name), is_number=True)
            targets.insert(0, self.codes[scan.counter].text)
        if not sources:
            return f"for _ in range({number(self.codes[loop.count])}):"
        sources = [f"reversed({source})" if loop.reverse else source for source in sources]
        return f"for {listed(targets)} in {f'zip({listed(sources)})' if sources[1:] else sources[0]}:"

    def _pass_on(self, following: dict[str, str]) -> None:
        """End a step. A state that is not read again takes its next value at once, as `h = f(h)`."""
        for state, new in list(following.items()):
            assigned = [
                place for place, line in enumerate(self.lines) if line.lstrip().startswith(f"{new} = ")
            ]
            if len(assigned) == 1 and list(following.values()).count(new) == 1:
                later = [*self.lines[assigned[0] + 1 :], *following.values()]
                if not any(map(_word(state).search, later)):
                    del following[state]
                    self.lines = [_word(new).sub(state, line) for line in self.lines]
                    following.update({name: _word(new).sub(state, text) for name, text in following.items()})
        if following:
            self.lines.append(f"{listed(following)} = {listed(following.values())}")

    def parameters(self, arguments: Sequence[Argument]) -> list[str]:
        """Take the arguments that are no weights. Those with a default come last, and a tuple stays one."""
        wholes: dict[str, list[Argument]] = {}
        for argument in arguments:
            wholes.setdefault(argument.label.partition(".")[0], []).append(argument)
        names = {label: self.names.fresh(label) for label in wholes}
        for argument in arguments:
            label, *fields = argument.label.split(".")
            code = Code(names[label] + "".join(f"[{field}]" for field in fields))
            self.codes[argument.value] = self.variable(argument.label, code) if fields else code
        defaults = {label: each.default for label, (each, *_) in wholes.items() if each.label == label}
        optional = {label: literal(default) for label, default in defaults.items() if default is not None}
        required = (names[label] for label in wholes if label not in optional)
        return [*required, *(f"{names[label]}={default}" for label, default in optional.items())]

    def take_scalars(self, arguments: Sequence[Argument]) -> None:
        """A caller may give a number or a tensor. An `int` may be a size; others may have gradients."""
        for value in (argument.value for argument in arguments if not argument.value.rank):
            name = self.codes[value]
            is_size = value.dtype == "i64"
            self.lines.append(
                f"{name} = {f'int({name})' if is_size else self.dialect.from_argument(name, value.dtype)}"
            )
            self.codes[value] = Code(name.text, is_number=is_size)

    def finish(self, model: Model) -> None:
        """Return the model's results, which have been computed."""
        codes = [self.tensor(port.value) for port in model.outputs]
        if len(result_text(model.result, codes)) > _LONGEST_EXPRESSION:
            codes = [code if code.text.isidentifier() else self.variable("result", code) for code in codes]
        self.lines.append(f"return {result_text(model.result, codes)}")


def result_text(structure: Structure, outputs: Sequence[object]) -> str:
    match structure:
        case int():
            return str(outputs[structure])
        case tuple():
            return tupled([result_text(item, outputs) for item in structure])
        case dict():
            entries = (f"{quoted(key)}: {result_text(item, outputs)}" for key, item in structure.items())
            return f"{{{listed(entries)}}}"
    return "None" if structure is None else quoted(structure)


def _word(name: str) -> re.Pattern[str]:
    """A variable: no attribute, keyword argument or string."""
    return re.compile(rf"""(?<![^\s(\[,:=~-]){re.escape(name)}(?![^\s)\[\],:.])""")


def described(model: Model, call: str) -> list[str]:
    """The doc comment, and the shapes of what the model takes and gives."""

    def shape(port: Port) -> str:
        return f"{port.value.dtype} [{listed(port.shape)}]" if port.shape else port.value.dtype

    groups = {
        "Parameters": [f"{each.label}: {shape(each)}" for each in model.weights],
        f"Arguments of `{call}`": [f"{each.label}: {shape(each)}" for each in model.inputs],
        "Results": [shape(port) for port in model.outputs],
    }
    lists = ("\n".join([f"{title}:", *indented(lines)]) for title, lines in groups.items() if lines)
    return docstring("\n\n".join([model.doc.strip() or f"The kernel `{model.name}`.", *lists]))
