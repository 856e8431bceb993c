"""The Keras file: a cell for each loop that can be one, and the layer that runs them."""

from collections.abc import Mapping, Sequence
from functools import partial

from einc.compiler.export.blocks import Scan, ordered
from einc.compiler.export.keras_cells import Cell, as_cell
from einc.compiler.export.keras_classes import (
    LAYER_ATTRIBUTES,
    added_weights,
    as_float,
    layer_class,
    restored,
    take_weights,
)
from einc.compiler.export.keras_dialect import RESERVED, Keras, type_name
from einc.compiler.export.keras_shapes import output_specs
from einc.compiler.export.keras_steps import CellClass, initial_state
from einc.compiler.export.model import Model, Target
from einc.compiler.export.python_functions import Function, described
from einc.compiler.export.python_text import Code, Names, class_name, indented, listed, source_file, tupled
from einc.compiler.export.tensors import Value
from einc.compiler.ir.operators import is_float

TARGET = Target(
    lacks=frozenset({"lgamma", "rem", "sign", "abs"}),
    differentiable=True,
    whole_steps=True,
    narrow_integers=True,
)


def write(model: Model) -> bytes:
    name, dialect = class_name(model.name), Keras()
    free = [argument.value for argument in model.weights]
    names, cells = Names([name]), {}
    for scan in ordered([port.value for port in model.outputs]):
        cell = as_cell(scan, model.graph, free) if isinstance(scan, Scan) else None
        if cell and not (written := CellClass(model, cell)).dialect.reads_tensors:
            cells[names.fresh(f"{name}Cell")] = written
            free = [weight for weight in free if weight not in cell.weights]
    classes = [*(each.lines(cell) for cell, each in cells.items()), _layer(model, name, dialect, cells, free)]
    called = dialect.helpers_called.union(*(each.dialect.helpers_called for each in cells.values()))
    parts = [*classes, *([dialect.helpers[helper]] for helper in sorted(called))]
    heading = f"The kernel `{model.name}` as a Keras layer."
    return source_file(heading, ["import keras", "from keras import ops"], parts, model.weights)


def _layer(
    model: Model, name: str, dialect: Keras, cells: Mapping[str, CellClass], own_weights: Sequence[Value]
) -> list[str]:
    function, names = Function(dialect, model.graph, Names(RESERVED)), Names(LAYER_ATTRIBUTES)
    # Keras cannot call a layer that has no parameter.
    parameters = function.parameters(model.inputs) or ["_=None"]
    function.take_scalars(model.inputs)
    for value in (each.value for each in model.inputs if each.value.rank and not is_float(each.value.dtype)):
        function.lines.append(
            f"{function.codes[value]} = ops.cast({function.codes[value]}, {type_name(value.dtype)})"
        )
    attributes = {weight: names.fresh(function.name_of(weight)) for weight in own_weights}
    setup = added_weights(attributes, {each.value: each for each in model.weights})
    elsewhere = {}
    for cell_name, written in cells.items():
        rnn, scan = names.fresh("rnn"), written.cell.scan
        options = ["return_sequences=True"] * bool(scan.histories) + ["return_state=True"]
        options += ["go_backwards=True"] * scan.loop.reverse
        setup.append(f"self.{rnn} = keras.layers.RNN({cell_name}(), {listed(options)})")
        attributes |= {weight: f"{rnn}.cell.{attribute}" for weight, attribute in written.attributes.items()}
        elsewhere[scan.loop] = written.cell.needs, partial(_run, function, written.cell, rnn)
    outputs = [port.value for port in model.outputs]
    used = ordered(outputs, (), {loop: needs for loop, (needs, _) in elsewhere.items()})
    take_weights(function, attributes, (each for each in used if isinstance(each, Value)))
    function.compute(outputs, elsewhere)
    function.finish(model)
    setup += ["self.supports_jit = False"] * dialect.reads_tensors
    signature = listed(["self", *parameters])
    call = [f"def call({signature}):", *indented(function.lines)]
    specs = [f"def compute_output_spec({signature}):", *indented(output_specs(model, dialect))]
    return layer_class(model.name, name, described(model, "call"), setup, call, specs)


