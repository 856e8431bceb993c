"""Sums whose terms name their cell are taken term by term."""

import numpy as np
import pytest

from einc.compiler.ir.evaluator import evaluate
from einc.compiler.ir.loops import For, statements
from einc.compiler.pipeline import Settings, plan
from tests.backend.trials import check, noise, program_for, whole

EMBEDDING = """
pub fn f(key: [i32; T, B], dy: [float; T, B, E], V: int) {
    let g[v in 0..V, e] = sum[t, b](dy[t, b, e]) where key[t, b] == v
    g
}"""
HISTOGRAMS = """
pub fn f(key: [i32; B, T], w: [float; B, T]) {
    let count[b, k in 0..3] = sum[t](key[b, t] == k + 1)
    let pairs[i in 0..4, j in 0..4] = sum[b, t in 1..T](
        if w[b, t] > 0.0 && key[b, t - 1] == i && key[b, t] == j && i != j { w[b, t] } else { 0.0 }
    )
    (count, pairs, pairs[1, 2])
}"""
IN_A_STEP = """
pub fn f(to: [i32; T, N], x: [float; T, N]) {
    let h[-1, n in 0..N] = 1.0
    let h[t in 0..T, n in 0..N] = x[t, n] + 0.5 * sum[m](if to[t, m] == n { h[t - 1, m] } else { 0.0 })
    h[T - 1]
}"""
OVER_TIME = """
pub fn f(key: [i32; T], x: [float; T, N], V: int) {
    let h[-1, n in 0..N] = 0.0
    let h[t in 0..T, n] = 0.5 * h[t - 1, n] + x[t, n]
    let g[v in 0..V, n] = sum[t in 0..T](h[t, n]) where key[t] == v
    g
}"""
TREE = """
pub fn f(parent: [i32; T], x: [float; T, N]) {
    let g[t in rev(0..T), n in 0..N] =
        x[t, n] + sum[s in t + 1..T](if parent[s] == t { 0.5 * sin(g[s, n]) } else { 0.0 })
    g
}"""
DELAYS = """
pub fn f(due: [i32; B, T, K], x: [float; B, T]) {
    let h[b in 0..B, t in 0..3] = 1.0
    let h[b in 0..B, t in 3..T] = x[b, t] + sum[s in 0..t - 1, k](
        if x[b, s] > -0.5 && due[b, s, k] == t { 0.4 * h[b, s] } else { 0.0 }
    )
    h
}"""
NO_CELLS = "pub fn f(key: [i32; T], V: int) { let c[v in 0..V] = sum[t](key[t] % V == v); c }"
CASES = {
    "pushed backward": (
        TREE,
        [(whole(t, low=-1, high=t + 1), noise(t, n)) for t, n in ((0, 2), (1, 1), (40, 37))],
    ),
    "pushed forward": (
        DELAYS,
        [(whole(b, t, 2, high=t + 2), noise(b, t)) for b, t in ((1, 3), (2, 4), (19, 30))],
    ),
    "no cells": (NO_CELLS, [(whole(9, high=50), cells) for cells in (3, 0)]),
    "rows": (
        EMBEDDING,
        [(whole(t, 3, low=-1, high=7), noise(t, 3, e), 6) for t, e in ((9, 37), (0, 5), (4, 1))],
    ),
    "histograms": (HISTOGRAMS, [(whole(3, t, high=6), noise(3, t)) for t in (1, 40)]),
    "in a step": (IN_A_STEP, [(whole(7, n, high=n + 1), noise(7, n)) for n in (1, 19)]),
    "over time": (OVER_TIME, [(whole(t, high=6), noise(t, n), 5) for t, n in ((0, 3), (30, 19))]),
}


@pytest.mark.parametrize("name", CASES)
def test_terms_go_to_their_cells(name):
    source, cases = CASES[name]
    program = program_for(source, cases[0])
    loops = [s for s in statements(plan(program, Settings()).routine.body) if isinstance(s, For)]
    assert any(loop.order == "scattered" for loop in loops)
    types = [np.asarray(value).dtype for value in cases[0]]
    check(source, lambda *values: evaluate(program, list(map(np.asarray, values, types))), cases)
