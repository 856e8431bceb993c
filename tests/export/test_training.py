"""Weights are parameters: their gradients are right, and a Keras model trains, saves and loads."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import einc
from einc.exporting import exported
from tests.export.models import as_array, as_tensor, assert_agree, instance, module_of
from tests.stdlib.interpreting import interpreted

TEXT = """
use std::ml::{fold, linear}
pub fn padded(x: [float; B, T, I], lengths: [int; B], W: [float; H, I], R: [float; H, H], h0: [float; H]) {
    let h[b in 0..B, -1, j] = h0[j]
    let h[b, t in 0..T, j] = if t < lengths[b] {
        let z = sum[i](W[j, i] * x[b, t, i]) + sum[k](R[j, k] * h[b, t - 1, k])
        if z > 0 { sqrt(z) } else { -log(1 - z) }
    } else { h[b, t - 1, j] }
    sum[b, j](h[b, T - 1, j] ** 2)
}
pub fn projected(x: [float; B, T, I], lengths: [int; B], W: [float; H, I], R: [float; H, H], h0: [float; H]) {
    let z[b, t, j] = sum[i](W[j, i] * x[b, t, i])
    let h[b in 0..B, -1, j] = h0[j]
    let next[b, t in 0..T, j] = tanh(z[b, t, j] + sum[k](R[j, k] * h[b, t - 1, k]))
    let h[b, t in 0..T, j] = if t < lengths[b] { next[b, t, j] } else { h[b, t - 1, j] }
    let e[b, t] = sum[i](x[b, t, i] * h0[0]) ** 2
    sum[b, j](h[b, T - 1, j] ** 2) + sum[b](sum[t in 0..lengths[b]](e[b, t]))
}
pub fn scanned(x: [float; B, T, I], lengths: [int; B], W: [float; H, I], R: [float; H, H], h0: [float; H]) {
    let start[b in 0..B, j] = h0[j]
    let h = fold(|h, x| tanh(linear(x, W) + linear(h, R)), start, x, 1, true, lengths)
    sum[b, j](h[b, j] ** 2)
}
pub fn corners(w: [float; 4]) {
    max(w[0], w[1]) + 2 * max[i in 0..2](w[i]) + abs(w[2]) + exp(logaddexp(w[3], w[3])) + min(0.0, w[2])
}
pub fn gated(x: [float; B, T, I], W: [float; 2 * H, I], R: [float; 2 * H, H]) {
    let h[b in 0..B, -1, j in 0..H] = 0.5
    let z[b, t in 0..T, g] = sum[i](W[g, i] * x[b, t, i]) + sum[k](R[g, k] * h[b, t - 1, k])
    let h[b, t in 0..T, j in 0..H] = sigmoid(z[b, t, j]) * h[b, t - 1, j] + tanh(z[b, t, H + j])
    h
}
pub fn settled(x: [float; B, H], R: [float; H, H]) {
    let z[0] = x
    let z[k in 1..=1000000, b, j] = tanh(x[b, j] + sum[i](R[j, i] * z[k - 1, b, i]))
        until all[i](abs(z[k, b, i] - z[k - 1, b, i]) < 1e-2)
    z[1000000]
}
"""
SOURCE, PLAIN = einc.compile(TEXT), interpreted(TEXT)
RANDOM = np.random.default_rng(3)


def f(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def gradients(model, to, *inputs):
    """Of the model's scalar result, by the name of each weight."""
    tensors = [as_tensor(each, to) for each in inputs]
    if to == "keras" and os.environ["KERAS_BACKEND"] == "jax":
        import jax

        values = [each.value for each in model.trainable_variables]
        found = jax.grad(lambda values: model.stateless_call(values, [], *tensors)[0])(values)
        return {each.name: as_array(g) for each, g in zip(model.trainable_variables, found, strict=True)}
    if to == "keras" and os.environ["KERAS_BACKEND"] == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape() as tape:
            result = model(*tensors)
        found = map(tf.convert_to_tensor, tape.gradient(result, model.trainable_weights))
        return {each.name: as_array(g) for each, g in zip(model.trainable_weights, found, strict=True)}
    model(*tensors).backward()
    named = (
        model.named_parameters() if to == "torch" else ((v.name, v.value) for v in model.trainable_weights)
    )
    return {name: as_array(parameter.grad) for name, parameter in named}


def differences(function, weights, name):
    def at(place, step):
        moved = {key: value.astype(np.float64) for key, value in weights.items()}
        moved[name][place] += step
        return function(moved)

    slopes = [(at(place, 1e-6) - at(place, -1e-6)) / 2e-6 for place in np.ndindex(weights[name].shape)]
    return np.reshape(slopes, weights[name].shape)


