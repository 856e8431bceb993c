"""What someone who comes from NumPy writes first: it works, or the message says what to write."""

import numpy as np
import pytest

from einc.compiler.analysis import analyse
from tests.frontend.programs import assert_same, failure, program_of, run


def test_a_cell_with_no_types_settles_though_its_lengths_have_several_names():
    generator = np.random.default_rng(0)
    x, w, u = (generator.normal(size=shape) for shape in [(2, 3), (3, 3), (3, 3)])
    source = "h[-1] = 0; h[t, i] = tanh(sum[j](w[i, j] * x[t, j] + u[i, j] * h[t - 1, j]))"
    first = np.tanh(w @ x[0])
    assert_same(run(source, x=x, w=w, u=u), {"h": [first, np.tanh(w @ x[1] + u @ first)]})


def test_a_filter_with_no_types_settles_though_its_lengths_have_several_names():
    source = """
    prior[0] = start
    prior[t in 1..len(seen), s] = sum[q](joint[t - 1, q] * move[q, s])
    joint[t, s] = prior[t, s] * emit[s, seen[t]]
    """
    result = run(source, start=[1, 2], move=[[1, 2], [3, 4]], emit=[[1, 2], [3, 5]], seen=[0, 1])
    assert_same(result, {"prior": [[1, 2], [19, 26]], "joint": [[1, 6], [38, 130]]})


def test_a_function_over_any_leading_axes_takes_a_state_that_starts_as_a_number():
    source = """
    fn linear(w, v) { let y[..b, i] = sum[j](w[i, j] * v[..b, j]); y }
    h[-1] = 0
    h[t] = linear(w, h[t - 1]) + x[t]
    """
    assert_same(run(source, w=[[0, 1], [2, 0]], x=[[[1, 2]], [[10, 20]]]), {"h": [[[1, 2]], [[12, 22]]]})


@pytest.mark.parametrize(
    ("source", "y"),
    [
        ("let (a, b) = x; let y = a - b", -2),
        ("let ((a, b), row) = [x, 2 * x] + 1; let y = a * b * row", [24, 56]),
        ("y[-1] = x; y[t in 0..2] = { let (a, b) = y[t - 1]; [b, a + b] }", [[3, 4], [4, 7]]),
        ("y[-1] = 0; y[t] = { let (a, b) = y[t - 1]; [b + x[t], a + 1] }", [[1, 1], [4, 2]]),
        ("y[-1] = 0; y[t in 0..2] = { let (a, b) = y[t - 1] + x; [b, a] }", [[3, 1], [4, 4]]),
        (
            "s[-1] = 0; s[t in 0..2] = { let (a, b) = s[t - 1] + x; (b, 2 * a) }; let y = s.0",
            [[1, 3], [3, 9]],
        ),
    ],
)
def test_a_pattern_takes_an_array_apart(source, y):
    assert_same(run(source, x=[1, 3]), {"y": y})


def test_a_pattern_needs_as_many_names_as_the_array_is_long():
    error = failure("let (a, b) = x", x=[1, 2, 3])
    assert error.code == "shape-mismatch"
    assert error.diagnostic.message == "this pattern has 2 names, but the array has the length 3"


@pytest.mark.parametrize("steps", ["T - 1..0", "T - 2..=0", "T - 1..=1", "T - 2..-1", "rev(T - 1..0)"])
def test_a_range_that_counts_down_is_refused(steps):
    error = failure(f"pub fn f(x: [float; T]) {{ g[T] = 0; g[t in {steps}] = x[t] + g[t + 1]; g }}", x=[1.0])
    assert error.code == "unknown-range"
    assert "rev(low..high)" in error.diagnostic.help


def test_a_recurrence_may_pad_to_a_fixed_length():
    assert_same(run("y[t] = x[t]; y[t in len(x)..2] = y[t - 1]", x=[7]), {"y": [7, 7]})


@pytest.mark.parametrize(("line", "codes"), [("-x", ["unused-value"]), ("- x", [])])
def test_a_term_that_falls_off_its_sum_is_warned_of(line, codes):
    program = program_of(f"pub fn f(x) {{\n let y = 3 * x\n {line}\n y\n}}", x=1.0)
    assert [warning.code for warning in program.warnings] == codes


@pytest.mark.parametrize(
    ("value", "codes"),
    [
        ("len(x) // 2", ["commented-divisor"]),
        ("len(x) // 2 or more", []),
        ("len(x); // 2", []),
        ("1 + 1 // 2", []),
    ],
)
def test_a_floor_division_that_is_a_comment_is_warned_of(value, codes):
    program = program_of(f"pub fn f(x) {{\n let half = {value}\n half\n}}", x=[1.0, 2.0])
    assert [warning.code for warning in program.warnings] == codes


def test_a_hole_between_lengths_with_no_names_suggests_a_type():
    source = "p[0] = start; p[t in 1..3, s] = sum[q](p[t - 1, q] * move[q, s])"
    (warning,) = analyse(program_of(source, start=[1.0], move=[[1.0]])).warnings
    assert "[float; N, N]" in warning.help


@pytest.mark.parametrize(
    ("body", "code", "help"),
    [
        ("y[t] = x[t]\n -x[t]", "unknown-name", "write `- x`"),
        ("y[t] = x[t] + sum[k](x[k]) where k < t", "unknown-name", "{ sum[k](...) where ... }"),
        ("let y = relu(x)", "unknown-name", "use std::ml::relu"),
        ("let y = float(T)", "unknown-name", "x as float"),
        ("let y = True", "unknown-name", "`true`"),
        ("let y: [float32; T] = x", "unknown-name", "`f32`"),
        ("let y: array = x", "unknown-name", "[float; T, B]"),
        ("let y = x(0)", "type-mismatch", "square brackets"),
        ("let y = 2(x + 1)", "type-mismatch", "`*`"),
        ("let y = if (T, T) == (2, 2) { 1 } else { 0 }", "type-mismatch", "field by field"),
        ("y[t] = x[t] - x[(t - 1) % T]", "out-of-bounds", "mod(a, n)"),
        (
            "y[i in 0..T, j in 0..T] = x[i] + sum[k in i..j](y[i, k] * y[k + 1, j])",
            "forward-read",
            "i in rev(0..T)",
        ),
        ("y[0] = 1; y[t in 1..T] = sum[j in 0..y[t - 1]]((j * x)[0] as int)", "cycle", "min(N, ...)"),
    ],
)
def test_the_help_says_what_to_write(body, code, help):
    error = failure(f"pub fn f(x: [float; T]) {{ {body}\n y }}", x=[1.0, 2.0])
    assert error.code == code
    assert help in error.diagnostic.help
