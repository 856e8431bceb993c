"""`rnn`, `lstm` and `gru` against the cases of the onnx package, onnxruntime and values worked by hand."""

import importlib

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from onnx.backend.test.case import node as onnx_cases

import einc
from einc.stdlib import ml as compiled
from tests.stdlib.interpreting import LIBRARY, assert_close, interpreted, normal

ml = interpreted(LIBRARY / "ml/mod.ein")

INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
GATES = {"rnn": 1, "gru": 3, "lstm": 4}


def generated_cases():
    # Importing a module registers its cases. `collect_testcases` would make those of every operator.
    for name in GATES:
        importlib.import_module(f"{onnx_cases.__name__}.{name}")
    return [case for case in onnx_cases._NodeTestCases if case.model.graph.node[0].op_type.lower() in GATES]


CASES = generated_cases()


def test_every_operator_has_generated_cases():
    assert len(CASES) >= 18
    assert {case.model.graph.node[0].op_type for case in CASES} == {"RNN", "GRU", "LSTM"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_generated_case(case):
    (node,), ((inputs, outputs),) = case.model.graph.node, case.data_sets
    given = dict(
        zip((role for role, name in zip(INPUTS, node.input, strict=False) if name), inputs, strict=True)
    )
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        given[attribute.name] = value.decode() if isinstance(value, bytes) else value
    results = getattr(ml, node.op_type.lower())(**given)
    asked = tuple(result for result, name in zip(results, node.output, strict=False) if name)
    assert_close(asked, tuple(outputs), 1e-5)


def by_onnxruntime(operator, inputs, attributes):
    outputs = ["Y", "Y_h", "Y_c"][: 3 if operator == "lstm" else 2]
    names = [name if name in inputs else "" for name in INPUTS[: 8 if operator == "lstm" else 6]]
    graph = helper.make_graph(
        [helper.make_node(operator.upper(), names, outputs, hidden_size=inputs["R"].shape[2], **attributes)],
        operator,
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), None)
            for k, v in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    return tuple(onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs))


