"""`scan`, `fold`, `bidirectional`, the cells and `from_torch`, against PyTorch and NumPy."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import einc
from einc.stdlib import ml as compiled
from tests.stdlib.interpreting import LIBRARY, assert_close, interpreted, normal

ml = interpreted(LIBRARY / "ml/mod.ein")


def result_of(expression, **inputs):
    return interpreted(f"use std::ml::*\nlet y = {expression}").main(**inputs)["y"]


@pytest.mark.parametrize("axis", [0, 1, 2, 3, 4, 5, -1, -5])
def test_scan_along_any_axis(axis):
    (x,) = normal((2, 3, 1, 2, 2, 2))
    assert_close(result_of(f"scan(|s, v| s + v, 0.0, x, axis = {axis})", x=x), (x.cumsum(axis), x.sum(axis)))


@pytest.mark.parametrize(
    ("reverse", "states"),
    [("false", [[1, 12, 0], [0, 0, 0], [4, 45, 456]]), ("true", [[21, 2, 0], [0, 0, 0], [654, 65, 6]])],
)
def test_lengths_hold_the_state_and_hide_the_padding(reverse, states):
    x = np.array([[1, 2, np.nan], [np.nan] * 3, [4, 5, 6]])
    call = f"scan(|s, v| 10.0 * s + v, start, x, axis = 1, reverse = {reverse}, lengths = n)"
    got = result_of(call, x=x, start=[0.0, 7.0, 0.0], n=[2, 0, 3])
    assert_close(got, (states, [max(states[0]), 7, max(states[2])]))


def test_tuples_of_different_ranks_and_types():
    call = "scan(|s, x| (s.0 + x.0, s.1 + x.1), (0.0, 0), (a, b), lengths = n)"
    a, b = np.ones((3, 2, 2)), np.ones((3, 2), int)
    (sums, counts), last = result_of(call, a=a, b=b, n=[3, 1])
    assert counts.tolist() == [[1, 1], [2, 0], [3, 0]] and counts.dtype == np.int64
    assert_close((sums[..., 1], last), (counts, ([[3, 3], [1, 1]], [3, 1])))


def test_nested_tuples_and_a_state_with_fewer_axes_than_a_step():
    call = "scan(|s, v| s + sum[i](v.0.1[i]), 0.0, ((x, 2.0 * x), x), axis = -1)"
    assert_close(result_of(call, x=[[1.0, 2.0, 3.0], [1.0, 1.0, 1.0]]), ([4, 10, 18], 18))


def test_one_length_for_one_sequence():
    assert_close(result_of("scan(|s, v| s + v, 0.0, x, lengths = 2)", x=[1.0, 2.0, 4.0]), ([1, 3, 0], 3))


def test_lengths_for_another_batch_are_reported_at_the_users_call():
    with pytest.raises(einc.ShapeError, match="3 values in `lengths`, but 2 in `state`") as caught:
        result_of("fold(|s, v| s + v, 0.0, x, lengths = n)", x=np.ones((4, 2)), n=[1, 2, 3])
    assert caught.value.line == 2


def test_sequences_in_a_tuple_must_be_equally_long():
    with pytest.raises(einc.ShapeError) as caught:
        result_of("fold(|s, x| s + x.0 * x.1, 0.0, (a, b))", a=[1.0, 2.0], b=[1.0, 2.0, 3.0])
    assert caught.value.line == 2


@pytest.mark.parametrize("reverse", ["false", "true"])
def test_an_empty_sequence_gives_the_start(reverse):
    got = result_of(
        f"scan(|s, v| s + v, start, x, reverse = {reverse})", start=[1.0, 2.0], x=np.zeros((0, 2))
    )
    assert_close(got, (np.zeros((0, 2)), [1, 2]))


def test_an_axis_that_is_not_there():
    with pytest.raises(einc.EincError, match="`axis` must be"):
        result_of("fold(|s, v| s + v, 0.0, x, axis = 1)", x=[1.0])


def test_a_kernel_as_the_cell():
    cells = einc.compile("pub fn add(s, x) { s + x }\npub fn digits(s, x) { 10.0 * s + x }")
    got = compiled.bidirectional(cells.add, cells.digits, 0.0, [1.0, 2.0, 3.0], backward_start=4.0)
    assert_close(got, (([1, 3, 6], [4321, 432, 43]), (6, 4321)))


def test_fold_keeps_no_history():
    total = einc.compile(
        "use std::ml::fold\npub fn total(x: [float; T, B]) { fold(|s, v| s + v, 0.0, x) }"
    ).total
    (x,) = normal((1000, 19))
    assert_close(total(x), x.sum(0))
    assert sum(family.bytes for family in total.explain(x).families.values()) < x.nbytes / 20


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU"])
def test_cells_take_the_weights_of_pytorchs(name, batch):
    cell = getattr(nn, f"{name}Cell")(3, 2, dtype=torch.float64).requires_grad_(False)
    x, h, c = normal((*batch, 3), (*batch, 2), (*batch, 2))
    state = (h, c) if name == "LSTM" else h
    expected = cell(torch.tensor(x), tuple(map(torch.tensor, state)) if name == "LSTM" else torch.tensor(h))
    weights = {key: value.numpy() for key, value in cell.state_dict().items()}
    assert_close(getattr(ml, f"{name.lower()}_cell")(state, x, **weights), expected)


def test_a_cell_made_of_layers_starts_from_a_number():
    x, w = normal((2, 4, 5), (3, 8))
    h = np.zeros((4, 3))
    for step in x:
        h = np.tanh(np.hstack([h, step]) @ w.T)
    assert_close(result_of("fold(|h, x| concat(h, x) |> linear(w) |> tanh, 0.0, x)", x=x, w=w), h)


def test_a_wrong_shape_inside_a_cell_is_reported_at_the_users_call():
    x, w, r = normal((3, 2, 5), (6, 7), (6, 2))
    with pytest.raises(
        einc.ShapeError, match="`weight_ih` of `gru_cell` has 7 along axis 1, but `I` is 5"
    ) as caught:
        result_of("scan(|h, x| gru_cell(h, x, w, r), 0.0, x)", x=x, w=w, r=r)
    assert (caught.value.line, caught.value.column) == (2, 36)


@pytest.fixture
def no_grad():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.usefixtures("no_grad")
class TestFromTorch:
    def test_a_stacked_bidirectional_lstm_with_lengths(self):
        layer = nn.LSTM(5, 19, num_layers=2, bidirectional=True, batch_first=True, proj_size=7)
        x, hx, lengths = torch.randn(3, 6, 5), (torch.randn(4, 3, 7), torch.randn(4, 3, 19)), [4, 6, 1]
        packed, last = layer(nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False), hx)
        got = compiled.from_torch(layer)(x, hx, lengths)
        assert isinstance(got[1][1], torch.Tensor)
        assert_close(got, (nn.utils.rnn.pad_packed_sequence(packed, True)[0], last), 1e-5)

    def test_a_stacked_gru_on_arrays(self):
        layer, x = nn.GRU(5, 19, num_layers=3), torch.randn(6, 3, 5)
        model = compiled.from_torch(layer)
        expected = layer(x)
        layer.weight_ih_l0.zero_()
        got = model(x.double().numpy())
        assert got[0].dtype == np.float32
        assert_close(got, expected, 1e-5)
        assert_close(model(x[:0], expected[1]), (np.zeros((0, 3, 19)), expected[1]))

    def test_a_relu_rnn_with_no_bias_and_no_batch(self):
        layer = nn.RNN(5, 19, nonlinearity="relu", bias=False, batch_first=True, dtype=torch.float64)
        x, hx = torch.randn(6, 5).double(), torch.randn(1, 19).double()
        assert_close(compiled.from_torch(layer)(x, hx), layer(x, hx))

    def test_refusals(self):
        with pytest.raises(einc.EincError, match="not a LSTMCell"):
            compiled.from_torch(nn.LSTMCell(1, 1))
        model = compiled.from_torch(nn.LSTM(5, 2))
        with pytest.raises(einc.ShapeError, match=r"`input` has the shape \(6, 3, 4\).* 5"):
            model(np.zeros((6, 3, 4)))
        with pytest.raises(
            einc.ShapeError, match=r"`hx\[1\]` has the shape \(1, 4, 2\), but needs \(1, 3, 2\)"
        ):
            model(np.zeros((6, 3, 5)), (np.zeros((1, 3, 2)), np.zeros((1, 4, 2))))
        with pytest.raises(einc.EincError, match="must be the pair"):
            model(np.zeros((6, 3, 5)), np.zeros((1, 3, 2)))


def test_the_library_does_not_import_torch():
    subprocess.run(
        [sys.executable, "-c", "import einc.stdlib.ml, sys; assert 'torch' not in sys.modules"], check=True
    )


@pytest.mark.parametrize(
    ("states", "gates"),
    [
        ("scan(|h, v| rnn_cell(h, v, W, W), 0.0 * x[0], x).0", 1),
        ("scan(|h, v| gru_cell(h, v, W, W), 0.0 * x[0], x).0", 3),
        ("scan(|s, v| lstm_cell(s, v, W, W), (0.0 * x[0], 0.0 * x[0]), x).0.0", 4),
        ("min_gru(x, W, W).0", 1),
        ("slstm(x, W, W).0", 4),
    ],
)
def test_the_first_output_depends_on_the_first_input_alone(states, gates):
    first = interpreted(f"use std::ml::*\nlet y = ({states})[0, 0]").main
    base, earlier, later = (
        first(x=np.reshape(x, (2, 1)), W=np.ones((gates, 1)))["y"] for x in ([0.5, 1], [1.0, 1], [0.5, 2])
    )
    assert abs(base - earlier) > 1e-3
    assert base == later
