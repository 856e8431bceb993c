"""What `einc check` finds, and what it leaves to the first call."""

from pathlib import Path

import pytest

import einc.stdlib
from einc.checking import findings
from einc.compiler.frontend import load_module
from einc.runtime.signature import Source


@pytest.fixture
def check(tmp_path):
    def found(text):
        (tmp_path / "a.ein").write_text(text)
        return [(finding.line, finding.code) for finding in findings(tmp_path / "a.ein")]

    return found


STATEMENTS = """
    let h[t in 0..5] = h[t + 1]
    let a = missing(x)
    let follows = a[0, 0] + h[0]
    let y[i] = x[i + 1] - x[i]
    let holes[2] = 1.0
    let z = holes[0]
"""


@pytest.mark.parametrize("text", [STATEMENTS, f"pub fn f(x) {{{STATEMENTS}(y, z) }}"])
def test_each_independent_error_is_found_and_none_that_follows_from_one(check, text):
    assert check(text) == [
        (2, "forward-read"),
        (3, "unknown-name"),
        (5, "out-of-bounds"),
        (7, "undefined-cell"),
    ]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("x + (|v| v)", "type-mismatch"),
        ("sqrt(x, x)", "type-mismatch"),
        ("x[0.5]", "type-mismatch"),
        ("{ let y[i] = x[i, 0]; y[0, 0] + [[1, 2], [3, 4]][0, 0, 0] }", "shape-mismatch"),
        ("x * ([1, 2] + [1, 2, 3])", "shape-mismatch"),
    ],
)
def test_a_plain_mistake_in_a_generic_function_is_an_error(check, body, code):
    assert check(f"pub fn f(x) {{ {body} }}") == [(1, code)]


def test_a_generic_function_is_tried_at_higher_ranks(check):
    assert check("pub fn f(x, y: [float; N, M]) { let z[i] = x[i]; z + y }") == []
    assert check("fn g(p: (float, float)) { p.0 }\npub fn f(x) { g(x) }") == []


def test_an_assertion_leads_to_an_optional_argument_or_an_axis(check):
    assert check("pub fn f(a: float = none) { assert(a != none); a[0] }") == [(1, "shape-mismatch")]
    assert check("pub fn f(x) { assert(len(shape(x)) == 2); x }") == []


def test_what_needs_a_string_or_a_function_waits(check):
    assert check("fn g(s: str) { 1 }\npub fn f(mode) { g(mode) }") == [(2, "unchecked")]
    assert check("pub fn f(g) { let h = g; h(1) }") == [(1, "unchecked")]


@pytest.mark.parametrize(
    ("body", "called"),
    [
        ("a[0](b)", "a"),
        ("b |> a.1", "a"),
        ("apply(a, b)", "b"),
        ("apply(g = a, x = b)", "a"),
        ("a |> apply(b)", "b"),
        ("std::flow::also(a, b)", "b"),
        ("{ let at = |v, g| g(v); at(a, b) }", "b"),
        ("{ let a = |v| v; a(b) }", ""),
    ],
)
def test_a_function_is_known_by_its_use(body, called):
    module = load_module(Source(f"fn apply(x, g) {{ g(x) }}\npub fn f(a, b) {{ {body} }}"))
    assert "".join(p.name for p in module.declarations["f"].parameters if p.called) == called


@pytest.mark.parametrize("name", ["flow", "ode", "ml/scans"])
def test_the_most_generic_library_files_are_clean(name):
    assert findings(Path(einc.stdlib.__file__).parent / f"{name}.ein") == []
