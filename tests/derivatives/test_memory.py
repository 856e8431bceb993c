"""Checkpoints, and recurrences that stop early: the right gradients, in the memory that is promised."""

import numpy as np
import pytest

import einc
from benchmarks.rows import ROWS

m = einc.compile("""
pub fn table(x: [float; T], w: [float; B]) {
    let D[-1, j in -1..B] = if j == -1 { 0.0 } else { inf }
    let D[i in 0..T, -1] = inf
    let D[i in 0..T, j in 0..B] = (x[i] - w[j]) ** 2 + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    D[T - 1, B - 1]
}
pub fn layers(x: [float; T], w: [float; B]) {
    let h[-1, l in 0..B] = 0.0
    let h[t in 0..T, -1] = x[t]
    let h[t in 0..T, l in 0..B] = sin(0.1 * w[l] * h[t - 1, l] + h[t, l - 1])
    sum[t in 0..T](h[t, B - 1])
}
pub fn last_valid_step(x: [float; T], w: [float; B]) {
    let length[b] = mod(floor(1000.0 * w[b]) as int, T + 1)
    let h[-1, b in 0..B] = w[b]
    let h[t in 0..T, b] = tanh(w[b] * h[t - 1, b] + x[t])
    sum[b](h[length[b] - 1, b])
}
pub fn both_directions(x: [float; T], w: [float; B]) {
    let h[-1, b in 0..B] = 0.0
    let h[t in 0..T, b] = tanh(w[b] * h[t - 1, b] + x[t])
    let g[T, b in 0..B] = 0.0
    let g[t in rev(0..T), b] = tanh(w[b] * g[t + 1, b] + h[t, b])
    sum[t in 0..T, b](g[t, b] * h[t, b])
}
pub fn looking_ahead(x: [float; T], w: [float; B]) {
    let y[t in 0..T, b] = tanh(sin(w[b]) + x[t])
    let h[-1, b in 0..B] = -0.7
    let h[t in 0..T, b] = 0.5 * h[t - 1, b] * y[t, b] + (if t + 2 < T { y[t + 2, b] } else { 0.0 })
    sum[t in 0..T, b](h[t, b] ** 2)
}
pub fn stopping_in_a_step(x: [float; T], w: [float; B]) {
    let h[-1, b in 0..B] = 0.0
    let h[t in 0..T, b in 0..B] = {
        let g[0] = h[t - 1, b]
        let g[k in 1..8] = 0.5 * tanh(g[k - 1] * w[b] + x[t]) until abs(g[k] - g[k - 1]) < 0.01
        g[7]
    }
    sum[t in 0..T, b](h[t, b])
}
pub fn stopping_late(x: [float; T], w: [float; B]) {
    let h[0, b] = w[b]
    let h[k in 1..1000000000000, b] = h[k - 1, b] + 1.0 + 0.01 * sin(x[0] * k * w[b]) until h[k, b] > T * w[b]
    sum[b](h[999999999999, b])
}
""")
NAMES = [name for name, kernel in vars(m).items() if isinstance(kernel, einc.Kernel)]


def arguments(steps, width=37):
    random = np.random.default_rng(steps)
    return {"x": random.normal(size=steps), "w": random.uniform(0.2, 0.9, width)}


@pytest.mark.parametrize("name", NAMES)
def test_checkpoints_give_the_gradient(name):
    kernel = getattr(m, name)
    gradient, random = einc.grad(kernel).options(checkpoint=True), np.random.default_rng(0)
    for given in map(arguments, (1, 2, 300)):
        direction = {key: random.normal(size=value.shape) for key, value in given.items()}
        above, below = ({key: given[key] + e * direction[key] for key in given} for e in (1e-8, -1e-8))
        found = sum(value @ direction[key] for key, value in gradient(**given).items())
        assert found == pytest.approx((kernel(**above) - kernel(**below)) / 2e-8, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "looking_ahead"])
def test_memory_grows_as_the_square_root_of_the_steps(name):
    gradient = einc.grad(getattr(m, name), "w").options(checkpoint=True, threads=1)
    short, long = (gradient.profile(**arguments(steps)).peak_bytes for steps in (4000, 64000))
    assert long < 5 * short


def test_the_gradient_of_a_band_needs_no_whole_table():
    source = "use std::dp\npub fn cost(x: [float; T], w: [float; T], band: int) { dp::dtw(x, w, band) }"
    gradient, given = einc.grad(einc.compile(source).cost), arguments(4000, 4000)
    assert gradient.profile(**given, band=8).peak_bytes < 4000**2
    # The best path pairs 0 with 1, both 3 and 4 with 5, and 9 with the rest.
    for band in (1, 10**12):
        found = gradient([0.0, 3.0, 4.0, 9.0], [1.0, 5.0, 8.0, 8.5], band)
        assert found["x"].tolist() == [-2, -4, -2, 3] and found["w"].tolist() == [2, 6, -2, -1]


def test_a_selective_scan_never_holds_its_state():
    [row] = [row for row in ROWS if row.name == "selective_scan"]
    source = row.workload.path.read_text("utf-8")
    source += "pub fn loss(u, dt, A, Bm, Cm) { sum[b, t, d](selective_scan(u, dt, A, Bm, Cm)[b, t, d] ** 2) }"
    given = row.workload.inputs(*row.sizes)
    profile = einc.grad(einc.compile(source).loss).options(threads=2).profile(*given)
    assert profile.peak_bytes - sum(each.nbytes for each in given) < 20e6
