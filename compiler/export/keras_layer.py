"""The Keras file: a cell for each loop that can be one, and the layer that runs them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from einc.compiler.export.blocks import Scan, ordered
from einc.compiler.export.keras_cells import Cell, as_cell, is_direct, origins
from einc.compiler.export.keras_dialect import RESERVED, Keras, type_name
from einc.compiler.export.model import Argument, Model, Target, unsupported
from einc.compiler.export.python_functions import Function, described
from einc.compiler.export.python_text import (
    Code,
    Names,
    class_name,
    docstring,
    indented,
    listed,
    literal,
    quoted,
    source_file,
    tupled,
)
from einc.compiler.export.tensors import Value
from einc.compiler.export.torch_module import MODULE_ATTRIBUTES
from einc.compiler.ir.operators import is_float

TARGET = Target(lacks=frozenset({"lgamma", "rem", "sign", "abs"}), differentiable=True, whole_steps=True)

# What a layer or a cell has already, so that no weight may be called so. It may be an `nn.Module` too.
LAYER_ATTRIBUTES = MODULE_ATTRIBUTES.union(
    """activity_regularizer add_loss add_metric add_variable add_weight autocast build build_from_config
    built call call_signature_parameters cell compute_dtype compute_mask compute_output_shape
    compute_output_spec count_params dtype dtype_policy from_config get_build_config get_config
    get_initial_state get_weights input input_dtype input_spec load_own_variables lora_enabled losses
    metrics metrics_variables name non_trainable_variables non_trainable_weights output output_size path
    quantization_config quantization_mode quantize quantized_build quantized_call rematerialized_call
    save_own_variables set_weights state_size stateless_call supports_jit supports_masking symbolic_call
    torch_params trainable trainable_variables trainable_weights variable_dtype
    variable_serialization_spec variables weights""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class _Written:
    """A cell's class, the attributes that hold its weights, and the layer's attribute for its RNN."""

    cell: Cell
    name: str
    lines: list[str]
    attributes: Mapping[Value, str]
    rnn: str


def write(model: Model) -> bytes:
    for argument in model.arguments:
        if argument.value.dtype == "f64":
            message = f"`{argument.label}` is f64, and Keras computes in 32 bits"
            raise unsupported(
                message, argument.value.span, "declare it `float`, or export to `onnx` or `torch`"
            )
    return _Writer(model).file()


