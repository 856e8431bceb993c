"""Faulty source gives an error with a place, a cause and a remedy."""

import random

import pytest

from einc.grammar import parse, tree
from einc.grammar.parser import MAX_CHARACTERS
from einc.runtime.errors import CompileError


def failure(text):
    with pytest.raises(CompileError) as caught:
        parse(text, "model.ein")
    return caught.value


def marked(text):
    """The error for a text in which `¦` marks the place that it must point at."""
    above = text.partition("¦")[0].split("\n")
    error = failure(text.replace("¦", ""))
    assert (error.line, error.column) == (len(above), len(above[-1]) + 1), str(error)
    return error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("let a = ¦;", "expected an expression, found `;`"),
        ("let a = 1 ¦+\n\n", "expected an expression, found the end of the file"),
        ("let a = 1 +\n¦let b = 2", "expected an expression, found `let`"),
        ("let a ¦1", "expected `=`, found `1`"),
        ("let a¦\nlet b = 1", "expected `=`, found the end of the line"),
        ("let ¦= 1", "expected a name or `(`, found `=`"),
        ("let a: ¦= 1", "expected a type, found `=`"),
        ("let a = 2 ¦x", "expected an operator or the end of the statement, found `x`"),
        ("f(a ¦b)", "expected an operator, `=`, `,` or `)`, found `b`"),
        ("x[¦]", "expected an expression, found `]`"),
        ("fn ¦(x) { x }", "expected a name, found `(`"),
        ("fn f(x) ¦x", "expected `{`, found `x`"),
        ("pub ¦let a = 1", "expected `fn`, `const` or `use`, found `let`"),
        ("let a = 1;\n¦* 2", "expected a statement, found `*`"),
        ("let a = f¦(x\nlet b = g(y)", "this `(` is never closed"),
        ("let a = f(x¦[t - 1)", "this `[` is never closed"),
        ("fn f(x) { g¦(x }", "this `(` is never closed"),
        ("fn f(x) ¦{\n x\nfn g(x) { x }", "this `{` is never closed"),
        ("let a = f(x)¦)", "this `)` closes nothing"),
        ("let a = x[t¦)", "this `)` closes nothing"),
        ('print(¦"a)', "this string is never closed"),
        ("a < b ¦<= c", "comparisons cannot be chained"),
        ("fn f(a, ¦a) { a }", "the parameter `a` appears twice"),
        ("f(a = 1, ¦a = 2)", "the argument `a` appears twice"),
        ("f(a = 1, ¦2)", "an argument with no name follows a named one"),
        ("sum[¦0](x)", "expected the name of an index for `sum`"),
        ("¦max[i](a, b)", "`max[...]` takes one expression"),
        ("let y = x[¦i in 0..3]", "a read cannot introduce an index"),
        ("¦f(x) = 2 * x", "expected a name or an indexed name before `=`"),
        ("let a = ¦1__0", "`1__0` is not a number"),
        ("let a¦\u200b = 1", "unexpected character U+200B zero width space"),
        ("l¦\0e\0t\0", "unexpected character U+0000"),
        ("a ¦– b", "unexpected character `–` (U+2013 en dash)"),
    ],
)
def test_messages(text, message):
    error = marked(text)
    assert (error.code, error.diagnostic.message) == ("syntax", message)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("x ¦^ 2", "`**`"),
        ("x¦²", "x ** 2"),
        ("a¦·b", "`*`"),
        ("a ¦≤ b", "`<=`"),
        ("¦2x", "2 * x"),
        ("¦1.0f32", "1.0 as f32"),
        ("0 < x ¦< 1", "a < b && b < c"),
        ("a ¦and b", "`&&`"),
        ("if not ¦a { 1 }", "`!`"),
        ("a ¦& b", "bitand"),
        ("a <¦< b", "shl"),
        ("a ¦@ b", "sum[k]"),
        ("let d = @y¦;", "@y / @x"),
        ("let d = @y / ¦x", "@y / @x"),
        ("a ¦if c else b", "if condition {"),
        ("c ¦? a : b", "if condition {"),
        ("if a ¦= 1 { 2 }", "`==`"),
        ("if a { 1 } ¦elif b { 2 }", "else if"),
        ("if a { 1 }; ¦else { 2 }", "no `;`"),
        ("¦# it's (a note", "`//`"),
        ("¦/* note */", "`//`"),
        ("¦'mean'", "double quotes"),
        ("fn f(x) { return ¦x }", "last expression"),
        ("def ¦f(x):", "fn f(x)"),
        ("f(lambda ¦x: x)", "|x|"),
        ("f(x, eps¦: 1)", "eps = 1e-5"),
        ("let ¦in = 1", "keyword"),
        ("let h[t]¦[b] = 1", "h[t, b]"),
        ("let h[t in T¦] = 1", "t in 0..T"),
        ("let h[t in 0¦:T] = 1", "t in 0..T"),
        ("let h[t in 0¦...T] = 1", "a..=b"),
        ("let h[t in 0..¦] = 1", "t in 0..T"),
        ("let y = sum[k](x[k]) where k ¦in 0..3", "in the brackets"),
        ("sum[k](x[k] ¦where x[k] > 0)", "outside its brackets"),
        ("let y = x ¦until y < 1", "ends a clause"),
        ("fn f(x: [float¦, T]) { x }", "[float; T, B]"),
        ("let z = [0.0¦; 4]", "define a family"),
        ("let h[t ¦= 1..T] = 1", "t in 0..T"),
        ("let h[t in reversed(0¦..T)] = 1", "rev(0..T)"),
        ("h[t] :¦= 1", "write `=`"),
        ("if a¦: 1 else: 0", "if condition {"),
        ("let y = ¦where(c, a, b)", "if condition {"),
        ("fn f(x) ¦= x", "fn f(x) { ... }"),
        ("fn f(x: float¦[T]) { x }", "[float; T, B]"),
        ("let a¦, b = p", "let (a, b) = p"),
        ("let ¦[a, b] = p", "let (a, b) = p"),
        ("fn f(x) { x¦, x }", "(a, b)"),
        ("let (h¦[0], c[0]) = p", "s[t] = (a, b)"),
        ("¦(h[t], c[t]) = p", "s[t] = (a, b)"),
        ("let y[t] = x¦[t // 2]\nlet z = y", "div(a, b)"),
    ],
)
def test_remedies(text, remedy):
    error = marked(text)
    assert error.code == "syntax"
    assert remedy in error.diagnostic.help


