"""The programs in the language manual are accepted, and its limits are the real ones."""

import re
from pathlib import Path

import pytest

from einc.compiler.analysis import analyse, clauses, facts
from einc.compiler.frontend import default_signature, elaborate, limits
from einc.grammar import literals, parser
from tests.frontend.programs import module_of

MANUAL = (Path(__file__).parents[2] / "docs/language.md").read_text("utf-8")


@pytest.mark.parametrize("source", re.findall(r"```ein\n(.*?)```", MANUAL, re.DOTALL))
def test_example(source):
    module = module_of(source)
    (kernel,) = module.declarations
    program = analyse(elaborate(module, default_signature(module, kernel)))
    assert program.outputs
    assert not program.warnings


def test_limits():
    stated = re.findall(r"^\| [^|]+ \| (?:\d+, )?([\d,]+) \|", MANUAL.partition("## Limits")[2], re.MULTILINE)
    names = ["MAX_OPERATIONS", "MAX_EFFORT", "MAX_NESTING", "MAX_NESTED_RECURRENCES", "MAX_RANK"]
    of_text = parser.MAX_CHARACTERS, parser.MAX_TOKENS, literals.MAX_DIGITS
    of_analysis = clauses.MOST_EXTRA_PIECES, facts.UNDECIDED_QUESTIONS
    assert stated == [f"{most:,}" for most in (*of_text, *map(vars(limits).get, names), *of_analysis)]
