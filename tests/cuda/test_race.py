"""The race for the GPU, at tiny sizes. Without one its peers run on the CPU, and einc in the simulator."""

from dataclasses import replace
from unittest import mock

import pytest
import torch

from benchmarks import gpu as race
from benchmarks.workloads import WORKLOADS
from tests.cuda.machines import ON_A_GPU

QUICK = ["long_filter", "lstm"]


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.long) for name in race.ROWS]
)
def test_all_contenders_agree(name, gpu, monkeypatch):
    row = replace(race.ROWS[name], sizes=WORKLOADS[race.ROWS[name].workload].small)
    monkeypatch.setattr(
        race, "best_times", lambda runs, _: {title: run() or 1 for title, run in runs.items()}
    )
    if not ON_A_GPU:
        monkeypatch.setattr(torch.cuda, "synchronize", mock.Mock())
    if name in QUICK:
        monkeypatch.setattr(torch, "compile", lambda step, dynamic: step)
    *_, verdict = race.line(name, row, 1, "cuda" if ON_A_GPU else "cpu", with_jax=name != "lstm")
    assert verdict == ("" if not row.against else "met" if row.target <= 1 else "short")
    assert not gpu or gpu.launches


def test_a_wrong_contender_is_named():
    runs = {race.OURS: lambda: torch.tensor([1.001]), "near": lambda: [1.001], "far": lambda: [1.1]}
    assert list(race.wrong(runs, torch.ones(1).numpy())) == [race.OURS, "far"]
