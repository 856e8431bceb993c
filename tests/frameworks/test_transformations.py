"""`grad`, `value_and_grad`, `vjp`, `jvp` and `vmap` on NumPy's arrays, against complex-step derivatives."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import einc
from tests.frameworks.programs import energy, leaky, m

X = np.array([0.3, -1.2, 0.7, 0.1])
BATCH = np.random.default_rng(0).normal(size=(3, 4))


def slope(function, x, direction):
    return function(x + 1e-30j * np.asarray(direction)).imag / 1e-30


def gradient(function, x):
    return np.array([slope(function, x, row) for row in np.eye(len(x))])


def energy_gradients(x, keep):
    return {
        "x": gradient(lambda x: energy(np, x, keep), x),
        "keep": slope(lambda k: energy(np, x, k), keep, 1),
    }


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        assert_allclose(found[name], expected[name], rtol=1e-10)


def test_value_and_grad_of_arrays_scalars_and_defaults():
    kernel = pickle.loads(pickle.dumps(einc.value_and_grad(m.energy, wrt=("x", "keep"))))
    for given, keep in (((), 0.5), ((), 0.5), ((0.9,), 0.9), ((1,), 1.0)):
        value, gradients = kernel(X, *given)
        assert_allclose(value, energy(np, X, keep))
        assert_same(gradients, energy_gradients(X, keep))
    assert_same(kernel(X[:0])[1], {"x": np.zeros(0), "keep": 0.0})
    assert kernel.explain().stages and "def kernel" in kernel.source(X)


def test_tuples_keep_their_structure_and_integers_have_no_gradient():
    gradients = einc.grad(m.pair)((X, np.arange(4)), 3)
    assert list(gradients) == ["p", "scale"]
    assert gradients["p"][0].tolist() == [0, 6, 12, 18] and gradients["p"][1] is None
    assert_allclose(gradients["scale"], 3 * X @ np.arange(4))


def test_main():
    main = einc.compile("let total = sum[i](λ * x[i] ** 2)").main
    value, gradients = einc.value_and_grad(main, "x")(x=X, λ=2.0)
    assert_allclose(value["total"], 2 * X @ X)
    assert_allclose(gradients["x"], 4 * X)


def test_pull_is_right_twice_whatever_happens_to_the_arrays():
    x = X.copy()
    y, pull = einc.vjp(m.leaky, x, keep=0.8)
    assert_allclose(y, leaky(np, X, 0.8))
    x[:], y[:] = 9, 9
    for dy in BATCH[:2]:
        expected = gradient(lambda x, dy=dy: leaky(np, x, 0.8) @ dy, X)
        assert_same(pull(dy), {"x": expected, "keep": slope(lambda k, dy=dy: leaky(np, X, k) @ dy, 0.8, 1)})
    with pytest.raises(einc.ShapeError, match=r"`dy` has the shape \(3,\), but the result has \(4,\)"):
        pull(np.ones(3))


def test_pull_skips_what_is_none():
    (y, best, _), pull = einc.vjp(m.parts, X, [2, 2, 0], 2)
    assert best == 2
    assert_allclose(pull((np.ones_like(y), None, None))["x"], [4 * X[0], 0, 8 * X[2], 0])
    with pytest.raises(einc.TypeMismatchError, match="`dy` must be a tuple of 3"):
        pull(np.ones_like(y))


def test_jvp():
    y, dy = einc.jvp(m.leaky, (X,), {"x": BATCH[0], "keep": 2.0})
    assert_allclose(y, leaky(np, X))
    assert_allclose(dy, leaky(np, X + 1e-30j * BATCH[0], 0.5 + 2e-30j).imag / 1e-30)


def test_vmap_nests_and_takes_any_axis():
    keeps = np.array([0.1, 0.9])
    kernel = einc.vmap(einc.vmap(m.leaky, {"x": -1}), {"keep": 0})
    for _ in range(2):
        assert_allclose(kernel(BATCH.T, keeps), [[leaky(np, x, keep) for x in BATCH] for keep in keeps])
    assert kernel(np.ones((4, 0)), keeps).shape == (2, 0, 4)


def test_gradients_for_each_example():
    found = einc.vmap(einc.grad(m.energy, ("x", "keep")), {"x": 0})(BATCH, 0.7)
    each = [energy_gradients(x, 0.7) for x in BATCH]
    assert_same(found, {name: [gradients[name] for gradients in each] for name in ("x", "keep")})


def test_checkpoints_give_the_same_gradients():
    x = np.random.default_rng(1).normal(size=37)
    assert_same(einc.grad(m.energy).options(checkpoint=True)(x, 0.9), energy_gradients(x, 0.9))


@pytest.mark.parametrize(
    ("call", "code", "text"),
    [
        (lambda: einc.grad(m.energy, "y"), "unknown-name", "`energy` has no parameter `y`"),
        (lambda: einc.grad(m.energy, ()), "invalid-argument", "`wrt` takes the names"),
        (lambda: einc.grad(m.energy, 0), "invalid-argument", "`wrt` takes the names"),
        (lambda: einc.grad(np.sum, "x"), "type-mismatch", "takes an einc kernel"),
        (lambda: einc.grad(m.pair, "n")((X, X), 2), "type-mismatch", "`n` has no gradient"),
        (lambda: einc.grad(m.pair, "scale")((X, X), 2, 3), "type-mismatch", "`scale` has no gradient"),
        (lambda: einc.grad(m.applied, "f")(m.energy, X), "type-mismatch", "fixed when the kernel compiles"),
        (lambda: einc.grad(m.square)(2), "type-mismatch", "none of its arguments holds floats"),
        (lambda: einc.grad(m.leaky, "x")(X), "type-mismatch", "`leaky` gives an array"),
        (lambda: einc.jvp(m.leaky, X, {"x": X}), "invalid-argument", "a tuple or a dict"),
        (lambda: einc.jvp(m.leaky, (X,), {"z": X}), "unknown-name", "no parameter `z`"),
        (lambda: einc.jvp(m.leaky, (X,), {"x": X[1:]}), "shape-mismatch", "the argument has"),
        (lambda: einc.vmap(m.leaky, {}), "invalid-argument", "a dict from names to axes"),
        (lambda: einc.vmap(m.leaky, {"x": 0.5}), "invalid-argument", "a dict from names to axes"),
        (lambda: einc.vmap(m.leaky, {"z": 0}), "unknown-name", "no parameter `z`"),
        (lambda: einc.vmap(m.leaky, {"x": 2})(BATCH), "shape-mismatch", "`x` has 2 axes"),
        (lambda: einc.vmap(m.leaky, {"keep": 0})(X), "shape-mismatch", "`keep` is a scalar"),
        (lambda: m.applied(einc.grad(m.energy), X), "unsupported", "made by `grad` or `vmap`"),
    ],
)
def test_mistakes(call, code, text):
    with pytest.raises(einc.EincError, match=text) as caught:
        call()
    assert caught.value.code == code


def test_no_framework_is_imported():
    script = "import einc, sys; einc.grad, einc.Kernel; sys.exit(bool({'torch', 'jax'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)
