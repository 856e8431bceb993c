"""Each error and warning as users see it, and the examples of the manual."""

import re
import tomllib
from pathlib import Path

import pytest

from einc.runtime.errors import EincError, render
from tests.analysis.sources import analysed, fault, refusal

SNAPSHOTS = tomllib.loads(Path(__file__).with_name("diagnostics.toml").read_text("utf-8"))
ROOT = Path(__file__).parents[2]
CODE = r'(?:(?:[dD]iagnostic|\.error)\(\s*(?:[\w.\[\]]+,\s*)?|code=)"([a-z-]+)"'
MANUAL = (ROOT / "docs/errors.md").read_text("utf-8")
EXAMPLES = re.findall(r"^### `([a-z-]+)`\n(?:(?!^##).)*?```ein\n(.*?)```", MANUAL, re.DOTALL | re.MULTILINE)


def shown(case):
    if "arguments" in case:
        return str(fault(case["source"], *case["arguments"]))
    if case["text"].startswith("warning"):
        (warning,) = analysed(case["source"]).warnings
        return render(warning, "warning")
    return str(refusal(case["source"]))


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_snapshot(name):
    assert shown(SNAPSHOTS[name]) + "\n" == SNAPSHOTS[name]["text"]


@pytest.mark.parametrize(("code", "source"), EXAMPLES, ids=[code for code, _ in EXAMPLES])
def test_each_example_in_the_manual_gives_its_code(code, source):
    try:
        codes = [warning.code for warning in analysed(source, "f" if "pub fn" in source else "main").warnings]
    except EincError as error:
        codes = [error.code]
    assert codes == [code]


def test_the_manual_has_its_examples():
    assert len(EXAMPLES) == MANUAL.count("```ein")


def test_the_manual_explains_every_code():
    headings = [line for line in MANUAL.splitlines() if line.startswith("### ")]
    files = [
        path for folder in ("api", "compiler", "grammar", "runtime") for path in (ROOT / folder).rglob("*.py")
    ]
    used = {code for path in files for code in re.findall(CODE, path.read_text("utf-8"))}
    assert set(re.findall("`(.*?)`", " ".join(headings))) == used
