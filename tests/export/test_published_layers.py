"""The library's layers and `norm_lstm`: exported with their weights, and held to einc itself."""

from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import einc
from einc.compiler.ir.evaluator import evaluate
from einc.exporting import exported
from einc.runtime.structures import leaves
from einc.stdlib import ml
from tests.export.models import TARGETS, as_array, assert_agree, instance, program_of, runner

CELLS = einc.load(Path(__file__).parents[2] / "benchmarks/programs/cells.ein")
WRAPPED = einc.compile("""
use std::ml::{bidirectional, gru_cell}
pub fn both_ways(x: [float; B, T, I], lengths: [int; B], W: [float; 2, 3 * H, I], R: [float; 2, 3 * H, H]) {
    let zeros[b in 0..B, j in 0..H]: float = 0.0
    let cell = |d| |h, x| gru_cell(h, x, W[d], R[d])
    bidirectional(cell(0), cell(1), zeros, x, 1, lengths)
}
""")
RANDOM = np.random.default_rng(0)


def f(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def operator(gates):
    return {"W": f(1, gates * 4, 3), "R": f(1, gates * 4, 4), "B": f(1, gates * 8)}


# The kernel, its weights, and its inputs at a length and a batch size.
LAYERS = {
    "rnn": (ml.rnn, operator(1), lambda T, B: {"X": f(T, B, 3)}),
    "lstm": (ml.lstm, operator(4), lambda T, B: {"X": f(T, B, 3)}),
    "gru": (ml.gru, operator(3), lambda T, B: {"X": f(T, B, 3)}),
    "bidirectional": (
        WRAPPED.both_ways,
        {"W": f(2, 12, 3), "R": f(2, 12, 4)},
        lambda T, B: {"x": f(B, T, 3), "lengths": RANDOM.integers(0, T + 1, B)},
    ),
    "mamba": (
        ml.mamba_block,
        {"in_proj": f(8, 3), "conv_weight": f(4, 3), "conv_bias": f(4), "x_proj": f(5, 4), "dt_proj": f(4, 1)}
        | {"dt_bias": f(4), "A_log": f(4, 2), "D": f(4), "out_proj": f(3, 4)},
        lambda T, B: {"x": f(B, T, 3)},
    ),
    "rwkv": (ml.rwkv4, {"w": 1 + f(3), "u": f(3)}, lambda T, B: {"k": 50 * f(B, T, 3), "v": f(B, T, 3)}),
    "linear_attention": (
        ml.linear_attention,
        {},
        lambda T, B: {"q": f(B, T, 2), "k": f(B, T, 2), "v": f(B, T, 3)},
    ),
    "norm_lstm": (
        CELLS.norm_lstm,
        {"W": f(16, 3), "R": f(16, 4), "bias": f(16)},
        lambda T, B: {"x": f(T, B, 3)},
    ),
}


@cache
def calls(name):
    kernel, weights, inputs = LAYERS[name]
    return [
        (given, leaves(kernel(**given, **weights))) for given in (inputs(7, 3), inputs(1, 2), inputs(0, 1))
    ]


@cache
def file(name, to):
    kernel, weights, _ = LAYERS[name]
    return exported(kernel, to, {}, weights)


@pytest.mark.parametrize("to", TARGETS)
@pytest.mark.parametrize("name", LAYERS)
def test_it_agrees_with_einc_at_three_lengths_and_batch_sizes(name, to):
    run = runner(file(name, to), to)
    for given, expected in calls(name):
        assert_agree(run(given), expected)


@pytest.mark.parametrize("name", LAYERS)
def test_pytorchs_gradients_are_the_slopes_of_the_equations(name):
    kernel, weights, inputs = LAYERS[name]
    given, model = inputs(3, 2), instance(file(name, "torch"))
    tensors = {
        key: torch.tensor(value, requires_grad=value.dtype.kind == "f") for key, value in given.items()
    }
    sum(each.sin().sum() for each in leaves(model(**tensors))).backward()
    floats = {
        key: each for key, each in (tensors | dict(model.named_parameters())).items() if each.requires_grad
    }
    assert weights.keys() <= floats.keys()
    ways = {key: RANDOM.normal(size=each.shape) for key, each in floats.items()}

    def loss(step):
        moved = {key: as_array(floats[key]) + step * way for key, way in ways.items()}
        return sum(
            np.sin(each).sum() for each in leaves(evaluate(*program_of(kernel, given | moved), analysed=True))
        )

    slope = sum((as_array(floats[key].grad) * way).sum() for key, way in ways.items())
    assert_agree([np.asarray(slope)], [(loss(1e-6) - loss(-1e-6)) / 2e-6])


@pytest.mark.parametrize("name", LAYERS)
def test_keras_runs_every_loop_as_an_rnn(name):
    text = file(name, "keras").decode()
    assert text.count("keras.layers.RNN(") == (2 if name == "bidirectional" else 1)


def scans(name):
    graph = onnx.load_from_string(file(name, "onnx")).graph
    return [{a.name: a for a in node.attribute} for node in graph.node if node.op_type == "Scan"]


@pytest.mark.parametrize("name", ["rnn", "lstm", "norm_lstm"])
def test_only_the_product_with_the_state_is_in_the_loop(name):
    (scan,) = scans(name)
    operators = [node.op_type for node in scan["body"].g.node]
    assert operators.count("MatMul") == 1
    assert not {"Scan", "Loop", "Gather", "Transpose", "Shape"} & set(operators)


def test_onnx_scans_in_both_directions():
    assert sorted("scan_input_directions" in scan for scan in scans("bidirectional")) == [False, True]


@pytest.mark.parametrize("name", ["mamba", "linear_attention"])
def test_a_matrix_of_states_is_never_held_for_all_steps(name):
    (scan,) = scans(name)
    body, sequences = scan["body"].g, scan["num_scan_inputs"].i
    states = len(body.input) - sequences
    by_step = [*body.input[states:], *body.output[states:]]
    assert max(len(port.type.tensor_type.shape.dim) for port in by_step) == 2


def test_the_papers_link_goes_along():
    for to in TARGETS:
        assert b"https://arxiv.org/abs/2312.00752" in file("mamba", to)
