"""Every function of the library is accepted by ptxas, and gives the right answers."""

import pytest

from tests.cuda.assembling import assembled
from tests.cuda.machines import assert_runs, evaluated_call, loaded, on_the_cpu
from tests.stdlib.calls import LIBRARY, arguments, kernels

FUNCTIONS = [each for each in kernels() if each.values[0].is_relative_to(LIBRARY)]


def call_of(file, name, steps, batch):
    table = arguments(steps, batch)
    values = table.get(f"{file.stem}.{name}") or table[name]
    *values, named = values if isinstance(values[-1], dict) else (*values, {})
    return getattr(loaded(file), name).options(target="cuda").bind(values, named)


@pytest.mark.parametrize(("file", "name"), FUNCTIONS)
def test_it_assembles_and_agrees_with_the_evaluator(file, name):
    call = call_of(file, name, 3, 2)
    assert assembled(call.code.artifact(), optimised=())
    assert_runs(call.run, (), evaluated_call(call), tolerance=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(("file", "name"), FUNCTIONS)
def test_longer_series_agree_with_the_cpu(file, name):
    for steps, batch, processors in (70, 5, 132), (11, 70, 3):
        call = call_of(file, name, steps, batch)
        assert_runs(call.run, (), on_the_cpu(call), tolerance=1e-3, processors=processors)
    assert assembled(call.code.artifact())
