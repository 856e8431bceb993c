"""Turns the arguments of a call into the signature that they select and the arrays that the code reads."""

import contextlib
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from einc.runtime.arrays import Place, check_convertible, converted, real_array, refuse_masked, unmasked
from einc.runtime.dtypes import NUMPY_TYPES, nearest
from einc.runtime.foreign import Foreign, Input, cells
from einc.runtime.signature import (
    ArrayKind,
    ConstantKind,
    Declaration,
    DType,
    FunctionKind,
    Kind,
    ListKind,
    Parameter,
    Signature,
    TupleKind,
)

MAX_NESTING = 64

# Replaces an object that only the layers above know (a tensor, a kernel) by a `Foreign` or a `FunctionKind`.
Adapter: TypeAlias = Callable[[object, Place], object]


@dataclass(frozen=True)
class Arguments:
    """`inputs` and `places` hold one item for each `ArrayKind` of the signature, depth first."""

    signature: Signature
    inputs: tuple[Input, ...]
    places: tuple[Place, ...]


@dataclass(frozen=True)
class _Numbers:
    """A run-time value that waits for `float` to be settled. An empty list has no type of its own."""

    array: Input
    parameter: Parameter
    place: Place
    weak: bool
    typeless: bool

    def float_vote(self) -> bool | None:
        """Whether it is content with f32, or None if it is no `float` array."""
        is_float = self.array.dtype.kind == "f"
        counts = self.parameter.dtype == "float" or (self.parameter.dtype is None and is_float)
        if not counts or self.array.ndim == 0 or self.typeless:
            return None
        return is_float and self.array.dtype.itemsize <= 4


@dataclass(frozen=True)
class _Group:
    make: type[TupleKind] | type[ListKind]
    items: tuple["_Draft", ...]


_Draft: TypeAlias = _Numbers | _Group | ConstantKind | FunctionKind


def convert(declaration: Declaration, given: Mapping[str, object], adapt: Adapter) -> Arguments:
    reader = _Reader(adapt)
    drafts = {}
    for parameter in declaration.parameters:
        value = given.get(parameter.name, float_default(parameter))
        # Leaving out a parameter that defaults to `none` and passing None share one compilation.
        if value is not None or (parameter.name in given and parameter.default != "none"):
            drafts[parameter.name] = reader.read(value, parameter, Place(parameter.name, parameter.span))
    votes = {numbers.float_vote() for numbers in reader.numbers} - {None}
    float_type: Literal["f32", "f64"] = "f32" if votes == {True} else "f64"
    inputs: list[Input] = []
    kinds = tuple((name, _settle(draft, float_type, inputs)) for name, draft in drafts.items())
    places = tuple(numbers.place for numbers in reader.numbers)
    return Arguments(Signature(declaration.name, kinds, float_type), tuple(inputs), places)


def float_default(parameter: Parameter) -> float | None:
    """The default of a float scalar, if it is a plain number.

    It is passed like any argument, so that one compilation serves the calls with and without it.
    """
    is_scalar = parameter.fixed_rank and parameter.rank == 0 and not parameter.const
    # Python would read a word such as `inf` too, but the program may have given it another meaning.
    is_number = parameter.default and parameter.default[-1].isdigit()
    if is_scalar and is_number and parameter.dtype in ("float", "f32", "f64"):
        with contextlib.suppress(ValueError):
            return float(str(parameter.default))
    return None


def added_input(value: object, dtype: DType, place: Place, adapt: Adapter) -> Input:
    """For an input whose element type is settled already, such as a cotangent or a stream's next chunk."""
    adapted = _adapted(value, place, adapt)
    if isinstance(adapted, Foreign):
        return _as_input(adapted, dtype, place)
    array = real_array(_with_cells(adapted, place), place, floats_wanted=dtype in ("f32", "f64"))
    return _as_input(array, dtype, place, _is_typeless(adapted, array))


def _as_input(array: Input, dtype: DType, place: Place, typeless: bool = False) -> Input:
    """What a call holds for an input of that element type."""
    if typeless:
        return np.empty(array.shape, NUMPY_TYPES[dtype])
    if isinstance(array, Foreign):
        check_convertible(array.dtype, dtype, place)
        return array
    return converted(array, dtype, place)


def _settle(draft: _Draft, float_type: Literal["f32", "f64"], inputs: list[Input]) -> Kind:
    match draft:
        case _Group(make, items):
            return make(tuple(_settle(item, float_type, inputs) for item in items))
        case _Numbers(array, parameter, place, weak, typeless):
            declared = parameter.dtype or ("float" if typeless else nearest(array.dtype))
            dtype = float_type if declared == "float" else declared
            inputs.append(_as_input(array, dtype, place, typeless))
            return ArrayKind(dtype, array.ndim, weak and parameter.dtype is None)
        case _:
            return draft


