"""Object files for each target, and the instructions in their inner loops."""

import re
from dataclasses import replace

import pytest

from einc.compiler.cpu.objects import assembly, object_code
from einc.compiler.cpu.operations import constant
from einc.compiler.cpu.pool import pool_object
from einc.compiler.cpu.processor import AVX2, AVX512, NEON, host, narrowed
from einc.compiler.cpu.symbols import undefined_symbols
from einc.compiler.ir.operators import OPERATORS

from .harness import Loops

TARGETS = {
    "avx512": AVX512,
    "avx2": AVX2,
    "neon": NEON,
    "apple-arm": replace(NEON, triple="arm64-apple-darwin23.0.0", name="apple-m1"),
    "apple-intel": replace(AVX2, triple="x86_64-apple-darwin23.0.0"),
}
each_target = pytest.mark.parametrize("processor", TARGETS.values(), ids=TARGETS)


def inner_loop(text):
    """The instructions of the one loop in `text`."""
    body = re.search(r"^(\.LBB\w+):.*?\n(.*?)\1\n", text, re.S | re.M)[2]
    return [line.strip() for line in body.splitlines() if line.startswith("\t")]


def arithmetic(loops, symbol):
    """The x86 vector instructions in the loop, other than moves."""
    lines = inner_loop(assembly([loops.module], loops.processor, [symbol]))
    return [line for line in lines if re.match(r"v(?!mov)", line)]


@each_target
def test_every_operator_compiles_and_needs_only_libm(processor):
    loops = Loops(processor, exact=False)
    for name, operator in OPERATORS.items():
        dtypes = {"float": ["f32", "f64"], "integer": ["i32"], "bool": ["bool"]}.get(
            operator.takes, ["f32", "f64", "i64"]
        )
        for dtype in dtypes:
            loops.add_operator(name, dtype, 8)
    needed = undefined_symbols(object_code([loops.module], processor, loops.types))
    assert needed == {"atan2", "cos", "fmod", "lgamma_r", "pow", "sin", "tan"}


@each_target
def test_the_pool_compiles(processor):
    assert {"pthread_create", "sched_yield"} < undefined_symbols(pool_object(processor))


@each_target
def test_unknown_symbols_are_refused(processor):
    source = "declare void @stranger()\ndefine void @f() {\ncall void @stranger()\nret void\n}"
    with pytest.raises(RuntimeError, match="stranger"):
        object_code([source], processor, ["f"])


def test_modules_are_linked_and_only_exports_stay_visible():
    first = "declare i64 @helper()\ndefine i64 @entry() {\n%n = call i64 @helper()\nret i64 %n\n}"
    second = "define i64 @helper() {\nret i64 7\n}\ndefine void @unused() {\nret void\n}"
    text = assembly([first, second], host(), ["entry"])
    assert re.findall(r"\.globl\s+_?(\w+)", text) == ["entry"]
    assert "unused" not in text


def test_invariant_loads_leave_the_loop_and_state_stays_in_registers():
    source = """
    define float @f(ptr %frame) {
      %state = alloca float
      store float 1.0, ptr %state
      br label %loop
    loop:
      %n = phi i64 [0, %0], [%next, %loop]
      %address = load ptr, ptr %frame
      %factor = load float, ptr %address
      %old = load float, ptr %state
      %new = fmul float %old, %factor
      store float %new, ptr %state
      %next = add i64 %n, 1
      %more = icmp slt i64 %next, 8
      br i1 %more, label %loop, label %done
    done:
      ret float %new
    }"""
    lines = inner_loop(assembly([source], AVX2, ["f"]))
    assert sum("vmulss" in line for line in lines) == 1
    assert not any("(" in line for line in lines)


@pytest.mark.parametrize(
    ("name", "with_avx512", "with_avx2"),
    [("exp", 10, 14), ("sigmoid", 11, 16), ("tanh", 16, 16), ("max", 2, 3)],
)
def test_hot_operators_are_short(name, with_avx512, with_avx2):
    for processor, lanes, register, most in ((AVX512, 16, "zmm", with_avx512), (AVX2, 8, "ymm", with_avx2)):
        loops = Loops(processor, exact=False)
        lines = arithmetic(loops, loops.add_operator(name, "f32", lanes))
        assert 0 < len(lines) <= most
        assert all(register in line for line in lines)


def test_the_least_of_three_takes_one_test_for_nan():
    loops = Loops(AVX512)
    loops.add(
        "f", ["f32"] * 3, "f32", 16, lambda o, x: o.apply("min", "f32", [x[0], o.apply("min", "f32", x[1:])])
    )
    assert len(arithmetic(loops, "f")) == 3


def test_narrowing_leaves_no_avx512():
    loops = Loops(narrowed(AVX512, 32))
    text = assembly([loops.module], loops.processor, [loops.add_operator("softplus", "f32", 16)])
    assert "ymm" in text
    assert not re.search(r"zmm|%k\d|mm(1[6-9]|[23]\d)|scalef", text)


def test_integer_division_stays_in_vectors():
    loops = Loops(AVX2)
    loops.add("by_seven", ["i32"], "i32", 8, lambda o, x: o.apply("mod", "i32", [*x, constant(7, "i32", 8)]))
    by_any = loops.add_operator("quot", "i32", 8)
    assert set(re.findall(r"\t(\w*div\w*)", assembly([loops.module], AVX2, [by_any]))) == {"vdivpd"}
    assert not re.findall(r"\t\w*(div|cvt|extr)", assembly([loops.module], AVX2, ["by_seven"]))
