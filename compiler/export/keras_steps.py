"""The class of a cell."""

from collections.abc import Sequence

from einc.compiler.export.keras_cells import Cell, origins
from einc.compiler.export.keras_classes import (
    LAYER_ATTRIBUTES,
    added_weights,
    as_float,
    layer_class,
    restored,
    take_weights,
    with_batch,
)
from einc.compiler.export.keras_dialect import RESERVED, Keras
from einc.compiler.export.model import Model
from einc.compiler.export.python_functions import Function
from einc.compiler.export.python_text import Code, Names, docstring, indented, listed, literal, tupled
from einc.compiler.export.tensors import Value


class CellClass:
    """`attributes` names the weights. It is of no use if its dialect has had to read a tensor."""

    def __init__(self, model: Model, cell: Cell) -> None:
        self.cell, self.dialect, self._model = cell, Keras(), model
        names = Names(LAYER_ATTRIBUTES)
        self.attributes = {weight: names.fresh(model.graph.names[weight]) for weight in cell.weights}
        self._call, self._states = self._step()

    def lines(self, name: str) -> list[str]:
        model = self._model
        rows = (history.operands[0] for history in self.cell.scan.histories)
        outputs = [model.graph.names.get(row, "value") for row in rows] or self._states[:1]
        doc = f"One step of `{model.name}`.\n\nStates: {listed(self._states)}\nOutput: {listed(outputs)}"
        weights = added_weights(self.attributes, {each.value: each for each in model.weights})
        return layer_class(
            model.name, name, docstring(doc), [*weights, *self._sizes()], self._start(), self._call
        )

    def _function(self, *parameters: str) -> Function:
        return Function(self.dialect, self._model.graph, Names([*RESERVED, *parameters]))

    def _sizes(self) -> list[str]:
        """`state_size` and `output_size`, as far as the weights settle them."""
        cell, function = self.cell, self._function()
        function.codes.update({weight: Code(f"self.{name}") for weight, name in self.attributes.items()})

        def width(values: Sequence[Value]) -> str:
            rows = [cell.row(value) for value in values]
            if origins([length for row in rows for length in row], self.attributes):
                return "None"
            return " + ".join(" * ".join(n.atom for n in function.compute(row)) or "1" for row in rows)

        states = [width([state]) for state in cell.scan.states]
        output = width(cell.scan.histories) or states[0]
        states += ["None"] * (len(cell.constants) + len(cell.carried))
        return [*function.lines, f"self.state_size = [{listed(states)}]", f"self.output_size = {output}"]

    def _start(self) -> list[str]:
        """`get_initial_state`, if that needs no input but those with a default."""
        cell, function = self.cell, self._function("batch_size")
        for value, default in ((each.value, each.default) for each in self._model.inputs):
            if default is not None:
                number = literal(default)
                function.codes[value] = (
                    number if value.dtype == "i64" else self.dialect.tensor(number, value.dtype)
                )
        if cell.batch:
            function.codes[cell.batch] = Code("batch_size", is_number=True)
        needed = origins(cell.initial_values, function.codes)
        if not needed <= self.attributes.keys():
            return []
        take_weights(function, self.attributes, needed)
        function.compute(cell.initial_values)
        body = [*function.lines, f"return {initial_state(function, cell)}"]
        return ["def get_initial_state(self, batch_size=None):", *indented(body)]

    def _step(self) -> tuple[list[str], list[str]]:
        """The method `call`, and the names of its states."""
        cell, scan, function = self.cell, self.cell.scan, self._function("states", "inputs")
        held = (*scan.states, *cell.constants, *cell.carried)
        names = _received(function, held, "states")
        for value in (*scan.states, *cell.constants):
            _restore(function, value, names[value], cell.batch is not None or value in cell.constants)
        if cell.is_direct:
            function.codes[scan.steps[0]] = Code("inputs")
        for size, (port, axis) in cell.sizes.items():
            function.codes[size] = self.dialect.length(function.codes[port], axis)
        function.codes.update({size: self.dialect.length(Code(names[size]), 1) for size in cell.carried})
        take_weights(function, self.attributes, self.attributes)
        if cell.sequences and not cell.is_direct:
            rows = [tupled(function.compute(cell.row(each))) for each in cell.sequences]
            unpacked = self.dialect.helper("unpack", "inputs", *rows)
            for value, name in _received(function, cell.sequences, unpacked.text).items():
                _restore(function, value, name, cell.has_batch(value))
        function.compute(scan.results_of_a_step)
        results = [with_batch(function, each, cell.batch is not None) for each in scan.results_of_a_step]
        following, outputs = results[: len(scan.states)], results[len(scan.states) :] or results[:1]
        output = self.dialect.helper("pack", f"[{listed(outputs)}]", 1) if outputs[1:] else outputs[0]
        kept = [names[value] for value in held[len(scan.states) :]]
        body = [*function.lines, f"return {output}, [{listed([*following, *kept])}]"]
        return ["def call(self, inputs, states):", *indented(body)], list(names.values())


def initial_state(function: Function, cell: Cell) -> str:
    states = [with_batch(function, state.operands[0], cell.batch is not None) for state in cell.scan.states]
    constants = [as_float(function, constant) for constant in cell.constants]
    carriers = [f"ops.zeros((0, {function.codes[size]}))" for size in cell.carried]
    return f"[{listed([*states, *constants, *carriers])}]"


def _received(function: Function, values: Sequence[Value], source: str) -> dict[Value, str]:
    names = [function.names.fresh(function.name_of(value)) for value in values]
    function.lines.append(f"{listed(names) if names[1:] else tupled(names)} = {source}")
    return dict(zip(values, names, strict=True))


def _restore(function: Function, value: Value, name: str, has_batch: bool) -> None:
    code = restored(Code(name), value, has_batch)
    function.codes[value] = code if code.text == name else function.variable(name, code)
