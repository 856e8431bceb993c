"""The benchmark checks answers and does its sums right. A stand-in plays einc, and no clock is read."""

import json
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import einc
from benchmarks import machine, peers, race, references, variants
from benchmarks.__main__ import app
from benchmarks.rows import ROWS, Row
from benchmarks.workloads import WORKLOADS, agrees
from einc.grammar import parse, tree

ROW = Row("scan", "linear_scan", ("Numba", "JAX"), 1.5, (10, 10), (9, 11), (100, 10))


def test_agreement():
    answer = np.array([100.0, 0.0])
    assert agrees(np.float32([100, 0.009]), answer)
    assert not agrees(np.float32([100, 0.011]), answer)
    assert not agrees(np.float64([100, 1e-7]), answer)
    assert not agrees(np.float32([100, np.nan]), answer)
    assert not agrees(np.float32([[100, 0]]), answer)
    assert agrees(40000, np.array(40000))
    assert not agrees(40001, np.array(40000))


def test_references_on_cases_worked_out():
    assert references.long_filter(np.array([1.0, 0, 0, 0, 1]), 0.5).tolist() == [1, 0.5, 0.25, 0.125, 1.0625]
    assert references.dtw(np.array([[0.0, 1, 3]]), np.array([[0.0, 2]])).tolist() == [2]
    # Eight matches, and one gap of two symbols.
    assert (
        references.align(
            np.array([0, 1, 2, 3, 0, 1, 2, 3]), np.array([0, 1, 2, 3, 9, 9, 0, 1, 2, 3]), 2, -3, 5, 2
        )
        == 9
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("kernel", "peer"), sorted({(row.kernel, peer) for row in ROWS for peer in row.peers})
)
def test_each_peer_agrees_with_the_reference(kernel, peer):
    workload = WORKLOADS[kernel]
    arguments = workload.inputs(*workload.small)
    assert agrees(peers.entry(peer, kernel)(*arguments)(), workload.answer(*arguments))


def test_each_workload_has_a_row_and_another_spelling():
    functions = parse(variants.SPELLINGS.read_text(encoding="utf-8"), "spellings.ein").statements
    spelled = {each.name for each in functions if isinstance(each, tree.Function) and each.public}
    assert spelled == {row.kernel for row in ROWS} == set(WORKLOADS)


@pytest.fixture
def contenders(monkeypatch):
    """What each contender adds to the right answer."""
    faults = {"einc": 0, "Numba": 0, "JAX": 0}
    seconds = {"einc": 0.002, "Numba": 0.004, "JAX": 0.009, "copy": 0.0005}

    def solver(name):
        return lambda a, x: (references.linear_scan(a, x) + faults[name]).astype(x.dtype)

    monkeypatch.setattr(einc, "load", lambda path: SimpleNamespace(linear_scan=solver("einc")))
    monkeypatch.setattr(peers, "entry", lambda peer, _: lambda a, x: lambda: solver(peer)(a, x))
    monkeypatch.setattr(machine, "peak_operations", lambda rounds: 200_000)
    monkeypatch.setattr(race, "best_times", lambda runs, rounds: {name: seconds[name] for name in runs})
    monkeypatch.setattr("benchmarks.__main__.ROWS", (ROW,))
    return faults


def test_the_race_prints_saves_and_draws_its_ratios(contenders, tmp_path):
    run = CliRunner().invoke(app, ["--json", str(tmp_path / "r.json"), "--chart", str(tmp_path / "r.svg")])
    assert run.exit_code == 0
    cells = [cell.strip() for cell in run.stdout.splitlines()[-1].strip("|").split("|")]
    assert cells == ["scan", "10 x 10", "2.00", "Numba 4.00, JAX 9.00", "2.00", "1.5", "50%", "met"]
    (saved,) = json.loads((tmp_path / "r.json").read_text())["rows"]
    assert (saved["ratio"], saved["operations"], saved["bytes"]) == (2, 200, 1200)
    assert "2.0x Numba" in ElementTree.parse(tmp_path / "r.svg").getroot().itertext()


@pytest.mark.parametrize("name", ["einc", "JAX"])
def test_a_wrong_answer_fails_the_race(contenders, name):
    contenders[name] = 0.01
    run = CliRunner().invoke(app, [])
    assert run.exit_code == 1
    assert f"WRONG: {name}" in run.stdout


def test_an_unknown_row_is_a_wrong_command_line():
    assert CliRunner().invoke(app, ["lsmt"]).exit_code == 2


def test_variants_are_judged_for_each_operation_and_allowed_what_a_copy_slows(contenders, monkeypatch):
    kernels = {"stated": 1, "odd": 0.99, "large": 40, "f64": 3, "spelling": 2}
    copies = {"stated": 1, "odd": 0.5, "large": 30, "f64": 2, "spelling": 1}
    times = iter([kernels, copies])
    monkeypatch.setattr(variants, "best_times", lambda runs, rounds: next(times))
    found = variants.variants(ROW, 1)
    assert [each.slowdown for each in found] == pytest.approx([1, 1, 4, 3, 2])
    assert [each.allowed for each in found] == pytest.approx([1.5, 1.5, 4.5, 2.5, 1.5])
    assert all(each.right for each in found)
