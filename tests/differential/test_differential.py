"""A seeded sample of generated programs. `python -m tests.differential` runs many more."""

from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from hypothesis import HealthCheck, given, settings

from tests.differential.case import Build, Case
from tests.differential.checks import CHECKS
from tests.differential.compare import check_analysis, check_compiled
from tests.differential.generator import WIDTHS, cases, generate

BUILDS = [
    Build(width, exact, choice) for choice in (None, 0, 1, 2) for exact in (False, True) for width in WIDTHS
]
# Cases that once failed, as `--shrink` and `--save` left them. Each name starts with that of its check.
FOUND = sorted(Path(__file__).with_name("found").glob("*.json"))


@settings(max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
@given(cases())
def test_the_analysis_keeps_the_meaning(case):
    check_analysis(case)


@pytest.mark.parametrize("seed", range(2 * len(BUILDS)))
def test_compiled_code_agrees_with_the_evaluator(seed):
    case = generate(Random(seed))
    # Large runs cost a second compilation.
    runs = tuple(run for run in case.runs if not run.large or seed % 3 == 0)
    check_compiled(replace(case, runs=runs, builds=(BUILDS[seed % len(BUILDS)],)))


@pytest.mark.parametrize("file", FOUND, ids=lambda file: file.stem)
def test_what_once_failed(file):
    _, check = CHECKS[file.stem.rpartition("-")[0]]
    check(Case.from_json(file.read_text()))
