"""What the plans store and how they run, at sizes for which it matters. Nothing here is timed."""

import re

import numpy as np
import pytest

import einc
from benchmarks.variants import SPELLINGS, respelled
from benchmarks.workloads import PROGRAMS, WORKLOADS, agrees
from einc.compiler.ir.loops import Store, statements
from einc.compiler.ir.traversal import reads
from einc.compiler.pipeline import Settings, plan
from tests.backend.trials import program_for

KILOBYTE = 1024


def zeros(*shape, dtype="f4"):
    return np.zeros(shape, dtype)


def planned(name, *arguments):
    return getattr(einc.load(WORKLOADS[name].path), name).options(threads=1).explain(*arguments)


def schedules(explained):
    return " | ".join(stage.schedule for stage in explained.stages)


def test_a_million_steps_over_a_thousand_series_keep_one_row():
    kernel = einc.load(PROGRAMS / "last_step.ein").last_step.options(threads=1)
    h = kernel.explain(zeros(1000), 10**6).families["h"]
    assert h.window == 1
    assert 0 < h.bytes <= 8 * KILOBYTE


def test_a_large_warping_table_keeps_one_row():
    explained = planned("dtw", zeros(1, 20000), zeros(1, 20000))
    assert "by anti-diagonals" in schedules(explained)
    assert explained.families["D"].window == 1
    assert 4 * 20000 <= explained.families["D"].bytes <= 2 * 4 * 20100


def test_a_selective_scan_never_stores_its_states():
    B, T, D, N = 4, 2048, 256, 16
    explained = planned("selective_scan", zeros(B, T, D), zeros(B, T, D), zeros(D, N), *[zeros(B, T, N)] * 2)
    assert explained.families["h"].window == 1
    assert 0 < explained.families["h"].bytes <= 2 * 4 * D * N


@pytest.mark.parametrize(
    "rest",
    ["let m[0] = p[0]; let m[t in 1..T] = max(m[t - 1], p[t]); max[t](m[t] - p[t])", "sum[t](p[t] / p[0])"],
)
def test_a_read_of_the_first_step_does_not_keep_the_others(rest):
    source = f"pub fn f(x: [float; T]) {{ let p[0] = x[0]; let p[t in 1..T] = p[t - 1] + x[t]; {rest} }}"
    families = einc.compile(source).f.explain(zeros(10**5)).families
    assert max(family.bytes for family in families.values()) <= KILOBYTE


def test_a_plate_keeps_two_steps():
    explained = planned("heat", zeros(1000, 1000), 0.2, 500)
    assert "tiled in time" in schedules(explained)
    assert 8 * 10**6 <= explained.families["u"].bytes <= 8.5 * 10**6  # rows are padded


@pytest.mark.parametrize(
    ("step", "result", "window", "rows"),
    [
        ("h[t - 1, b]", "h[T - 1]", 1, 2),
        ("h[t - 3, b]", "h[T - 1]", 3, 4),
        ("h[t - 1, b]", "h[T - 4]", 3, 4),
        ("h[t - 1, b]", "h[5]", 1, 2),
        ("h[t - P, b]", "h[T - 1]", "P", 16),
        ("h[t - 1, b]", "sum[t, b](h[t, b])", 1, 2),
        ("h[t - 1, b]", "let a[b] = argmax[t](h[t, b]); a", 1, 2),
        ("h[t - 1, b]", "let y[t, b] = h[t, b] - h[0, b]; y", 1, 2),
        ("h[t - 1, b]", "let y[t, b] = h[T - 1 - t, b]; y", "full", 5020),
        ("h[t - 1, b]", "h", "full", 5000),
    ],
)
def test_the_window_follows_the_reads(step, result, window, rows):
    source = f"""pub fn f(x: [float; T, B], P: int) {{
        let h[t in -20..0, b in 0..B] = 0.0
        let h[t in 0..T, b in 0..B] = tanh({step}) + x[t, b]; {result} }}"""
    h = einc.compile(source).f.options(threads=1).explain(zeros(5000, 64), 12).families["h"]
    assert h.window == window
    assert h.bytes <= rows * 64 * 4


