"""The language's element types as NumPy's."""

from functools import cache

import numpy as np

from einc.runtime.signature import DType

NUMPY_TYPES: dict[DType, np.dtype] = {
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "bool": np.dtype(np.bool_),
}

# By NumPy's kind and item size, the element type that an untyped parameter takes.
_NEAREST: dict[tuple[str, int], DType] = {
    **{(dtype.kind, dtype.itemsize): name for name, dtype in NUMPY_TYPES.items()},
    ("f", 2): "f32",
    ("f", 16): "f64",
    ("u", 2): "i32",
    ("u", 4): "i64",
    ("u", 8): "i64",
}


def nearest(dtype: np.dtype) -> DType:
    """The element type in which values of a real NumPy type are computed."""
    return _NEAREST[dtype.kind, dtype.itemsize]


@cache
def integer_range(dtype: np.dtype) -> tuple[int, int]:
    """The least and the greatest value."""
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)
