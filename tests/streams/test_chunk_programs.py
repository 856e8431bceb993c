"""Any split into chunks gives what one call gives. The evaluator runs both."""

import numpy as np
import pytest

from einc.compiler.analysis import analyse
from einc.compiler.ir.evaluator import evaluate
from einc.compiler.ir.traversal import reads
from einc.compiler.transform.stream import stream_form
from einc.runtime.errors import EincError
from einc.runtime.structures import leaves
from einc.runtime.transforms import Streamed
from tests.frontend.programs import prepare
from tests.streams.evaluated import EvaluatedStream

RANDOM = np.random.default_rng(7)
T = 13
ARGUMENTS = {
    "x": RANDOM.normal(size=T),
    "m": RANDOM.normal(size=(2, T)),
    "w": RANDOM.normal(size=3),
    "W": RANDOM.normal(size=(2, 2)),
    "table": RANDOM.normal(size=20),
    "lags": np.array([4, 1]),
    "d": RANDOM.integers(-2, 9, T),
    "P": 3,
}
TYPES = {
    "x": "[float; T]",
    "m": "[float; B, T]",
    "w": "[float; K]",
    "W": "[float; B, B]",
    "table": "[float]",
    "lags": "[int]",
    "d": "[int; T]",
    "P": "int",
}
SPLITS = [(), range(T), (0, 0, 2, 2, 7, T), (5,), (1, 4, 12)]


def prepared(names, body):
    parameters = ", ".join(f"{name}: {TYPES[name]}" for name in names.split())
    program, inputs = prepare(
        f"pub fn f({parameters}) {{\n{body}\n}}", **{name: ARGUMENTS[name] for name in names.split()}
    )
    fixed = tuple(n for n, name in enumerate(names.split()) if "T" not in TYPES[name])
    return analyse(program), inputs, Streamed("T", fixed=fixed)


