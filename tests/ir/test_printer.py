import pytest

from einc.compiler.ir.build import all_of, any_of, cast, const, op, select
from einc.compiler.ir.expressions import TRUE, Reduce, integer
from einc.compiler.ir.printer import show, show_program
from tests.ir.handmade import T, clause, family, i, k, program, read, t

a, b, c = read("a"), read("b"), read("c")
p, q = op("lt", a, b), op("isnan", c)


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (op("mul", op("add", a, b), c), "(a + b) * c"),
        (op("add", op("mul", a, b), c), "a * b + c"),
        (op("sub", op("sub", a, b), c), "a - b - c"),
        (op("sub", a, op("sub", b, c)), "a - (b - c)"),
        (op("neg", op("pow", a, b)), "-a ** b"),
        (op("pow", op("neg", a), b), "(-a) ** b"),
        (op("pow", const(-2, "f64"), op("pow", a, b)), "(-2.0) ** a ** b"),
        (cast(op("mul", a, b), "i32"), "(a * b) as i32"),
        (op("eq", p, q), "(a < b) == isnan(c)"),
        (op("not", p), "!(a < b)"),
        (all_of([any_of([p, q]), op("isinf", a)]), "(a < b || isnan(c)) && isinf(a)"),
        (select(p, a, select(q, b, c)), "if a < b { a } else if isnan(c) { b } else { c }"),
        (op("add", select(p, a, b), c), "(if a < b { a } else { b }) + c"),
        (read("h", t - k - 1 + T, integer(1) - i * 2, -1), "h[t + T - k - 1, 1 - 2 * i, -1]"),
        (op("quot", t + 1, T), "div(t + 1, T)"),
        (op("mul", T, t * 2), "T * (2 * t)"),
        (const(0.1, "f32"), "0.1"),
        (Reduce("max", "k", integer(0), t + 1, read("x", k), p), "max[k in 0..t + 1](x[k] where a < b)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_spelling(expr, text):
    assert show(expr) == text


def test_shared_nodes_are_named():
    expr = op("add", a, read("v"))
    assert show(op("mul", expr, expr)) == "{ let v_2 = a + v; v_2 * v_2 }"
    for _ in range(60):
        expr = op("mul", expr, expr)
    assert len(show(expr)) < 2000


def test_a_name_stands_inside_the_reduction_whose_index_it_uses():
    fixed, term = op("exp", a), op("exp", read("x", k))
    body = op("add", op("mul", term, term), op("mul", fixed, fixed))
    assert show(Reduce("sum", "k", integer(0), T, body, TRUE)) == (
        "{ let v_2 = exp(a); sum[k in 0..T]({ let v = exp(x[k]); v * v + v_2 * v_2 }) }"
    )


def test_domains_are_shown_as_ranges():
    h = family(
        "h",
        {"t": (-1, T), "i": (0, T)},
        clause(a, t=(-1, 0), i=(0, T)),
        clause(read("x", i), reverse=[0], where=p, t=(0, T), i=(0, t + 1)),
        clause(b, t=(0, T), i=(0, T), k=(0, 0)),
    )
    lines = [line.strip() for line in show_program(program(h)).splitlines()]
    assert lines[:6] == [
        "fn test(x: [f64; T]) {",
        "// T: i64",
        "let T = shape(x)[0]",
        "// h: [f64; T, T], cells [-1..T, 0..T]",
        "let h[t = -1, i in 0..T] = a",
        "let h[t in rev(0..T), i in 0..t + 1] = x[i] where a < b",
    ]
    assert lines[6] == "let h[t in 0..T, i in 0..T if k >= 0 && 0 >= k + 1] = b"
