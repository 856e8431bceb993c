"""The shapes that a framework is told while it traces are those that the equations give."""

from itertools import product

import numpy as np

from einc.compiler.frontend import load_module
from einc.compiler.ir.evaluator import evaluate
from einc.compiler.pipeline import equations
from einc.compiler.shapes import Shapes
from einc.runtime.signature import ArrayKind, Signature, Source

SOURCE = """
pub fn f(x: [float; N], k: int) {
    let a[i in 0..(N - k) / 2 + 3, j in 0..mod(k - N, 3), l in 0..(k - N) % 3 + 2] = 0.0
    let b[i in 0..if N > k { min(N, 4) } else { abs(k) }, j in 0..ceil(sqrt(N * 1.0)) as int] = 0.0
    let c[i in 0..sum[j in 0..N](j)] = 0.0
    let d[i in 0..x[0] as int, j in 0..N] = 0.0
    (a, b, c, d)
}
"""


def test_symbolic_and_plain_numbers_give_the_real_shapes():
    signature = Signature("f", (("x", ArrayKind("f64", 1)), ("k", ArrayKind("i64", 0))))
    program = equations(load_module(Source(SOURCE)), signature)
    # Whatever is no number of Python's counts as symbolic.
    for length, k, number in product((1, 2, 5), (-3, 0, 4, 9), (int, np.int64)):
        *real, _ = (array.shape for array in evaluate(program, [np.ones(length), k], analysed=True))
        found = Shapes(program, [(number(length),), ()], {1: number(k)}).outputs()
        assert found == [*real, (None, length)]
