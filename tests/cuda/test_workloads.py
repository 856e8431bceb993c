"""The benchmark's programs and their gradients: right in each schedule, and fit for the GPU."""

from random import Random

import numpy as np
import pytest

from benchmarks.workloads import WORKLOADS
from einc.runtime.arrays import Place
from einc.runtime.transforms import Pullback
from tests.cuda.assembling import assembled
from tests.cuda.machines import assert_runs, evaluated_call, on_the_cpu, workload

# Sizes, and the kernels that the stand-in's four multiprocessors then run.
RUNS = [
    ("linear_scan", (9, 19), "threads"),
    ("linear_scan", (70, 1100), "threads"),
    ("linear_scan", (700, 3), "scan"),
    ("linear_scan", (300, 37), "scan"),
    ("linear_scan", (17000, 1), "summary scan"),
    ("linear_scan", (1100, 19), "summary scan"),
    ("linear_scan_rows", (3, 4500), "scan"),
    ("linear_scan_rows", (5, 70), "scan"),
    ("linear_scan_rows", (1, 16384), "summary scan"),
    ("long_filter", (20001,), "summary scan"),
    ("biquads", (3, 5, 70), "teams"),
    ("kalman", (9, 40), "threads"),
    ("lstm", (4, 2, 3, 5), "product teams"),
    ("lstm", (5, 3, 7, 19), "product pack0 block"),
    ("lstm", (3, 2, 70, 128), "block"),
    ("lstm", (3, 1, 3, 200), "block"),
    ("lstm", (2, 1, 2, 600), "grid"),
    ("gru", (4, 3, 9, 33), "block"),
    ("norm_lstm", (4, 3, 9, 40), "block"),
    ("norm_lstm", (4, 3, 2, 3), "teams"),
    ("selective_scan", (2, 9, 7, 16), "teams"),
    ("selective_scan", (1, 5, 3, 130), "teams"),
    ("gated_delta", (2, 5, 64, 9), "teams"),
    ("dtw", (37, 7, 9), "teams"),
    ("dtw", (2, 150, 130), "teams"),
    ("align", (70, 150), "teams"),
    ("viterbi", (3, 11, 5), "teams"),
    ("viterbi", (3, 9, 33), "block"),
    ("heat", (19, 21, 4), "teams"),
    ("heat", (200, 300, 3), "grid"),
]
MOST_OPERATIONS = 10**6
DIFFERENTIABLE = [name for name in WORKLOADS if name not in ("align", "viterbi")]


@pytest.mark.parametrize(("name", "sizes", "roles"), RUNS)
def test_each_schedule_gives_the_answer(name, sizes, roles):
    arguments = WORKLOADS[name].inputs(*sizes)
    answer = WORKLOADS[name].answer(*arguments)
    expected = np.asarray(answer, {"align": np.int32, "viterbi": np.int64}.get(name, np.float32))
    assert_runs(workload(name), arguments, expected[()], roles.split())


def test_a_state_too_large_for_shared_memory_goes_to_device_memory():
    arguments = WORKLOADS["dtw"].inputs(3, 40, 90)
    expected = WORKLOADS["dtw"].answer(*arguments).astype(np.float32)
    assert_runs(workload("dtw"), arguments, expected, ["teams"], shared_bytes=1024)


def assert_fit(code):
    for kernel, spilled in assembled(code.artifact()):
        assert ".f64" not in kernel.ptx, kernel.name
        assert not spilled, kernel.name


@pytest.mark.parametrize("name", WORKLOADS)
def test_f32_code_has_no_f64_and_no_spills(name):
    assert_fit(workload(name).bind(WORKLOADS[name].inputs(*WORKLOADS[name].small), {}).code)


def gradient(name, sizes):
    arguments = WORKLOADS[name].inputs(*sizes)
    call = workload(name).bind(arguments, {})
    wrt = tuple(number for number, each in enumerate(call.inputs) if each.dtype == "f32")
    seed = np.cos(WORKLOADS[name].answer(*arguments))
    return call.then(Pullback(wrt, (0,)), (seed, "f32", Place("seed", None)))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_are_fit_and_right(name):
    call = gradient(name, [min(size, 4) for size in WORKLOADS[name].small])
    assert_fit(call.code)
    assert_runs(call.run, (), evaluated_call(call), tolerance=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("name", WORKLOADS)
def test_random_sizes_on_random_gpus_agree_with_the_cpu(name):
    """The sizes decide the schedule and its geometry, so most of both is out of the reach of small ones."""
    random, count = Random(name), len(WORKLOADS[name].small)
    for _ in range(12):
        sizes = [MOST_OPERATIONS] * count
        while WORKLOADS[name].operations(*sizes) > MOST_OPERATIONS or max(sizes) > 40_000:
            sizes = [round(2 ** random.uniform(0, 16 / count**0.5)) + 2 * (name == "heat") for _ in sizes]
        gpu = {
            "processors": random.choice([1, 2, 5, 16, 132]),
            "shared_bytes": random.choice([64, 227]) * 1024,
        }
        print(sizes, gpu)
        calls = [workload(name).bind(WORKLOADS[name].inputs(*sizes), {})]
        for call in calls + ([gradient(name, sizes)] if name in DIFFERENTIABLE else []):
            assert_runs(call.run, (), on_the_cpu(call), tolerance=2e-4, **gpu)


@pytest.mark.parametrize(
    ("name", "sizes", "schedule", "drawback"),
    [
        ("linear_scan", (9, 40_000), "a thread for each lane, with the time loop inside", None),
        ("long_filter", (10**6,), "a warp-and-block scan", None),
        ("lstm", (9, 32, 8, 128), "a block for each sequence", None),
        ("lstm", (9, 32, 8, 256), "a block for each sequence", "the weights do not all fit"),
        ("dtw", (999, 70, 70), "along its anti-diagonals", None),
        ("kalman", (5000, 2), "a thread for each lane", "too few threads"),
    ],
)
def test_explain_names_the_schedule_and_says_when_it_is_poor(name, sizes, schedule, drawback):
    plan = workload(name).explain(*WORKLOADS[name].inputs(*sizes))
    (stage,) = (stage for stage in plan.stages if schedule in stage.schedule)
    poor = [why for why in stage.declined if why.startswith("the whole speed")]
    assert [drawback in why for why in poor] == [True] * bool(drawback)
    assert "cuda" in repr(plan).splitlines()[0]
