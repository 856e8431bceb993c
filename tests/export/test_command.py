"""`einc export`, from the command to a model that runs where einc cannot be imported."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from einc.cli import app
from tests.export.models import TARGETS, assert_agree, runner, session
from tests.stdlib.interpreting import interpreted

TEXT = """\
/// A leaky cell. https://example.org/paper
pub fn leaky(x: [float; T, B, H], R: [float; H, H], c: [float; H] = none, leak: float = 0.5, act = "tanh") {
    let h[-1, b in 0..B, j in 0..H] = 0.0
    let z[t in 0..T, b, j] = x[t, b, j] + sum[k](R[j, k] * h[t - 1, b, k])
        + if c != none { c[j] } else { 0.0 }
    let h[t in 0..T, b, j] = leak * h[t - 1, b, j]
        + if act == "tanh" { tanh(z[t, b, j]) } else { sin(z[t, b, j]) }
    h
}
pub fn wide(x: [f64; T]) { 2 * x }
pub fn hashed(x: [int; T]) {
    let h[-1] = 0
    let h[t in 0..T] = (31 * h[t - 1] + x[t]) % 1000000007
    h
}
pub fn noisy(x: [float; T]) {
    let y[t] = x[t] + normal(1, t)
    y
}
pub fn applied(f, x: [float; T]) { f(x) }
pub fn word() { "a" }
pub fn scaled(x: [float; T], a) { a * x }
pub fn totals(x: [float; ..batch, T]) { let s[..b] = sum[t](x[..b, t]); s }
pub use std::ml::rwkv4
pub fn options(x: [float; T], n: int = 3, flip: bool = false, gain = 2.0, pair = 0) {
    let y[t in 0..n] = gain * x[if flip { T - 1 - t } else { t }]
    if pair { (y, y) } else { y }
}
"""
PLAIN = interpreted(TEXT)
RANDOM = np.random.default_rng(5)
X, R = (RANDOM.uniform(-1, 1, shape).astype(np.float32) for shape in ((4, 2, 3), (3, 3)))
FILES = {"onnx": "model.onnx", "torch": "model.py", "keras": "layer.py"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.ein").write_text(TEXT)
    np.savez("w.npz", R=R)


def export(words, to):
    command = ["export", "m.ein", *words.split(), "--to", to, "-o", FILES[to]]
    return CliRunner().invoke(app, command, catch_exceptions=False)


def file(words, to):
    done = export(words, to)
    assert done.exit_code == 0, done.stderr
    return Path(FILES[to]).read_bytes()


def test_a_module_runs_where_einc_cannot_be_imported():
    file("leaky --weights w.npz", "torch")
    np.save("x.npy", X)
    script = (
        "import sys; sys.modules['einc'] = None; import model, numpy as np, torch;"
        "np.save('y.npy', model.Leaky()(torch.from_numpy(np.load('x.npy'))).detach().numpy())"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert_agree([np.load("y.npy")], [PLAIN.leaky(X, R)])


def test_a_layer_imports_only_keras_numpy_and_pythons_own_modules():
    imported = re.findall(r"^\s*(?:import|from) (\w+)", file("leaky --weights w.npz", "keras").decode(), re.M)
    assert set(imported) - sys.stdlib_module_names == {"keras", "numpy"}


@pytest.mark.parametrize("to", TARGETS)
def test_arguments_choose_options_and_defaults(to):
    run = runner(file("leaky act=sin c=[0.0] leak=0.25 --weights w.npz", to), to)
    assert_agree(run({"x": X, "c": R[0]}), [PLAIN.leaky(X, R, R[0], 0.25, "sin")])
    assert_agree(run({"x": X, "c": R[0], "leak": np.float32(1)}), [PLAIN.leaky(X, R, R[0], 1.0, "sin")])


@pytest.mark.parametrize("to", TARGETS)
def test_an_untyped_number_keeps_f32(to):
    (y,) = runner(file("scaled a=0.5", to), to)({"x": R[0]})
    assert y.dtype == np.float32 and y.tolist() == (R[0] / 2).tolist()


@pytest.mark.parametrize("to", ["onnx", "torch"])
def test_defaults_can_be_overridden(to):
    run = runner(file("options", to), to)
    assert_agree(run({"x": R[0]}), [2 * R[0]])
    assert_agree(run({"x": R[0], "n": 2, "flip": True, "gain": 3.0}), [3 * R[0, :0:-1]])


def test_length_and_batch_have_names_and_the_weights_set_the_type():
    np.savez("w.npz", R=R.astype(np.float64))
    (x,) = session(file("leaky --weights w.npz", "onnx")).get_inputs()
    assert (x.name, x.type, x.shape) == ("x", "tensor(double)", ["T", "B", "H"])


def test_an_example_shows_the_number_of_axes():
    assert_agree(runner(file("totals", "onnx"), "onnx")({"x": R}), [R.sum(-1)])
    assert_agree(runner(file("totals x=[[[0.0]]]", "onnx"), "onnx")({"x": X}), [X.sum(-1)])


@pytest.mark.parametrize("to", TARGETS)
def test_the_doc_comment_goes_along_and_the_file_is_the_same_each_time(to):
    assert b"A leaky cell. https://example.org/paper" in file("leaky", to)
    assert b"https://arxiv.org/abs/" in file("rwkv4", to) == file("rwkv4", to)


@pytest.mark.parametrize(
    ("kernel", "to", "line"),
    [
        ("wide", "keras", 10),
        ("hashed", "keras", 13),
        ("noisy", "keras", 17),
        ("applied", "torch", 20),
        ("word", "onnx", 21),
    ],
)
def test_what_a_target_cannot_express_is_refused_at_its_line(kernel, to, line):
    done = export(kernel, to)
    assert done.exit_code == 1 and "error[unsupported]" in done.stderr and f"m.ein:{line}:" in done.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["m.ein", "w.npz"]


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"R": X[0]}, "error[shape-mismatch]: `R` has"),
        ({"R": R, "c": X[0, :, 0]}, "error[shape-mismatch]: `"),
        ({"R": R[0]}, "`R` must have 2 axes"),
        ({"Q": R}, "has no parameter `Q`"),
    ],
)
def test_wrong_weights_leave_an_earlier_file_alone(weights, message):
    earlier = file("leaky", "torch")
    np.savez("w.npz", **weights)
    done = export("leaky --weights w.npz", "torch")
    assert done.exit_code == 1 and message in done.stderr
    assert Path(FILES["torch"]).read_bytes() == earlier


def test_only_onnx_needs_its_package(monkeypatch):
    for package in ("onnx", "torch", "keras"):
        monkeypatch.setitem(sys.modules, package, None)
    done = export("leaky", "onnx")
    assert done.exit_code == 1 and "pip install 'einc[onnx]'" in done.stderr
    assert file("leaky", "torch") and file("leaky", "keras")
