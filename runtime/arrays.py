"""Reads one argument as an array, and converts it to the element type and layout that kernels take."""

import sys
from dataclasses import dataclass

import numpy as np

from einc.runtime.dtypes import NUMPY_TYPES, integer_range, nearest
from einc.runtime.errors import AllocationError, Diagnostic, EincError, Span, error
from einc.runtime.signature import DType

# By NumPy's kind: what such an array is called, and what to do about it.
_REFUSED = {
    "c": ("a complex array", "pass its real and imaginary parts as two arguments"),
    "O": ("an object array", "convert it first, as in `np.asarray(x, dtype=float)`"),
    "M": ("an array of dates", "convert it to numbers first"),
    "m": ("an array of durations", "convert it to numbers first"),
    "V": ("a structured array", "pass each field as an argument"),
    **dict.fromkeys("SUT", ("an array of strings", "convert it to numbers first")),
}
_KIND_NAMES = {"b": "booleans", "i": "integers", "u": "integers", "f": "floats"}
_ACCEPTED_KINDS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf"}


@dataclass(frozen=True)
class Place:
    """An argument or a part of one: its name in messages, and its parameter in the source."""

    name: str
    span: Span | None

    def refusal(self, problem: str, help: str = "", code: str = "type-mismatch") -> EincError:
        return error(Diagnostic(code, f"`{self.name}` {problem}", self.span, help=help))


def refuse_masked(value: object, place: Place) -> None:
    # Nothing is masked until `numpy.ma` has been imported, which takes longer than a first call may.
    masks = sys.modules.get("numpy.ma")
    if masks and isinstance(value, masks.MaskedArray):
        raise place.refusal("is a masked array", "fill the gaps first, as in `x.filled(np.nan)`")


def unmasked(value: object, place: Place) -> np.ndarray:
    """`np.asarray` would drop the mask of what turns into a masked array, as a netCDF variable does."""
    array = np.asanyarray(value)
    refuse_masked(array, place)
    return np.asarray(array)


def real_array(value: object, place: Place, floats_wanted: bool) -> np.ndarray:
    """The value as an array of booleans, integers or floats."""
    try:
        array = unmasked(value, place)
    except EincError:
        raise
    except ValueError:
        raise place.refusal("is not rectangular: its items differ in shape", code="shape-mismatch") from None
    except TypeError:
        raise place.refusal(f"is a `{type(value).__name__}` that cannot be read as an array") from None
    if array.dtype.kind in _KIND_NAMES:
        return array
    if array.dtype.kind == "O" and not isinstance(value, np.ndarray):
        if isinstance(value, int | list | tuple) and all(isinstance(v, int | float) for v in array.flat):
            return _from_huge_integers(array, place, floats_wanted)
        if array.ndim == 0:
            hint = "a function argument must be an einc kernel" if callable(value) else ""
            raise place.refusal(f"is a `{type(value).__name__}`, not a number or an array", hint)
    # Narrow floats that other libraries add to NumPy, such as bfloat16.
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):
        return array.astype(np.float32)
    name, hint = _REFUSED.get(array.dtype.kind, (f"an array of `{array.dtype}`", ""))
    raise place.refusal("is a complex number" if isinstance(value, complex) else f"is {name}", hint)


def _from_huge_integers(array: np.ndarray, place: Place, floats_wanted: bool) -> np.ndarray:
    if not floats_wanted and all(isinstance(item, int) for item in array.flat):
        raise place.refusal("holds an integer that does not fit in 64 bits")
    try:
        return array.astype(np.float64)
    except OverflowError:
        raise place.refusal("holds an integer that does not fit in f64") from None


def check_convertible(given: np.dtype, dtype: DType, place: Place) -> None:
    kind = NUMPY_TYPES[dtype].kind
    if given.kind not in _ACCEPTED_KINDS[kind]:
        raise place.refusal(
            f"must hold {_KIND_NAMES[kind]} ({dtype}), but was given "
            f"{_KIND_NAMES[given.kind]} ({nearest(given)})",
            "convert it first, if that is what you mean",
        )


def converted(array: np.ndarray, dtype: DType, place: Place) -> np.ndarray:
    """The array with that element type, aligned and in C order. It is copied only if it has to be."""
    target = NUMPY_TYPES[dtype]
    if array.dtype == target and array.flags.c_contiguous and array.flags.aligned:
        return array
    check_convertible(array.dtype, dtype, place)
    try:
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            copy = array.astype(target, order="C")
    except (MemoryError, ValueError):
        problem = f"there is no memory for a copy of `{place.name}`, of shape {array.shape}"
        raise AllocationError(Diagnostic("limit", problem, place.span)) from None
    if target.kind in "iu" and array.size and not np.can_cast(array.dtype, target):
        low, high = integer_range(target)
        for extreme in (int(array.min()), int(array.max())):
            if not low <= extreme <= high:
                raise place.refusal(f"holds {extreme}, which does not fit in {dtype} ({low} to {high})")
    return copy
