"""The ONNX model: a `Scan` for each loop, or a `Loop` where it can stop early."""

from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper

from einc.compiler.export.blocks import Block, Scan, ordered
from einc.compiler.export.model import Model, Port, Target, unsupported
from einc.compiler.export.onnx_nodes import Nodes, element_type, held_as
from einc.compiler.export.onnx_operators import operator
from einc.compiler.export.tensors import Loop, Value
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import Diagnostic, error
from einc.runtime.signature import DType
from einc.runtime.structures import numbered_results

TARGET = Target(
    lacks=frozenset(
        {"expm1", "log1p", "log2", "softplus", "logaddexp", "tan", "atan2", "lgamma", "trunc", "pow"}
    ),
    idle_step=True,
)

_OPSET = 18
_IR_VERSION = 8
# A protocol buffer holds less than 2 GiB.
_MOST_WEIGHT_BYTES = 2**31 - 2**24


def write(model: Model) -> bytes:
    if sum(np.asarray(each.weight).nbytes for each in model.weights) > _MOST_WEIGHT_BYTES:
        hint = "leave the largest out of `--weights`, and give them as inputs"
        raise error(Diagnostic("limit", "an ONNX file holds at most 2 GiB of weights", help=hint))
    if not model.outputs:
        raise unsupported("an ONNX model must give a number or an array", model.span)
    nodes = Nodes(model.graph.names)
    inputs = []
    for argument in model.arguments:
        name = nodes.fresh(argument.label)
        stored = argument.weight if argument.default is None else argument.default
        if stored is not None:
            nodes.initialise(name, np.asarray(stored, NUMPY_TYPES[argument.value.dtype]))
        if argument.weight is None:
            inputs.append(_interface(name, argument))
    outputs = [(nodes.fresh(name), model.outputs[number]) for name, number in numbered_results(model.result)]
    for argument in model.arguments:
        nodes.of[argument.value] = nodes.recast(
            argument.label, argument.value.dtype, held_as(argument.value.dtype)
        )
    _write_block(nodes, ordered([port.value for _, port in outputs]))
    for name, port in outputs:
        result = nodes.recast(nodes.of[port.value], held_as(port.value.dtype), port.value.dtype)
        nodes.lists[None].append(helper.make_node("Identity", [result], [name]))
    graph = helper.make_graph(
        nodes.lists[None],
        model.name,
        inputs,
        [_interface(*each) for each in outputs],
        nodes.initialisers,
        model.doc,
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    proto = helper.make_model(
        graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="einc", doc_string=model.doc
    )
    content: bytes = proto.SerializeToString()
    return content


def _interface(name: str, port: Port) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(port.value.dtype), port.shape)


def _inner(name: str, dtype: DType, rank: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(held_as(dtype)), [None] * rank)


def _write_block(nodes: Nodes, block: Block) -> None:
    for item in block:
        if isinstance(item, Scan):
            (_write_loop if item.loop.done else _write_scan)(nodes, item)
        elif item not in nodes.of:
            nodes.hint = nodes.names.get(item, "")
            nodes.of[item] = operator(nodes, item)


def _body(nodes: Nodes, scan: Scan, inputs: Sequence[ValueInfoProto], results: Sequence[Value]) -> GraphProto:
    _write_block(nodes, scan.body)
    # Each output of a body must be made in it, and be made once.
    copies: list[str] = []
    made = {node.output[0] for node in nodes.lists[scan.loop]}
    for name in (nodes.of[value] for value in results):
        copies.append(
            name if name in made and name not in copies else nodes.add("Identity", name, loop=scan.loop)
        )
    outputs = [_inner(name, value.dtype, value.rank) for name, value in zip(copies, results, strict=True)]
    return helper.make_graph(nodes.lists[scan.loop], nodes.fresh("step"), inputs, outputs)


def _received(nodes: Nodes, loop: Loop, values: Sequence[Value]) -> list[ValueInfoProto]:
    nodes.of.update({value: nodes.fresh(nodes.names.get(value, value.op), loop) for value in values})
    return [_inner(nodes.of[value], value.dtype, value.rank) for value in values]


