"""Programs in the style of a library, against NumPy."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.frontend.programs import assert_same, failure, run


@pytest.fixture
def using(tmp_path):
    shutil.copy(Path(__file__).with_name("general.ein"), tmp_path)

    def write(text):
        (tmp_path / "user.ein").write_text(f"use general::*\n{text}", "utf-8")
        return tmp_path / "user.ein"

    return write


def sigmoid(v):
    return 1 / (1 + np.exp(-v))


def reference_lstm(X, W, R, B, lengths, h0, backward, g):
    H = R.shape[-1]
    Y, last_h, last_c = np.zeros((len(X), *h0.shape)), np.zeros_like(h0), np.zeros_like(h0)
    for d, n in np.ndindex(h0.shape[:2]):
        h, c = h0[d, n], np.zeros(H)
        for t in range(lengths[n])[:: -1 if backward[d] else 1]:
            i, o, f, new = np.split(W[d] @ X[t, n] + R[d] @ h + B[d, : 4 * H] + B[d, 4 * H :], 4)
            c = sigmoid(f) * c + sigmoid(i) * g[d](new)
            Y[t, d, n] = h = sigmoid(o) * np.tanh(c)
        last_h[d, n], last_c[d, n] = h, c
    return Y, last_h, last_c


def weights(directions):
    normal = np.random.default_rng(0).normal
    return {
        "X": normal(size=(3, 2, 1)),
        "W": normal(size=(directions, 8, 1)),
        "R": normal(size=(directions, 8, 2)),
    }


def test_lstm_with_every_option_left_out(using):
    given = weights(1)
    expected = reference_lstm(
        *given.values(), np.zeros((1, 16)), [3, 3], np.zeros((1, 2, 2)), [False], [np.tanh]
    )
    assert_same(run(using("let y = lstm(X, W, R)"), **given)["y"], expected)


def test_lstm_in_both_directions_with_lengths_and_activations(using):
    normal = np.random.default_rng(1).normal
    given = weights(2) | {"B": normal(size=(2, 16)), "n": np.int32([2, 3]), "h": normal(size=(2, 2, 2))}
    source = """let y = lstm(X, W, R, B, n, h, direction = "bidirectional", hidden_size = 2,
        activations = ["Sigmoid", "Tanh", "Tanh", "Sigmoid", "Relu", "Tanh"])"""
    expected = reference_lstm(*given.values(), [False, True], [np.tanh, lambda v: np.maximum(v, 0)])
    assert_same(run(using(source), **given)["y"], expected)


def test_an_unknown_activation_is_refused_before_the_run(using):
    error = failure(using('let y = lstm(X, W, R, activations = ["Sigmoid", "Elu", "Tanh"])'), **weights(1))
    assert (error.code, error.diagnostic.message) == (
        "assertion",
        "the activations are Sigmoid, Tanh and Relu",
    )


def test_kalman_with_linear_algebra_inside_the_step(using):
    normal = np.random.default_rng(2).normal
    F, H, z, m = normal(size=(3, 3)), normal(size=(2, 3)), normal(size=(2, 2)), normal(size=3)
    Q, R, P = 0.1 * np.eye(3), 0.5 * np.eye(2), np.eye(3)
    got = run(using("let y = kalman(F, Q, H, R, m, P, z)"), F=F, Q=Q, H=H, R=R, m=m, P=P, z=z)["y"]
    for seen in z:
        m, P = F @ m, F @ P @ F.T + Q
        K = np.linalg.solve(H @ P @ H.T + R, H @ P).T
        m, P = m + K @ (seen - H @ m), P - K @ H @ P
    assert_same(got, (m, P))


def test_traceback(using):
    a, b = (np.frombuffer(word, np.uint8) for word in (b"kitten", b"sitting"))
    assert_same(run(using("let y = edits(a, b)"), a=a, b=b)["y"], (3, [0, 0, 0, 0, 0, 0, 2]))


def test_scan_over_a_tuple_of_sequences_and_over_none(using):
    source = using("let y = scan(|s, p| s + p.0 * p.1, 1, (a, b), backward = true)")
    assert_same(run(source, a=[1.0, 2.0], b=[3.0, 4.0])["y"], ([12.0, 9.0], 12.0))
    assert_same(run(source, a=[], b=[])["y"], ([], 1.0))


def test_flow(using):
    source = """
        let double = |v| 2.0 * v
        let inc = |v| v + 1.0
        let mean = x |> split([double, inc]) |> merge("mean")
        let (same, side) = x |> also(double) |> fork(inc)
        let nested = x |> for_n(|v| v |> for_n(double, 2) |> also(|u| for_n(u, inc, 1)), 2)
        let halted = x |> while_cond(double, halt = |v| v[1] > 5.0, limit = 10)
        let at_once = x |> while_cond(double, |v| { let a = abs(v); a[0] > 0 }, 10)
        let mixed = x |> gate(|v| [0.25, 0.75], [double, inc])
        let chosen = x |> switch(|v| v[0] > 0, [|v| v * v[9], inc])
        let running = x |> feedback(|v, memory| v + memory)
    """
    expected = {
        "mean": [2.0, 3.5],
        "same": [3.0, 6.0],
        "side": [4.0, 7.0],
        "nested": [73.0, 137.0],
        "halted": [4.0, 8.0],
        "at_once": [1.0, 2.0],
        "mixed": [2.0, 3.25],
        "chosen": [2.0, 3.0],
        "running": [1.0, 3.0],
    }
    assert_same(run(using(source), x=[1.0, 2.0]), expected)
