"""What is known about each scalar operator: the types it takes, and its meaning as a NumPy function."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import DType


@dataclass(frozen=True)
class Operator:
    """`cost` is roughly the number of vector instructions. A `predicate` gives bool."""

    arity: int
    takes: Literal["float", "integer", "number", "bool", "any"]
    meaning: Callable[..., Any]
    cost: int = 1
    predicate: bool = False


def is_float(dtype: DType) -> bool:
    return dtype in ("f32", "f64")


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type or of bool."""
    if dtype == "bool":
        return 0, 1
    limits = np.iinfo(NUMPY_TYPES[dtype])
    return int(limits.min), int(limits.max)


def _quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def _power(a: Any, b: Any) -> Any:
    if isinstance(a, np.integer):
        return np.uint64(pow(int(a), max(int(b), 0), 2**64)).astype(type(a))
    # NumPy takes a square root here, which differs from C's `pow` at -0.0 and -inf.
    return np.abs(a) ** b if b == 0.5 and a in (0, -np.inf) else np.power(a, b)


def _shift_left(a: Any, b: Any) -> Any:
    return a << b if 0 <= b < 8 * a.itemsize else 0


def _shift_right(a: Any, b: Any) -> Any:
    return a >> b if 0 <= b < 8 * a.itemsize else -int(a < 0)


def _lgamma(x: Any) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0.0, -np.float64(x)))


# No operator fails: integer division by zero gives 0 here, and the front end puts a check before it.
OPERATORS: dict[str, Operator] = {
    "add": Operator(2, "number", np.add),
    "sub": Operator(2, "number", np.subtract),
    "mul": Operator(2, "number", np.multiply),
    "div": Operator(2, "float", np.divide, 6),
    "quot": Operator(2, "integer", _quotient, 40),
    "rem": Operator(2, "number", np.fmod, 40),
    "mod": Operator(2, "number", lambda a, b: np.fmod(a, b) + (np.abs(b) if np.fmod(a, b) < 0 else 0), 40),
    "pow": Operator(2, "number", _power, 60),
    "neg": Operator(1, "number", np.negative),
    "abs": Operator(1, "number", np.abs),
    "sign": Operator(1, "number", np.sign, 3),
    "min": Operator(2, "number", np.minimum, 2),
    "max": Operator(2, "number", np.maximum, 2),
    "lt": Operator(2, "number", np.less, predicate=True),
    "le": Operator(2, "number", np.less_equal, predicate=True),
    "eq": Operator(2, "any", np.equal, predicate=True),
    "ne": Operator(2, "any", np.not_equal, predicate=True),
    "not": Operator(1, "bool", np.logical_not, predicate=True),
    "isnan": Operator(1, "float", np.isnan, predicate=True),
    "isinf": Operator(1, "float", np.isinf, 2, predicate=True),
    "bitand": Operator(2, "integer", np.bitwise_and),
    "bitor": Operator(2, "integer", np.bitwise_or),
    "bitxor": Operator(2, "integer", np.bitwise_xor),
    "shl": Operator(2, "integer", _shift_left),
    "shr": Operator(2, "integer", _shift_right),
    "floor": Operator(1, "float", np.floor),
    "ceil": Operator(1, "float", np.ceil),
    "trunc": Operator(1, "float", np.trunc),
    "round": Operator(1, "float", np.rint),
    "sqrt": Operator(1, "float", np.sqrt, 8),
    "exp": Operator(1, "float", np.exp, 12),
    "expm1": Operator(1, "float", np.expm1, 16),
    "log": Operator(1, "float", np.log, 20),
    "log1p": Operator(1, "float", np.log1p, 28),
    "log2": Operator(1, "float", np.log2, 20),
    "sin": Operator(1, "float", np.sin, 30),
    "cos": Operator(1, "float", np.cos, 30),
    "tan": Operator(1, "float", np.tan, 40),
    "atan2": Operator(2, "float", np.arctan2, 100),
    "tanh": Operator(1, "float", np.tanh, 20),
    "erf": Operator(1, "float", math.erf, 30),
    "lgamma": Operator(1, "float", _lgamma, 200),
    "sigmoid": Operator(1, "float", _sigmoid, 18),
    "softplus": Operator(1, "float", lambda x: np.logaddexp(0.0, np.float64(x)), 40),
    "logaddexp": Operator(2, "float", np.logaddexp, 44),
}


def convert(value: Any, dtype: DType) -> Any:
    """`cast`: integers wrap; a float truncates and saturates, and NaN gives 0; bool is `!= 0`."""
    target = NUMPY_TYPES[dtype].type
    with np.errstate(all="ignore"):
        if is_float(dtype) or dtype == "bool":
            return target(value)
        if isinstance(value, float | np.floating):
            limits = np.iinfo(target)
            return target(0 if math.isnan(value) else int(max(limits.min, min(float(value), limits.max))))
        return np.uint64(int(value) % 2**64).astype(target)


def apply(name: str, operands: tuple[Any, ...], dtype: DType) -> Any:
    """The value of an `Op` whose operands are NumPy scalars."""
    with np.errstate(all="ignore"):
        return convert(operands[0] if name == "cast" else OPERATORS[name].meaning(*operands), dtype)
