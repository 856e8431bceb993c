from dataclasses import replace

import numpy as np
import pytest

from einc.compiler.ir.build import any_of, const, op, select
from einc.compiler.ir.equations import Settling
from einc.compiler.ir.evaluator import Evaluator, evaluate
from einc.compiler.ir.expressions import FALSE, TRUE, Check, ReadSpans, Reduce, integer, size
from einc.compiler.ir.verifier import CompilerBugError, verify
from einc.runtime.errors import AssertError, BoundsError, Diagnostic, ShapeError
from tests.ir.handmade import SPAN, T, clause, family, i, k, program, read, scalar, t

zero, half, one = (const(value, "f64") for value in (0, 0.5, 1))
x = read("x", t)
RUNNING_SUM = family(
    "h", {"t": (-1, T)}, clause(zero, t=(-1, 0)), clause(op("add", read("h", t - 1), x), t=(0, T))
)


def run(made, values, **options):
    verify(made)
    return evaluate(made, [np.array(values)], **options)


def test_a_long_recurrence_needs_no_recursion():
    last = run(program(RUNNING_SUM, scalar("last", read("h", T - 1))), np.ones(100_000), analysed=True)
    assert last == 100_000
    assert type(last) is np.float64


def test_results_keep_their_structure():
    made = program(
        RUNNING_SUM, outputs=("h", "x", "T"), result={"pair": (0, 1), "n": 2, "no": None, "s": "a"}
    )
    result = run(made, [1.0, 2.0])
    np.testing.assert_equal(result, {"pair": ([1.0, 3.0], [1.0, 2.0]), "n": 2, "no": None, "s": "a"})
    assert Evaluator(made, [np.ones(5)]).value(T * 2 + 1) == 11


def test_shared_nodes_are_computed_once():
    total = read("x", 0)
    for _ in range(50):
        total = Reduce("sum", "k", integer(0), T, op("mul", read("x", k), op("max", total, total)), TRUE)
    assert run(program(scalar("s", total)), [1.0, 1.0]) == 2.0**50


OVERLAPPING = program(
    family(
        "h",
        {"t": (0, T)},
        clause(one, t=(0, 2)),
        clause(x, where=op("lt", zero, x), t=(0, 3)),
        clause(half, t=(4, T)),
    )
)


def test_the_later_equation_wins_and_holes_are_zero():
    assert run(OVERLAPPING, [5.0, -5.0, -5.0, 5.0, 5.0]).tolist() == [5.0, 1.0, 0.0, 0.0, 0.5]


def test_an_analysed_program_may_not_overlap_or_leave_holes():
    with pytest.raises(CompilerBugError, match="exactly one equation"):
        run(OVERLAPPING, np.ones(5), analysed=True)
    with pytest.raises(CompilerBugError, match=r"h\[0\] is read, but is no cell"):
        run(program(family("h", {"t": (0, T)}, clause(one, t=(1, T)))), np.ones(5), analysed=True)


@pytest.mark.parametrize(
    "stray",
    [read("x", -1), read("x", T), read("h", -2), replace(read("h", -1), span=ReadSpans(SPAN, plain=True))],
)
def test_a_stray_read_is_the_users_until_the_analysis_has_run(stray):
    made = program(RUNNING_SUM, scalar("s", stray))
    with pytest.raises(BoundsError):
        run(made, [1.0])
    with pytest.raises(CompilerBugError):
        run(made, [1.0], analysed=True)


def test_an_error_is_the_same_when_asked_again():
    evaluator = Evaluator(program(scalar("s", read("x", 1))), [np.ones(1)])
    errors = []
    for _ in range(2):
        with pytest.raises(BoundsError) as caught:
            evaluator.array("s")
        errors.append(caught)
    assert str(errors[0].value) == str(errors[1].value)


def test_a_branch_not_taken_is_not_evaluated():
    shifted = family(
        "y", {"t": (0, T)}, clause(select(op("lt", integer(0), t), read("x", t - 1), half), t=(0, T))
    )
    assert run(program(shifted), [1.0, 2.0], analysed=True).tolist() == [0.5, 1.0]


