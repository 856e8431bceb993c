"""Makes ONNX nodes, each once, in the graph of the outermost loop that its inputs allow."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from einc.compiler.export.tensors import Loop, Value, innermost
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import DType


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(NUMPY_TYPES[dtype])


def held_as(dtype: DType) -> DType:
    """Many operators lack the narrow integers, so inside the model those are 32 bits wide."""
    return "i32" if dtype in ("i8", "u8", "i16") else dtype


class Nodes:
    """`of` gives the tensor of each value. New tensors are named after `hint`."""

    def __init__(self, names: Mapping[Value, str]) -> None:
        self.names, self.hint = names, ""
        self.of: dict[Value, str] = {}
        self.lists: dict[Loop | None, list[NodeProto]] = defaultdict(list)
        self.initialisers: list[TensorProto] = []
        self._loops: dict[str, Loop | None] = {}
        self._tries: Counter[str] = Counter()
        self._made: dict[tuple[object, ...], str] = {}

    def fresh(self, wanted: str, loop: Loop | None = None) -> str:
        name = wanted
        while name in self._loops:
            self._tries[wanted] += 1
            name = f"{wanted}_{self._tries[wanted] + 1}"
        self._loops[name] = loop
        return name

    def initialise(self, name: str, array: NDArray[Any]) -> None:
        self.initialisers.append(numpy_helper.from_array(array, name))

    def add(self, op: str, *inputs: str, loop: Loop | None = None, **attributes: Any) -> str:
        """A node that is given a `loop` stands in that, and is made anew."""
        key = op, inputs, repr(attributes)
        if loop:
            return self.add_several(op, inputs, 1, loop, **attributes)[0]
        if key not in self._made:
            home = innermost(self._loops[name] for name in inputs)
            (self._made[key],) = self.add_several(op, inputs, 1, home, **attributes)
        return self._made[key]

    def add_several(
        self, op: str, inputs: Sequence[str], count: int, loop: Loop | None, **attributes: Any
    ) -> list[str]:
        outputs = [self.fresh(f"{self.hint}/{op}" if self.hint else op, loop) for _ in range(count)]
        self.lists[loop].append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def _constant(self, array: NDArray[Any]) -> str:
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._made:
            self._made[key] = self.fresh(f"{array.dtype} {array.tolist()}")
            self.initialise(self._made[key], array)
        return self._made[key]

    def number(self, value: float, dtype: DType = "i64") -> str:
        return self._constant(np.array(value, NUMPY_TYPES[held_as(dtype)]))

    def integers(self, *values: int) -> str:
        return self._constant(np.array(values, np.int64))

    def vector(self, scalars: Sequence[str]) -> str:
        parts = [self.add("Unsqueeze", scalar, self.integers(0)) for scalar in scalars]
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=0)

    def length(self, tensor: str, axis: int) -> str:
        return self.add("Gather", self.add("Shape", tensor), self.number(axis))

    def recast(self, tensor: str, source: DType, destination: DType) -> str:
        return tensor if source == destination else self.add("Cast", tensor, to=element_type(destination))

    def where(self, condition: str, then: str, otherwise: str, dtype: DType) -> str:
        if dtype != "bool":
            return self.add("Where", condition, then, otherwise)
        return self.add(
            "Or", self.add("And", condition, then), self.add("And", self.add("Not", condition), otherwise)
        )

    def padded(self, tensor: str, rank: int, axis: int, count: str, fill: str) -> str:
        """With `count` slices in front. onnxruntime's optimiser misreads a `Pad` that names its axes."""
        pads = [count if place == axis else self.number(0) for place in range(2 * rank)]
        return self.add("Pad", tensor, self.vector(pads), fill)
