"""onnxruntime on a graph of one LSTM or GRU node, whose weights are constants that it packs once."""

from functools import partial

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from onnx import TensorProto, helper, numpy_helper

from benchmarks.machine import THREADS
from benchmarks.peers import Entry, Run
from benchmarks.references import Array


def _session(
    operator: str, order: list[int], attributes: dict[str, int], x: Array, W: Array, R: Array, bias: Array
) -> Run:
    """`order` lists PyTorch's gates as ONNX wants them."""

    def reordered(weights: Array) -> Array:
        return np.concatenate(np.stack(np.split(weights, len(order)))[order])[None]

    weights = {"W": reordered(W), "R": reordered(R), "B": np.hstack([reordered(bias), 0 * bias[None]])}
    node = helper.make_node(operator, ["X", *weights], ["Y"], hidden_size=R.shape[1])
    node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
    graph = helper.make_graph(
        [node],
        operator,
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("Y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"X": x})[0][:, 0]


ENTRIES: dict[str, Entry] = {
    "lstm": partial(_session, "LSTM", [0, 3, 1, 2], {}),
    "gru": partial(_session, "GRU", [1, 0, 2], {"linear_before_reset": 1}),
}