@pytest.mark.parametrize(
    ("name", "sizes", "words"),
    [
        ("linear_scan", (1000, 1000), ["lanes over b"]),
        ("linear_scan_rows", (1, 100000), ["a linear scan along t"]),
        ("long_filter", (10**6,), ["a linear scan along t"]),
        ("biquads", (4, 64, 10000), ["lanes over c", "x in transposed tiles"]),
        ("kalman", (100, 1000), ["lanes over b"]),
        ("lstm", (100, 32, 128, 128), ["register tiles", "R packed"]),
        ("lstm", (1000, 1, 128, 128), ["in blocks of steps"]),
        ("dtw", (1000, 100, 100), ["lanes over p"]),
        ("align", (5000, 5000), ["by anti-diagonals"]),
    ],
)
def test_the_schedule_suits_the_sizes(name, sizes, words, avx512_plans):
    schedule = schedules(planned(name, *WORKLOADS[name].inputs(*sizes)))
    assert [word for word in words if word not in schedule] == [], schedule


def test_an_exact_kernel_keeps_the_order_of_a_scan():
    kernel, arguments = einc.load(WORKLOADS["long_filter"].path).long_filter, (zeros(1000), 0.9)
    assert "as a scan" in kernel.source(*arguments)
    assert "as a scan" not in kernel.options(exact=True).source(*arguments)


def test_threads_are_used_only_for_enough_work():
    kernel = einc.load(WORKLOADS["linear_scan"].path).linear_scan.options(threads=2)
    assert "1 thread" in schedules(kernel.explain(zeros(10, 64), zeros(10, 64)))
    assert "2 threads" in schedules(kernel.explain(zeros(4000, 4000), zeros(4000, 4000)))


@pytest.mark.parametrize("name", ["linear_scan", "long_filter", "biquads", "gru", "selective_scan"])
def test_a_result_is_written_in_one_place_and_never_read(name):
    workload = WORKLOADS[name]
    program = program_for(workload.path.read_text(), workload.inputs(*workload.small), name)
    lowered = plan(program, Settings())
    (result,) = lowered.routine.program.outputs
    stores = [
        {s for s in statements(variant.block) if isinstance(s, Store)}
        for stage in lowered.stages
        for variant in stage.variants
    ]
    assert {sum(store.array == result for store in each) for each in stores} - {0} == {1}
    assert not any(read.array == result for each in stores for store in each for read in reads(store.value))


def test_only_the_inside_of_a_band_is_computed():
    kernel = einc.compile("""pub fn f(x: [float; N], w: int) {
        let D[i in -1..N, j in -1..N] = inf; let D[-1, -1] = 0.0
        let D[i in 0..N, j in 0..N] = if abs(i - j) <= w {
            abs(x[i] - x[j]) + 1 + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
        } else { inf }
        D[N - 1, N - 1] }""").f
    x = zeros(10**6)
    assert re.search(r"i - w", kernel.source(x, 3))
    assert kernel(x, 3) == 10**6  # the whole table has 10**12 cells


def test_scratch_that_cannot_be_had_names_its_line():
    kernel = einc.compile("""pub fn f(x: [float; B], T: int) {
        let h[-1, b] = x[b]
        let h[t in 0..T, b in 0..B] = sin(h[t - 1, b])
        sum[t in 0..T, b](h[t, b] * h[T - 1 - t, B - 1 - b]) }""").f
    with pytest.raises(einc.EincError, match="no memory for `h`") as caught:
        kernel(zeros(1000), 10**12)
    assert (caught.value.code, caught.value.line) == ("limit", 2)
    assert kernel(np.float32([1]), 1) == pytest.approx(np.sin(1) ** 2)


@pytest.mark.parametrize("name", WORKLOADS)
def test_another_spelling_gives_the_same_answer(name):
    workload = WORKLOADS[name]
    arguments = workload.inputs(*workload.small)
    arguments, answer = respelled(name, arguments, workload.answer(*arguments))
    assert agrees(getattr(einc.load(SPELLINGS), name)(*arguments), answer)
