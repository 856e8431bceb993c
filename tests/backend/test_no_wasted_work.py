"""Work that a kernel must not do. Nothing here is timed."""

from itertools import takewhile

import numpy as np
import pytest

from einc.compiler.cpu.carried import read_back
from einc.compiler.ir.expressions import Read, index
from einc.compiler.ir.loops import ClaimOutputs, For, statements
from einc.compiler.lower.access import accesses
from einc.compiler.lower.partition import main_store
from einc.compiler.pipeline import Settings, plan
from einc.runtime.results import allocate
from tests.backend.trials import check, noise, program_for, whole


def test_no_loop_runs_before_the_outputs_are_asked_for():
    """The caller starts again once it has allocated them, so such a loop would run twice."""
    source = """pub fn f(x: [float; T], n: int) {
        let h[-1] = 0.0
        let h[t in 0..T] = tanh(h[t - 1] + x[t])
        let y[t in 0..min(n, T)] = h[t] / h[T - 1]
        y
    }"""
    body = plan(program_for(source, (noise(9), 4)), Settings()).routine.body
    before = takewhile(lambda statement: not isinstance(statement, ClaimOutputs), statements(body))
    assert not any(isinstance(statement, For) for statement in before)


SUMMED_AREA = """pub fn f(x: [float; N, M]) {
    let S[-1, j in -1..M] = 0.0
    let S[i in 0..N, -1] = 0.0
    let S[i in 0..N, j in 0..M] = S[i, j - 1] + x[i, j] + S[i - 1, j] - S[i - 1, j - 1]
    S
}"""


def test_the_rows_of_a_linear_table_are_scans():
    cases = [(noise(N, M, dtype="f8"),) for N, M in ((0, 3), (3, 0), (1, 1), (5, 150))]
    check(SUMMED_AREA, lambda x: x.cumsum(0).cumsum(1), cases, "a linear scan along j")


def innermost_loop(source, *arguments):
    lowered = plan(program_for(source, arguments), Settings(choice=0))
    variant = lowered.stages[0].variants[0]
    store = main_store(accesses(variant.block))
    return store.loops[-1], store.store.value, {**lowered.shared, **variant.buffers}


def test_the_cell_just_stored_is_not_loaded_again():
    loop, _, buffers = innermost_loop(SUMMED_AREA, noise(2, 2))
    i, j = index("i"), index("j")
    assert read_back(loop, buffers) == {Read("S", (i, j - 1), "f32"): Read("S", (i, j), "f32")}


@pytest.mark.parametrize(
    ("step", "moves"),
    [
        ("min(h[t - 1], h[t - 2] * x[t], x[t])", True),
        ("h[t - 1] + x[t] - 0.5 * h[t - 2]", True),
        ("h[t - 1] + x[t] - h[t - 2]", False),
    ],
)
def test_only_the_last_operation_waits_for_the_step_before(step, moves):
    source = f"pub fn f(x: [float; T]) {{ let h[t in -2..0] = 1.0; let h[t in 0..T] = {step}; h }}"
    _, value, _ = innermost_loop(source, noise(3))
    assert (value.operands[1] == Read("h", (index("t") - 1,), "f32")) == moves


def test_the_pages_of_a_large_result_are_used_again_once_no_view_is_left():
    shape, dtype = (2**12, 2**11 + 1), np.dtype("f4")
    first = allocate(shape, dtype)
    address, row = first.ctypes.data, first[5]
    row[:] = 7
    del first
    second = allocate(shape, dtype)
    second[5] = 0
    assert (row == 7).all()
    del row
    assert allocate(shape, dtype).ctypes.data == address


def test_the_background_of_a_table_is_filled_on_lanes():
    source = """pub fn f(s: [i32; N]) {
        let L[i in 0..N, j in 0..N] = if i == j { 1 } else { 0 }
        let L[i in rev(0..N), j in i + 1..N] =
            if s[i] == s[j] { L[i + 1, j - 1] + 2 } else { max(L[i + 1, j], L[i, j - 1]) }
        L
    }"""

    def reference(s):
        L = np.eye(len(s), dtype=int)
        for i in reversed(range(len(s))):
            for j in range(i + 1, len(s)):
                L[i, j] = L[i + 1, j - 1] + 2 if s[i] == s[j] else max(L[i + 1, j], L[i, j - 1])
        return L

    check(source, reference, [(whole(N),) for N in (0, 1, 2, 43)], "lanes over j")
