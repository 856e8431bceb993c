"""The examples that use the numeric modules, and the manual's, run and give right answers."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import einc.stdlib
from tests.stdlib.numeric import assert_agree
from tests.stdlib.test_kalman import reference

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/library.md").read_text("utf-8")


def run(name):
    return runpy.run_path(str(ROOT / f"examples/{name}.py"))


def test_tracking():
    names = run("tracking")
    dt, push = 0.5, np.array([0.125, 0.5])
    F, H, Q = (
        np.kron(each, np.eye(2)) for each in ([[1, dt], [0, 1]], [[1, 0]], 0.04 * np.outer(push, push))
    )
    of = reference(names["fixes"][:, -2:], F, H, Q, 25 * np.eye(2), np.zeros(4), 1e4 * np.eye(4))
    assert_agree(names["positions"][:, -2:], of("smoothed_state")[..., :2], 1e-8)
    assert_agree(names["spread"][:, -2:], np.sqrt(of("smoothed_state_cov")[..., [0, 1], [0, 1]]), 1e-6)


def test_alignment(capsys):
    run("alignment")
    # 65 matches, a mismatch, and gaps of two and four.
    assert f"genome 77, positions 3000 to 3069, score {65 * 2 - 3 - 7 - 11}" in capsys.readouterr().out


def test_option_price():
    names = run("option_price")
    (price, error), (on_the_mean, _) = names["european"], names["asian"]
    assert names["black_scholes"] == pytest.approx(7.128, abs=1e-3)
    assert abs(price - 7.128) < 3 * error < 0.15
    assert 0 < on_the_mean < price
    plan = names["pricing"].calls.explain(100, 105, 0.03, 0.2, 1, steps=250, paths=100_000)
    assert sum(family.bytes for family in plan.families.values()) < 8 * 100_000 * 5


def test_hum_removal():
    names = run("hum_removal")
    assert max(names["decibels"][hertz] for hertz in (50, 100, 150)) < -60
    assert names["decibels"][440] == pytest.approx(0, abs=0.01)
    assert np.abs(names["cleaned"]).max() == pytest.approx(0.25)


@pytest.mark.parametrize("module", ["signal", "series", "dp", "ode", "linalg", "math"])
def test_each_function_has_a_docstring_and_a_place_in_the_manual(module):
    for name, kernel in einc.stdlib.expose(module).items():
        assert kernel.__doc__
        assert re.search(rf"`{name}\b", MANUAL)
