"""`einc check`, `run` and `explain`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from einc.cli import app

FILES = {
    "model.ein": "let h[0] = 1.0\nlet h[t in 1..T] = 0.5 * h[t - 1] + x[t]\nlet file = (h[T - 1], h[0])\n",
    "one.ein": 'pub fn f(x: [float; N], how, on: bool) { if how == "up" && on { x + 1 } else { x } }\n',
    "bad.ein": (
        "pub fn a(x: [float; T]) {\n    let h[t in 0..T] = h[t + 1] + x[t]\n    h\n}\n"
        "pub fn b(x: [float; T]) { nope }\n"
        "pub fn c(f, x: float) { f(x) }\n"
    ),
    "empty.ein": "",
    "hole.ein": "let y[0] = 1.0\nlet y[2] = 2.0\nlet z = y[1]\n",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def einc(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_check_reports_each_kernel_and_each_file():
    done = einc("check model.ein bad.ein absent.ein")
    assert (done.exit_code, done.stdout) == (1, "")
    heads = [line.partition(":")[0] for line in done.stderr.splitlines() if line.startswith("error")]
    assert heads == ["error[forward-read]", "error[unknown-name]", "error[missing-file]"]
    assert " --> bad.ein:2:" in done.stderr and "\x1b" not in done.stderr


def test_check_gives_json_and_passes_with_warnings():
    done = einc("check --json hole.ein model.ein")
    [found] = json.loads(done.stdout)
    assert done.exit_code == 0
    assert [found[key] for key in ("severity", "code", "file", "line")] == [
        "warning",
        "undefined-cell",
        "hole.ein",
        3,
    ]


def test_only_a_fault_of_the_guessed_arguments_is_excused():
    Path("generic.ein").write_text(
        "pub fn onward(fs, x) { let y[n] = fs[n](x); y }\n"
        'pub fn either(a, how = "") { assert(how != "", "say how"); a }\n'
    )
    for command in ("check", "build"):
        done = einc(f"{command} generic.ein")
        assert done.exit_code == 0 and "warning[unchecked]: `either`" in done.stderr
    assert einc("run build/generic either a=2.0 how=so").stdout == "result = 2.0\n"
    Path("typed.ein").write_text("pub fn f(x: [float; N]) { x[0, 0] }")
    assert einc("check typed.ein").exit_code == einc("build typed.ein").exit_code == 1


def test_check_starts_no_code_generator():
    command = [sys.executable, "-X", "importtime", "-m", "einc", "check", "model.ein"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "lark" in modules and not modules & {"numba", "llvmlite", "matplotlib", "IPython"}


def test_run_reads_each_kind_of_value():
    np.save("x.npy", [0.0, 10.0, 20.0])
    np.savez("all.npz", signal=[0.0, 10.0, 20.0], steps=3)
    for values in ("x=[0,10,20.0] T=3", "x=x.npy T=3", "main x=all.npz:signal T=all.npz:steps"):
        done = einc(f"run model.ein {values} -o out.npz")
        assert (done.exit_code, done.stdout) == (0, "file.0 = 25.25\nfile.1 = 1.0\n")
        assert dict(np.load("out.npz")) == {"file.0": 25.25, "file.1": 1.0}
    assert einc("run one.ein x=[1,2] how=up on=true").stdout == "result = [2., 3.]\n"


def test_run_shows_warnings_as_diagnostics():
    done = einc("run hole.ein")
    assert (done.exit_code, done.stdout) == (0, "z = 0.0\n")
    assert done.stderr.startswith("warning[undefined-cell]")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("run model.ein x=[1.0] T=3", 1, "error[out-of-bounds]"),
        ("run model.ein T=3", 1, "not given `x`"),
        ("run model.ein x=absent.npy T=3", 1, "absent.npy"),
        ("run model.ein x=text.npy T=3", 1, "not saved by NumPy"),
        ("run model.ein x=all.npz:nope T=3", 1, "all.npz:signal"),
        ("run model.ein x=[1.0] T=1 -o absent/out.npz", 1, "cannot write"),
        ("run empty.ein", 1, "no `pub fn`"),
        ("run model.ein x=[1, T=3", 2, "not a JSON list"),
        ("run model.ein T=3 x", 2, "name=value"),
        ("run model.ein T=3 T=4", 2, "twice"),
        ("run model.ein nope", 2, "no kernel `nope`"),
        ("run bad.ein", 2, "a, b, c"),
        ("check", 2, "FILE"),
    ],
)
def test_faults_have_their_status(line, status, words):
    Path("text.npy").write_text("1, 2, 3")
    np.savez("all.npz", signal=[1.0])
    done = einc(line)
    assert done.exit_code == status and words in done.stderr


def test_explain_needs_no_arguments():
    assert "window" in einc("explain model.ein").stdout
    plan = json.loads(einc("explain model.ein x=[1.0,2.0] T=2 --json").stdout)
    assert plan["families"]["h"]["window"] == 1