def _run(function: Function, cell: Cell, rnn: str) -> None:
    """The call of an RNN, unless there is nothing for it to step through."""
    scan, codes = cell.scan, function.codes
    results = {
        value: function.names.fresh(function.name_of(value)) for value in (*scan.finals, *scan.histories)
    }
    lines = _rnn_call(function, cell, rnn, results)
    counts = [scan.loop.count] * scan.loop.may_be_empty
    if cell.batch and not all(map(cell.has_batch, cell.sequences)):
        counts.append(cell.batch)
    if counts:
        steps = function.dialect.number(codes[scan.loop.count])
        empty = [
            f"{results[final]} = {function.tensor(final.operands[0].operands[0])}" for final in scan.finals
        ]
        empty += [f"{results[history]} = {function.no_rows(history, steps)}" for history in scan.histories]
        test = " or ".join(
            function.dialect.helper("is_zero", function.dialect.number(codes[n])).text for n in counts
        )
        lines = [f"if {test}:", *indented(empty), "else:", *indented(lines)]
    function.lines += lines
    codes.update({value: Code(name) for value, name in results.items()})


def _rnn_call(function: Function, cell: Cell, rnn: str, results: Mapping[Value, str]) -> list[str]:
    scan, has_batch = cell.scan, cell.batch is not None
    histories = [results[history] for history in scan.histories]
    output = function.names.fresh("outputs") if histories[1:] else next(iter(histories), "_")
    finals = {final.operands[0]: results[final] for final in scan.finals}
    targets = [output, *(finals.get(state, "_") for state in scan.states)]
    while targets[-1] == "_":
        targets.pop()
    sequence, start = map(function.names.fresh, ("sequence", "start"))
    lines = [
        f"{sequence} = {_sequence(function, cell)}",
        f"{start} = {initial_state(function, cell)}",
        f"{listed(targets)}, *_ = self.{rnn}({sequence}, initial_state={start})",
    ]
    if histories and scan.loop.reverse:
        lines.append(f"{output} = ops.flip({output}, axis=1)")
    if histories[1:]:
        rows = (tupled([function.codes[length] for length in cell.row(each)]) for each in scan.histories)
        lines.append(f"{listed(histories)} = {function.dialect.helper('unpack', output, *rows)}")
    for value, name in results.items():
        code = restored(Code(name), value, has_batch)
        if value.op == "history" and value.detail[1] != has_batch:
            code = Code(f"ops.moveaxis({code}, {int(has_batch)}, {value.detail[1]})")
        lines += [f"{name} = {code}"] if code.text != name else []
    return lines


def _sequence(function: Function, cell: Cell) -> Code:
    """All that the cell steps through, as [batch, time, ...]."""
    loop, codes, number = cell.scan.loop, function.codes, function.dialect.number
    batch = number(codes[cell.batch]) if cell.batch else "1"
    parts = []
    for each in cell.sequences:
        has_batch = cell.has_batch(each)
        if each.op == "counter":
            ends = listed(number(codes[end]) for end in (loop.start, loop.stop))
            code = Code(f"ops.arange({ends}, dtype=self.compute_dtype)")
        else:
            code = as_float(function, each.operands[0])
            if each.detail[0] != has_batch:
                code = Code(f"ops.moveaxis({code}, {each.detail[0]}, {int(has_batch)})")
        if not has_batch:
            code = Code(
                f"ops.repeat({code.atom}[None], {batch}, axis=0)" if cell.batch else f"{code.atom}[None]"
            )
        parts.append(code)
    if not parts:
        return Code(f"ops.zeros(({batch}, {number(codes[loop.count])}, 1))")
    return parts[0] if cell.is_direct else function.dialect.helper("pack", f"[{listed(parts)}]", 2)
