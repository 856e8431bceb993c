"""Calls, compile-time values, modules, `main`, and the options of a signature."""

import numpy as np
import pytest

from einc.compiler.frontend import default_signature, elaborate, modules
from einc.compiler.ir.evaluator import evaluate
from einc.runtime.signature import ArrayKind, FunctionKind, Signature, Source, TupleKind
from tests.frontend.programs import assert_same, failure, module_of, program_of, run

V = [1.0, 2.0, 4.0]
M = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "fn g(v, n = len(v), k = 2 * n) { v[n - 1] * k }\nlet y = (g(x), g(x, k = 1), x |> g(1))",
            (24.0, 4.0, 2.0),
        ),
        ("fn g(v: [float; N + 1], w: [float; 3 * K]) { (N, K) }\nlet y = g(x, x)", (2, 1)),
        ("fn g(v: [float; K * N], w: [float; N]) { K }\nlet y = g(x, [1])", 3),
        ("fn g(v: [float; ..lead, N]) { let s[..lead] = N; s }\nlet y = g([x, x])", [3, 3]),
        ("fn g(v: [float; N], w: [float; K] = none) { K == none }\nlet y = (g(x), g(x, x))", (True, False)),
        ("fn g(v: [float; n], n: int = none) { n }\nlet y = (g(x), g(x, 3))", (3, 3)),
        ("fn g(p: (float, [float; N])) -> float { p.0 * N }\nlet y = g((2, x))", 6.0),
        ("fn also(v, g) { v + g(v) }\nlet y = also(x, |v| also(v, |u| u * u))", [3.0, 8.0, 24.0]),
        ("fn scaler(k) { |v| k * v }\nlet y = x |> scaler(2)() |> (scaler(3))", [6.0, 12.0, 24.0]),
        ("const N = 2\nconst W = [N, N + 1]\nfn g(v) { v[N] * W[1] }\nlet y = g(x)", 12.0),
        ("const LAST = 2\nlet y[i] = x[i]\nlet y[LAST] = 0", [1.0, 2.0, 0.0]),
        ("let y = { fn twice(v) { 2 * once(v) }\n fn once(v) { v[0] }\n twice(x) }", 2.0),
        ("let fs = [sqrt, |v| -v, abs]\nlet y[i] = fs[i](x[i])", [1.0, -2.0, 4.0]),
        (
            "let fs = [|v| v + 1, |v| v * v]\nlet h[-1] = x\nlet h[l] = fs[l](h[l - 1])\nlet y = h[1]",
            [4.0, 9.0, 25.0],
        ),
        (
            'let names = ["a", "b"]\nlet g[i] = if names[i] == "a" { sqrt } else { abs }\nlet y = g[0](x[2])',
            2.0,
        ),
        ("let g[i in 0..3] = |v| v * i\nlet y = sum[i](g[i](x))", [3.0, 6.0, 12.0]),
        ("let g = if x[0] > 0 { sqrt } else { |v| v[9] }\nlet y = g(x)[2]", 2.0),
        ("let fs = [|v| v[0], |v| v[1], |v| v[7]]\nlet y = fs[x[0] as int](x)", 2.0),
        ("let fs = [|v| v[0], |v| v[2]]\nlet y = (argmax[i](fs[i](x)), max[i](fs[i](x)))", (1, 4.0)),
        ("fn g(v, const lags) { sum[k](v[2 - lags[k]]) }\nlet y = g(x, [0, 2])", 5.0),
        (
            "fn g(v, fs) { let h[-1] = v; let h[l in 0..len(fs)] = fs[l](h[l - 1]); h[len(fs) - 1] }\n"
            "let y = g(x, [])",
            V,
        ),
        (
            "use std::math::exp::exp as e\nuse std::math\n"
            "let y = e(0) + math::sqrt(x[2]) + std::math::basic::abs(-1)",
            4.0,
        ),
        ("use std::math::*\nuse std::math::{trig::sin, pi}\nlet y = sin(pi / 2) * x[0]", 1.0),
        ('if len(x) > 5 { assert(false) }\nassert(x > 0, "{positive}")\nlet y = x', V),
    ],
)
def test_value(source, expected):
    assert_same(run(source, x=V)["y"], expected)


def test_main_has_the_undefined_names_as_inputs_and_the_unread_as_outputs():
    source = """
        const K = 2
        let x = K * x
        let h[0, b] = pi[b]
        let h[t in 1..T, b] = h[t - 1, b] + b * x
        let h[T, b] = -1
        let twice = |v| 2 * v
        let (first, other) = (h[0], n)
        let last = twice(first)
        let count[n in 0..2] = n
        assert(last[0] > 0)
    """
    inputs = module_of(source).declarations["main"].parameters
    assert [(each.name, each.rank) for each in inputs] == [("x", 0), ("pi", 1), ("T", 0), ("n", 0)]
    assert_same(run(source, x=1, pi=[5, 6], T=2, n=9), {"other": 9, "last": [10, 12], "count": [0, 1]})