class _Reader:
    def __init__(self, adapt: Adapter) -> None:
        self.adapt = adapt
        self.numbers: list[_Numbers] = []

    def read(self, value: object, parameter: Parameter, place: Place) -> _Draft:
        return self.draft(_adapted(value, place, self.adapt), parameter, place)

    def draft(self, value: object, parameter: Parameter, place: Place) -> _Draft:
        if value is None:
            return ConstantKind(None)
        if parameter.fields:
            return self.typed_tuple(value, parameter, place)
        if parameter.dtype is None:
            if isinstance(value, str):
                return ConstantKind(str.__str__(value))
            if isinstance(value, FunctionKind):
                return value
            if isinstance(value, tuple):
                items = (self.draft(v, parameter, _part(place, f".{n}")) for n, v in enumerate(value))
                return _Group(TupleKind, tuple(items))
            if isinstance(value, list) and (parameter.const or _holds_compile_time_values(value)):
                items = (self.draft(v, parameter, _part(place, f"[{n}]")) for n, v in enumerate(value))
                return _Group(ListKind, tuple(items))
        elif _holds_compile_time_values(value):
            raise place.refusal(
                f"must be `{parameter.type_text}`, but was given something other than numbers"
            )
        return self.numeric(value, parameter, place)

    def typed_tuple(self, value: object, parameter: Parameter, place: Place) -> _Draft:
        if not isinstance(value, tuple) or len(value) != len(parameter.fields):
            raise place.refusal(f"must be a tuple of {len(parameter.fields)} values")
        items = (
            self.draft(item, replace(field, const=parameter.const), _part(place, f".{n}"))
            for n, (item, field) in enumerate(zip(value, parameter.fields, strict=True))
        )
        return _Group(TupleKind, tuple(items))

    def numeric(self, value: object, parameter: Parameter, place: Place) -> _Draft:
        if isinstance(value, Foreign) and not parameter.const:
            self.numbers.append(_Numbers(value, parameter, place, value.weak, typeless=False))
            return self.numbers[-1]
        floats_wanted = parameter.dtype in ("float", "f32", "f64")
        array = real_array(_with_cells(value, place), place, floats_wanted)
        typeless = _is_typeless(value, array)
        if parameter.const:
            declared = parameter.dtype or nearest(array.dtype)
            dtype = "f64" if declared == "float" else declared
            return _constant((array if typeless else converted(array, dtype, place)).tolist())
        weak = isinstance(value, int | float) and not isinstance(value, np.generic)
        self.numbers.append(_Numbers(array, parameter, place, weak, typeless))
        return self.numbers[-1]


def _adapted(value: object, place: Place, adapt: Adapter, depth: int = 0) -> object:
    """The value with all that is foreign adapted, at any depth."""
    value = list(value) if isinstance(value, deque) else value
    if not isinstance(value, list | tuple):
        refuse_masked(value, place)
        return adapt(value, place)
    if depth == MAX_NESTING:
        raise place.refusal(f"is nested more than {MAX_NESTING} deep", code="limit")
    if _only_numbers(value):
        return value
    items = [_adapted(item, place, adapt, depth + 1) for item in value]
    return items if isinstance(value, list) else tuple(items)


def _is_typeless(value: object, array: np.ndarray) -> bool:
    return array.size == 0 and isinstance(value, list | tuple | range)


def _with_cells(value: object, place: Place) -> object:
    if isinstance(value, list | tuple) and not _only_numbers(value):
        items = (_with_cells(item, place) for item in value)
        return [unmasked(item, place) if hasattr(item, "__array__") else item for item in items]
    return cells(value, place) if isinstance(value, Foreign) else value


def _constant(value: Any) -> _Draft:
    if isinstance(value, list):
        return _Group(ListKind, tuple(map(_constant, value)))
    return ConstantKind(value)


def _part(place: Place, suffix: str) -> Place:
    return Place(place.name + suffix, place.span)


def _only_numbers(items: list[object] | tuple[object, ...]) -> bool:
    return set(map(type, items)) <= {bool, int, float}


def _holds_compile_time_values(value: object) -> bool:
    if isinstance(value, list | tuple):
        return not _only_numbers(value) and any(map(_holds_compile_time_values, value))
    return value is None or isinstance(value, str | FunctionKind)