class _Writer:
    def __init__(self, model: Model) -> None:
        self._model, self._graph, self._dialect = model, model.graph, Keras()
        self._name = class_name(model.name)
        self._attributes, self._classes = Names(LAYER_ATTRIBUTES), Names([self._name])
        self._weights = {argument.value: argument for argument in model.weights}

    def file(self) -> bytes:
        outputs = [port.value for port in self._model.outputs]
        free, cells = dict(self._weights), []
        for scan in ordered(outputs):
            cell = as_cell(scan, self._graph, free) if isinstance(scan, Scan) else None
            if written := cell and self._cell_class(cell):
                cells.append(written)
                free = {
                    value: argument for value, argument in free.items() if value not in written.attributes
                }
        layer = self._layer_class(cells, list(free), outputs)
        helpers = [[self._dialect.helpers[name]] for name in sorted(self._dialect.helpers_called)]
        parts = [*(written.lines for written in cells), layer, *helpers]
        heading = f"The kernel `{self._model.name}` as a Keras layer."
        return source_file(heading, ["import keras", "from keras import ops"], parts, self._model.weights)

    def _function(self, *reserved: str) -> Function:
        return Function(self._dialect, self._graph, Names([*RESERVED, *reserved]))

    def _class(
        self, name: str, doc: Sequence[str], setup: Sequence[str], *methods: Sequence[str]
    ) -> list[str]:
        """All weights are made at once, so the class needs no arguments and can load before it is called."""
        constructor = [
            "def __init__(self, **kwargs):",
            *indented(["super().__init__(**kwargs)", *setup, "self.built = True"]),
        ]
        body = [*doc, *(line for method in (constructor, *methods) if method for line in ("", *method))]
        registered = f"@keras.saving.register_keras_serializable(package={quoted(self._model.name)})"
        return [registered, f"class {name}(keras.layers.Layer):", *indented(body)]

    def _added(self, attribute: str, argument: Argument) -> list[str]:
        label, dtype = quoted(argument.label), argument.value.dtype
        options = [] if is_float(dtype) else [f"dtype={type_name(dtype)}", "trainable=False"]
        shape = f"shape={tupled([] if argument.weight is None else argument.weight.shape)}"
        options = [
            shape,
            f"initializer=lambda *_, **__: stored({label})",
            *options,
            f"name={quoted(attribute)}",
        ]
        return [f"self.{attribute} = self.add_weight(", *indented([listed(options)]), ")"]

    def _with_weights(
        self, function: Function, attributes: Mapping[Value, str], results: Sequence[Value]
    ) -> None:
        for weight in filter(origins(results, function.codes).__contains__, attributes):
            tensor = Code(f"ops.convert_to_tensor(self.{attributes[weight]})")
            function.codes[weight] = function.variable(self._weights[weight].label, tensor)

    def _cell_class(self, cell: Cell) -> _Written | None:
        names = Names(LAYER_ATTRIBUTES)
        attributes = {weight: names.fresh(self._weights[weight].label) for weight in cell.weights}
        step, states = self._step(cell, attributes)
        if self._dialect.reads_tensors:
            self._dialect.reads_tensors = False
            return None
        setup = [
            line for weight, name in attributes.items() for line in self._added(name, self._weights[weight])
        ]
        outputs = [
            self._graph.names.get(each.operands[0], "value") for each in cell.scan.histories
        ] or states[:1]
        doc = f"One step of `{self._model.name}`.\n\nStates: {listed(states)}\nOutput: {listed(outputs)}"
        name = self._classes.fresh(f"{self._name}Cell")
        methods = self._start(cell, attributes), step
        lines = self._class(name, docstring(doc), [*setup, *self._sizes(cell, attributes)], *methods)
        return _Written(cell, name, lines, attributes, self._attributes.fresh("rnn"))

    def _sizes(self, cell: Cell, attributes: Mapping[Value, str]) -> list[str]:
        """`state_size` and `output_size`, as far as the weights settle them."""
        function = self._function()
        function.codes.update({weight: Code(f"self.{name}") for weight, name in attributes.items()})

        def width(shapes: Sequence[Sequence[Value]]) -> str:
            shapes = [shape[cell.batch is not None :] for shape in shapes]
            if origins([length for shape in shapes for length in shape], attributes):
                return "None"
            return " + ".join(" * ".join(n.atom for n in function.compute(shape)) or "1" for shape in shapes)

        states = [width([self._graph.shapes[state]]) for state in cell.scan.states]
        output = width([each.operands[1:] for each in cell.scan.histories]) or states[0]
        others = ["None"] * (len(cell.constants) + len(cell.carried))
        return [
            *function.lines,
            f"self.state_size = [{listed([*states, *others])}]",
            f"self.output_size = {output}",
        ]

    def _start(self, cell: Cell, attributes: Mapping[Value, str]) -> list[str]:
        """`get_initial_state`, where that needs no input."""
        function = self._function("batch_size")
        defaults = {each.value: each.default for each in self._model.inputs if each.default is not None}
        function.codes.update(
            {value: literal(default) for value, default in defaults.items() if value in cell.constants}
        )
        function.codes.update({cell.batch: Code("batch_size", is_number=True)} if cell.batch else {})
        needs = self._initial_values(cell)
        if origins(needs, [*function.codes, *attributes]):
            return []
        self._with_weights(function, attributes, needs)
        function.compute(needs)
        body = [*function.lines, f"return {self._initial_state(function, cell)}"]
        return ["def get_initial_state(self, batch_size=None):", *indented(body)]

    def _initial_values(self, cell: Cell) -> list[Value]:
        return [*(state.operands[0] for state in cell.scan.states), *cell.constants, *cell.carried]

    def _initial_state(self, function: Function, cell: Cell) -> str:
        states = [_to_rnn(function, state.operands[0], cell) for state in cell.scan.states]
        constants = [_as_float(function, constant) for constant in cell.constants]
        carriers = [f"ops.zeros((0, {function.codes[size]}))" for size in cell.carried]
        return f"[{listed([*states, *constants, *carriers])}]"

    def _step(self, cell: Cell, attributes: Mapping[Value, str]) -> tuple[list[str], list[str]]:
        """The cell's `call`, and the names of its states."""
        function, scan = self._function("states", "inputs"), cell.scan
        codes, shapes = function.codes, self._graph.shapes
        states = {
            value: function.names.fresh(function.name_of(value)) for value in (*scan.states, *cell.constants)
        }
        carriers = {size: function.names.fresh(f"{function.name_of(size)}_wide") for size in cell.carried}
        function.lines.append(f"{_unpacked([*states.values(), *carriers.values()])} = states")
        for value, name in states.items():
            codes[value] = _from_rnn(
                function, Code(name), value, lone=cell.batch is None and value in scan.states
            )
        direct = (
            len(cell.sequences) == 1
            and not scan.counter
            and is_direct(scan.steps[0], shapes[scan.steps[0]], cell.batch)
        )
        if direct:
            codes[scan.steps[0]] = Code("inputs")
        shown = {
            **{size: (codes[port].text, axis) for size, (port, axis) in cell.sizes.items()},
            **{size: (name, 1) for size, name in carriers.items()},
        }
        for size, (tensor, axis) in shown.items():
            codes[size] = Code(f"{tensor}.shape[{axis}]", is_number=True)
        lengths = [] if direct else [length for step in scan.steps for length in shapes[step]]
        results = [*scan.results_of_a_step, *lengths]
        for weight, name in attributes.items():
            codes[weight] = function.variable(
                self._weights[weight].label, Code(f"ops.convert_to_tensor(self.{name})")
            )
        if cell.sequences and not direct:
            rows = [_row(shapes.get(each, ()), cell) for each in cell.sequences]
            unpacked = self._dialect.helper(
                "unpack", "inputs", *(tupled(function.compute(row)) for row in rows)
            )
            names = [function.names.fresh(function.name_of(each)) for each in cell.sequences]
            function.lines.append(f"{_unpacked(names)} = {unpacked}")
            for each, name, row in zip(cell.sequences, names, rows, strict=True):
                codes[each] = _from_rnn(function, Code(name), each, lone=len(row) == each.rank)
        function.compute(results[: len(scan.results_of_a_step)])
        following = [_to_rnn(function, scan.loop.following[state], cell) for state in scan.states]
        outputs = [_to_rnn(function, each.operands[0], cell) for each in scan.histories] or following[:1]
        output = outputs[0] if len(outputs) == 1 else self._dialect.helper("pack", f"[{listed(outputs)}]", 1)
        kept = [*(states[constant] for constant in cell.constants), *carriers.values()]
        body = [*function.lines, f"return {output}, [{listed([*following, *kept])}]"]
        return ["def call(self, inputs, states):", *indented(body)], [*states.values(), *carriers.values()]

    def _layer_class(
        self, cells: Sequence[_Written], weights: Sequence[Value], outputs: list[Value]
    ) -> list[str]:
        model, function = self._model, self._function()
        parameters = function.parameters(model.inputs)
        function.take_scalars(model.inputs)
        attributes = {weight: self._attributes.fresh(self._weights[weight].label) for weight in weights}
        setup = [
            line for weight, name in attributes.items() for line in self._added(name, self._weights[weight])
        ]
        elsewhere = {}
        for written in cells:
            scan = written.cell.scan
            options = ["return_sequences=True"] * bool(scan.histories) + ["return_state=True"]
            options += ["go_backwards=True"] * scan.loop.reverse
            setup.append(f"self.{written.rnn} = keras.layers.RNN({listed([f'{written.name}()', *options])})")
            attributes |= {
                weight: f"{written.rnn}.cell.{name}" for weight, name in written.attributes.items()
            }
            elsewhere[scan.loop] = self._needs(written.cell), partial(self._run, function, written)
        needed = ordered(outputs, (), {loop: needs for loop, (needs, _) in elsewhere.items()})
        self._with_weights(
            function, attributes, [each for each in needed if isinstance(each, Value) and each.op == "input"]
        )
        function.compute(outputs, elsewhere)
        body = [*function.lines, f"return {function.returned(model.result, outputs)}"]
        setup += ["self.supports_jit = False"] * self._dialect.reads_tensors
        call = [f"def call({listed(['self', *parameters])}):", *indented(body)]
        return self._class(self._name, described(model, "call"), setup, call)

    def _needs(self, cell: Cell) -> list[Value]:
        scan, loop = cell.scan, cell.scan.loop
        ends = [loop.start, loop.stop] if scan.counter else []
        sequences = (step.operands[0] for step in scan.steps)
        return [*self._initial_values(cell), *sequences, loop.count, *ends, *filter(None, [cell.batch])]

    def _run(self, function: Function, written: _Written, _: Scan) -> None:
        """The layer's call of an RNN, which cannot take a sequence of no steps."""
        cell, scan, dialect = written.cell, written.cell.scan, self._dialect
        codes, before = function.codes, function.lines
        function.lines = []
        sequence = function.variable("sequence", self._sequence(function, cell))
        finals = {final: Code(function.names.fresh(function.name_of(final))) for final in scan.finals}
        histories = {each: Code(function.names.fresh(function.name_of(each))) for each in scan.histories}
        output = (
            next(iter(histories.values()), "_") if len(histories) < 2 else function.names.fresh("outputs")
        )
        by_state = {final.operands[0]: name for final, name in finals.items()}
        targets = [output, *(by_state.get(state, "_") for state in scan.states), "*_"]
        while targets[-2] == "_":
            del targets[-2]
        run = f"self.{written.rnn}({sequence}, initial_state={self._initial_state(function, cell)})"
        function.lines.append(f"{listed(targets)} = {run}")
        if histories and scan.loop.reverse:
            function.lines.append(f"{output} = ops.flip({output}, axis=1)")
        if len(histories) > 1:
            shapes = (tupled([codes[n] for n in _row(each.operands[1:], cell)]) for each in histories)
            function.lines.append(
                f"{listed(histories.values())} = {dialect.helper('unpack', output, *shapes)}"
            )
        for value, name in (finals | histories).items():
            code = _from_rnn(None, name, value, lone=cell.batch is None)
            if value in histories and value.detail[1] != (axis := int(cell.batch is not None)):
                code = Code(f"ops.moveaxis({code}, {axis}, {value.detail[1]})")
            function.lines += [f"{name} = {code}"] if code != name else []
        if scan.loop.may_be_empty:
            empty = [
                f"{name} = {function.tensor(final.operands[0].operands[0])}" for final, name in finals.items()
            ]
            empty += [f"{name} = {function.no_steps(history)}" for history, name in histories.items()]
            test = f"if {dialect.number(codes[scan.loop.count])} == 0:"
            function.lines = [test, *indented(empty), "else:", *indented(function.lines)]
        function.lines = [*before, *function.lines]
        codes.update(finals | histories)

    def _sequence(self, function: Function, cell: Cell) -> Code:
        """All that the cell steps through, as [batch, time, ...]."""
        scan, codes, number = cell.scan, function.codes, self._dialect.number
        batch = number(codes[cell.batch]) if cell.batch else "1"
        parts = []
        for each in cell.sequences:
            shape = self._graph.shapes.get(each, ())
            has_batch = len(_row(shape, cell)) < each.rank
            if each is scan.counter:
                ends = listed(number(codes[end]) for end in (scan.loop.start, scan.loop.stop))
                code = Code(f"ops.arange({ends}, dtype=self.compute_dtype)")
            else:
                code = _as_float(function, each.operands[0])
                if each.detail[0] != has_batch:
                    code = Code(f"ops.moveaxis({code}, {each.detail[0]}, {int(has_batch)})")
            if not has_batch:
                code = Code(
                    f"{code.atom}[None]"
                    if batch == "1"
                    else f"ops.repeat({code.atom}[None], {batch}, axis=0)"
                )
            if len(cell.sequences) == 1 and is_direct(each, shape, cell.batch):
                return code
            parts.append(code)
        if not parts:
            return Code(f"ops.zeros(({batch}, {number(codes[scan.loop.count])}, 1))")
        return self._dialect.helper("pack", f"[{listed(parts)}]", 2)


def _row(shape: Sequence[Value], cell: Cell) -> Sequence[Value]:
    """A shape without the batch."""
    return shape[1:] if shape and shape[0] is cell.batch else shape


def _unpacked(names: Sequence[str]) -> str:
    return listed(names) if len(names) > 1 else tupled(names)


def _as_float(function: Function, value: Value) -> Code:
    tensor = function.tensor(value)
    return tensor if is_float(value.dtype) else Code(f"ops.cast({tensor}, self.compute_dtype)")


def _to_rnn(function: Function, value: Value, cell: Cell) -> Code:
    return _as_float(function, value) if cell.batch else Code(f"{_as_float(function, value).atom}[None]")


def _from_rnn(function: Function | None, tensor: Code, value: Value, lone: bool) -> Code:
    """A value in its own type again, and if it is `lone`, without the batch axis that it was given."""
    code = Code(f"{tensor}[0]") if lone else tensor
    code = code if is_float(value.dtype) else Code(f"ops.cast({code}, {type_name(value.dtype)})")
    if function is None or code == tensor:
        return code
    return function.variable(tensor.text, code)