# The parameters, the body, and the steps that the state holds of each array.
STREAMABLE = {
    "first step as base": ("x", "h[0] = x[0]; h[t in 1..T] = 0.5 * h[t - 1] + x[t]; h", {"h": 1}),
    "two base steps": ("x", "h[0] = x[0]; h[1] = x[1]; h[t in 2..T] = h[t - 2] - x[t]; h", {"h": 2}),
    "start from the first step": ("x", "h[-1] = x[0]; h[t in 0..T] = h[t - 1] * x[t]; h", None),
    "start from a copy": (
        "m",
        "a[b] = 2 * m[b, 0]; h[b, -1] = a[b]; h[b, t in 0..T] = h[b, t - 1] + m[b, t] / a[b]; h",
        None,
    ),
    "last step": ("x w", "h[-1] = w[0]; h[t in 0..T] = h[t - 1] + x[t] * t; (h, h[T - 1])", {"h": 1}),
    "one more than the steps": ("x", "h[0] = 1.0; h[t in 1..=T] = h[t - 1] + x[t - 1]; (h, h[T])", {"h": 1}),
    "delay": ("x P", "y[t in 0..T] = if t >= P { x[t - P] } else { 0.0 }; y", {"x": 3}),
    "echo": ("x P", "h[t in -P..0] = 0.0; h[t in 0..T] = x[t] + 0.5 * h[t - P]; h", {"h": 3}),
    "taps": ("x w", "y[t in 0..T] = sum[k](w[k] * x[t - k]) where k <= t; y", {"x": 2}),
    "dilated taps": ("x w P", "y[t in 0..T] = sum[k](w[k] * x[t - k * P]) where k * P <= t; y", {"x": 6}),
    "taps over all steps": (
        "x w",
        "y[t in 0..T] = sum[s in 0..T](x[s] * w[t - s]) where s <= t, t - s < K; y",
        {"x": 2},
    ),
    "valid convolution": ("x w", "y[t] = sum[k](w[k] * x[t + k]); y", {"x": 2}),
    "difference": (
        "x",
        "y[t in 1..T] = x[t] - x[t - 1]; z[t in 0..T - 1] = x[t + 1] - x[t]; (y, z)",
        {"x": 1},
    ),
    "moving maximum": ("x P", "y[t in 0..T] = max[s in max(0, t - P)..=t](x[s]); y", {"x": 3}),
    "clamped at the start": (
        "x",
        "y[t in 0..T] = x[max(t - 2, 0)] + x[if t > 0 { t - 1 } else { 0 }]; y",
        {"x": 2},
    ),
    "delays in an array": (
        "x lags",
        "y[t in 0..T, c] = if t >= lags[c] { x[t - lags[c]] } else { 0.0 }; y",
        {"x": 4},
    ),
    "delays in the stream": ("x d", "y[t] = x[max(t - clamp(d[t], 0, 5), 0)]; y", {"x": 5}),
    "sample and hold": ("x", "y[t in 0..T] = x[t - mod(t, 4)]; y", {"x": 3}),
    "frames": ("x", "y[f in 0..div(T, 3)] = sum[k in 0..3](x[3 * f + k]); y", None),
    "frames of any size": ("x P", "y[f in 0..div(T, P)] = sum[k in 0..P](x[P * f + k]); y", None),
    "recurrence over frames": (
        "x w",
        """y[f in 0..div(T - K + 2, 2)] = sum[k](w[k] * x[2 * f + k])
        h[-1] = 0.0; h[f in 0..len(y)] = h[f - 1] * 0.5 + y[f]; (h, sum[f](h[f]))""",
        None,
    ),
    "upsampling": ("x", "y[n in 0..2 * T] = x[div(n, 2)] * n; y", None),
    "table by absolute time": ("x table", "y[t in 0..T] = x[t] * table[t] + uniform(3, t); y", {}),
    "relative to the first": ("x", "y[t] = x[t] - x[0]; y", {"x (first)": 1}),
    "own first step": ("x", "h[0] = x[0]; h[t in 1..T] = h[t - 1] + h[0] * x[t]; (h, h[2])", None),
    "baseline": (
        "x P",
        "let base = sum[k in 0..P](x[k]); y[t in 0..T] = if t >= P { x[t] - base } else { 0.0 }; y",
        {"x (first)": 3},
    ),
    "totals": (
        "m",
        """h[b, 0] = m[b, 0]; h[b, t in 1..T] = 0.9 * h[b, t - 1] + m[b, t]
        mean[b] = sum[t](h[b, t]) / T; top[b] = argmax[t](h[b, t])
        (mean, top, max[b, t](m[b, t]), sum[t, b](m[b, t] ** 2), any[t](m[0, t] > 1),
        argmin[t, b](m[b, t]), T)""",
        None,
    ),
    "value at the peak": (
        "m x",
        "top[b] = argmax[t](m[b, t]); v[b] = x[top[b]]; (v, m[0, argmin[t](x[t])])",
        None,
    ),
    "one total for several uses": (
        "x P",
        "let s = sum[t](x[t]); y[k in 0..P] = if k > 0 { sum[t](x[t]) } else { 0.0 }; (s / T, y)",
        {"total": 1},
    ),
    "filtered total": ("x", "sum[t in 2..T - 1](x[t] * x[t + 1]) + prod[t](x[t])", None),
    "logsumexp": ("m", "s[b] = logsumexp[t](900 * m[b, t]); (s, logsumexp[t, b](m[b, t]))", None),
    "autocorrelation": (
        "x P",
        """a[k in 0..P] = sum[t in k..T](x[t] * x[t - k])
        b[k in 0..P] = sum[t in 0..T - k](x[t] * x[t + k]); (a, b)""",
        None,
    ),
    "tail": ("x P", "y[k in 0..P] = x[T - P + k]; (y, sum[t in max(0, T - 2)..T](x[t]))", {"x": 3}),
    "head": ("x", "y[t in 0..min(T, 4)] = x[t]; y", {"x (first)": 4}),
    "forecast": (
        "x P",
        "h[-1] = 0.0; h[t in 0..T] = h[t - 1] + x[t]; g[0] = h[T - 1]; g[k in 1..P] = 0.5 * g[k - 1]; g",
        {"h": 1},
    ),
    "until": ("x", "h[0] = 0.0; h[t in 1..T] = h[t - 1] + abs(x[t]) until h[t] > 3; (h, h[T - 1])", None),
    "until for each": (
        "m",
        "h[b in 0..B, -1] = 0.0; h[b, t in 0..T] = h[b, t - 1] + abs(m[b, t]) until h[b, t] > 3; h",
        None,
    ),
    "inner recurrence": (
        "x",
        """h[-1] = 1.0
        h[t in 0..T] = { r[0] = h[t - 1]; r[k in 1..9] = 0.5 * r[k - 1] + x[t] until r[k] > 1; r[8] }; h""",
        {"h": 1},
    ),
    "table": (
        "x w",
        """D[-1, j in -1..K] = if j < 0 { 0.0 } else { inf }; D[i in 0..T, -1] = inf
        D[i in 0..T, j in 0..K] = abs(x[i] - w[j]) + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
        D[T - 1, K - 1]""",
        {"D": 1},
    ),
    "sliding attention": (
        "x P",
        """s[t in 0..T, j in max(0, t - P)..=t] = exp(x[t] * x[j])
        y[t in 0..T] = sum[j in max(0, t - P)..=t](s[t, j] * x[j]) / sum[j in max(0, t - P)..=t](s[t, j])
        y""",
        {"x": 3},
    ),
    "work on the weights": (
        "m W",
        """V[i, j] = exp(W[i, j]) / sum[k](exp(W[i, k]))
        h[i in 0..B, -1] = 0.0; h[i, t in 0..T] = sum[j](V[i, j] * h[j, t - 1]) + m[i, t] * sum[k](W[i, k])
        (h, V)""",
        {"h": 1},
    ),
    "gain by iteration": (
        "x w",
        """g[0] = w[0]; g[k in 1..1000000000000] = 0.5 * g[k - 1] + 1 until k > 9
        y[t] = g[999999999999] * x[t]; y""",
        {},
    ),
    "the input itself": ("x d", "(x, d)", {}),
}


