"""NumPy's arrays as JAX holds them: unless told otherwise, in 32 bits at most."""

import jax
import numpy as np

from einc.runtime.arrays import Place, converted
from einc.runtime.dtypes import NUMPY_TYPES, nearest
from einc.runtime.signature import DType


def held_type(dtype: DType) -> np.dtype:
    return np.dtype(jax.dtypes.canonicalize_dtype(NUMPY_TYPES[dtype]))


def from_numpy(array: np.ndarray, place: Place) -> jax.Array:
    # JAX would wrap a larger integer without a word.
    fitted = converted(array, nearest(held_type(nearest(array.dtype))), place)
    placed: jax.Array = jax.device_put(fitted, jax.devices("cpu")[0])
    return placed
