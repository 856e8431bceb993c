"""The tensor program's operators in `keras.ops`. Keras computes in 32 bits.

TensorFlow gives a size that it has not settled as a tensor, and JAX needs each as a number. So what is done
with sizes must work on both.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from einc.compiler.export.model import unsupported
from einc.compiler.export.python_expressions import Dialect, signed
from einc.compiler.export.python_functions import BUILT_IN
from einc.compiler.export.python_text import Binding, Code, listed, literal, tupled
from einc.compiler.export.tensors import Value
from einc.compiler.ir.operators import is_float
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import DType

_HELPERS = {
    "nonempty": '''\
def nonempty(x, axis, fill):
    """`x`, or one slice of `fill` if it has none along `axis`."""
    if x.shape[axis] != 0:
        return x
    return ops.full((*ops.shape(x)[:axis], 1, *ops.shape(x)[axis + 1 :]), fill, x.dtype)''',
    "is_zero": '''\
def is_zero(size):
    """A size that TensorFlow has not settled is a tensor, and is taken not to be."""
    return not ops.is_tensor(size) and size == 0''',
    "larger": '''\
def larger(a, b):
    """Of two sizes. One that TensorFlow has not settled is a tensor."""
    return ops.maximum(a, b) if ops.is_tensor(a) or ops.is_tensor(b) else max(a, b)''',
    "smaller": '''\
def smaller(a, b):
    """Of two sizes. One that TensorFlow has not settled is a tensor."""
    return ops.minimum(a, b) if ops.is_tensor(a) or ops.is_tensor(b) else min(a, b)''',
    "choose": '''\
def choose(test, a, b):
    """By a test of sizes. One that TensorFlow has not settled is a tensor."""
    return ops.where(test, a, b) if ops.is_tensor(test) else a if test else b''',
    "take": '''\
def take(x, positions, axis):
    """From an empty axis, JAX would give the wrong shape."""
    return ops.take(nonempty(x, axis, 0), positions, axis)''',
    "gather": '''\
def gather(x, first, *others):
    """`x[first, ...]`, where the subscripts are tensors of positions."""
    shape, axes = ops.shape(x), 1 + len(others)
    for length, positions in zip(shape[1:], others):
        first = first * length + positions
    return take(ops.reshape(x, (math.prod(shape[:axes]), *shape[axes:])), first, 0)''',
    "logaddexp": '''\
def logaddexp(a, b):
    """Where both are -inf, the gradient is 0 and not NaN."""
    both = (a == -math.inf) & (b == -math.inf)
    return ops.where(both, -math.inf, ops.logaddexp(ops.where(both, 0.0, a), ops.where(both, 0.0, b)))''',
    "maximum": '''\
def maximum(a, b):
    """The first of a tie gets the whole gradient."""
    return ops.where((a >= b) | ops.isnan(a), a, b)''',
    "minimum": '''\
def minimum(a, b):
    """The first of a tie gets the whole gradient."""
    return ops.where((a <= b) | ops.isnan(a), a, b)''',
    "position": '''\
def position(search, x, axis):
    """What `search` finds along an axis, unless there is a NaN."""
    missing = ops.isnan(x)
    first = ops.argmax(ops.cast(missing, "int32"), axis)
    return ops.where(ops.any(missing, axis), first, search(x, axis))''',
    "best": '''\
def best(search, x, axis):
    """The value at `position`, so that the first of a tie gets the whole gradient."""
    found = ops.expand_dims(position(search, x, axis), axis)
    return ops.squeeze(ops.take_along_axis(x, found, axis), axis)''',
    "pack": '''\
def pack(parts, axes):
    """An RNN takes one tensor and gives one. The parts share their first `axes`, and lie end to end."""
    flat = [ops.reshape(x, (*ops.shape(x)[:axes], math.prod(ops.shape(x)[axes:]))) for x in parts]
    return ops.concatenate(flat, axis=-1)''',
    "unpack": '''\
def unpack(packed, *shapes):
    """The parts of what `pack` gave, each with one of `shapes` as its last axes."""
    parts, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        parts.append(ops.reshape(packed[..., start:stop], (*ops.shape(packed)[:-1], *shape)))
        start = stop
    return parts''',
}
RESERVED = (*BUILT_IN, *_HELPERS, "keras", "ops", "mask", "training", "kwargs")

_WIDE, _NARROW = np.iinfo(np.int64), np.iinfo(np.int32)
_EXTREMES = {"max": "maximum", "min": "minimum"}
_ON_SIZES = {"max": "larger", "min": "smaller", "where": "choose"}
_RENAMED = {**_EXTREMES, "atan2": "arctan2", "shl": "left_shift", "shr": "right_shift"}


def type_name(dtype: DType) -> str:
    return (
        "self.compute_dtype"
        if is_float(dtype)
        else f'"{NUMPY_TYPES["i32" if dtype == "i64" else dtype].name}"'
    )


class Keras(Dialect):
    helpers = _HELPERS

    def constant(self, value: Value) -> Code:
        number = value.literal or 0
        if value.dtype != "i64" or _NARROW.min <= number <= _NARROW.max:
            return super().constant(value)
        # Only a `min` or `max` of no terms gives these.
        if number in (_WIDE.min, _WIDE.max):
            return literal(_NARROW.min if number < 0 else _NARROW.max)
        message = "this needs integers of 64 bits, and those of Keras have 32"
        raise unsupported(message, value.span, "export to `onnx` or `torch`; random numbers need one of them")

    def from_number(self, number: Code, dtype: DType) -> Code:
        return Code(f"ops.convert_to_tensor({number}, {type_name(dtype)})")

    def from_argument(self, number_or_tensor: Code, dtype: DType) -> Code:
        return self.from_number(number_or_tensor, dtype)

    def filled(self, shape: Sequence[str], number: Code, dtype: DType) -> Code:
        if number.text in ("0", "0.0", "False"):
            return Code(f"ops.zeros({tupled(shape)}, {type_name(dtype)})")
        return Code(f"ops.full({tupled(shape)}, {number}, {type_name(dtype)})")

    def unstacked(self, sequence: Code, axis: int) -> str:
        return f"ops.unstack({sequence}, axis={axis})"

    def stacked(self, rows: str, axis: int) -> str:
        return f"ops.stack({rows}, axis={axis})"

    def length(self, tensor: Code, axis: int) -> Code:
        return Code(f"ops.shape({tensor})[{axis}]", is_number=True)

    def on_numbers(self, value: Value, operands: Sequence[Code]) -> Code | None:
        match value.op, operands:
            case "min" | "max" | "where", _:
                return replace(self.helper(_ON_SIZES[value.op], *operands), is_number=True)
            case "abs", [a]:
                return Code(f"abs({a})", is_number=True)
            case "not", [a]:
                return Code(f"{a.within(Binding.BIT_XOR)} ^ True", Binding.BIT_XOR, is_number=True)
            case "and" | "or", _:
                return signed(value.op, operands)
            case "cast", [a] if is_float(value.dtype):
                return Code(f"ops.cast({a}, {type_name(value.dtype)})")
        return None

    def has_sign(self, value: Value) -> bool:
        """Those of TensorFlow have the fewest."""
        has_a_vector = value.op == "matmul" and any(operand.rank < 2 for operand in value.operands)
        return (
            super().has_sign(value) and not has_a_vector and value.op not in ("take", "gather", "shl", "shr")
        )

    def call(self, value: Value, operands: Sequence[Code]) -> Code:
        first, detail = operands[0], value.detail
        match value.op:
            case "cast":
                is_same = type_name(value.dtype) == type_name(value.operands[0].dtype)
                return first if is_same else Code(f"ops.cast({first}, {type_name(value.dtype)})")
            case "arange":
                return Code(f'ops.arange({listed(map(self.number, operands))}, dtype="int32")')
            case "expand":
                return Code(f"ops.broadcast_to({first}, {tupled([self.number(n) for n in operands[1:]])})")
            case "transpose":
                return Code(
                    f"ops.transpose({first}, {detail})" if value.rank > 2 else f"ops.transpose({first})"
                )
            case "concat":
                return Code(f"ops.concatenate([{listed(operands)}], axis={detail[0]})")
            case "nonempty":
                return self.helper("nonempty", first, detail[0], operands[1])
            case "reduce" if detail[0] in ("argmax", "argmin") and is_float(value.operands[0].dtype):
                return self.helper("position", f"ops.{detail[0]}", first, detail[1])
            case "reduce" if detail[0] in _EXTREMES and is_float(value.dtype):
                return self.helper("best", f"ops.arg{detail[0]}", first, detail[1])
            case "reduce":
                return Code(f"ops.{detail[0]}({first}, axis={detail[1]})")
            case "einsum":
                return Code(f'ops.einsum("{detail[0]}", {listed(operands)})')
            case "min" | "max" if is_float(value.dtype):
                return self.helper(_EXTREMES[value.op], *operands)
            case "logaddexp":
                return self.helper("logaddexp", *(self.tensor(each, value.dtype) for each in operands))
            case "take":
                return self.helper("take", *operands, detail[0])
            case "gather":
                return self.helper("gather", *operands)
        return Code(f"ops.{_RENAMED.get(value.op, value.op)}({listed(operands)})")
