"""Clauses, inferred ranges, extents, trailing axes and nested families."""

import numpy as np
import pytest

from tests.frontend.programs import assert_same, program_of, run

V = [1.0, 2.0, 4.0]
M = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]

CASES = {
    "ranges from the other clauses": (
        "let h[-1, b] = 0.0; let h[t, b] = h[t - 1, b] + x[t, b]; h",
        {"x": M},
        np.cumsum(M, 0),
    ),
    "borders with inferred ranges": (
        """
        let d[-1, -1] = 0.0; let d[-1, j] = inf; let d[i, -1] = inf
        let d[i, j] = x[i, j] + min(d[i - 1, j], d[i, j - 1], d[i - 1, j - 1]); d
        """,
        {"x": M},
        [[1.0, 3.0], [4.0, 5.0], [9.0, 10.0]],
    ),
    "a range through two families": (
        """
        let z[t in 0..3, j] = 2 * h[t - 1, j]
        let h[t in 0..3, j] = z[t, j]
        let h[-1, j in 0..2] = j + 1
        h
        """,
        {},
        [[2, 4], [4, 8], [8, 16]],
    ),
    "a range from single positions": (
        "let h[0, 0] = 1; let h[0, 1] = 5; let h[t in 1..3, j] = h[t - 1, j] + 1; h",
        {},
        [[1, 5], [2, 6], [3, 7]],
    ),
    "time inferred through another family": (
        "let b[t] = 2 * a[t]; let a[t] = b[t - 1] + x[t]; let b[-1] = 0; b",
        {"x": V},
        [2.0, 8.0, 24.0],
    ),
    "a length read inside the family": (
        "let h[-1] = 0.0; let h[t] = h[t - 1] + x[t] / len(h); h",
        {"x": [3.0, 6.0, 9.0]},
        [1.0, 3.0, 6.0],
    ),
    "a strided window": (
        "let y[o] = sum[k](x[2 * o + k] * w[k]); y",
        {"x": np.arange(6.0), "w": [1.0, 10.0, 100.0]},
        [210.0, 432.0],
    ),
    "a window longer than its array": ("let y[o] = sum[k](x[o + k] * w[k]); y", {"x": [1.0], "w": V}, []),
    "a mirrored subscript": ("let y[i] = x[len(x) - 1 - i]; y", {"x": V}, V[::-1]),
    "an offset of zero is not bare": (
        "let part = |k, j| x[k * len(w) + j]; let y[j] = w[j] * part(0, j) + part(1, j); y",
        {"x": [1.0, 2.0, 3.0, 4.0], "w": [10.0, 100.0]},
        [13.0, 204.0],
    ),
    "a range through a function": ("let at = |i| x[i]; let y[i] = 2 * at(i); y", {"x": V}, [2.0, 4.0, 8.0]),
    "a triangle": ("let y[i, j in 0..=i] = x[i] * x[j]; y", {"x": V}, np.tril(np.outer(V, V))),
    "a band": (
        "let y[i in 0..4, j in max(0, i - w)..min(4, i + w + 1)] = 1; y",
        {"w": 1},
        [[1, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 1], [0, 0, 1, 1]],
    ),
    "a band of 32-bit width": (
        "let y[i in 0..3, j in max(0, i - w)..min(3, i + w + 1)] = 1; y",
        {"w": np.int32(1)},
        [[1, 1, 0], [1, 1, 1], [0, 1, 1]],
    ),
    "a limit that is not affine": (
        "let y[i in 0..3, j in 0..min(3, i * i)] = 1; y",
        {},
        [[0, 0, 0], [1, 0, 0], [1, 1, 1]],
    ),
    "a diagonal": ("let y[i, (i)] = x[i]; y", {"x": V}, np.diag(V)),
    "an extent read from data": ("let n = sum[i](x[i] > 1); let y[i in 0..n] = i; y", {"x": V}, [0, 1]),
    "an extent that is not affine": ("let y[i in 0..len(x) / 2 * n] = i; y", {"x": V, "n": 3}, [0, 1, 2]),
    "a negative extent": ("let y[i in 0..n] = i; y", {"n": -2}, []),
    "an extent in a branch not taken": (
        "if n > 0 { let y[i in 0..6 / n] = 1; sum[i](y[i]) } else { -1 }",
        {"n": 0},
        -1,
    ),
    "an extent in a step not taken": (
        "let r[t] = if x[t] > 9 { let y[i in 0..k[5]] = 1; sum[i](y[i]) } else { t }; r",
        {"x": V, "k": [1]},
        [0, 1, 2],
    ),
    "a declared extent pads": ("let y[i in 0..2]: [f64; 4] = 1; y", {}, [1.0, 1.0, 0.0, 0.0]),
    "a declared extent gives a range": ("let y[i, j]: [int; 2, 2] = i + j; y", {}, [[0, 1], [1, 2]]),
    "a scalar fills trailing axes": (
        "let h[-1] = 0.0; let h[t] = h[t - 1] + x[t]; h",
        {"x": M},
        np.cumsum(M, 0),
    ),
    "a scalar start that is indexed": (
        """
        let step = |h, v| { let n[j] = h[j] + v[j] + sum[k](h[k]); n }
        let h[-1] = 0.0; let h[t in 0..2] = step(h[t - 1], x[t]); h
        """,
        {"x": M},
        [[1.0, 2.0], [7.0, 9.0]],
    ),
    "a scalar start for a typed parameter": (
        """
        fn cell(h: [float; H], W: [float; H, H]) { let n[j] = 1 + sum[k](W[j, k] * h[k]); n }
        let h[-1] = 0.0; let h[t in 0..2] = cell(h[t - 1], w); h
        """,
        {"w": M[:2]},
        [[1.0, 1.0], [4.0, 8.0]],
    ),
    "a scalar start for a tuple": (
        "let s[-1] = 0; let s[t] = (s[t - 1].0 + x[t], s[t - 1].1 + 1); (s.0, s[2].1)",
        {"x": M},
        (np.cumsum(M, 0), 3),
    ),
    "a tuple of tuples": (
        """
        let s[-1] = ((0, 1), 0.5)
        let s[t in 0..3] = { let ((a, b), c) = s[t - 1]; ((b, a + b), 2 * c) }
        s[2]
        """,
        {},
        ((2, 3), 4.0),
    ),
    "an integer start for float steps": (
        "let h[-1] = 1; let h[t] = h[t - 1] / 2 + x[t]; h",
        {"x": V},
        [1.5, 2.75, 5.375],
    ),
    "a let inside the circle": (
        "let h[0] = 3; let first = h[0]; let h[t in 1..3] = h[t - 1] * first; h",
        {},
        [3, 9, 27],
    ),
    "a let that shadows a family": ("let h[i] = 2 * x[i]; let h = h[2]; h", {"x": V}, 8.0),
    "a recurrence in a step": (
        "let y[t] = { let p[0] = 1.0; let p[k in 1..=t] = p[k - 1] * x[t]; p[t] }; y",
        {"x": V},
        [1.0, 2.0, 16.0],
    ),
    "an inner extent that may be empty": (
        "let y[t] = { let p[0] = 7.0; let p[k in 1..t] = x[k]; p[0] + sum[k in 1..t](p[k]) + 0 * x[t] }; y",
        {"x": V},
        [7.0, 7.0, 9.0],
    ),
    "an index is not given its range by a family that it sizes": (
        "let y[t] = { let p[n[0]] = 1.0; let p[k in 1..=t] = p[k - 1] * x[t]; p[t] }; y",
        {"x": V, "n": [0]},
        [1.0, 2.0, 16.0],
    ),
    "an inner length that varies": (
        "let y[t] = { let v[j in 0..t] = x[j]; x[t] * len(v) + sum[j](v[j]) }; y",
        {"x": V},
        [0.0, 3.0, 11.0],
    ),
    "holes of an inner family": (
        "let y[t] = { let v[j in 1..3] = x[t]; sum[j](v[j]) }; y",
        {"x": V},
        [2.0, 4.0, 8.0],
    ),
    "an inner family in an empty range": (
        "let y[t] = { let v[j in 0..2] = x[0]; v[1] + x[t] }; y",
        {"x": []},
        [],
    ),
    "an inner family under a condition": (
        "let y[t in 0..3] = if t > 0 { let v[j] = x[t - 1, j]; v[0] + v[1] } else { 0.0 }; y",
        {"x": M},
        [0.0, 3.0, 7.0],
    ),
    "an inner family under a bound from data": (
        "let y[b] = sum[t in 0..n[b]]({ let v[j] = 2 * x[t, j]; v[0] + v[1] }); y",
        {"x": M, "n": [0, 3, 1]},
        [0.0, 42.0, 6.0],
    ),
    "an inner family of a backward pass": (
        "let g[3] = 0.0; let g[t in rev(0..3)] = { let v = g[t + 1] + x[t]; v * 2 }; g[0]",
        {"x": M},
        [54.0, 68.0],
    ),
    "a function sees negative cells inside the recurrence": (
        "let back = |a, t| a[t - 1]; let h[-1] = 1.0; let h[t in 0..3] = back(h, t) * x[t]; h",
        {"x": V},
        [1.0, 2.0, 8.0],
    ),
    "a row before the start passed from outside": (
        """
        let total = |v| sum[j](v[j])
        let h[-1, j in -1..2] = 1.0; let h[t in 0..3, j in 0..2] = h[t - 1, j] + x[t, j]
        let y[t in 0..3] = total(h[t - 1]); y
        """,
        {"x": M},
        [2.0, 5.0, 12.0],
    ),
    "any leading axes, from another clause": (
        "let s[..r, -1] = 0; let s[..r, t] = s[..r, t - 1] + x[..r, t]; s",
        {"x": [M, M]},
        np.cumsum([M, M], -1),
    ),
    "no leading axes": (
        "let s[..r, -1] = 0; let s[..r, t] = s[..r, t - 1] + x[..r, t]; s",
        {"x": V},
        np.cumsum(V),
    ),
    "any axes around a recurrence": (
        "let y[..r] = { let h[-1] = 0; let h[t] = h[t - 1] + x[..r, t]; h[1] }; y",
        {"x": [M, M]},
        np.sum([M, M], -1),
    ),
    "a family handed back under a negative index": (
        """
        let ramp = |v| { let h[-1] = v; let h[k in 0..2] = h[k - 1] + 1; h }
        let y[t in -1..2] = ramp(t)[1]; y[0] + sum[t in -1..0](y[t])
        """,
        {},
        3,
    ),
    "a reduction over any axes": ("sum[..all](x[..all])", {"x": M}, 21.0),
    "a filter keeps the earlier clause": (
        "let y[i] = -1.0; let y[i] = x[i] where x[i] > 1; y",
        {"x": V},
        [-1.0, 2.0, 4.0],
    ),
    "a filter guards the body": (
        "let y[i in 0..3] = x[j] where j = i - 1, j >= 0; y",
        {"x": V},
        [0.0, 1.0, 2.0],
    ),
    "a filtered let": ("let y = x[5] where len(x) > 5; y", {"x": V}, 0.0),
    "until with a tuple state": (
        """
        let s[0] = (x, 0)
        let s[k in 1..=50] = (0.5 * s[k - 1].0, s[k - 1].1 + 1) until all[i](s[k].0[i] < 1)
        s[50]
        """,
        {"x": V},
        ([0.125, 0.25, 0.5], 3),
    ),
    "until inside a step": (
        "let y[t] = { let v[0] = x[t]; let v[k in 1..=20] = v[k - 1] / 2 until v[k] < 1.5; v[20] }; y",
        {"x": [1.25, 3.0, 4.0]},
        [1.25, 0.75, 1.0],
    ),
    "len reads no cell": ("len(x[0]) + shape(x)[0]", {"x": np.zeros((0, 4))}, 4),
    "the length of a tuple of arrays": (
        "let p = (x, 2 * x); let y[t in 0..len(p)] = p[t].0 + p[t].1; y",
        {"x": V},
        [3.0, 6.0, 12.0],
    ),
}


