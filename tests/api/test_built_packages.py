"""`einc build`, and the packages that it writes."""

import ast
import json
import pickle
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import einc
from einc.cli import app

FILTERS = '''\
use gain::louder
/// Leaky "sum" \\ with """quotes""".
pub fn leaky(x: [float; T], keep: float = 0.5, start: float = none) {
    let h[-1] = if typeof(start) == "none" { 0.0 } else { start }
    let h[t in 0..T] = keep * h[t - 1] + louder(x[t])
    h
}
pub fn apply(f, x: float) { f(x) }
'''
LSTM = """\
pub fn lstm(x: [float; T, B, I], W: [float; 4 * H, I], R: [float; 4 * H, H], bias: [float; 4 * H]) {
    let h[-1, b in 0..B, j in 0..H] = 0.0
    let c[-1, b in 0..B, j in 0..H] = 0.0
    let z[t in 0..T, b, g] = bias[g] + sum[i](W[g, i] * x[t, b, i]) + sum[k](R[g, k] * h[t - 1, b, k])
    let c[t in 0..T, b, j in 0..H] =
        sigmoid(z[t, b, H + j]) * c[t - 1, b, j] + sigmoid(z[t, b, j]) * tanh(z[t, b, 2 * H + j])
    let h[t in 0..T, b, j in 0..H] = sigmoid(z[t, b, 3 * H + j]) * tanh(c[t, b, j])
    h
}
"""


def build(*words):
    return CliRunner().invoke(app, ["build", *map(str, words)], catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("é with spaces")
    (folder / "src").mkdir()
    (folder / "src/filters.ein").write_text(FILTERS)
    (folder / "src/gain.ein").write_text("pub fn louder(x) { 2 * x }")
    assert build(folder / "src/filters.ein", "-o", folder).exit_code == 0
    shutil.rmtree(folder / "src")
    return folder / "filters"


@pytest.fixture
def package(built, tmp_path, monkeypatch):
    """A copy in another place, with neither the first sources nor a cache to lean on."""
    monkeypatch.setenv("EINC_CACHE_DIR", str(tmp_path / "cache"))
    return Path(shutil.copytree(built, tmp_path / "filters"))


def test_built_calls_import_no_compiler(package):
    script = """
import sys, numpy as np
from filters import *
for dtype in (np.float32, np.float64):
    x = np.array([2, 0], dtype)
    assert leaky(x).dtype == dtype
    assert [leaky(x)[1], leaky(x, keep=1)[1], leaky(x, start=8.0)[1]] == [2, 4, 4]
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=package.parent, text=True).split()
    heavy = {"numba", "lark", "islpy", "networkx", "rich", "typer", "einc.compiler", "einc.grammar"}
    assert not heavy & set(modules)


def test_a_package_holds_stubs_and_readable_source(package):
    [leaky, _] = (
        node
        for node in ast.walk(ast.parse((package / "__init__.pyi").read_text()))
        if isinstance(node, ast.FunctionDef)
    )
    assert [argument.arg for argument in leaky.args.args] == ["self", "x", "keep", "start"]
    assert ast.unparse(leaky.returns) == "_npt.NDArray[_np.floating]"
    assert ast.get_docstring(leaky) == einc.load(package).leaky.__doc__ == 'Leaky "sum" \\ with """quotes""".'
    assert (package / "_generated/leaky.f64.py").read_text() == einc.load(package).leaky.source([1.0])


def test_what_was_not_built_compiles_from_the_sources(package):
    m = pickle.loads(pickle.dumps(einc.load(package)))
    assert m.leaky.options(exact=True)([2.0, 0.0]).tolist() == [4, 2]
    assert m.apply(einc.load(package / "_sources/gain.ein").louder, 4.0) == 8


@pytest.mark.parametrize("change", ["processor", "einc", "format", "code", "source"])
def test_code_that_no_longer_fits_is_compiled_again(package, monkeypatch, change):
    index = package / "einc-build.json"
    match change:
        case "processor":
            monkeypatch.setattr("einc.runtime.identity.processor_identity", lambda: "another")
        case "einc":
            monkeypatch.setattr("einc.packages.compiler_identity", lambda: "another")
        case "format":
            index.write_text(json.dumps(json.loads(index.read_text()) | {"format": 99, "declarations": [0]}))
        case "code":
            for entry in (package / "_code").iterdir():
                entry.write_bytes(entry.read_bytes()[:-1])
        case "source":
            (package / "_sources/gain.ein").write_text("pub fn louder(x) { 3 * x }")
    assert einc.load(package).leaky([1.0]).tolist() == [3 if change == "source" else 2]
    assert list((package.parent / "cache").iterdir())


def test_a_failed_build_leaves_the_earlier_one_whole(package, tmp_path, monkeypatch):
    source = tmp_path / "filters.ein"
    source.write_text("pub fn f(x: i32) { x }")
    (tmp_path / "bad.ein").write_text("pub fn g(x: float) { nope }")
    before = contents(package)
    done = build(source, tmp_path / "bad.ein", "-o", tmp_path)
    assert done.exit_code == 1 and "unknown-name" in done.stderr
    rename = Path.rename

    def last_step_fails(path, target):
        if path.name == "new":
            raise OSError("the disk went away")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", last_step_fails)
    assert "the disk went away" in build(source, "-o", tmp_path).stderr
    assert contents(package) == before
    assert not list(tmp_path.glob(".*"))


def test_a_build_replaces_its_own_files_and_nothing_else(package, tmp_path):
    source = tmp_path / "filters.ein"
    source.write_text("pub fn f(x: i32) { x }")
    (package / "notes.txt").write_text("mine")
    assert build(source, "-o", tmp_path).exit_code == 0
    assert einc.load(package).f(3) == 3
    assert (package / "notes.txt").read_text() == "mine" and not (package / "_sources/gain.ein").exists()

    (package / "einc-build.json").unlink()
    before = contents(package)
    done = build(source, "-o", tmp_path)
    assert done.exit_code == 1 and "not a package that einc built" in done.stderr
    assert contents(package) == before


def test_a_built_lstm_agrees_with_pytorch_on_trained_weights(tmp_path):
    import torch
    from safetensors.numpy import load_file

    stored = load_file(distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors"))
    weights = {name: stored[f"lstm_cell.{name}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")}
    reference = torch.nn.LSTM(128, 128)
    reference.load_state_dict({f"{name}_l0": torch.tensor(array) for name, array in weights.items()})
    # The model's encoder ends in a ReLU.
    x = np.random.default_rng(0).normal(size=(2000, 3, 128)).clip(min=0).astype(np.float32)
    with torch.no_grad():
        expected = reference(torch.from_numpy(x))[0].numpy()

    (tmp_path / "voice.ein").write_text(LSTM)
    assert build(tmp_path / "voice.ein", "-o", tmp_path).exit_code == 0
    bias = weights["bias_ih"] + weights["bias_hh"]
    got = einc.load(tmp_path / "voice").lstm(x, weights["weight_ih"], weights["weight_hh"], bias)
    assert expected.std() > 0.05
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4, strict=True)
