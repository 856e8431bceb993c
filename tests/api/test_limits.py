"""Large programs and large arrays. `python -m benchmarks.scaling` gives the times."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import einc
from benchmarks.large_programs import SHAPES
from benchmarks.past_limits import PAST_LIMITS
from einc.compiler import pipeline
from einc.compiler.frontend import default_signature, load_module
from einc.compiler.frontend.limits import deep_stack
from einc.runtime.signature import Source

ROOT = Path(__file__).parents[2]
# Each of these takes the compiler a second or two to count up to its limit.
SLOW = ["recurrences that double", "an unrolled list", "operations", "clauses", "passes", "overlaps"]
TANGLED = "each of n sums reads all the earlier ones, and fusing weighs every such pair"
REFUSING = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
import einc
from benchmarks.past_limits import PAST_LIMITS
for name in sys.argv[1:]:
    try:
        einc.compile(PAST_LIMITS[name]).f.explain()
    except einc.LimitError:
        print(name)
"""


@pytest.mark.parametrize(
    "names",
    [[name for name in PAST_LIMITS if name not in SLOW], pytest.param(SLOW, marks=pytest.mark.long)],
    ids=["quick", "slow"],
)
def test_a_limit_is_met_within_2_gb(names):
    refused = subprocess.check_output([sys.executable, "-c", REFUSING, *names], cwd=ROOT, timeout=300)
    assert refused.decode().splitlines() == names


def calls_to_plan(source):
    """How many functions of Python are called, which no clock and no other process changes."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    tracing = sys.gettrace()
    sys.settrace(count)
    try:
        with deep_stack():
            module = load_module(Source(source))
            program = pipeline.equations(module, default_signature(module, "f", "f64"))
            pipeline.plan(program, pipeline.Settings())
    finally:
        sys.settrace(tracing)
    return calls


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ("filtered_clauses", 10),
        ("many_branches", 10),
        *(pytest.param(shape, 12, marks=pytest.mark.long) for shape in SHAPES if shape != "shared_sums"),
        pytest.param("shared_sums", 12, marks=[pytest.mark.long, pytest.mark.xfail(reason=TANGLED)]),
    ],
)
def test_ten_times_the_program_is_not_twenty_times_the_work(shape, size):
    calls_to_plan(SHAPES[shape](2))
    assert calls_to_plan(SHAPES[shape](10 * size)) < 20 * calls_to_plan(SHAPES[shape](size))


def test_a_sum_inside_many_others_is_computed_once():
    kernel = einc.compile(SHAPES["shared_sums"](6)).f
    x = np.random.default_rng(0).uniform(-1, 1, (3, 4))
    np.testing.assert_allclose(kernel(x), x * (1 + x.sum(1, keepdims=True)) ** 6)
    assert kernel.source(x).count("sum[") <= 2 * 6 * kernel.source(x).count("y[t, b] =")


def test_sizes_too_tangled_to_reason_about_are_checked_in_the_call():
    x, n = np.arange(80.0).reshape(40, 2), 40
    for step in range(1, 21):
        n = max(n - step, min(n, 2))
    assert einc.compile(SHAPES["shared_sizes"](20)).f(x).tolist() == x[:n, 0].tolist()


SIZED = """
pub fn result(a: int, b: int, c: int) { let y[i in 0..a, j in 0..b, k in 0..c] = 1.0; y }
pub fn scratch(a: int, b: int, c: int) {
    let h[-1, j in 0..b, k in 0..c] = 1.0
    let h[i in 0..a, j, k] = h[i - 1, j, k] + h[i - 1, b - 1 - j, c - 1 - k]
    sum[i](h[a - 1 - i, 0, 0] * h[i, 0, 0])
}
pub fn product(a: int, b: int, c: int) { let y[i in 0..a * b * c] = 1.0; y }
"""


@pytest.mark.parametrize("kernel", ["result", "scratch", "product"])
def test_sizes_whose_product_overflows_are_refused(kernel):
    # In 64 bits, the cells or the bytes would wrap to nothing, to a few, or to less than nothing.
    for sizes in [(2**32, 2**32, 1), (2**21, 2**20, 2**20), (2**32 + 1, 2**32 - 1, 1), (3, 2**31, 2**31)]:
        with pytest.raises(einc.LimitError):
            getattr(einc.compile(SIZED), kernel)(*sizes)


@pytest.mark.long
def test_arrays_of_more_than_2_to_the_31_cells():
    m = einc.compile("""
    pub fn count(x: [u8; N]) { let h[-1] = 0 as u8; let h[t in 0..N] = (h[t - 1] + x[t]) as u8; h }
    pub fn survey(x: [u8; N], at: [int; K]) {
        let picked[k] = x[at[k]]
        (sum[i](x[i] as i64), argmax[i](x[i]), picked)
    }
    pub fn columns(x: [u8; T, B]) {
        let h[-1, b in 0..B] = 0 as u8
        let h[t in 0..T, b] = max(h[t - 1, b], x[t, b])
        h
    }
    pub fn rows(x: [u8; B, T]) {
        let h[b in 0..B, -1] = 0 as i32
        let h[b, t in 0..T] = h[b, t - 1] + x[b, t]
        let y[b] = h[b, T - 1]
        y
    }
    pub fn mirrored(x: [u8; N]) {
        let h[-1] = 0 as u8
        let h[t in 0..N] = max(h[t - 1], x[t])
        sum[t]((h[t] == h[N - 1 - t]) as i64)
    }
    """)
    x = np.zeros(2**31 + 2**17, np.uint8)
    x[[5, 2**31 + 7, -1]] = 1, 9, 2
    total, peak, picked = m.survey(x, [2**31 + 7, 5, len(x) - 1])
    assert (total, peak, picked.tolist()) == (12, 2**31 + 7, [9, 1, 2])
    assert m.count(x)[[4, 5, 2**31 + 6, 2**31 + 7, -1]].tolist() == [0, 1, 1, 10, 12]
    grid = x.reshape(-1, 2**16)
    np.testing.assert_array_equal(m.columns(grid)[-1], grid.max(0))
    np.testing.assert_array_equal(m.rows(grid), grid.sum(1))
    assert m.mirrored(x) == 2 * (2**31 + 7) - len(x)