@pytest.mark.parametrize("to", ["torch", "keras"])
@pytest.mark.parametrize("kernel", ["padded", "projected", "scanned"])
def test_branches_not_taken_and_padding_leave_the_gradients_right(kernel, to):
    weights, x, lengths = {"W": 3 * f(2, 2), "R": f(2, 2), "h0": f(2)}, f(3, 3, 2), np.array([3, 1, 0])
    x[1, 1:] = x[2] = np.nan
    found = gradients(instance(exported(getattr(SOURCE, kernel), to, {}, weights)), to, x, lengths)
    plain = getattr(PLAIN, kernel)
    expected = [differences(lambda w: plain(x, lengths, **w), weights, name) for name in weights]
    assert np.isfinite(np.concatenate(expected, axis=None)).all()
    assert_agree([found[name] for name in weights], expected)


@pytest.mark.parametrize("to", ["torch", "keras"])
def test_ties_and_corners_have_the_languages_gradients(to):
    model = instance(exported(SOURCE.corners, to, {}, {"w": np.float32([1, 1, 0, -np.inf])}))
    assert gradients(model, to)["w"].tolist() == [3, 0, 0, 0]


def test_a_pytorch_module_follows_its_type():
    import torch

    model = instance(exported(SOURCE.gated, "torch", {}, {"W": f(4, 3), "R": f(4, 2)})).double()
    assert list(model.state_dict()) == ["W", "R"]
    assert torch.autograd.gradcheck(model, torch.tensor(f(2, 2, 3), dtype=torch.float64, requires_grad=True))


def test_a_keras_cell_works_by_itself():
    import keras

    weights, x = {"W": f(4, 3), "R": f(4, 2)}, f(2, 4, 3)
    cell = module_of(exported(SOURCE.gated, "keras", {}, weights)).GatedCell()
    layer = keras.layers.RNN(cell, return_sequences=True)
    assert layer(keras.Input((None, 3))).shape == (None, None, 2)
    copy = keras.layers.RNN.from_config(layer.get_config())
    assert_agree([as_array(layer(x)), as_array(copy(x))], [PLAIN.gated(x, **weights)] * 2)


def test_a_keras_model_trains_saves_and_loads(tmp_path):
    import keras

    weights, x = {"W": f(4, 3), "R": f(4, 2)}, f(4, 3, 3)
    layer = instance(exported(SOURCE.gated, "keras", {}, weights))
    given = keras.Input((None, 3))
    model = keras.Model(given, layer(given))
    assert model.output_shape == (None, None, 2)
    model.compile(keras.optimizers.SGD(0.1), "mse")
    losses = model.fit(x, np.zeros((4, 3, 2), np.float32), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    trained = {each.name: each.numpy() for each in loaded.trainable_weights}
    assert not np.allclose(trained["R"], weights["R"])
    assert_agree([as_array(loaded(x[:1, :2]))], [PLAIN.gated(x[:1, :2], **trained)])


def test_the_names_kept_for_the_frameworks_are_complete():
    import keras
    import torch

    from einc.compiler.export.keras_classes import LAYER_ATTRIBUTES
    from einc.compiler.export.torch_module import MODULE_ATTRIBUTES

    for base, kept in ((torch.nn.Module(), MODULE_ATTRIBUTES), (keras.layers.Layer(), LAYER_ATTRIBUTES)):
        assert {name for name in dir(base) if not name.startswith("_")} <= kept


def test_keras_knows_the_shapes_of_the_results_before_it_has_a_length():
    import keras

    kernel = einc.compile("""
        pub fn f(x: [float; B, T, I], w: [float; K], n: [int; B]) {
            let h[b, 0, i in 0..2 * I] = x[b, 0, div(i, 2)]
            let h[b, t in 1..T, i] = w[0] * h[b, t - 1, i] + x[b, t, mod(i, I)]
            let tail[k in 0..K - 1, j in 0..max[b](n[b])] = j
            (h, tail)
        }""").f
    given = keras.Input((None, 3)), keras.Input((), dtype="int32")
    h, tail = instance(exported(kernel, "keras", {}, {"w": f(5)}))(*given)
    assert (h.shape, h.dtype, tail.shape, tail.dtype) == ((None, None, 6), "float32", (4, None), "int32")


def test_a_keras_layer_that_stops_early_fits_in_a_model():
    import keras

    weights, x = {"R": f(2, 2) / 4}, f(4, 2)
    given = keras.Input((2,))
    model = keras.Model(given, instance(exported(SOURCE.settled, "keras", {}, weights))(given))
    assert model.output_shape == (None, 2)
    model.compile("sgd", "mse", run_eagerly=True)
    assert_agree([model.predict(x, verbose=0)], [PLAIN.settled(x, **weights)])


@pytest.mark.long
@pytest.mark.parametrize("back_end", ["jax", "tensorflow"])
def test_keras_on_another_back_end(back_end):
    if not find_spec(back_end):
        pytest.skip(f"{back_end} is not installed")
    folder = Path(__file__).parent
    files = [folder / f"test_{name}.py" for name in ("training", "published_layers", "spellings")]
    command = [sys.executable, "-m", "pytest", "-q", *files]
    subprocess.run(command, env=os.environ | {"KERAS_BACKEND": back_end}, check=True)
