"""`einc run --plot`."""

import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

from einc.cli import app
from einc.formats.plots import plot

SOURCE = """
let h[b in 0..12, -1] = 0
let h[b in 0..12, t in 0..3] = h[b, t - 1] + b
let D[i in -1..40, j in -1..2] = 1
let D[i in 0..40, j in 0..2] = D[i - 1, j] + D[i, j - 1]
let y[-1, b in 0..2] = 1
let y[t in 0..3, b] = 2 * y[t - 1, b] + b
let answer = 42
"""


@pytest.fixture
def drawn(monkeypatch):
    """The panels of the last figure that was saved, by title."""
    panels, save = {}, Figure.savefig

    def remember(figure, *args, **kwargs):
        panels.update({axes.get_title("left"): axes for axes in figure.axes})
        save(figure, *args, **kwargs)

    monkeypatch.setattr(Figure, "savefig", remember)
    return panels


def test_series_are_lines_along_time_and_tables_are_heat_maps(tmp_path, drawn):
    (tmp_path / "m.ein").write_text(SOURCE)
    done = CliRunner().invoke(app, ["run", str(tmp_path / "m.ein"), "--plot", str(tmp_path / "out.png")])
    assert done.exit_code == 0 and (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    assert [line.get_ydata().tolist() for line in drawn["y"].lines] == [[2, 4, 8], [3, 7, 15]]
    assert drawn["D"].images[0].get_array()[:2].tolist() == [[2, 3], [3, 6]]
    assert drawn["h"].images[0].get_array().shape == (12, 3) and drawn["h"].get_xlabel() == "t"
    assert "answer = 42" in drawn["y"].figure.get_suptitle()


def test_awkward_results(tmp_path, drawn):
    results = {
        "empty": np.zeros((0, 3)),
        "wild": np.array([1.0, np.inf, np.nan, -1.7e308]),
        "cube": np.arange(600).reshape(20, 2, 15) % 2 == 0,
        "word": "text",
    }
    plot("f", results, {}, tmp_path / "out.svg")
    assert "empty is empty: its shape is (0, 3)" in drawn
    assert np.isnan(drawn["wild"].lines[0].get_ydata()).tolist() == [False, True, True, True]
    assert drawn["cube[:, 0, :]"].images[0].get_array().shape == (20, 15)
    plot("f", {"result": np.float32(2.5)}, {}, tmp_path / "out.svg")
    assert drawn[""].patches[0].get_width() == 2.5


def test_a_plot_that_cannot_be_made_stops_the_command_before_the_run(monkeypatch):
    assert CliRunner().invoke(app, ["run", "absent.ein", "--plot", "out.txt"]).exit_code == 2
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    done = CliRunner().invoke(app, ["run", "absent.ein", "--plot", "out.png"])
    assert done.exit_code == 1 and "einc[plot]" in done.stderr
