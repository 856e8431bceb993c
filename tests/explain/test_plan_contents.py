"""What a plan says of each family, in each of its forms."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import einc
from einc.cli import app
from tests.explain.programs import HOSTILE, HOSTILE_FILE, MODELS


@pytest.fixture(scope="module")
def m():
    return einc.compile(MODELS)


def test_roles_offsets_and_the_read_that_keeps_a_history(m, avx512_plans):
    plan = m.viterbi.explain()
    best, path = plan.families["best"], plan.families["path"]
    assert best.roles == ("batch", "forward time", "mixed") and best.indices == ("b", "t", "s")
    assert path.roles == ("batch", "reversed time") and path.shape == ("B", "T")
    assert best.offsets == ("best[b, t - 1, r]",) and "emit[b, t, s]" in best.reads
    assert "step[s, path[b, t + 1]]" in path.offsets
    assert (best.window, best.forced_by) == ("full", "`best[b, t, s]` at line 7")
    assert best.bytes == "8 * B * max(1, T) * S"
    assert (path.forced_by, plan.results["result"]) == ("it is returned", path)
    assert "best" in plan.stages[best.stage - 1].families


def test_the_furthest_read_forces_the_window(m):
    h, f = m.echo.explain().families["h"], m.fibonacci.explain(np.zeros(100)).families["f"]
    assert "P" in h.window and h.forced_by == "`h[t - P - 1, b]` at line 13"
    assert (f.window, f.forced_by) == (4, "`f[T - 5]` at line 24")


def test_results_without_names_have_shapes_and_each_call_has_its_own_families(m):
    plan = m.echo.explain(np.zeros((9, 5), np.float32), 2)
    assert {name: (r.dtype, r.shape) for name, r in plan.results.items()} == {
        "result.0": ("f32", (5,)),
        "result.1": ("f32", (5,)),
    }
    assert [(name, f.function) for name, f in plan.families.items() if f.line == 19] == [
        ("w", "twice"),
        ("twice.w", "twice"),
    ]


def test_sizes_that_disagree_are_the_error_of_the_call(m):
    with pytest.raises(einc.ShapeError):
        m.viterbi.explain(np.zeros(3), np.zeros((3, 3)), np.zeros((1, 5, 4)))


def test_the_three_forms_agree(m):
    plan = m.table.explain(np.zeros(30), np.zeros(50))
    record = json.loads(plan.to_json())["families"]["D"]
    assert (record["shape"], record["bytes"], record["roles"]) == ([30, 50], 12000, ["forward time"] * 2)
    page = ElementTree.fromstring(f"<div>{plan._repr_html_().replace('<br>', ' ')}</div>")
    head, row = ([cell.text for cell in line] for line in page.iter("tr"))
    cells = dict(zip(head, row, strict=True))
    assert (cells["offsets"], cells["bytes"]) == ("D[i - 1, j] D[i, j - 1]", "12,000")
    assert all(
        text in str(plan) for text in ("f64[30, 50]", "D[i, j - 1]", "12,000", plan.stages[0].schedule)
    )


def test_names_of_files_stay_text(tmp_path):
    (tmp_path / HOSTILE_FILE).write_text(HOSTILE, "utf-8")
    plan = replace(einc.load(tmp_path / HOSTILE_FILE).digraph.explain(), file="another.ein")
    page = ElementTree.fromstring(f"<div>{plan._repr_html_().replace('<br>', ' ')}</div>")
    assert {element.tag for element in page.iter()} == {
        "div",
        "table",
        "caption",
        "tr",
        "th",
        "td",
        "ul",
        "li",
    }
    assert f"3 of {HOSTILE_FILE}" in page.itertext() and f"3 of {HOSTILE_FILE}" in str(plan)


def test_the_command_takes_sizes_in_place_of_data(tmp_path):
    (tmp_path / "m.ein").write_text(MODELS)
    done = CliRunner().invoke(app, ["explain", str(tmp_path / "m.ein"), "viterbi", "T=70", "B=3", "--json"])
    path = json.loads(done.stdout)["results"]["result"]
    assert (path["shape"], path["bytes"]) == ([3, 70], 1680)


def test_a_history_of_a_fixed_length_is_still_full(m):
    best = m.viterbi.options(sizes={"B": 4, "T": 100, "S": 8}).explain().families["best"]
    assert (best.window, best.storage, best.forced_by) == (
        "full",
        "full history",
        "`best[b, t, s]` at line 7",
    )


def test_a_copy_of_the_last_step_is_not_called_a_history(m):
    assert not any("history" in each.storage for each in m.echo.explain().temporaries)


def test_a_narrow_terminal_gets_paragraphs(m, monkeypatch):
    plan = m.viterbi.explain()
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "60")
    assert "axes       b: batch\n           t: forward time\n" in str(plan)
    monkeypatch.setenv("COLUMNS", "200")
    assert "───" in str(plan)