@pytest.mark.parametrize(("body", "arguments", "expected"), CASES.values(), ids=CASES)
def test_value(body, arguments, expected):
    assert_same(run(f"pub fn f({', '.join(arguments)}) {{ {body} }}", **arguments), expected)


def test_an_inner_family_has_only_the_axes_it_depends_on():
    program = program_of(
        "pub fn f(x, w) { let y[t, b] = { let v[j] = w[j] * x[t, 0]; v[0] * x[t, b] }; y }", x=M, w=V
    )
    inner = program.families["v"]
    assert (inner.indices, inner.origin.enclosing, inner.partial) == (("t", "j"), 1, True)


def test_sizes_that_must_agree_get_one_name():
    program = program_of("pub fn f(a, b) { let h[-1] = a; let h[t] = h[t - 1] + b[t]; h }", a=V[:2], b=M)
    assert program.families["h"].shape == program.arrays["b"].shape
    assert [check.fault.code for check in program.checks] == ["shape-mismatch"]


def test_a_reduction_never_shadows_an_index():
    source = (
        "pub fn f(x) { let total = |v| sum[i](v[i]); let y[i] = sum[i](x[i, 0] * total(x[i])) * x[i, 1]; y }"
    )
    assert_same(run(source, x=M), [158.0, 316.0, 474.0])


def test_a_bare_name_that_is_an_integer_warns_unless_it_is_a_size():
    def warnings(slot):
        source = f"pub fn f(x: [float; N], n: int) {{ let y[i in 0..3] = 0; let y[{slot}] = 1; y }}"
        return [each.code for each in program_of(source, x=V, n=1).warnings]

    assert (warnings("n"), warnings("(n)"), warnings("N")) == (["name-as-position"], [], [])
