"""The manual's page on export runs."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import torch
from typer.testing import CliRunner

from einc.cli import app
from tests.export.models import as_array, assert_agree
from tests.export.test_published_layers import LAYERS, calls

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/export.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_its_commands_and_code_give_what_einc_does(tmp_path, monkeypatch):
    import keras

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    np.savez("w.npz", **LAYERS["norm_lstm"][1])
    for command in blocks("sh")[0].splitlines():
        assert CliRunner().invoke(app, shlex.split(command)[1:]).exit_code == 0
    given, expected = calls("norm_lstm")[0]
    names = {"torch": torch, "keras": keras, **given}
    for block in blocks("python"):
        exec(block, names)
        assert_agree([as_array(names["h"])], expected)
    assert_agree([as_array(names["same"]).swapaxes(0, 1)], expected)
    written = Path(sys.modules["norm_lstm"].__file__).read_text("utf-8")
    assert all(line in written for line in blocks("text")[0].splitlines() if "..." not in line)