def test_prints_keep_the_order_of_the_text():
    program = program_of('print("late", h[1])\nprint((x[0], none))\nlet h[i] = x[i]', x=V)
    assert program.prints == (("late", 1), ((2, None),))


def test_observed_values_gain_the_indices_around_them():
    source = """
        fn cell(h, v) { let z = h + v; let top = max[j](z[j]); z / top }
        pub fn f(x) { let h[0] = x[0]; let h[t in 1..3] = cell(h[t - 1], x[t]); h[2, 1] }
    """
    result, seen = run(source, x=M, observed=("z", "top"))
    assert_same((result, seen), (1.0, {"z": [[0, 0], [4, 6], [5 + 2 / 3, 7]], "top": [0.0, 6.0, 7.0]}))
    assert failure(source, x=M, observed=("y",)).diagnostic.help == "it defines h, top, z"


def test_an_unrolled_value_is_observed_at_every_step():
    source = "let fs = [sqrt, abs]\nlet y[k] = { let z = fs[k](x); z + 1 }"
    assert_same(run(source, x=[4.0, 9.0], observed=("z",))["z"], [[2.0, 3.0], [4.0, 9.0]])


def test_an_unrolled_reduction_without_terms_has_their_type_and_shape():
    assert_same(run("let fs = [sqrt, abs]\nlet y = sum[k in 0..0](fs[k](x))", x=V)["y"], [0.0, 0.0, 0.0])
    assert run("let fs = [abs, sign]\nlet y = max[k in 1..1](fs[k](x))", x=3)["y"] == np.iinfo(np.int64).min
    assert run('let fs = [abs, |v| "text"]\nlet y = sum[k in 0..0](fs[k](x))', x=3)["y"] == 0


def test_an_input_of_main_is_a_position_once_it_is_an_argument():
    assert_same(run("fn g(n) { let y[(0)] = 1; let y[n] = 2; y }\nlet z = g(n)", n=2), {"z": [1, 0, 2]})


def test_a_size_solved_from_an_argument_is_never_negative():
    assert failure("pub fn f(x: [float; N + 1]) { N }", x=[]).code == "shape-mismatch"


def test_fixed_sizes_are_literals_and_are_checked():
    source = "pub fn f(x: [float; 2 * H], n: int) { let y[i in 0..H + n] = x[i]; y }"
    program = program_of(source, x=[1, 2], n=1, sizes={"H": 1, "n": 1})
    assert [(length.terms, length.constant) for length in program.families["y"].shape] == [((), 2)]
    assert failure(source, x=[1, 2, 3, 4], n=1, sizes={"H": 1}).code == "shape-mismatch"
    assert failure(source, x=[1, 2], n=0, sizes={"n": 1}).code == "shape-mismatch"
    assert failure(source, x=[1, 2], n=0, sizes={"K": 1}).code == "unknown-name"


def test_a_kernel_can_be_an_argument():
    square = FunctionKind(Source("const P = 2\npub fn g(v) { v ** P }"), "g")
    signature = Signature("f", (("g", square), ("x", ArrayKind("f64", 1))))
    assert_same(evaluate(elaborate(module_of("pub fn f(g, x) { g(x) }"), signature), [V]), [1.0, 4.0, 16.0])


def test_a_batch_promise_covers_an_inner_function():
    source = "#[batch(B)]\nfn g(x: [float; B]) { x / sum[b](x[b]) }\nlet y = g(x)"
    assert failure(source, x=V).code == "batch-mixing"


@pytest.mark.parametrize(
    ("source", "kinds"),
    [
        ("pub fn f(x, n, k = 2) { let y[i in 0..n] = x[i][0]; y }", [("f64", 2), ("i64", 0)]),
        (
            "fn g(v: [float; A, B]) { A }\npub fn f(x, at) { let y[t] = g(x[at[t]]); y }",
            [("f64", 3), ("i64", 1)],
        ),
        (
            "pub fn f(h0, w) { let h[0] = h0; let h[t in 1..3, j] = h[t - 1, j] * w[j]; h }",
            [("f64", 0), ("f64", 1)],
        ),
        ("pub fn f(seed, x: [f32; *]) { uniform(seed) * len(x[0] + 1) }", [("i64", 0), ("f32", 2)]),
    ],
)
def test_default_signature(source, kinds):
    signature = default_signature(module_of(source), "f")
    assert [(kind.dtype, kind.rank) for _, kind in signature.arguments] == kinds


