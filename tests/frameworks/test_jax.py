"""Kernels under JAX's transformations, against the same functions in JAX's own operators."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import einc
from tests.frameworks import programs
from tests.frameworks.programs import m

leaky = partial(programs.leaky, jnp)
BATCH = np.random.default_rng(0).normal(size=(3, 4))
long = partial(pytest.param, marks=pytest.mark.long)


def loss(f):
    return lambda x, keep: jnp.sum(f(x, keep) ** 2)


def scanned(f):
    return lambda x, keep: jax.lax.scan(lambda h, _: (f(h, keep), None), x, length=3)[0]


def each_row(f):
    return lambda x, keep: jax.vmap(f, (1, None))(jnp.stack([x, 2 * x], 1), keep)


def gradient(f):
    return jax.grad(loss(f), (0, 1))


def assert_same(found, expected, tolerance):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(one, jax.Array)
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    "transformed",
    [
        pytest.param(lambda f: f, id="plain"),
        pytest.param(jax.jit, id="jit"),
        pytest.param(gradient, id="grad"),
        pytest.param(lambda f: jax.jit(gradient(f)), id="jit-grad"),
        pytest.param(lambda f: gradient(jax.jit(jax.checkpoint(f))), id="grad-jit-checkpoint"),
        pytest.param(lambda f: gradient(scanned(f)), id="grad-scan"),
        pytest.param(lambda f: jax.jit(gradient(each_row(f))), id="jit-grad-vmap"),
        pytest.param(lambda f: jax.jit(each_row(gradient(f))), id="jit-vmap-grad"),
        long(lambda f: each_row(lambda x, k: jax.jvp(f, (x, k), (x, k))), id="vmap-jvp"),
        long(lambda f: jax.jit(jax.jacfwd(f)), id="jit-jacfwd"),
        long(jax.jacrev, id="jacrev"),
        long(lambda f: jax.jit(jax.hessian(loss(f), (0, 1))), id="jit-hessian"),
        long(lambda f: gradient(lambda x, k: gradient(f)(x, k)[0]), id="grad-grad"),
        long(lambda f: gradient(jax.jacfwd(f)), id="grad-jacfwd"),
        long(lambda f: each_row(each_row(gradient(scanned(f)))), id="vmap-vmap-grad-scan"),
    ],
)
def test_transformations(transformed):
    x, keep = jnp.asarray(BATCH[0]), jnp.float32(0.7)
    assert_same(transformed(m.leaky)(x, keep), transformed(leaky)(x, keep), 2e-5)


def test_64_bits():
    with jax.enable_x64(True):
        x = jnp.asarray(BATCH[0])
        assert_same(jax.jit(gradient(m.leaky))(x, 0.7), gradient(leaky)(x, 0.7), 1e-12)
        assert jax.jit(m.square)(2**20) == 2**40


def test_the_call_is_native():
    text = jax.jit(gradient(m.leaky)).lower(jnp.ones(4), 0.5).as_text()
    assert text.count("custom_call @einc") == 2 and "callback" not in text


def test_integers_tuples_and_empty_results():
    parts, x = jax.jit(m.parts, static_argnums=2), jnp.array([1.0, 3.0, 2.0])
    expected = (np.float32([[4, 4], [1, 1]]), np.int32(1), np.float32(6))
    assert_same(parts(x, jnp.array([2, 0]), 2), expected, 0)
    assert parts(x, jnp.zeros(0, int), 0)[0].shape == (0, 0)
    assert jax.grad(lambda x: parts(x, jnp.array([2, 2]), 1)[0].sum())(x).tolist() == [0, 0, 8]


def test_a_batch_of_recurrences_that_stop_at_different_steps():
    a = jnp.array([[2.0, 9.0], [1.5, 1e6]])
    assert_same(jax.jit(jax.vmap(jax.grad(lambda a: m.root(a).sum())))(a), 0.5 / jnp.sqrt(a), 1e-4)


def test_narrow_floats():
    x = jnp.asarray(BATCH[0], jnp.bfloat16)
    for f in (m.leaky, jax.jit(m.leaky)):
        assert f(x, 0.5).dtype == gradient(f)(x, 0.5)[0].dtype == jnp.bfloat16
        assert (f(x, 0.5) == leaky(x.astype(jnp.float32)).astype(jnp.bfloat16)).all()


def test_a_run_time_error_has_our_text():
    x, at = jnp.ones(3), jnp.array([0, -7])
    with pytest.raises(einc.BoundsError) as ours:
        m.parts(x, at, 1)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError)) as theirs:
        jax.block_until_ready(jax.jit(m.parts, static_argnums=2)(x, at, 1))
    assert "-7" in str(ours.value) and str(ours.value) in str(theirs.value)


def test_an_integer_never_wraps():
    assert jax.jit(m.square)(3) == 9
    with pytest.raises(einc.EincError, match="does not fit"):
        m.square(jnp.array(2**20))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="does not fit"):
        jax.jit(m.square)(2**20).block_until_ready()


def test_shapes_are_settled_while_tracing():
    with pytest.raises(einc.ShapeError, match="`counts`"):
        jax.eval_shape(m.counted, jnp.ones(2), jnp.ones(2, int))
    for call in (lambda x: m.counted(x, x[:1].astype(int)), lambda x: m.parts(x, [0], x[0].astype(int))):
        with pytest.raises(einc.EincError, match="the shape of `y` depends on the values in `co") as caught:
            jax.jit(call)(jnp.ones(2))
        assert caught.value.code == "unsupported" and caught.value.line


def test_our_transformations_under_jit():
    def pulled(x, keep):
        y, pull = einc.vjp(m.leaky, x, keep)
        return tuple(pull(2 * y).values())

    x, keep = jnp.asarray(BATCH[0]), jnp.float32(0.7)
    assert_same(jax.jit(pulled)(x, keep), gradient(leaky)(x, keep), 2e-5)
