"""Arrays that another library holds: tensors, traced values, arrays on a device or not yet computed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from einc.runtime.arrays import Place


@dataclass(frozen=True)
class Foreign:
    """What selects a compilation is known of it, but its cells are left alone.

    `dtype` is a real type of NumPy's that holds its values. Whoever runs the call converts it to the type in
    the signature. `read` gives the cells or refuses, for the rare uses that need them: a `const` parameter,
    or an item of a list.
    """

    value: Any
    dtype: np.dtype
    shape: tuple[int, ...]
    read: Callable[[Any, Place], np.ndarray]
    weak: bool = False
    on_gpu: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)


Input: TypeAlias = np.ndarray | Foreign


def cells(array: Input, place: Place) -> np.ndarray:
    return array.read(array.value, place) if isinstance(array, Foreign) else array
