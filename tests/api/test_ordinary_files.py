"""Source as editors save it and as people paste it, with names that mean something to Python."""

import importlib
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import einc
from einc.cli import app

PLAIN = """/// A leaky sum.
pub fn f(x: [float; T]) {
    let h[-1] = 0.0 // the start
    let h[t in 0..T] = 0.5 * h[t - 1]
        - x[t] * 1e-1
    h
}
"""
FORMS = {
    "a BOM": PLAIN.encode("utf-8-sig"),
    "CRLF": PLAIN.replace("\n", "\r\n").encode(),
    "CR": PLAIN.replace("\n", "\r").encode(),
    "tabs": PLAIN.replace("    ", "\t").encode(),
    "no final newline": PLAIN.rstrip().encode(),
    "spaces at the ends of lines": PLAIN.replace("\n", "  \n").encode(),
    "pasted from a paper": PLAIN.replace("-", "\N{MINUS SIGN}").replace(" * ", "\xa0*\u2009").encode(),
}
# Each is a word of Python, or a name in the code that einc generates.
NAMES = """pub fn lambda(np: [float; range, frame], self: float, kwargs: int) {
    let run[-1, b in 0..frame] = self
    let run[for_ in 0..range, b] = run[for_ - 1, b] * tanh(kwargs * np[for_, b]) + 1
    let kernel[step0] = run[range - 1, step0]
    let nests[None] = kernel[None] + frame
    nests
}
pub fn globals(vars: [i32; __path__]) { sum[True](vars[True]) }
"""


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_kernel(form, tmp_path):
    file = tmp_path / "mes données" / "filtre é.ein"
    file.parent.mkdir()
    file.write_bytes(FORMS[form])
    kernel, plain = einc.load(file).f, einc.compile(PLAIN).f
    assert kernel.__doc__ == "A leaky sum."
    ours, theirs = (each.explain().families["h"] for each in (kernel, plain))
    assert (ours.line, ours.reads) == (theirs.line, theirs.reads) == (3, ("h[t - 1]", "x[t]"))


def test_all_forms_at_once_give_the_values_and_the_places_of_errors(tmp_path):
    text = FORMS["pasted from a paper"].decode().replace("    ", "\t").replace("\n", "\r\n").rstrip()
    (tmp_path / "a b.ein").write_bytes(text.encode("utf-8-sig"))
    assert einc.load(tmp_path / "a b.ein").f([10.0, 20.0]).tolist() == [-1.0, -2.5]
    (tmp_path / "a b.ein").write_bytes(text.replace("x[t]", "y[t]").encode("utf-8-sig"))
    with pytest.raises(einc.CompileError) as caught:
        einc.load(tmp_path / "a b.ein").f.explain()
    assert (caught.value.code, caught.value.line, caught.value.column) == ("unknown-name", 5, 5)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (PLAIN.replace("t - 1", "t \N{EN DASH} 1").encode(), "en dash"),
        (PLAIN.replace("x[t]", "x\u200b[t]").encode(), "zero width space"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (PLAIN.replace("start", "début").encode("cp1252"), "not UTF-8"),
    ],
)
def test_what_cannot_be_read_is_named(contents, words, tmp_path):
    (tmp_path / "m.ein").write_bytes(contents)
    with pytest.raises(einc.CompileError, match=words):
        einc.load(tmp_path / "m.ein")


def test_names_do_not_collide_with_generated_code():
    x = np.array([[0.5, 1.0], [2.0, -1.0]])
    expected = (3 * np.tanh(2 * x[0]) + 1) * np.tanh(2 * x[1]) + 1 + 2
    np.testing.assert_allclose(einc.compile(NAMES).lambda_(np=x, self=3.0, kwargs=2), expected)


def test_names_do_not_collide_in_a_built_package(tmp_path, monkeypatch):
    (tmp_path / "awkward.ein").write_text(
        NAMES[NAMES.index("pub fn globals") :] + "pub fn vars(f, x) { f(x) }"
    )
    assert (
        CliRunner().invoke(app, ["build", str(tmp_path / "awkward.ein"), "-o", str(tmp_path)]).exit_code == 0
    )
    monkeypatch.syspath_prepend(tmp_path)
    package = importlib.import_module("awkward")
    del sys.modules["awkward"]
    assert package.globals(vars=np.array([1, 2], np.int32)) == 3
    compile((tmp_path / "awkward/__init__.pyi").read_text(), "stub", "exec")
