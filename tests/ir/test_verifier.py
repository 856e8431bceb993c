from dataclasses import replace

import pytest

from einc.compiler.ir.build import const, op
from einc.compiler.ir.equations import Settling
from einc.compiler.ir.expressions import TRUE, Check, Const, Dim, Op, Reduce, Select, integer, size
from einc.compiler.ir.verifier import CompilerBugError, verify
from einc.runtime.errors import Diagnostic
from tests.ir.handmade import T, clause, family, k, program, read, scalar, t

x, one = read("x", t), const(1, "f64")


def with_body(body):
    return program(family("h", {"t": (0, T)}, clause(body, t=(0, T))))


GOOD = with_body(Reduce("sum", "k", integer(0), t, op("mul", read("x", k), x), TRUE))


def test_a_sound_program_passes():
    verify(GOOD)


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (with_body(read("y", t)), "reads no input or family"),
        (with_body(read("x", t, t)), "rank 1"),
        (with_body(read("x", t, dtype="f32")), "array of f64 for f32"),
        (with_body(read("x", x)), "subscript of f64"),
        (with_body(read("x", k)), "`k` is not in scope"),
        (with_body(Reduce("sum", "k", integer(0), k, x, TRUE)), "`k` is not in scope"),
        (with_body(Reduce("any", "k", integer(0), T, x, TRUE)), "terms of f64"),
        (with_body(read("x", size("x"))), "`x` as a size"),
        (with_body(Op("add", (x, t), "f64")), "operand of i64"),
        (with_body(Op("exp", (t,), "i64")), "takes float"),
        (with_body(Op("lt", (x, x), "f64")), "claims to give f64"),
        (with_body(Op("exp", (x, x), "f64")), "2 operands"),
        (with_body(Op("cosh", (x,), "f64")), "no operator"),
        (with_body(Select(x, x, x)), "condition of f64"),
        (with_body(Select(TRUE, x, t)), "second branch"),
        (with_body(Const(0.1, "f32")), "no value of f32"),
        (with_body(Const(1, "i64")), "not affine"),
        (with_body(Dim("x", 1)), "no axis"),
        (with_body(Check(TRUE, x, Diagnostic("assertion", "{0} {1}"), (t,))), "cannot fill"),
        (program(family("h", {"t": (0, T)}, clause(one))), "bound `t` from both sides"),
        (program(family("h", {"t": (0, t)}, clause(one, t=(0, T)))), "`t` is not in scope"),
        (program(replace(scalar("h", one), dtype="f32")), "is f64, not f32"),
        (program(scalar("h", one, settling=Settling("T", 0))), "no boolean family"),
        (program(scalar("x", one)), "names two arrays"),
        (replace(GOOD, outputs=("g",)), "`g` is no array"),
        (replace(GOOD, result={"h": (0, 1)}), "no output number 1"),
        (replace(GOOD, checks=(Check(op("lt", read("x", 0), one), TRUE, Diagnostic("a", "")),)), "no size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_rule_is_our_bug(broken, complaint):
    with pytest.raises(CompilerBugError, match=f"bug in einc.*{complaint}"):
        verify(broken)
