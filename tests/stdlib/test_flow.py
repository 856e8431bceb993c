"""`std::flow` against the same models in PyTorch."""

import numpy as np
import pytest
import torch

import einc
from einc.stdlib import flow
from tests.stdlib.interpreting import assert_close, interpreted, normal

PRELUDE = """
use std::flow::*
use std::ml::{linear, relu, softmax}
let (a, b) = (|v| tanh(linear(v, A)), |v| relu(v - 0.1))
"""


def result_of(chain, **inputs):
    return interpreted(f"use std::flow::*\nlet y = {chain}").main(**inputs)["y"]


def test_a_chain_of_every_step():
    chain = """
    let trunk = x |> also(b) |> split([b, |v| v |> for_n(|u| u |> also(b), n)]) |> merge("mean")
    let (same, side) = trunk |> fork(b)
    let y = same
        |> gate(|v| softmax(linear(v, G)), [tanh, b])
        |> switch(|v| v[0, 0] > 0.0, [a, b])
        |> feedback(|v, memory| a(v + 0.5 * memory))
        |> while_cond(|v| 1.5 * v, halt = |v| sum[i, j](v[i, j] ** 2) > 100.0, limit = 20)
    """
    kernel = einc.compile(PRELUDE + chain).main
    for seed in range(4):
        given = dict(zip("xAG", normal((5, 19), (19, 19), (2, 19), seed=seed), strict=True))
        given = {name: value / 4 for name, value in given.items()}
        got = kernel(**given, n=seed)
        assert_close((got["y"], got["side"]), in_pytorch(*map(torch.tensor, given.values()), seed))


def in_pytorch(x, A, G, n):
    def a(v):
        return (v @ A.T).tanh()

    def b(v):
        return (v - 0.1).relu()

    x = looped = x + b(x)
    for _ in range(n):
        looped = looped + b(looped)
    trunk = (b(x) + looped) / 2
    weights = (trunk @ G.T).softmax(-1)
    mixed = weights[:, :1] * trunk.tanh() + weights[:, 1:] * b(trunk)
    rows = [0]
    for row in b(mixed) if mixed[0, 0] > 0 else a(mixed):
        rows.append(a(row + 0.5 * rows[-1]))
    y = torch.stack(rows[1:])
    for _ in range(20):
        y = y if y.square().sum() > 100 else 1.5 * y
    return y, b(trunk)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("", [[4, 4]]),
        ('"prod"', [[3, -12]]),
        ('"max"', [[3, 6]]),
        ('"min"', [[1, -2]]),
        ('"concat"', [[1, -2, 3, 6]]),
        ("|a, b| a - b", [[-2, -8]]),
    ],
)
def test_ways_to_merge(how, expected):
    assert_close(result_of(f"x |> split([|v| v, |v| v * v + 2]) |> merge({how})", x=[[1, -2]]), expected)


@pytest.mark.parametrize(
    ("branch", "how", "expected"),
    [
        ("|v| 3 * v", '"mean"', [2, 4]),
        ("|v| [7]", '"concat"', [1, 2, 7]),
        ("|v| v[1]", "|v, scale| v * scale", [2, 4]),
    ],
)
def test_a_fork_merges(branch, how, expected):
    assert_close(result_of(f"x |> fork({branch}) |> merge({how})", x=[1, 2]), expected)


def test_numbers_split_and_merge():
    assert result_of('x |> split([|v| v, |v| v + 1]) |> merge("mean")', x=1) == 1.5
    assert result_of('x |> split([|v| v, |v| v + 1]) |> merge("concat")', x=1).tolist() == [1, 2]
    assert result_of("x |> gate(|v| [0.25, 0.75], [|v| v, |v| v + 4.0])", x=1.0) == 4


def test_only_the_chosen_branch_runs():
    chain = 'x |> switch(|v| pick, [|v| v + 1.0, |v| { assert(v[0] < 0.0, "it ran"); v }])'
    assert result_of(chain, x=[1.0], pick=0).tolist() == [2]
    with pytest.raises(einc.EincError, match="it ran"):
        result_of(chain, x=[1.0], pick=1)
    with pytest.raises(einc.BoundsError) as caught:
        result_of(chain, x=[1.0], pick=2)
    assert caught.value.line == 2


@pytest.mark.parametrize(
    ("x", "limit", "expected"), [(9.0, 5, 9), (1.0, 0, 1), (1.0, 2, 4), (1.0, 10**12, 8)]
)
def test_while_cond_stops_at_whichever_comes_first(x, limit, expected):
    assert result_of("x |> while_cond(|v| 2.0 * v, |v| v > 5.0, limit)", x=x, limit=limit) == expected


def test_a_loop_over_a_tuple():
    assert result_of("(0, 1) |> for_n(|p| (p.1, p.0 + p.1), 10)") == (55, 89)


def test_feedback_reads_zero_or_the_start_and_takes_an_empty_sequence():
    assert result_of("x |> feedback(|v, memory| v + 2 * memory)", x=[1, 1]).tolist() == [1, 3]
    assert result_of("x |> feedback(|v, memory| v + memory, [5.0])", x=[[1.0], [1.0]]).tolist() == [[6], [7]]
    assert result_of("x |> feedback(|v, memory| v + memory)", x=np.zeros((0, 2))).shape == (0, 2)


@pytest.mark.parametrize(
    ("chain", "words"),
    [
        ('x |> split([|v| v]) |> merge("median")', "`how` must be"),
        ("x |> split([|v| (v, v)])", "not a tuple"),
        ("(x, x, x) |> merge", "3"),
        ("x |> for_n(|v| v, -1)", "`n` must not be negative"),
        ("x |> gate(|v| [0.5, 0.25, 0.25], [|v| v, |v| v])", "2.*3|3.*2"),
    ],
)
def test_refusals_point_at_the_chain(chain, words):
    with pytest.raises(einc.EincError, match=words) as caught:
        result_of(chain, x=[1.0])
    assert caught.value.line == 2


def test_from_python_with_a_kernel_as_the_step():
    assert flow.for_n([1.0, 2.0], einc.compile("pub fn double(x) { 2.0 * x }").double, 3).tolist() == [8, 16]
