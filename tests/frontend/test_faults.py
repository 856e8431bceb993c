"""What users see when a program is wrong or too large.

`faults.txt` holds programs, each followed by its error. To renew it: python -m tests.frontend.test_faults
"""

from pathlib import Path

import pytest

from einc.compiler.frontend import limits
from einc.runtime.errors import EincError
from tests.frontend.programs import failure, module_of, run

SNAPSHOTS = Path(__file__).with_name("faults.txt")
BETWEEN, ANSWER = "\n=====\n", "\n-----\n"
INPUTS = {"x": [1.0, 2.0, 4.0], "m": [[1.0, 2.0]], "n": 2}
CASES = [case.partition(ANSWER)[::2] for case in SNAPSHOTS.read_text("utf-8").rstrip("\n").split(BETWEEN)]


def shown(source):
    try:
        names = [each.name for each in module_of(source).declarations["main"].parameters]
    except EincError as error:
        return str(error)
    return str(failure(source, **{name: INPUTS[name] for name in names}))


@pytest.mark.parametrize(("source", "text"), CASES, ids=[source for source, _ in CASES])
def test_error_text(source, text):
    assert shown(source) == text


def test_inlining_that_doubles_at_each_level_meets_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPERATIONS", 2000)
    functions = [f"fn g{n}(v) {{ g{n + 1}(v) + g{n + 1}(v + 1) }}" for n in range(60)]
    error = failure("\n".join([*functions, "fn g60(v) { v }", "let y = g0(x)"]), x=1.0)
    assert (error.code, error.line) == ("limit", 62)


@pytest.mark.parametrize(
    "source",
    [
        "let g = |h| h(h)\nlet y = g(g) + x",
        "\n".join(f"fn g{n}(v) {{ let a[i in 0..1] = g{n + 1}(v); a[0] }}" for n in range(300))
        + "\nlet y = g0(x)",
        "let y = " + "[" * 40 + "x" + "]" * 40,
    ],
    ids=["self-application", "nested families", "rank"],
)
def test_what_is_too_deep_meets_a_limit(source):
    assert failure(source, x=1.0).code == "limit"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("let y[i] = " + " + ".join(["x[i]"] * 1200), 1200),
        ("let y = x" + " |> next" * 300 + "\nfn next(v) { v + 1 }", 301),
        ("let y = " + " + ".join(["x"] * 400), 400),
        ("let y[i] = { let a = x[i]; " + "let a = 0.5 * (a + a) + 1; " * 500 + "a }", 501),
        ("let y[i] = " + "".join(f"if x[i] == {n} {{ {n} }} else " for n in range(120, 0, -1)) + "{ 0 }", 1),
    ],
    ids=["sum", "pipeline", "sum of arrays", "lets", "else if"],
)
def test_what_is_long_needs_no_deep_stack(source, expected):
    assert run(source, x=[1.0])["y"].tolist() == [expected]


if __name__ == "__main__":
    SNAPSHOTS.write_text(BETWEEN.join(source + ANSWER + shown(source) for source, _ in CASES) + "\n", "utf-8")