@pytest.mark.parametrize("name", STREAMABLE)
def test_any_split_gives_what_one_call_gives(name):
    names, body, kept = STREAMABLE[name]
    program, inputs, request = prepared(names, body)
    expected = leaves(evaluate(program, inputs, analysed=True))
    stream = EvaluatedStream(program, inputs, request)
    start = stream.state
    for cuts in SPLITS:
        stream.state = start
        for got, wanted in zip(stream.in_chunks(cuts), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-12, strict=True)
    if kept is not None:
        arrays = zip(stream.form.state, stream.state[1:], strict=True)
        assert {key: array.shape[axis] for (key, axis), array in arrays} == kept


@pytest.mark.parametrize("name", ["last step", "totals", "tail", "until", "forecast", "head"])
def test_values_so_far_are_those_of_one_call_on_the_steps_so_far(name):
    program, inputs, request = prepared(*STREAMABLE[name][:2])
    stream = EvaluatedStream(program, inputs, request)
    for start, stop in [(0, 3), (3, 3), (3, 4), (4, 9)]:
        outputs = stream.step(start, stop)
        expected = leaves(evaluate(program, stream.between(0, stop), analysed=True))
        for number, wanted in zip(leaves(program.result), expected, strict=True):
            if stream.form.pieces[number] is None:
                np.testing.assert_allclose(outputs[number], wanted, rtol=1e-12)


def test_work_on_fixed_arguments_is_split_off():
    parts = EvaluatedStream(*prepared(*STREAMABLE["work on the weights"][:2])).parts
    assert len(parts.once.outputs) == 2
    assert not any(read.array == "W" for each in parts.rest.equations for read in reads(each.body))


def test_of_a_fixed_recurrence_only_the_step_that_is_read_is_passed_on():
    once = EvaluatedStream(*prepared(*STREAMABLE["gain by iteration"][:2])).parts.once
    assert [once.arrays[name].shape for name in once.outputs] == [()]


# The parameters, the body, the text that the error points at, and words of its message.
REFUSED = [
    ("x", "g[T] = 0.0; g[t in rev(0..T)] = x[t] + 0.9 * g[t + 1]; g", "g[t + 1]", "last step to the first"),
    ("x", "y[t in 0..T] = if t + 1 < T { x[t + 1] } else { 0.0 }; y", "x[t + 1]", "where the sequence ends"),
    ("x", "y[t in 0..T - 1] = x[t + 1]; y[T - 1] = 0.0; y", "x[t + 1]", "later step"),
    ("x", "y[t in 0..T] = x[T - 1 - t]; y", "x[T - 1 - t]", "where the sequence ends"),
    ("x", "y[t] = x[t] - x[5]; y", "x[5]", "later step"),
    ("x", "y[t] = x[t] / x[T - 1]; y", "x[T - 1]", "where the sequence ends"),
    ("m", "s[b] = sum[t](m[b, t]); y[b, t] = m[b, t] / s[b]; y", "s[b]", "later steps would change"),
    ("x", "h[t in 0..T] = x[t] + sum[k in 0..t](h[k] * x[t - k]); h", "h[k]", "every step"),
    ("x d", "y[t] = x[d[t]]; y", "x[d[t]]", "every step"),
    ("x", "y[t in 0..T] = x[div(t, 2)]; y", "x[div(t, 2)]", "every step"),
    ("x", "y[i, j] = x[i] * x[j]; y", "x[i]", "every step"),
    ("x", "x[div(T, 2)]", "x[div(T, 2)]", "every step"),
    ("x", "y[t] = x[t] / T; y", "y", "where the sequence ends"),
    ("x", "y[i in 0..T, j in 0..T] = i * j; y", "y", "one axis"),
]


@pytest.mark.parametrize(("names", "body", "text", "words"), REFUSED)
def test_a_program_that_needs_the_future_or_all_its_past_is_refused(names, body, text, words):
    program, _, request = prepared(names, body)
    with pytest.raises(EincError, match=words) as caught:
        stream_form(program, request)
    span = caught.value.diagnostic.span
    assert caught.value.code == "not-streamable"
    assert span.text[span.column - 1 :].startswith(text)