def test_a_cell_that_needs_itself_is_our_bug():
    with pytest.raises(CompilerBugError, match=r"h\[0\] needs itself"):
        run(program(family("h", {"t": (0, T)}, clause(read("h", T - t - 1), t=(0, T)))), [1.0, 2.0])


@pytest.mark.parametrize(
    ("reducer", "values", "expected"),
    [
        ("sum", [1, 2, 4], 6),
        ("prod", [5, 2, 4], 8),
        ("max", [9, 2, np.nan, 4], np.nan),
        ("min", [0, 2, 1], 1),
        ("max", [9], -np.inf),
        ("argmax", [9, 1, 3, 3], 2),
        ("argmin", [0, 1, np.nan, np.nan], 2),
        ("argmax", [9, -np.inf], 1),
        ("argmin", [9], 0),
    ],
)
def test_reductions(reducer, values, expected):
    reduced = Reduce(reducer, "k", integer(1), T, read("x", k), TRUE)
    np.testing.assert_equal(run(program(scalar("r", reduced)), values), expected)


def test_a_filtered_term_is_skipped():
    term = read("x", k - 1)
    positive = Reduce("all", "k", integer(0), T, op("lt", zero, term), op("lt", integer(0), k))
    assert run(program(scalar("r", positive)), [1.0, -1.0])
    assert not run(program(scalar("r", positive)), [-1.0, 1.0])


def test_integer_sums_wrap():
    total = Reduce("sum", "k", integer(0), T, read("x", k, dtype="i32"), TRUE)
    assert run(program(scalar("r", total), dtype="i32"), [2**31 - 1, 1]) == -(2**31)


def test_a_required_family_is_computed_though_nothing_reads_it():
    checked = Check(
        op("lt", zero, x), TRUE, Diagnostic("assertion", "x[{0}] is not {{positive}}", SPAN), (t,)
    )
    asserted = family("ok", {"t": (0, T)}, clause(checked, t=(0, T)), required=True)
    assert run(program(asserted, scalar("s", one)), [1.0, 2.0]) == 1
    assert run(program(replace(asserted, required=False), scalar("s", one)), [1.0, -2.0]) == 1
    with pytest.raises(AssertError, match=r"x\[1\] is not {positive}") as caught:
        run(program(asserted, scalar("s", one)), [1.0, -2.0])
    assert caught.value.line == SPAN.line


def test_a_check_on_a_computed_size_waits_for_the_checks_on_its_data():
    checks = [
        Check(op("le", size("n"), T), TRUE, Diagnostic("out-of-bounds", "too long")),
        Check(op("lt", integer(0), T), TRUE, Diagnostic("shape-mismatch", "empty")),
    ]
    made = program(scalar("n", read("x", 0, dtype="i64")), checks=checks, dtype="i64")
    assert run(made, [1], analysed=True) == 1
    with pytest.raises(BoundsError):
        run(made, [2], analysed=True)
    with pytest.raises(ShapeError):
        run(made, [], analysed=True)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("required", [False, True])
def test_a_settling_family_is_stepped_until_its_flag_is_true(backwards, required):
    far = 10**12
    first, last, before = (far, 0, t + 1) if backwards else (0, far, t - 1)
    start = {"t": (first, first + 1), "i": (0, T)}
    steps = {"t": (0, far) if backwards else (1, far + 1), "i": (0, T), "reverse": [0] * backwards}
    bounds = {"t": (0, far + 1), "i": (0, T)}
    stopped, previous = read("done", before, i, dtype="bool"), read("h", before, i)
    flags = {"settling": Settling("done", 0), "required": required}
    halving = select(stopped, previous, op("mul", half, previous))
    h = family("h", bounds, clause(read("x", i), **start), clause(halving, **steps), **flags)
    small = any_of([stopped, op("lt", read("h", t, i), one)])
    done = family("done", bounds, clause(FALSE, **start), clause(small, **steps), **flags)
    end = family("end", {"i": (0, T)}, clause(read("h", last, i), i=(0, T)))
    assert run(program(h, done, end), [3.0, 5 * 2.0**200], analysed=True).tolist() == [0.75, 0.625]
