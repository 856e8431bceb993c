"""The words that the language gives a meaning: types and built-ins."""

import math
from typing import Literal, get_args

from einc.runtime.signature import DType

ELEMENT_TYPES: dict[str, DType | Literal["float"]] = {
    **{dtype: dtype for dtype in get_args(DType)},
    "int": "i64",
    "float": "float",
}

CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}

_ONE_ARGUMENT = (
    "exp expm1 log ln log1p log2 sqrt rsqrt sin cos tan tanh erf lgamma sigmoid softplus "
    "abs sign floor ceil round isnan isinf len shape typeof"
)
_TWO_ARGUMENTS = "atan2 logaddexp div mod bitand bitor bitxor shl shr"

# The fewest and the most arguments.
FUNCTIONS: dict[str, tuple[int, float]] = {
    **dict.fromkeys(_ONE_ARGUMENT.split(), (1, 1)),
    **dict.fromkeys(_TWO_ARGUMENTS.split(), (2, 2)),
    "clamp": (3, 3),
    "min": (2, math.inf),
    "max": (2, math.inf),
    "uniform": (1, math.inf),
    "normal": (1, math.inf),
    "assert": (1, 2),
    "print": (0, math.inf),
}

BUILTINS = (*CONSTANTS, *FUNCTIONS)
