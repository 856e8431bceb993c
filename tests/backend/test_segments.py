"""Time loops in segments: outer products summed in blocks, and histories replayed from saved states."""

from dataclasses import replace

import numpy as np
import pytest

from einc.compiler.cpu.kernel import build_artifact
from einc.compiler.ir.evaluator import evaluate
from einc.compiler.pipeline import Settings, plan
from einc.compiler.schedule import cuts
from einc.runtime.calls import Executable
from einc.support import support
from tests.backend.trials import _difference, _run, noise, program_for
from tests.differential.scratch import fenced_scratch

SMOOTHER = """
pub fn f(x: [float; T, N], w: [float; N]) {
    let h[-1, n in 0..N] = 1.0
    let h[t in 0..T, n] = tanh(w[n] * h[t - 1, n] + x[t, n])
    let g[T, n in 0..N] = 0.0
    let g[t in rev(0..T), n] = (1.0 - h[t, n] ** 2) * (w[n] * g[t + 1, n] + h[t - 1, n])
    let dw[n] = sum[t in 0..T](g[t, n] * h[t - 1, n])
    (dw, h[T - 1])
}
"""
MIXING = """
pub fn f(x: [float; T, B, N], R: [float; N, N]) {
    let h[-1, b in 0..B, n in 0..N] = 0.0
    let z[t in 0..T, b, n] = x[t, b, n] + sum[k](R[n, k] * h[t - 1, b, k])
    let h[t in 0..T, b, n] = tanh(z[t, b, n])
    let scale = sum[t in 0..T, b, n](h[t, b, n] ** 2)
    let dz[t in rev(0..T), b, n] = (h[t, b, n] * scale + back[t, b, n]) / (1.0 + z[t, b, n] ** 2)
    let back[T - 1, b in 0..B, k in 0..N] = 0.0
    let back[t in rev(0..T - 1), b, k] = sum[n](R[n, k] * dz[t + 1, b, n] * cos(z[t + 1, b, n]))
    let dR[n, k] = sum[t in 0..T, b](dz[t, b, n] * h[t - 1, b, k])
    (dR, dz)
}
"""
DELAYED = """
pub fn f(x: [float; B, T], P: int) {
    let h[b in 0..B, t in -P..0] = 0.5
    let h[b, t in 0..T] = sin(h[b, t - P]) + x[b, t]
    let r[b in 0..B, t in T..T + 2] = 0.0
    let r[b, t in rev(0..T)] = 0.5 * r[b, t + 2] + x[b, t]
    let y[b, t in 0..T] = h[b, t] * r[b, t + 1]
    let g[b in 0..B, T] = 0.0
    let g[b, t in rev(0..T)] = 0.5 * g[b, t + 1] + y[b, t] * h[b, t - P]
    let e[b in 0..B, -1] = 0.0
    let e[b, t in 0..T] = 0.5 * e[b, t - 1] + g[b, t] + y[b, t]
    e
}
"""
GRAM = "pub fn f(x: [float; T, I], y: [float; T, J]) { let s[i, j] = sum[t](x[t, i] * y[t, j]); s }"
LENGTHS = (1, 2, 3, 10, 37)


def small(*shape):
    return 0.3 * noise(*shape, dtype="f8")


@pytest.mark.parametrize(
    ("source", "replays", "cases"),
    [
        (SMOOTHER, "all", [(small(steps, 19), small(19)) for steps in (0, *LENGTHS)]),
        (MIXING, "all", [(small(steps, 3, 11), small(11, 11)) for steps in LENGTHS]),
        (MIXING, "nothing", [(small(steps, 3, 11), small(11, 11)) for steps in LENGTHS]),
        (DELAYED, "all", [(small(3, steps), lag) for steps in LENGTHS for lag in (1, 4)]),
        (GRAM, "nothing", [(small(steps, 9), small(steps, 21)) for steps in (0, *LENGTHS)]),
    ],
    ids=["replayed", "replayed with a sum", "a sum", "both directions and a lag", "a sum alone"],
)
def test_segments_give_the_values_of_the_whole(monkeypatch, source, replays, cases):
    for limit in ("_CACHED_BYTES", "_SPARING_BYTES", "_TERMS_IN_A_BLOCK"):
        monkeypatch.setattr(cuts, limit, 7)
    program = replace(program_for(source, cases[0]), replays=replays)
    settings = Settings(eager_threads=True)
    lowered = plan(program, settings)
    assert any(phase.segments for phase in lowered.phases)
    with fenced_scratch():
        executable = Executable(
            build_artifact(lowered.routine, settings.processor, settings.machine), support()
        )
    for case in cases:
        inputs = list(map(np.asarray, case))
        for threads in (1, 2):
            difference = _difference(_run(executable, inputs, threads), evaluate(program, inputs), 1e-10)
            assert not difference, (difference, [value.shape for value in inputs], threads)