@pytest.mark.parametrize(
    ("text", "feature"),
    [
        ("¦for t in 0..T { h = h + x[t] }", "loops"),
        ("fn f(x) {\n ¦for (i, j) in x { 1 } }", "loops"),
        ("¦while (x < 3) { x }", "loops"),
        ("¦while !done { x }", "loops"),
        ("let a = ¦loop { x }", "loops"),
        ("let ¦mut s = 0", "mutation"),
        ("fn f(¦mut s) { s }", "mutation"),
        ("s ¦+= 1", "mutation"),
        ("h[t] ¦*= 2", "mutation"),
        ("let s = 0\n¦s = s + 1", "assignment"),
        ("x[1¦..3]", "slices"),
        ("let h[1¦..T] = 0", "slices"),
        ("x[¦:, 0]", "slices"),
        ("x[t, a¦:b]", "slices"),
        ("x[..¦3]", "slices"),
        ("x[¦::-1]", "slices"),
        ("let y = ¦match k { 0 => a, _ => b }", "`match`"),
        ("let y = ¦match (a, b) { _ => b }", "`match`"),
        ("¦struct P { x: f32 }", "structs"),
        ("pub ¦struct P { x: f32 }", "structs"),
        ("let p = ¦P { x: 1 }", "structs"),
        ("¦enum Mode { A, B }", "enums"),
        ("[i * i ¦| i in 0..5]", "comprehensions"),
        ("[f(i) ¦for i in range(5)]", "comprehensions"),
        ("sum(v ¦for v in x)", "comprehensions"),
        ("fn f(x: ¦jagged[f32]) { x }", "jagged arrays"),
        ("1 + ¦2.5j", "complex numbers"),
        ("¦import numpy as np", "calls into Python"),
        ("¦python::numpy::load(f)", "calls into Python"),
        ("np¦.exp(x)", "named fields, methods or calls into Python"),
    ],
)
def test_left_out(text, feature):
    error = marked(text)
    assert (error.code, error.diagnostic.message) == ("unsupported", f"einc has no {feature}")
    assert "`" in error.diagnostic.help


@pytest.mark.parametrize(
    "text",
    [
        "(" * 100_000,
        "(" * tree.MAX_DEPTH + "x" + ")" * tree.MAX_DEPTH,
        "-" * 100_000 + "x",
        "x" + " ** x" * 100_000,
        "|x| " * 100_000 + "x",
        "x" + "[0]" * 100_000,
        "x" + " as f32" * tree.MAX_DEPTH,
        "use " + "a::" * 100_000 + "b",
        "1" * 5000,
        " " * (MAX_CHARACTERS + 1),
    ],
    ids=lambda text: text[:8],
)
def test_limits(text):
    assert failure(text).code == "limit"


PROGRAM = """use std::{ml::lstm as l, math::*}
/// Doc.
#[batch(B)]
pub fn f(x: [float; T, ..r], const n: (int, f32) = (1, 2.5e3)) -> [f32; *] {
    let (a, b) = n |> g(|v: f32| -v.0 ** 2, by = "s")
    h[t in rev(0..=T), ..r]: f32 = sum[k](x[k] as f32) where i = 1, !a until @a / @b < 1
    if a && b { [1, 0x2] } else { ml::g(none) }
}"""


def test_damaged_source_parses_or_gives_an_error_with_a_place():
    parse(PROGRAM, "model.ein")
    chance = random.Random(0)
    codes = set()
    for _ in range(600):
        cut, start = chance.randrange(len(PROGRAM)), chance.randrange(len(PROGRAM))
        insert = PROGRAM[start : start + chance.randrange(5)]
        try:
            parse(PROGRAM[:cut] + insert + PROGRAM[cut + chance.choice([0, 1, 2, 5, 500]) :], "model.ein")
        except CompileError as error:
            assert error.line is not None
            codes.add(error.code)
    assert codes == {"syntax", "unsupported"}