def test_default_signature_finds_tuples():
    signature = default_signature(module_of("pub fn f(s) { let (a, b) = s; a[b] }"), "f", "f32")
    assert signature.arguments == (("s", TupleKind((ArrayKind("f32", 1), ArrayKind("i64", 0)))),)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder / next(iter(files))


def test_modules_beside_a_file_may_import_each_other(tmp_path):
    files = {
        "top.ein": "use cells::step as g\npub use deep::inner::*\npub const K = 3\n"
        "let y = g(x) + deep::inner::one()",
        "cells.ein": "use top::K\nfn hidden(v) { v * K }\n/// A step.\npub fn step(v) { hidden(v) }",
        "deep/inner.ein": "/// Just one.\npub fn one() { 1 }",
    }
    path = write(tmp_path, files)
    module = module_of(path)
    assert {name: each.doc for name, each in module.declarations.items()} == {"one": "Just one.", "main": ""}
    assert sorted(source.text for source in module.sources) == sorted(files.values())
    assert run(path, x=2)["y"] == 7
    path.write_text("use cells::hidden\nlet y = 1")
    assert failure(path).diagnostic.message == "`hidden` is private to `cells`"


@pytest.fixture
def library(tmp_path, monkeypatch):
    files = {
        "nets/mod.ein": "pub use layers::*",
        "nets/layers.ein": """
            pub fn linear(x: [float; I], W: [float; O, I]) { let y[o] = sum[i](W[o, i] * x[i]); y }
            pub fn twice(x, W) { linear(linear(x, W), W) }
        """,
    }
    write(tmp_path, files)
    monkeypatch.setattr(modules, "LIBRARY", tmp_path.resolve())


@pytest.mark.parametrize("path", ["std::nets", "std::nets::layers", "std::nets::any_topic"])
def test_library_paths(library, path):
    assert_same(run(f"use {path}::linear\nlet y = linear(x, W)", x=V[:2], W=M)["y"], np.dot(M, V[:2]))


def test_a_wrong_shape_in_the_library_is_shown_at_the_call(library):
    direct = failure("use std::nets::*\n\nlet y = linear(x, W)", x=V, W=M)
    assert (direct.line, direct.diagnostic.message) == (3, "`W` of `linear` has 2 along axis 1, but `I` is 3")
    deeper = failure("use std::nets::*\n\nlet y = twice(x, W)", x=V[:2], W=M)
    assert (deeper.line, deeper.column, deeper.code) == (3, 9, "shape-mismatch")


def test_a_scalar_argument_has_no_axes_inside_a_step():
    horner = (
        "pub fn f(x: [float; *]) { y[-1, ..i] = 0; y[k in 0..3, ..i] = y[k - 1, ..i] * x[..i] + 1; y[2] }"
    )
    assert_same(run(horner, x=2.0), 7.0)
    by_rank = """
        fn total(v) { if len(shape(v)) == 0 { v } else { sum[i](v[i]) } }
        fn noise(v) { if len(shape(v)) == 0 { 1.0 } else { z[i in 0..shape(v)[0]] = 1.0; z } }
        pub fn f(x: float) { y[0] = x; y[k in 1..3] = y[k - 1] + total(x) + noise(x); y }
    """
    assert_same(run(by_rank, x=2.0), [2.0, 5.0, 8.0])


@pytest.mark.parametrize(
    ("parameters", "n"),
    [
        ("x, n = b + 1, b = c * 2, c = 1", 3),
        ("x, b: [int; M] = none, n = if M == none { 7 } else { M }", 7),
        ("x: [float; n], k = 3, n: int = k", 3),
    ],
)
def test_a_default_waits_for_what_it_uses(parameters, n):
    assert_same(run(f"fn g({parameters}) {{ n }}\nlet y = g(x)", x=V)["y"], n)


def test_a_default_that_is_a_size_is_held_to_the_arguments():
    assert failure("fn g(x: [float; n], k = 2, n: int = k) { n }\nlet y = g(x)", x=V).code == "shape-mismatch"


def test_the_result_type_of_an_inner_function_sees_the_names_around_it():
    assert_same(run("pub fn f(x) { let n = len(x); fn g(v) -> [float; n] { v }; g(x) }", x=V), V)


def test_a_float_constant_is_not_rounded_by_an_earlier_use():
    source = "const TENTH: float = 0.1\nfn g(v: [float; N]) { v * TENTH }\npub fn f(a, b) { (g(a), g(b)) }"
    narrow, wide = run(source, a=np.float32([1]), b=[1.0])
    assert (narrow.dtype, wide.tolist()) == (np.float32, [0.1])
