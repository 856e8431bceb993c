"""The examples that train and fit, and the manual's page on gradients."""

import runpy
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]


def test_the_cell_learns_what_it_could_not_do():
    found = runpy.run_path(str(ROOT / "examples/memory_task.py"))
    assert found["untrained"] < 0.3 and found["trained"] > 0.95


def test_the_fit_finds_the_parameters():
    found = runpy.run_path(str(ROOT / "examples/garch_fit.py"))
    assert found["fit"].success
    np.testing.assert_allclose(found["fit"].x, found["truth"], atol=0.015)
