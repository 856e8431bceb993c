"""`einc run --stream`."""

import numpy as np
import pytest
from typer.testing import CliRunner

from einc.cli import app
from einc.streams import files
from tests.streams.programs import SOURCE, ema_by_hand, module, normal


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "_MOST_STEPS", 5)
    (tmp_path / "f.ein").write_text(SOURCE)
    return lambda line: CliRunner().invoke(app, ["run", "f.ein", *line.split()])


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_file_may_be_replaced_by_its_filtered_self(run, tmp_path):
    x = np.random.default_rng(0).integers(0, 100, (23, 3), np.int16)
    np.save("x.npy", np.asfortranarray(x))
    assert run("ema x=x.npy alpha=0.3 --stream x:0 -o x.npy").exit_code == 0
    np.testing.assert_allclose(np.load("x.npy"), ema_by_hand(x, 0.3), strict=True)
    assert names(tmp_path) == ["f.ein", "x.npy"]


def test_several_results_go_in_an_archive_or_are_printed(run, tmp_path):
    np.save("x.npy", x := normal(12))
    expected = module().echo(x, 3)
    assert run("echo x=x.npy delay=3 --stream T -o out.npz").exit_code == 0
    with np.load("out.npz") as stored:
        for number, value in enumerate(expected):
            np.testing.assert_allclose(stored[f"result.{number}"], value, strict=True)
    assert f"result.2 = {x[0]}" in run("echo x=x.npy delay=3 --stream T").stdout
    assert names(tmp_path) == ["f.ein", "out.npz", "x.npy"]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("echo x=loud.npy delay=3 --stream T -o out.npy", 1, "too loud"),
        ("echo x=loud.npy delay=3 --stream T -o absent/out.npy", 1, "cannot write"),
        ("echo x=short.npy delay=3 --stream T -o out.npy", 1, "damaged"),
        ("returns r=[[1]] --stream T -o out.npy", 1, "not-streamable"),
        ("echo x=loud.npy delay=3 --stream x:first -o out.npy", 2, "x:first"),
    ],
)
def test_a_run_that_fails_leaves_the_earlier_output(run, tmp_path, line, status, words):
    np.save("loud.npy", np.arange(12.0) * 10)
    (tmp_path / "short.npy").write_bytes((tmp_path / "loud.npy").read_bytes()[:-8])
    (tmp_path / "out.npy").write_bytes(b"earlier")
    outcome = run(line)
    assert (outcome.exit_code, words in outcome.stderr) == (status, True)
    assert (tmp_path / "out.npy").read_bytes() == b"earlier"
    assert names(tmp_path) == ["f.ein", "loud.npy", "out.npy", "short.npy"]


def test_the_width_of_a_result_may_depend_on_a_file(run, tmp_path):
    (tmp_path / "f.ein").write_text("let y[t, k in 0..max[i](widths[i])] = k * x[t]")
    np.save("x.npy", np.arange(12.0))
    np.save("widths.npy", [1, 3])
    assert run("x=x.npy widths=widths.npy --stream x:0 -o y.npy").exit_code == 0
    np.testing.assert_array_equal(np.load("y.npy"), np.outer(np.arange(12.0), [0, 1, 2]), strict=True)


@pytest.mark.parametrize(("shown", "printed"), [("h[T - 1]", "6.0"), ("h", "[1. 2. 3. 4. 5. 6.]")])
def test_print_comes_once_with_the_values_of_one_call(run, tmp_path, shown, printed):
    source = f"let h[-1] = 0.0; let h[t in 0..T] = h[t - 1] + x[t]; let last = h[T - 1]; print({shown})"
    (tmp_path / "f.ein").write_text(source)
    np.save("x.npy", np.ones(6))
    assert run("x=x.npy --stream T").stdout.splitlines() == [printed, "last = 6.0"]


@pytest.mark.parametrize("option", ["", "--stream T"])
def test_a_tuple_is_given_by_its_fields(run, tmp_path, option):
    (tmp_path / "f.ein").write_text("pub fn f(p: ([float; T], float)) { p.0 * p.1 }")
    np.save("x.npy", np.arange(6.0))
    assert run(f"p.1=2 p.0=x.npy {option} -o y.npz").exit_code == 0
    with np.load("y.npz") as stored:
        assert stored["result"].tolist() == [0, 2, 4, 6, 8, 10]
    assert "as all its fields" in run(f"p.1=2 {option}").stderr
