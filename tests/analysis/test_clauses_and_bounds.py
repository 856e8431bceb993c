"""Overlaps, holes and reads, held to what the evaluator makes of the program before the analysis."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from einc.compiler.analysis import analyse
from einc.compiler.frontend import default_signature, elaborate, load_module
from einc.compiler.ir.evaluator import evaluate
from einc.runtime.errors import EincError
from einc.runtime.signature import Source
from tests.analysis.sources import (
    analysed,
    checks_before_run,
    checks_in_place,
    elaborated,
    fault,
    refusal,
    run,
)


def outcome(program, arguments, **options):
    try:
        return np.asarray(evaluate(program, arguments, **options)).tolist()
    except EincError as failure:
        return failure.code


@pytest.mark.parametrize(
    "body",
    [
        "let y[i in 0..N] = 1; let y[i in n..m] = 2; let y[(n)] = 3",
        "let y[i in 0..N] = 1; let y[i in n..m] = 2 where i % 2 == 0; let y[i in 1..3] = 3 where i > n",
        "let y[i in 0..N, j in 0..N] = 1; let y[i in 0..N, j in i + n..=i + m] = 2",
        "let y[i in 1..n, j in 0..i] = 1; let y[0, j in m..3] = 2",
        "let y[i in 0..n] = x[i + m]",
        "let y[i in 0..n] = x[2 * i + m]",
        "let y[i in 0..n] = x[(i + m) / 2]",
        "let y[i in 0..n] = x[mod(i + m, 3)]",
        "let y[i in 0..n] = x[min(i, m)]",
        "let y[i in 0..n] = x[abs(i - m)]",
        "let y[i in 0..n] = x[i * m]",
        "let y[i in 0..n] = if 2 * i == m { x[i] } else { 0 }",
        "let y[i in 0..n] = if i != m && (i < 1 || i > 2) { x[i - 1] } else { 0 }",
        "let y[i in 0..n] = sum[k in m..i](x[k])",
        "let y[i in 0..n] = sum[i in 0..m](x[i]) + x[i]",
        "let y[i in 0..N] = if n > 2 { x[N] } else { 0 }",
        "let y[i in 0..n] = sum[k in 0..x[0]](x[k + m])",
        "let z[-2] = 5; let z[i in 0..N] = x[i]; let y[i in 0..n] = z[i + m]",
        "let z[-1, j in 0..2] = 5; let z[i in 0..N, j in -1..N] = j; let y[i in 0..1] = z[n, m]",
        "let y[0] = x[0]; let y[i in 0..n] = 7",
    ],
)
def test_the_checks_refuse_exactly_the_calls_that_would_stray(body):
    before = elaborated(f"pub fn f(x: [int; N], n: int, m: int) {{ {body}; y }}")
    after = analyse(before)
    for length, n, m in product((0, 1, 3), range(-2, 5), range(-2, 5)):
        arguments = np.arange(1, length + 1), n, m
        assert outcome(after, arguments, analysed=True) == outcome(before, arguments), arguments


def test_a_clause_that_nothing_overlaps_is_left_as_written():
    before = elaborated("pub fn f(x: [float; T]) { let h[-1] = 0.0; let h[t in 0..T] = h[t - 1] + x[t]; h }")
    domains = [[equation.domain for equation in p.families["h"].equations] for p in (before, analyse(before))]
    assert domains[0] == domains[1]


def test_the_rim_of_a_plate_takes_four_pieces():
    source = (
        "pub fn f(x: [float; N, M]) { let u[i, j] = x[i, j]; let u[i in 1..N - 1, j in 1..M - 1] = 0.0; u }"
    )
    assert len(analysed(source).families["u"].equations) == 5


def test_pieces_that_make_a_convex_whole_are_joined():
    source = "pub fn f() { let u[i in 0..4, j in 0..4] = 1; let u[0, 0] = 2; let u[i in 1..4, 0] = 3; u }"
    assert len(analysed(source).families["u"].equations) == 3


def test_an_affine_read_is_checked_once_from_the_sizes():
    program = analysed("pub fn f(x: [float; N], T: int) { let y[t in 0..T] = x[t] + x[t] * x[t]; y }")
    assert checks_before_run(program) == ["out-of-bounds"]
    assert checks_in_place(program) == []


def test_only_the_axis_that_depends_on_data_is_checked_in_place():
    program = analysed("pub fn f(x: [float; N, M], key: [int; K]) { let y[i, j in 0..4] = x[key[i], j]; y }")
    assert checks_before_run(program) == checks_in_place(program) == ["out-of-bounds"]


def test_a_byte_cannot_leave_a_table_of_256():
    source = "pub fn f(table: [int; 256], text: [u8; N]) { let y[i] = table[text[i]]; y }"
    assert checks_in_place(analysed(source)) == []
    assert checks_in_place(analysed(source.replace("256", "255"))) == ["out-of-bounds"]
    assert checks_in_place(analysed(source.replace("u8", "i8"))) == ["out-of-bounds"]


def test_a_guard_that_wraps_proves_nothing():
    source = """
    pub fn f(x: [int; N], key: [int; K]) {
        let y[i] = if key[i] >= 0 && key[i] + 1 < N { x[key[i]] } else { 0 }
        y
    }
    """
    assert run(source, [5, 6], [0, 1]) == [5, 0]
    assert fault(source, [5, 6], [2**63 - 1]).code == "out-of-bounds"


def test_a_check_on_a_size_from_data_does_not_vouch_for_the_read_of_that_data():
    source = "pub fn f(x: [int; N]) { let n = x[0]; let y[i in 0..=n] = x[n]; (y[0], x[n]) }"
    assert run(source, [1, 7]) == [7, 7]
    assert fault(source, []).code == "out-of-bounds"
    assert fault(source, [2, 7]).code == "out-of-bounds"


def test_sizes_that_could_wrap_are_refused():
    source = "pub fn f(x: [int; N], n: int) { let y[i in 0..2] = x[i + 1048576 * n]; y }"
    assert run(source, [1, 2], 0) == [1, 2]
    assert fault(source, [1, 2], 2**44).code == "limit"
    assert refusal("pub fn f() { let y[i in 0..1152921504606846976] = i; y[0] }").code == "limit"


def test_an_integer_that_is_no_position_may_be_anything():
    source = "pub fn f(x: [int; 4], seed: int) { let y[i in 0..2] = x[mod(3 * seed + i, 4)]; y }"
    assert run(source, [1, 2, 3, 4], 2**62 + 1) == [4, 1]


@pytest.mark.parametrize(("subscript", "fits"), [("i as i8", 128), ("(i * 2 ** 24) as i32 / 2 ** 24", 128)])
def test_a_subscript_that_wraps_in_a_narrow_type_is_checked(subscript, fits):
    source = f"pub fn f(x: [int; N]) {{ let y[i in 0..N] = x[{subscript}]; y }}"
    assert run(source, list(range(fits))) == list(range(fits))
    assert fault(source, list(range(fits + 1))).code == "out-of-bounds"


def test_too_many_overlaps_are_a_limit():
    names = [f"p{n}" for n in range(12)]
    clauses = "; ".join(f"let y[({name})] = 1" for name in names)
    source = (
        f"pub fn f({', '.join(name + ': int' for name in names)}) {{ let y[i in 0..99] = 0; {clauses}; y }}"
    )
    assert refusal(source).code == "limit"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("let h[t in 0..T] = h[t + 1] + h[t] + h[t - 1] + x[T]", "forward-read"),
        ("let g[t in 0..T] = g[t]; let h[t in 0..T] = h[t + 1] + g[t]", "forward-read"),
        ("let h[T] = 0.0; let h[t in 0..T] = h[t + 1]", "forward-read"),
        ("let h[-1] = 0.0; let h[t in rev(0..T)] = h[t - 1]", "forward-read"),
        ("let h[0] = 0.0; let h[t in 1..2] = h[t + 1]", "forward-read"),
        ("let h[0] = 0.0; let h[t in 1..T] = sum[k in 0..T](h[k])", "forward-read"),
        ("let h[t in 0..T] = if x[t] > 0.0 { h[t + 1] } else { 0.0 }", "forward-read"),
        ("let h[t in 0..T, i in 0..T] = h[t - 1, i + 1] + h[t + 1, i - 1]", "forward-read"),
        ("let h[0] = 0.0; let h[t in 1..T] = sum[k in 0..=t](h[k])", "cycle"),
        ("let h[i in 0..T, j in 0..=i] = h[j, j]", "cycle"),
        ("let h[0] = g[0]; let g[0] = h[0] + 1.0", "cycle"),
        ("let h[t in 0..T] = x[T] + h[t - 1]", "missing-base-case"),
        ("let h[t in 1..T] = x[t] + h[t - 1]", "missing-base-case"),
        ("let h[t in 0..1] = h[t - 1] + 1.0", "missing-base-case"),
        ("let h[0] = 1.0; let h[t in 2..T] = h[t - 1] + h[t - 2]", "missing-base-case"),
        ("let h[t in rev(0..T)] = h[t + 1] + x[t]", "missing-base-case"),
        (
            "let h[-1, j in 0..T] = 0.0; let h[i in 0..T, j in 0..T] = h[i - 1, j] + h[i, j - 1]",
            "missing-base-case",
        ),
        ("let h[-1, j in 0..T] = 0.0; let h[i in 0..T, j in 0..T] = h[i - 1, j - 1]", "out-of-bounds"),
        ("let h[t in 0..T] = x[t - 1]", "out-of-bounds"),
        ("let h[t in 0..T] = if t > 0 { x[t + 1] } else { 0.0 }", "out-of-bounds"),
        ("let h[0] = 1.0; let h[t in 0..3] = 2.0; let h[0] = 3.0 where x[0] > 0.0", "hidden-clause"),
    ],
)
def test_which_error_wins(body, code):
    assert refusal(f"pub fn f(x: [float; T]) {{ {body}; h }}").code == code


def test_a_base_case_that_is_missing_only_for_some_arguments():
    source = "pub fn f(P: int) { let h[t in 0..2] = 1; let h[t in 2..5] = 2 * h[t - P]; h }"
    assert run(source, 2) == [1, 1, 2, 2, 4]
    assert fault(source, 3).code == "missing-base-case"
    source = "pub fn f(fresh: [bool; T]) { let h[t] = if fresh[t] { 0 } else { h[t - 1] + 1 }; h }"
    assert run(source, [True, False, True]) == [0, 1, 0]
    assert fault(source, [False]).code == "missing-base-case"


@pytest.mark.parametrize(
    ("body", "mixes"),
    [
        ("let y[t, b] = x[t, b] * w[t]", False),
        ("let y[t] = sum[b](x[t, b])", False),
        ("let y[b, t] = sum[s](x[s, b] * w[t])", False),
        ("let y[t, b in 0..B] = sum[c](if c == b { x[t, c] } else { 0.0 })", False),
        ("let y[t, b] = x[t, b] - x[t, 0]", True),
        ("let y[t, b in 0..B] = x[t, B - 1 - b]", True),
        ("let mean[t] = sum[b](x[t, b]) / B; let y[t, b] = x[t, b] - mean[t]", True),
        ("let y[0, b] = x[0, b]; let y[t in 1..T, b] = y[t - 1, b] until all[c](y[t, c] > 0.0)", True),
    ],
)
def test_what_mixes_a_batch(body, mixes):
    source = f"#[batch(B)]\npub fn f(x: [float; T, B], w: [float; T]) {{ {body}; y }}"
    if mixes:
        assert refusal(source).code == "batch-mixing"
    else:
        assert analysed(source).batch


def test_a_clause_that_counts_only_for_an_empty_array_fails_only_then():
    source = "pub fn f(x: [int; N]) { let y[0] = x[0]; let y[t in 0..N] = 7; y }"
    assert run(source, [1, 2]) == [7, 7]
    assert fault(source, []).code == "out-of-bounds"


def hard_sum(seed):
    """A read that is out of bounds only if some of twenty large numbers add up to another."""
    weights = np.random.default_rng(seed).integers(10**6, 10**7, 20)
    total = " + ".join(f"{weight} * i{n}" for n, weight in enumerate(weights))
    ranges = ", ".join(f"i{n} in 0..2" for n in range(20))
    return f"sum[{ranges}](if {total} == 51234567 {{ x[N] }} else {{ 0 }})"


def test_a_question_that_is_too_hard_leaves_a_check_and_many_are_a_limit():
    assert checks_in_place(analysed(f"pub fn f(x: [int; N]) {{ {hard_sum(0)} }}")) == ["out-of-bounds"]
    assert refusal(f"pub fn f(x: [int; N]) {{ {' + '.join(map(hard_sum, range(14)))} }}").code == "limit"


def test_a_long_stride_is_still_checked_before_the_run():
    source = "pub fn f(x: [int; N], K: int) { let y[t in 0..K] = sum[j in 0..2](x[16000 * t + j]); y }"
    assert checks_in_place(analysed(source)) == []
    assert run(source, np.arange(16002), 2) == [1, 32001]
    assert fault(source, np.arange(16001), 2).code == "out-of-bounds"


def test_a_batch_fixed_to_a_number_is_not_confused_with_other_axes():
    source = "#[batch(B)]\npub fn f(x: [float; B], w: [float; 4]) { let y[b] = x[b] * sum[k](w[k]); y }"
    module = load_module(Source(source))
    program = analyse(elaborate(module, replace(default_signature(module, "f"), sizes=(("B", 4),))))
    assert evaluate(program, [[1, 2, 3, 4], [1, 1, 0, 0]], analysed=True).tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize(("flag", "expected"), [("true", [2, 4]), ("false", [1, 2])])
def test_a_filter_that_is_known_at_compile_time_hides_nothing(flag, expected):
    source = f"""
    fn scaled(x, doubles) {{ let y[i] = x[i]; let y[i] = 2 * x[i] where doubles; y }}
    pub fn f(x: [float; N]) {{ scaled(x, {flag}) }}
    """
    assert run(source, [1, 2]) == expected
