"""`max` and `argmax` take short cuts that must not lose a NaN, a tie or an infinity."""

import numpy as np
import pytest

import einc
from einc.compiler.cpu.kernel import llvm_modules
from einc.compiler.cpu.processor import AVX512
from einc.compiler.pipeline import Settings, plan
from tests.backend.trials import check, noise, program_for

MAX_PLUS = """pub fn f(a: [float; N, K], b: [float; K, M]) {
    let c[i, j] = max[k](a[i, k] + b[k, j])
    c
}"""


def test_a_tile_of_maxima_passes_on_nan():
    def spoiled(a_cell, b_cell):
        a, b = noise(9, 5), noise(5, 70)
        a[6, 2], b[2, 33] = a_cell, b_cell
        return a, b

    cells = [(0, 0), (np.nan, 0), (0, np.nan), (np.inf, -np.inf), (-np.inf, np.inf), (-np.inf, -np.inf)]
    cases = [*(spoiled(*pair) for pair in cells), (noise(9, 0), noise(0, 70))]
    check(MAX_PLUS, lambda a, b: (a[:, :, None] + b).max(1, initial=-np.inf), cases, "register tiles")
    least = MAX_PLUS.replace("max", "min")
    check(least, lambda a, b: (a[:, :, None] + b).min(1, initial=np.inf), cases, "register tiles")


def test_a_tile_of_maxima_is_tested_for_nan_only_afterwards():
    settings = Settings(processor=AVX512, choice=0)
    routine = plan(program_for(MAX_PLUS, (noise(1, 1), noise(1, 1))), settings).routine
    lines = str(llvm_modules(routine, AVX512, settings.machine)[0][0]).splitlines()
    loops = "\n".join(lines).split("\nbody")[1:]
    first_blocks = [loop.partition("\n  br ")[0] for loop in loops]
    assert any(block.count("fcmp") == block.count("fcmp ogt") == 16 for block in first_blocks)


@pytest.mark.parametrize("skipped", ["", " where k != 1"])
def test_the_first_of_the_best_terms_is_found_on_lanes(skipped):
    source = f"pub fn f(x: [float; B, K]) {{ let at[b] = argmax[k](x[b, k]){skipped}; at }}"

    def rows(count):
        x = np.round(noise(6, count) * 2)
        x[1], x[2, 1::4], x[3, -1], x[4, 1] = -np.inf, np.nan, np.inf, 9
        return (x,)

    def reference(x):
        kept = np.delete(np.arange(x.shape[1]), [1] if skipped else [])
        return kept[x[:, kept].argmax(1)]

    check(source, reference, [rows(count) for count in (3, 8, 17, 64, 150)])


def test_the_best_cell_of_a_table_is_found_without_keeping_it():
    source = """pub fn f(x: [float; N, M]) {
        let H[-1, j in -1..M] = 0.0
        let H[i in 0..N, -1] = 0.0
        let H[i in 0..N, j in 0..M] = x[i, j] + min(H[i - 1, j], H[i, j - 1])
        argmax[i, j](H[i, j])
    }"""

    def reference(x):
        H = np.zeros(np.add(x.shape, 1))
        for i, j in np.ndindex(x.shape):
            H[i + 1, j + 1] = x[i, j] + np.minimum(H[i, j + 1], H[i + 1, j])
        return np.unravel_index(H[1:, 1:].argmax(), x.shape)

    tied, spoiled = np.zeros((70, 90), "f4"), noise(20, 30)
    tied[(3, 3, 5), (80, 85, 2)], spoiled[(9, 7), (4, 22)] = 1, np.nan
    check(
        source, reference, [(tied,), (spoiled,), (noise(1, 1),), (np.round(noise(40, 9)),)], "anti-diagonals"
    )
    assert einc.compile(source).f.explain(tied).families["H"].window == 1


def test_a_product_keeps_its_order():
    source = "pub fn f(x: [float; N]) { prod[i](x[i]) }"
    check(source, np.prod, [[np.tile(np.float32([2.0**100, 2.0**-100]), 100)]])
