"""The cases, generated programs and the corners of each schedule, against the evaluator or NumPy."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from scipy.signal import lfilter

import einc
from benchmarks.workloads import WORKLOADS
from einc.compiler.ir.operators import OPERATORS
from tests.cuda.generated import check_gradient_on_cuda, check_on_cuda
from tests.cuda.machines import assert_runs, evaluated, machine, on_gpu, workload
from tests.differential.generator import generate
from tests.test_cases import arguments_of, assert_same, having, kernel_of

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("case", having("expect"))
def test_case(case, gpu):
    assert_same(kernel_of(case).options(target="cuda")(**arguments_of(case)), case["expect"])


@pytest.mark.parametrize("case", having("error"))
def test_failing_case(case, gpu):
    with pytest.raises(einc.EincError) as caught:
        kernel_of(case).options(target="cuda")(**arguments_of(case))
    assert {field: getattr(caught.value, field) for field in case["error"]} == case["error"]


@pytest.mark.parametrize("seed", range(4))
def test_generated_program(seed):
    case = generate(Random(seed))
    runs = tuple(run for run in case.runs if not run.large)
    check_on_cuda(replace(case, runs=runs, builds=(case.builds[seed % 2],)))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(100, 160))
def test_generated_program_at_large_sizes_and_its_gradient(seed):
    check_on_cuda(generate(Random(seed)))
    check_gradient_on_cuda(generate(Random(seed)))


_FLOAT_FORMS = (
    "a + b; a - b; a * b; a / b; a % b; mod(a, b); a ** b; -a; min(a, b); max(a, b); atan2(a, b); "
    "logaddexp(a, b); a < b; a <= b; a == b; a != b; a as i8; a as u8; a as i32; a as i64; a as bool"
)
_INTEGER_FORMS = (
    "a + b; a - b; a * b; if b != 0 { a / b } else { a }; if b != 0 { a % b } else { a }; "
    "if b != 0 { mod(a, b) } else { a }; a ** bitand(b, 7); -a; abs(a); sign(a); min(a, b); max(a, b); "
    "bitand(a, b); bitor(a, b); bitxor(a, b); shl(a, b); shr(a, b); a < b; a as f32; a as f64; a as i8"
)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i2", "i4", "i8"])
def test_every_operator(dtype, gpu):
    if dtype[0] == "f":
        unary = [
            name
            for name, each in OPERATORS.items()
            if each.arity == 1 and name not in ("neg", "not", "trunc")
        ]
        forms = [*_FLOAT_FORMS.split("; "), *(f"{name}(a)" for name in unary)]
        values = np.array([0, -0.0, 1e-20, 0.5, -1.5, 3, 300, -1000, 1e9, np.inf, -np.inf, np.nan], dtype)
    else:
        forms, limits = _INTEGER_FORMS.split("; "), np.iinfo(dtype)
        values = np.array([0, 1, -1, 7, -9, 31, 64, limits.min, limits.max]).astype(dtype)
    body = f"{{ let a = x[i]; let b = x[j]; ({', '.join(forms)}) }}"
    fields = ", ".join(f"r.{number}" for number in range(len(forms)))
    kernel = on_gpu(f"pub fn f(x) {{ let r[i in 0..len(x), j in 0..len(x)] = {body}; ({fields}) }}", "f")
    for form, got, expected in zip(forms, kernel(values), evaluated(kernel, values), strict=True):
        assert got.dtype == expected.dtype
        if got.dtype.kind == "f":
            limits = np.finfo(got.dtype)
            np.testing.assert_allclose(got, expected, 16 * limits.eps, limits.tiny, err_msg=form)
        else:
            np.testing.assert_array_equal(got, expected, err_msg=form)


def test_every_reduction_shared_by_a_team_or_in_parts():
    names = ["sum", "prod", "max", "min", "argmax", "argmin", "logsumexp"]
    rows = "".join(f"let {name}_[b] = {name}[k](x[b, k]) where k != 3; " for name in names)
    source = f"""pub fn f(x: [float; B, K]) {{
        {rows}let some[b] = any[k](x[b, k] > 1.015); let every[b] = all[k](x[b, k] > 0.985)
        ({", ".join(f"{name}_" for name in names)}, some, every, sum[b, k](x[b, k]))
    }}"""
    kernel = on_gpu(source, "f")
    for shape in (5, 7), (3, 700):
        x = 1 + np.round(RANDOM.standard_normal(shape)) / 128
        x[1, 5:] = np.nan
        assert_runs(kernel, (x,), evaluated(kernel, x))
    x = RANDOM.standard_normal((2, 40_000))
    assert_runs(on_gpu("pub fn f(x: [float; B, K]) { sum[b, k](x[b, k]) }", "f"), (x,), x.sum(), ["teams"])


@pytest.mark.parametrize("team", [8, 16, 32, 64, 128, 256, 512])
def test_every_size_of_team(team, gpu):
    x = RANDOM.standard_normal((4096 // team - 1, 600))
    kernel = on_gpu("pub fn f(x: [float; B, K]) { let s[b] = argmax[k](x[b, k]); s }", "f")
    np.testing.assert_array_equal(kernel(x), x.argmax(1))
    assert not gpu or gpu.launches[0][1] == -(-len(x) // max(128 // team if team <= 32 else 1, 1))


@pytest.mark.parametrize(("rows", "terms", "columns"), [(70, 33, 129), (3, 1000, 5), (4, 0, 3), (0, 4, 3)])
def test_matrix_products(rows, terms, columns):
    source = """pub fn f(a: [float; B, M, K], b: [float; K, B, N]) {
        let c[m, q, n] = max(sum[k](2 * a[q, m, k] * b[k, q, n]), 0); c
    }"""
    a, b = RANDOM.standard_normal((2, rows, terms)), RANDOM.standard_normal((terms, 2, columns))
    expected = np.maximum(2 * np.einsum("qmk,kqn->mqn", a, b), 0)
    assert_runs(on_gpu(source, "f"), (a, b), expected, ["product"] if rows else [], processors=16)


def test_a_scan_of_two_cells_in_reverse():
    source = """pub fn f(x: [float; T], a: float, b: float) {
        let y[t in T..T + 2] = 0.0
        let y[t in rev(0..T)]: [float; T] = x[t] + a * y[t + 1] + b * y[t + 2]
        let z[t] = y[t] * y[t]; (z, y[0])
    }"""
    x = RANDOM.standard_normal(17000)
    y = lfilter([1], [1, -1.2, 0.5], x[::-1])[::-1]
    assert_runs(on_gpu(source, "f"), (x, 1.2, -0.5), (y * y, y[0]), ["summary", "scan"])


@pytest.mark.parametrize("backward", [False, True])
def test_a_scan_starts_from_what_an_earlier_stage_left(backward):
    first, steps, last = ("(T)", "rev(0..T)", "t + 1") if backward else ("0", "1..T", "t - 1")
    source = f"""pub fn f(x: [float; T, 3]) {{
        let h[{first}, 0] = 1.0
        let h[{first}, n in 1..3] = tanh(h[{first}, n - 1]) + x[0, n]
        let h[t in {steps}, n in 0..3] = 0.99 * h[{last}, n] + x[t, n]
        h
    }}"""
    kernel, x = on_gpu(source, "f"), RANDOM.standard_normal((99, 3))
    assert_runs(kernel, (x,), evaluated(kernel, x), ["scan"])


def test_linear_families_that_start_at_different_steps():
    source = """pub fn f(x: [float; T, N]) {
        let h[t in 0..3, 0] = 1.0
        let h[t in 0..3, n in 1..N] = tanh(h[t, n - 1]) + x[t, n]
        let g[0, n in 0..N] = x[0, n]
        let g[t in 1..T, n in 0..N] = 0.5 * g[t - 1, n] - 0.4 * h[t - 1, n] + x[t, n]
        let h[t in 3..T, n in 0..N] = 0.5 * h[t - 1, n] + 0.4 * g[t - 1, n]
        (g, h)
    }"""
    kernel, x = on_gpu(source, "f"), RANDOM.standard_normal((99, 3))
    assert_runs(kernel, (x,), evaluated(kernel, x))


def test_scans_of_integers_and_of_maxima():
    source = """pub fn f(x: [i32; T]) {
        let h[-1] = 1; let h[t in 0..T] = 3 * h[t - 1] + x[t]; h
    }
    pub fn g(x: [i32; T]) { let m[0] = x[0]; let m[t in 1..T] = max(m[t - 1], x[t]); m }"""
    x = RANDOM.integers(-(10**6), 10**6, 2500).astype(np.int32)
    assert_runs(on_gpu(source, "f"), (x,), evaluated(on_gpu(source, "f"), x), ["scan"])
    assert_runs(on_gpu(source, "g"), (x,), np.maximum.accumulate(x), ["scan"])


def test_a_scan_that_could_amplify_rounding_or_is_not_finite_runs_in_order():
    a, x = np.full((1, 3000), 2, np.float32), np.full((1, 3000), -1, np.float32)
    x[0, 0] = 1
    assert_runs(workload("linear_scan_rows"), (a, x), np.ones_like(x), ["scan"])
    a, x[0, 0] = a / 200, np.inf
    assert_runs(workload("linear_scan_rows"), (a, x), np.full_like(x, np.inf), ["scan"])


def test_a_slow_decay_does_not_add_up_the_rounding_of_its_gain():
    x, pole = np.ones(200_000, np.float32), float(np.float32(0.99999))
    expected = lfilter([1], [1, -pole], x).astype(np.float32)
    assert_runs(workload("long_filter"), (x, pole), expected, ["scan"], tolerance=1e-5)


def test_a_scan_keeps_small_remains_of_a_large_state():
    x, pole = np.zeros(600, np.float32), float(np.float32(0.9))
    x[0] = 1e20
    with machine():
        np.testing.assert_allclose(workload("long_filter")(x, pole), lfilter([1], [1, -pole], x), 1e-4)


@pytest.mark.parametrize("slow", [0, 1, 19])
def test_the_summary_of_a_segment_ends_only_where_every_lane_has_forgotten(slow):
    a, x = RANDOM.random((2, 4100, 19), np.float32)
    a[:, :slow] = 1
    assert_runs(workload("linear_scan"), (a, x), WORKLOADS["linear_scan"].answer(a, x).astype(np.float32))
    x[3, 4] = np.nan
    assert_runs(workload("linear_scan"), (a, x), WORKLOADS["linear_scan"].answer(a, x).astype(np.float32))


def test_exact_results_have_the_bits_of_the_plain_order(gpu):
    a, x = RANDOM.random((2, 300, 3), np.float32)
    h, expected = np.zeros(3, np.float32), []
    for gain, term in zip(a, x, strict=True):
        expected.append(h := gain * h + term)
    np.testing.assert_array_equal(workload("linear_scan").options(exact=True)(a, x), expected)


def test_until_ends_a_loop_of_a_billion_steps_that_a_team_shares():
    source = """pub fn f(a: [float; B, N]) {
        let x[0, b, i] = a[b, i]
        let x[t in 1..1000000000, b, i in 0..N] = (x[t - 1, b, i] + a[b, i] / x[t - 1, b, i]) / 2
            until all[k](abs(x[t, b, k] ** 2 - a[b, k]) < 1e-13)
        x[999999999]
    }"""
    a = RANDOM.uniform(1, 9, (5, 150))
    assert_runs(on_gpu(source, "f"), (a,), np.sqrt(a), ["teams"])


def test_a_band_costs_only_its_cells(stand_in):
    source = """pub fn f(x: [float; N], w: int) {
        let D[i in -1..N, j in -1..N] = if i == -1 && j == -1 { 0.0 } else { inf }
        let D[i in 0..N, j in 0..N] = abs(x[i] + 1 - x[j]) + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
            where abs(i - j) <= w
        D[N - 1, N - 1]
    }"""
    kernel, x = on_gpu(source, "f"), RANDOM.standard_normal(40)
    assert kernel(x, 3) == pytest.approx(evaluated(kernel, x, 3))
    stand_in.memory = 2**17
    assert kernel(np.zeros(600), 3) == 600


def test_sizes_from_data_random_numbers_and_prints(gpu, capsys):
    source = """let n = sum[i](x[i] > 0)
    let y[k in 0..n] = normal(7, k) + uniform(7, k)
    print("count", n)"""
    kernel, x = on_gpu(source), np.array([1.0, -1, 2, 3])
    np.testing.assert_allclose(kernel(x=x)["y"], evaluated(kernel, x)["y"], 1e-13)
    assert capsys.readouterr().out == "count 3\n"
    assert kernel(x=x[:0])["y"].shape == (0,)


def test_a_sum_for_a_family_with_no_cells_reads_nothing(gpu):
    kernel = on_gpu("pub fn f(u: [float; T, B]) { let y[b in 0..B] = sum[t](u[t, B - 1]); y }", "f")
    assert kernel(np.ones((3, 0))).shape == (0,)
    np.testing.assert_array_equal(kernel(np.ones((3, 2))), [3, 3])


def test_a_size_that_overflows_is_refused(gpu):
    kernel = on_gpu("pub fn f(n: int, m: int) { let y[i in 0..n * m] = 0.5 * i; y }", "f")
    np.testing.assert_array_equal(kernel(1, 2), [0, 0.5])
    with pytest.raises(einc.EincError, match="overflows"):
        kernel(2**32, 2**32)


def test_a_fault_in_the_data_is_the_error_that_the_cpu_gives(gpu):
    source = """pub fn f(table: [float; V, D], key: [int; T]) {
        let h[-1, d in 0..D] = 0.0
        let h[t in 0..T, d] = tanh(sum[k](h[t - 1, k] * table[key[t], k]) + d); h
    }"""
    kernel, arguments = on_gpu(source, "f"), (np.ones((3, 200)), np.array([0, 2, 2**40, 1]))
    with pytest.raises(einc.BoundsError) as expected:
        evaluated(kernel, *arguments)
    with pytest.raises(einc.BoundsError) as got:
        kernel(*arguments)
    assert str(got.value) == str(expected.value) and got.value.line == 3
    assert not gpu or not gpu.allocations


def test_gradients_batches_and_streams(gpu):
    source = """pub fn f(x: [float; T, D], a: float, key: [int; T]) {
        let h[-1, d in 0..D] = 0.0
        let h[t in 0..T, d] = tanh(a * h[t - 1, d] + x[t, d] * x[t, key[t]]); sum[t, d](h[t, d] ** 2)
    }"""
    kernel, x, key = on_gpu(source, "f"), RANDOM.standard_normal((2, 9, 5)), RANDOM.integers(0, 5, 9)
    gradient = einc.vmap(einc.grad(kernel, wrt=("x", "a")), {"x": 0})
    for name, expected in evaluated(gradient, x, 0.5, key).items():
        np.testing.assert_allclose(gradient(x, 0.5, key)[name], expected, 1e-10)
    stream = kernel.stream("T", a=0.5)
    totals = [stream(x=x[0, part], key=key[part]) for part in (slice(4), slice(4, 4), slice(4, 9))]
    assert totals[-1] == pytest.approx(evaluated(kernel, x[0], 0.5, key), 1e-12)


@pytest.mark.parametrize("columns", ["0..M", "rev(0..M)"])
def test_a_value_for_each_row_lasts_through_all_diagonals_of_its_row(columns):
    edge, before = ("-1", "j - 1") if columns == "0..M" else ("M", "j + 1")
    source = f"""pub fn f(x: [float; N], y: [float; M]) {{
        let r[-1] = 0.0
        let r[i in 0..N] = tanh(x[i] + r[i - 1])
        let D[-1, j in -1..M + 1] = 0.0
        let D[i in 0..N, {edge}] = 1.0
        let D[i in 0..N, j in {columns}] = r[i] * y[j] + 0.4 * (D[i - 1, j] + D[i, {before}])
        D[N - 1, 0] + D[N - 1, M - 1]
    }}"""
    kernel = on_gpu(source, "f")
    for shape in (3, 17), (70, 64):
        arguments = [RANDOM.standard_normal(length) for length in shape]
        assert_runs(kernel, arguments, evaluated(kernel, *arguments))
    assert "anti-diagonals" in kernel.explain(*arguments).stages[0].schedule