def _write_scan(nodes: Nodes, scan: Scan) -> None:
    """onnxruntime cannot scan an empty sequence, so that gets one step, whose results are left out."""
    loop, count = scan.loop, nodes.of[scan.loop.count]
    steps = list(scan.steps)
    sequences = [
        _moved(nodes, nodes.of[step.operands[0]], step.rank + 1, step.detail[0], 0) for step in steps
    ]
    inputs = _received(nodes, loop, [*scan.states, *steps])
    if scan.counter or not steps:
        start = nodes.of[loop.start] if scan.counter else nodes.number(0)
        stop = nodes.add("Add", start, nodes.add("Max", count, nodes.number(1)))
        sequences.append(nodes.add("Range", start, stop, nodes.number(1)))
        inputs += (
            _received(nodes, loop, [scan.counter])
            if scan.counter
            else [_inner(nodes.fresh("unused"), "i64", 0)]
        )
    body = _body(nodes, scan, inputs, scan.results_of_a_step)
    initial = [nodes.of[state.operands[0]] for state in scan.states]
    directions = {
        "scan_input_directions": [1] * len(sequences),
        "scan_output_directions": [1] * len(scan.histories),
    }
    attributes = {name: each for name, each in directions.items() if loop.reverse and each}
    results = nodes.add_several(
        "Scan",
        [*initial, *sequences],
        len(body.output),
        loop.outer,
        body=body,
        num_scan_inputs=len(sequences),
        **attributes,
    )
    for final in scan.finals:
        place = scan.states.index(final.operands[0])
        nodes.of[final] = results[place]
        if loop.may_be_empty:
            has_run = nodes.add("Less", nodes.number(0), count)
            nodes.of[final] = nodes.where(has_run, results[place], initial[place], final.dtype)
    for history, rows in zip(scan.histories, results[len(scan.states) :], strict=True):
        if loop.may_be_empty:
            rows = nodes.add("Slice", rows, nodes.integers(0), nodes.vector([count]))
        nodes.of[history] = _moved(nodes, rows, history.rank, 0, history.detail[1])


def _write_loop(nodes: Nodes, scan: Scan) -> None:
    loop = scan.loop
    *results, done = scan.results_of_a_step
    taken, going = nodes.fresh("taken", loop), nodes.fresh("going", loop)
    inputs = [_inner(taken, "i64", 0), _inner(going, "bool", 0), *_received(nodes, loop, scan.states)]
    if scan.counter and loop.reverse:
        nodes.of[scan.counter] = nodes.add(
            "Sub", nodes.add("Sub", nodes.of[loop.stop], nodes.number(1)), taken
        )
    elif scan.counter:
        nodes.of[scan.counter] = nodes.add("Add", nodes.of[loop.start], taken)
    body = _body(nodes, scan, inputs, results)
    goes_on = nodes.fresh("goes_on", loop)
    body.node.append(helper.make_node("Not", [nodes.of[done]], [goes_on]))
    body.output.insert(0, _inner(goes_on, "bool", 0))
    given = [
        nodes.of[loop.count],
        nodes.number(True, "bool"),
        *(nodes.of[s.operands[0]] for s in scan.states),
    ]
    names = nodes.add_several("Loop", given, len(results), loop.outer, body=body)
    for final in scan.finals:
        nodes.of[final] = names[scan.states.index(final.operands[0])]
    for history, rows in zip(scan.histories, names[len(scan.states) :], strict=True):
        # After no steps, nothing has said what shape a row has.
        lengths = [nodes.length(rows, 0), *(nodes.of[each] for each in history.operands[1:])]
        rows = nodes.add("Reshape", rows, nodes.vector(lengths), allowzero=1)
        nodes.of[history] = _moved(nodes, rows, history.rank, 0, history.detail[1])


def _moved(nodes: Nodes, tensor: str, rank: int, source: int, destination: int) -> str:
    order = [axis for axis in range(rank) if axis != source]
    order.insert(destination, source)
    return tensor if source == destination else nodes.add("Transpose", tensor, perm=order)
