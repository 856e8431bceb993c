"""The races of gradients and of `vmap` compare right answers."""

import pytest

from benchmarks import batches

pytestmark = pytest.mark.long


@pytest.mark.parametrize("name", batches.BATCH_AXES)
def test_vmap_agrees_with_the_reference(name):
    _, right = batches.contenders(name, batches.WORKLOADS[name].small)
    assert right


@pytest.mark.parametrize("name", ["linear_scan", "lstm", "norm_lstm", "selective_scan", "gated_delta"])
def test_all_contenders_agree_and_a_wrong_one_is_named(name):
    from benchmarks import gradients  # it starts JAX

    row = gradients.GRADIENT_ROWS[name]
    runs = gradients.contenders(row, row.forward.workload.small)
    runs["slip"] = lambda: [1.01 * gradient for gradient in runs["JAX"]()]
    assert gradients.wrong(row, runs) == ["slip"]
