"""The library's forms of the workloads give the workloads' answers."""

import pytest

from benchmarks.library import forms
from benchmarks.workloads import WORKLOADS, agrees


@pytest.mark.long
@pytest.mark.parametrize("name", ["lstm", "gru", "selective_scan"])
def test_each_form_gives_the_answer(name):
    workload = WORKLOADS[name]
    arguments = workload.inputs(*workload.small)
    for form, run in forms(name, arguments).items():
        assert agrees(run(), workload.answer(*arguments)), form
