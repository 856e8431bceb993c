"""How errors read, and what classes they have."""

import pickle

import pytest

import einc
from einc.runtime.errors import Diagnostic, Span, error

LINE = "let h[t in 1..5] = 0.5 * h[t + 1] + x[t]"
FORWARD = Diagnostic(
    "forward-read",
    "`h` reads its own future",
    Span("model.ein", 2, 28, 5, LINE),
    "h[1] needs h[2], which comes later",
    "read h[t - 1]",
)


def test_an_error_shows_its_line_and_its_remedy():
    assert str(error(FORWARD)).splitlines() == [
        "error[forward-read]: `h` reads its own future",
        " --> model.ein:2:28",
        "  |",
        "2 | let h[t in 1..5] = 0.5 * h[t + 1] + x[t]",
        "  |                            ^^^^^ h[1] needs h[2], which comes later",
        "  = help: read h[t - 1]",
    ]


def test_notes_share_the_margin():
    notes = (("defined here", Span("b.ein", 12, 5, 1, "let g = 1")), ("sizes matter", None))
    assert str(
        einc.EincWarning(Diagnostic("c", "m", Span("a.ein", 3, 1, 1, "g"), notes=notes))
    ).splitlines() == [
        "warning[c]: m",
        "  --> a.ein:3:1",
        "   |",
        " 3 | g",
        "   | ^",
        "  --> b.ein:12:5",
        "   |",
        "12 | let g = 1",
        "   |     - defined here",
        "   = note: sizes matter",
    ]


@pytest.mark.parametrize(
    ("before", "cells"), [("\t\t", 8), ("漢字 ", 5), ("y\u0302 ", 2), ("\x1b[2J ", 5)], ids=ascii
)
def test_the_mark_stands_under_the_span(before, cells):
    text = str(error(Diagnostic("c", "m", Span("f", 1, len(before) + 1, 2, before + "波x"))))
    assert text.splitlines()[-1] == "  | " + " " * cells + "^^^"
    assert "\x1b" not in text


def test_a_very_long_line_is_cut_round_the_span():
    span = Span("f", 1, 5001, 3, "a" * 5000 + "BAD" + "z" * 5000)
    *_, shown, mark = str(error(Diagnostic("c", "m", span))).splitlines()
    assert len(shown) < 170
    assert shown.index("BAD") == mark.index("^^^")


@pytest.mark.parametrize(
    ("code", "ours", "pythons"),
    [
        ("syntax", einc.CompileError, Exception),
        ("type-mismatch", einc.CompileError, TypeError),
        ("shape-mismatch", einc.ShapeError, ValueError),
        ("out-of-bounds", einc.BoundsError, IndexError),
        ("assertion", einc.AssertError, AssertionError),
        ("division-by-zero", einc.DivisionError, ZeroDivisionError),
        ("limit", einc.LimitError, Exception),
        ("missing-file", einc.FileError, FileNotFoundError),
    ],
)
def test_each_code_has_its_class_and_pickles(code, ours, pythons):
    original = error(Diagnostic(code, "m", FORWARD.span))
    copy = pickle.loads(pickle.dumps(original))
    assert isinstance(copy, ours) and isinstance(copy, pythons) and isinstance(copy, einc.EincError)
    assert (copy.code, copy.line, copy.column, str(copy)) == (code, 2, 28, str(original))
