"""The `%%ein` cell in a real IPython, and the lexer on all the source that there is."""

import subprocess
import sys
from pathlib import Path

from pygments.token import Comment, Error, Keyword, Name, Number, Operator, String, Text

from einc.compiler.frontend.vocabulary import CONSTANTS, ELEMENT_TYPES, FUNCTIONS
from einc.lexer import EinLexer

ROOT = Path(__file__).parents[2]
CELLS = [
    "%load_ext einc",
    "%%ein\npub fn f(x: [float; T]) { x + 1 }",
    "%%ein m\n/// Twice.\npub fn f(x: [float; T]) { 2 * x }\npub fn g(x: [float; T]) { x[T] }",
    "%%ein m\n/// Twice.\npub fn f(x: [float; T]) { 2 * x }",
    "%%ein\npub fn f(x: [float; T]) {\n    let h[t in 0..T] = h[t + 1] + x[t]\n    h\n}",
    "%%ein two words\nlet x = 1",
    "print('kept', f.__doc__, m.f is f, f([1.0, 2.0]))",
    "f([[1.0]])",
    "for shown in (f.explain(), f.graph()): print(sorted(get_ipython().display_formatter.format(shown)[0]))",
]
SESSION = f"""
from IPython import InteractiveShell
shell = InteractiveShell.instance(colors="nocolor")
print([shell.run_cell(cell).success for cell in {CELLS!r}])
"""


def test_cells_define_kernels_and_errors_have_no_traceback(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", SESSION], capture_output=True, text=True, check=True)
    shown = done.stdout + done.stderr
    assert str([True, True, False, True, False, False, True, False, True]) in shown
    assert "kept Twice. True [2. 4.]" in shown
    assert "error[forward-read]" in shown and "3 |     let h[t in 0..T]" in shown
    assert "error[shape-mismatch]" in shown and "Traceback" not in shown and ".py" not in shown
    assert "['text/html', 'text/plain']" in shown and "['image/svg+xml', 'text/plain']" in shown


def tokens(text):
    return [(kind, word) for kind, word in EinLexer().get_tokens(text) if word.strip()]


def test_the_lexer_knows_all_of_the_library_and_the_examples():
    files = [*ROOT.glob("stdlib/**/*.ein"), *ROOT.glob("examples/*.ein")]
    assert files
    for file in files:
        text = file.read_text("utf-8")
        found = list(EinLexer().get_tokens(text))
        assert "".join(word for _, word in found) == text
        assert not [word for kind, word in found if kind in (Error, Text)]


def test_the_lexer_tells_words_and_numbers_apart():
    found = tokens('/// doc\nfn inner(in_: f32) { sum[t in rev(0..5)](s.0.1 ** 1.5e3) |> f("//") } // end')
    for token in (
        (String.Doc, "/// doc"),
        (Name.Function, "inner"),
        (Name, "in_"),
        (Keyword.Type, "f32"),
        (Name.Builtin, "sum"),
        (Keyword, "rev"),
        (Number.Integer, "0"),
        (Operator, ".."),
        (Name.Attribute, ".1"),
        (Number.Float, "1.5e3"),
        (Operator, "|>"),
        (String, '"//"'),
        (Comment.Single, "// end"),
    ):
        assert token in found
    for words, kind in (
        (FUNCTIONS, Name.Builtin),
        (ELEMENT_TYPES, Keyword.Type),
        (CONSTANTS, Keyword.Constant),
    ):
        assert {tokens(f"{word}(")[0][0] for word in words} == {kind}
