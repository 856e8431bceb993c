# mypy: allow-untyped-calls
"""A kernel as a custom call of XLA's, with no Python between the two."""

import ctypes
from collections.abc import Sequence
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from einc.calls import Definition
from einc.operations import Operation, operation_of
from einc.options import Options
from einc.runtime.dtypes import NUMPY_TYPES, integer_range
from einc.runtime.identity import digest
from einc.runtime.loading import Library, load
from einc.runtime.signature import Source
from einc.runtime.xla import HANDLER, enlist
from einc.support import xla_handler
from einc.units import Unit

_TARGET = "einc"

# XLA's own conversion would wrap without a word.
_FITTED = """
pub fn fitted(x: [int; N], low: int, high: int) {
    let y[i] = {
        assert(low <= x[i] && x[i] <= high, "an integer does not fit its type; without x64, JAX has 32 bits")
        x[i]
    }
    y
}
"""


def through_xla(
    operation: Operation, results: Sequence[jax.ShapeDtypeStruct], *inputs: jax.Array
) -> list[jax.Array]:
    """The outputs, as `results` describes them."""
    manifest = operation.manifest
    # The kernel's own types do not depend on JAX's setting.
    with jax.enable_x64(True):
        operands = []
        for array, port in zip(inputs, manifest.inputs, strict=True):
            array = _converted(array, NUMPY_TYPES[port.dtype])
            operands.append(array if port.rank else array.astype("f8" if array.dtype.kind == "f" else "i8"))
        made = [
            jax.ShapeDtypeStruct(result.shape, NUMPY_TYPES[port.dtype])
            for result, port in zip(results, manifest.outputs, strict=True)
        ]
        number = int(digest(operation.key)[:15], 16)
        enlist(_handler(), number, operation.code.executable(), operation.threads)
        call = jax.ffi.ffi_call(_TARGET, [*made, _room_for_cotangents(operation, made)])
        *outputs, _ = call(*operands, kernel=np.int64(number))
        return [_converted(output, result.dtype) for output, result in zip(outputs, results, strict=True)]


def _room_for_cotangents(
    operation: Operation, outputs: Sequence[jax.ShapeDtypeStruct]
) -> jax.ShapeDtypeStruct:
    """A buffer that nothing touches, so XLA gives its place, now on huge pages, to what it computes next.

    Faults on the small pages of a cotangent can take longer than both passes. The one byte more keeps XLA
    from putting this where a gradient will be.
    """
    numbers = operation.returned(operation.manifest.result) if operation.is_forward_pass else ()
    length = sum(outputs[number].size * outputs[number].dtype.itemsize for number in numbers)
    return jax.ShapeDtypeStruct((length and length + 1,), np.uint8)


def _converted(array: jax.Array, dtype: np.dtype) -> jax.Array:
    if dtype.kind in "iu" and not np.can_cast(array.dtype, dtype):
        low, high = integer_range(dtype)
        # A u64 past the largest i64 becomes negative.
        low = 0 if array.dtype.kind == "u" else low
        cells = array.astype(np.int64).ravel()
        wanted = [jax.ShapeDtypeStruct(cells.shape, cells.dtype)]
        [cells] = through_xla(_fitted(), wanted, cells, jnp.int64(low), jnp.int64(high))
        array = cells.reshape(array.shape)
    return array.astype(dtype)


@cache
def _fitted() -> Operation:
    kernel = Definition(Unit(Source(_FITTED)), "fitted", Options())
    return operation_of(kernel.bind([np.zeros(1, np.int64), 0, 0], {}).code)


@cache
def _handler() -> Library:
    library = load(xla_handler())
    function = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(library[HANDLER])
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(function), platform="cpu")
    return library
