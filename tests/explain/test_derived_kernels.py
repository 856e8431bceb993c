"""Plans, graphs and profiles of what `grad`, `vmap` and `options` make."""

import numpy as np
import pytest

import einc

SOURCE = """
pub fn loss(x: [float; T, B], a: float) {
    let h[-1, b in 0..B] = 0.0
    let h[t in 0..T, b] = tanh(a * h[t - 1, b] + x[t, b])
    sum[b](h[T - 1, b])
}

pub fn gated(x: [float; T, H], R: [float; H, H]) {
    let h[-1, j in 0..H] = 0.0
    let h[t in 0..T, j] = tanh(sum[k](R[j, k] * h[t - 1, k])) * sigmoid(x[t, j]) + x[t, j]
    sum[j](h[T - 1, j])
}

pub fn leaky(x: [float; T], gains: [float; T]) {
    let y[-1] = 0.0
    let top = max[t](gains[t])
    let y[t in 0..T] = 0.5 * y[t - 1] + x[t] / top
    y
}

pub fn backwards(x: [float; T]) { flipped(sin(x) * x[0]) }
fn flipped(v: [float; T]) { let w[t in 0..T] = v[T - 1 - t] + v[t]; w }
"""
X = np.zeros((40_000, 8))


@pytest.fixture(scope="module")
def m():
    return einc.compile(SOURCE)


def test_a_gradient_shows_its_adjoints_and_what_the_forward_pass_keeps(m):
    gradient = einc.grad(m.loss, wrt=("a",)).options(threads=1)
    plan = gradient.explain(X[:100], 0.5)
    assert plan.families["@h"].roles == ("reversed time", "batch") and plan.results["a"].shape == ()
    assert plan.families["h"].window == "full" and plan.families["h"].forced_by.endswith("for @h")
    assert [kept.family for kept in plan.kept] == ["h"] and not m.loss.explain().kept
    assert "@h[t, b]" in gradient.graph().to_dot()


def test_a_stored_part_is_named_after_its_family_or_adjoint(m):
    gradient = einc.grad(m.gated, wrt=("R",))
    plan = gradient.explain()
    assert [offset.partition("[")[0] for offset in plan.families["@h"].offsets] == ["@h.part"]
    assert "`h`" not in str(plan) and "@h.part" in gradient.graph().to_dot()


def test_checkpoints_are_shown_and_take_the_memory_that_a_run_measures(m):
    gradient = einc.grad(m.loss, wrt=("a",)).options(checkpoint=True, threads=1)
    plan, profile = gradient.explain(X, 0.5), gradient.profile(X, 0.5)
    [kept] = plan.kept
    assert "a checkpoint every" in kept.storage and kept.bytes < plan.families["h"].bytes < X.nbytes / 10
    assert profile.families["h"].bytes == plan.families["h"].bytes
    assert any({"h", "@h"} <= set(group.families) and group.seconds > 0 for group in profile.groups)
    assert "a checkpoint every segment" in str(gradient.explain())


def test_vmap_adds_an_axis_to_the_families_that_need_it(m):
    families = einc.vmap(m.leaky, {"x": 1}).explain(np.zeros((50, 7)), np.ones(50)).families
    assert (families["y"].shape, families["y"].roles) == ((7, 50), ("batch", "forward time"))
    assert families["top"].shape == ()


def test_a_stored_value_with_no_name_is_counted(m):
    [stored] = m.backwards.explain(np.zeros(1000)).temporaries
    assert (stored.family, stored.bytes) == ("`sin(x) * x[0]`", 8000)
