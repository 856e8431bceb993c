"""`jax.lax.scan` under `jit`, on arrays that are already JAX's, with input projections outside the scan."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks import references
from benchmarks.peers import Entry, Run

jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]

_Pair = tuple[Array, Array]
_Inputs = tuple[Array, ...]


def _time_first(*arrays: Array) -> _Inputs:
    return tuple(array.swapaxes(0, 1) for array in arrays)


def _linear_scan(a: Array, x: Array) -> Array:
    def step(h: Array, now: _Pair) -> _Pair:
        h = now[0] * h + now[1]
        return h, h

    return jax.lax.scan(step, jnp.zeros(x.shape[1]), (a, x))[1]


def _linear_scan_rows(a: Array, x: Array) -> Array:
    return _linear_scan(a.T, x.T).T


def _kalman(F: Array, Q: Array, H: Array, r: Array, z: Array) -> Array:
    # Tracks lie on the last axis, where XLA vectorises.
    def step(state: _Pair, measured: Array) -> tuple[_Pair, Array]:
        m = F @ state[0]
        P = (jnp.kron(F, F) @ state[1].reshape(16, -1)).reshape(4, 4, -1) + Q[:, :, None]
        cross = sum((P[:, k] * H[k] for k in range(1, 4)), P[:, 0] * H[0])
        gain = cross / (H @ cross + r)
        m = m + gain * (measured - H @ m)
        return (m, P - gain[:, None] * cross), m.T

    start = jnp.zeros((4, len(r))), jnp.tile(jnp.eye(4)[:, :, None], len(r))
    return jax.lax.scan(step, start, z)[1]


def _lstm(normalise: bool, x: Array, W: Array, R: Array, bias: Array) -> Array:
    recurrent = R.T

    def step(state: _Pair, projected: Array) -> tuple[_Pair, Array]:
        z = projected + state[0] @ recurrent
        if normalise:
            z = jax.nn.standardize(z, epsilon=1e-5)
        admit, keep, candidate, show = jnp.split(z + bias, 4, axis=1)
        c = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        h = jax.nn.sigmoid(show) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((x.shape[1], R.shape[1]))
    return jax.lax.scan(step, (zeros, zeros), x @ W.T)[1]


def _selective_scan(u: Array, dt: Array, A: Array, Bm: Array, Cm: Array) -> Array:
    def step(h: Array, now: _Inputs) -> _Pair:
        u, dt, into, out = now
        h = jnp.exp(dt[:, :, None] * A) * h + (dt * u)[:, :, None] * into[:, None]
        return h, jnp.einsum("bdn,bn->bd", h, out)

    return jax.lax.scan(step, jnp.zeros((len(u), *A.shape)), _time_first(u, dt, Bm, Cm))[1].swapaxes(0, 1)


def _gated_delta(q: Array, k: Array, v: Array, decay: Array, beta: Array) -> Array:
    def step(S: Array, now: _Inputs) -> _Pair:
        q, k, v, decay, beta = now
        change = beta[:, None] * (v - decay[:, None] * jnp.einsum("bi,bij->bj", k, S))
        S = decay[:, None, None] * S + k[:, :, None] * change[:, None]
        return S, jnp.einsum("bi,bij->bj", q, S)

    start = jnp.zeros((len(k), k.shape[2], v.shape[2]))
    return jax.lax.scan(step, start, _time_first(q, k, v, decay, beta))[1].swapaxes(0, 1)


def jitted(function: Callable[..., Array], *arguments: references.Array) -> Run:
    compiled, placed = jax.jit(function), jax.device_put(arguments)
    return lambda: compiled(*placed).block_until_ready()


def with_gradients(function: Callable[..., Array], *arguments: references.Array) -> Run:
    """The gradients of the sum of the squared results, for every argument."""
    gradient = jax.grad(lambda arrays: jnp.sum(function(*arrays) ** 2))
    compiled, placed = jax.jit(gradient), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(placed))  # type: ignore[no-untyped-call]


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "linear_scan": _linear_scan,
    "linear_scan_rows": _linear_scan_rows,
    "kalman": _kalman,
    "lstm": partial(_lstm, False),
    "norm_lstm": partial(_lstm, True),
    "selective_scan": _selective_scan,
    "gated_delta": _gated_delta,
}
ENTRIES: dict[str, Entry] = {name: partial(jitted, function) for name, function in _FUNCTIONS.items()}
GRADIENTS: dict[str, Entry] = {
    name: partial(with_gradients, function) for name, function in _FUNCTIONS.items()
}