def all_inputs(operator, direction="forward", T=3, N=3, size=2, H=2):
    D, G = 1 + (direction == "bidirectional"), GATES[operator] * H
    shapes = {"X": (T, N, size), "W": (D, G, size), "R": (D, G, H), "B": (D, 2 * G), "initial_h": (D, N, H)}
    if operator == "lstm":
        shapes |= {"initial_c": (D, N, H), "P": (D, 3 * H)}
    inputs = {
        name: 0.5 * value for name, value in zip(shapes, normal(*shapes.values(), dtype="f4"), strict=True)
    }
    return inputs | {"sequence_lens": np.resize(np.int32([T, 0, T // 2 + 1]), N)}


BOTH = {"direction": "bidirectional"}


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("rnn", {"direction": "reverse", "clip": 0.4, "activations": ["Softsign"]}),
        (
            "rnn",
            {
                **BOTH,
                "activations": ["Affine", "ScaledTanh"],
                "activation_alpha": [0.5, 1.5],
                "activation_beta": [0.25, 2.0],
            },
        ),
        ("gru", {**BOTH, "clip": 0.4}),
        (
            "gru",
            {
                "direction": "reverse",
                "linear_before_reset": 1,
                "activations": ["HardSigmoid", "Softplus"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ),
        ("lstm", {"direction": "reverse", "clip": 0.4, "input_forget": 1}),
        (
            "lstm",
            {
                **BOTH,
                "activations": ["Sigmoid", "LeakyRelu", "Elu", "Sigmoid", "ThresholdedRelu", "Relu"],
                "activation_alpha": [0.2, 0.7, 0.1],
            },
        ),
    ],
)
def test_attributes_agree_with_onnxruntime(operator, attributes):
    inputs = all_inputs(operator, attributes["direction"])
    assert_close(
        getattr(ml, operator)(**inputs, **attributes), by_onnxruntime(operator, inputs, attributes), 1e-5
    )


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [("rnn", {"direction": "reverse"}), ("gru", {"direction": "forward"}), ("lstm", {**BOTH, "clip": 2.0})],
)
def test_compiled_with_every_input_and_the_batch_first(operator, attributes):
    """onnxruntime refuses `layout=1`, so it is given the same numbers in the other layout."""
    kernel = getattr(compiled, operator)
    for sizes in [(9, 5, 7, 19), (1, 1, 1, 1)]:
        inputs = all_inputs(operator, attributes["direction"], *sizes)
        Y, *lasts = by_onnxruntime(operator, inputs, attributes)
        inputs |= {k: v.swapaxes(0, 1) for k, v in inputs.items() if k == "X" or k.startswith("initial")}
        got = kernel(**inputs, **attributes, layout=1)
        assert_close(got, (Y.transpose(2, 0, 1, 3), *(last.swapaxes(0, 1) for last in lasts)), 1e-4)
        assert {each.dtype for each in got} == {np.dtype("f4")}


@pytest.mark.parametrize("operator", GATES)
def test_an_empty_sequence_gives_the_initial_state(operator):
    inputs = all_inputs(operator, "bidirectional", T=0)
    del inputs["sequence_lens"]
    states = [inputs[name] for name in ("initial_h", "initial_c") if name in inputs]
    assert_close(getattr(ml, operator)(**inputs, **BOTH), (np.zeros((0, 2, 3, 2)), *states))


@pytest.mark.parametrize("operator", GATES)
def test_the_first_output_depends_on_the_first_input(operator):
    X, W, R = normal((2, 1, 1), (1, GATES[operator], 1), (1, GATES[operator], 1))
    first, other = (getattr(ml, operator)(x, W, R)[0][0].item() for x in (X, X + np.reshape([1, 0], X.shape)))
    assert abs(first - other) > 1e-3


def column(*values):
    return np.reshape(np.float64(values), (1, -1, 1))


@pytest.mark.parametrize(
    ("given", "c", "h"),
    [
        ({}, 1.290409, 0.756810),
        ({"input_forget": 1}, 0.606776, 0.477263),
        ({"P": [[0.1, 0.2, 0.3]]}, 1.311137, 0.783035),
        ({"W": column(10, 10, 10, 10), "initial_c": column(3), "clip": 0.5}, 2.155027, 0.605958),
    ],
    ids=["gate order", "input_forget", "peepholes", "clip"],
)
def test_one_lstm_step(given, c, h):
    plain = {"X": column(1), "W": column(1, 2, 3, 0.5), "R": column(0, 0, 0, 0), "initial_c": column(1)}
    assert_close(ml.lstm(**plain | given), (column(h)[None], column(h), column(c)), 1e-6)


@pytest.mark.parametrize(("before", "h"), [(0, 0.952574), (1, 0.880797)])
def test_linear_before_reset(before, h):
    W, R, B = column(0, 0, 0), column(0, 0, 1), [[0.0, 0, 0, 0, 0, 1]]
    _, Y_h = ml.gru(column(0), W, R, B, initial_h=column(1), linear_before_reset=before)
    assert_close(Y_h, column(h), 1e-6)


@pytest.mark.parametrize(("direction", "Y"), [("forward", [1, 3, 0]), ("reverse", [3, 2, 0])])
def test_padding_is_never_used(direction, Y):
    X = np.reshape([1, 2, np.nan], (3, 1, 1))
    got = ml.rnn(X, column(1), column(1), sequence_lens=[2], activations=["Relu"], direction=direction)
    assert_close(got, (np.reshape(Y, (3, 1, 1, 1)), column(3)))


def test_activations_take_the_defaults_of_their_operators():
    _, Y_h = ml.rnn(column(-1), *[np.ones((2, 1, 1))] * 2, activations=["LeakyRelu", "HardSigmoid"], **BOTH)
    assert_close(Y_h.ravel(), [-0.01, 0.3])


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        ({"direction": "backward"}, "assertion", "`direction` must be"),
        ({"layout": 2}, "assertion", "`layout` must be 0 or 1"),
        ({"activations": ["Sigmoid", "Tanh", "Tanh"]}, "assertion", "`activations` must hold"),
        ({"activations": ["Sigmoid", "Swish"]}, "assertion", "must hold ONNX's names"),
        ({"sequence_lens": [3, 4, 3]}, "assertion", "more than the number of steps"),
        ({"clip": -1.0}, "assertion", "`clip` must not be negative"),
        ({"hidden_size": 5}, "shape-mismatch", "hidden_size"),
        (
            {"initial_h": np.zeros((1, 4, 2), "f4")},
            "shape-mismatch",
            "`initial_h` has 4 along axis 1, but .* is 3",
        ),
    ],
)
def test_refusals(given, code, words):
    with pytest.raises(einc.EincError, match=words) as caught:
        ml.gru(**all_inputs("gru") | given)
    assert caught.value.code == code


def test_a_wrong_shape_is_reported_at_the_users_call():
    source = "use std::ml::recurrent_ops::lstm\n\nlet (Y, Y_h, Y_c) = lstm(x, w, r)"
    x, w, r = normal((3, 1, 5), (1, 8, 7), (1, 8, 2))
    with pytest.raises(
        einc.ShapeError, match="`W` of `lstm` has 7 along axis 2, but `input_size` is 5"
    ) as caught:
        einc.compile(source).main(x=x, w=w, r=r)
    assert (caught.value.line, caught.value.column) == (3, 29)
