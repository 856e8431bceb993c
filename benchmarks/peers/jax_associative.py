"""`jax.lax.associative_scan`, for the recurrences that are linear in their state."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array


def _scan(gains: Array, terms: Array, axis: int) -> Array:
    def then(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        return first[0] * second[0], second[0] * first[1] + second[1]

    states: Array = jax.lax.associative_scan(then, (gains, terms), axis=axis)[1]
    return states


def _selective_scan(u: Array, dt: Array, A: Array, Bm: Array, Cm: Array) -> Array:
    h = _scan(jnp.exp(dt[..., None] * A), (dt * u)[..., None] * Bm[:, :, None], axis=1)
    return jnp.sum(h * Cm[:, :, None], axis=3)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "linear_scan": partial(_scan, axis=0),
    "linear_scan_rows": partial(_scan, axis=1),
    "long_filter": lambda x, pole: _scan(jnp.full_like(x, pole), x, axis=0),
    "selective_scan": _selective_scan,
}
