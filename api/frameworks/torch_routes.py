"""Routes for calls on tensors: a call like an earlier one goes to the operator with nothing bound again."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from einc.calls import Call
from einc.frameworks.precision import narrow_type
from einc.frameworks.tensors import operand, result_of, scalar
from einc.frameworks.torch_operator import TORCH_TYPES, Operand
from einc.operations import operation_of
from einc.runtime.dtypes import NUMPY_TYPES, integer_range
from einc.runtime.signature import ArrayKind, DType

# The operand for a value, or None if the value is not like the one that the step was made for.
_Step: TypeAlias = Callable[[Any], Operand | None]

_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def route(
    given: Mapping[str, object], call: Call
) -> Callable[[tuple[object, ...]], tuple[Any] | None] | None:
    """A function of a call's values that gives `(result,)`, or None if they are of other kinds.

    Only calls on tensors, Python's numbers, strings and None have one.
    """
    kinds = dict(call.code.signature.arguments)
    numbers = {name: number for number, (name, _) in enumerate(call.code.signature.inputs())}
    steps: list[tuple[int, int, _Step]] = []
    constants: list[tuple[int, object]] = []
    for position, (name, value) in enumerate(given.items()):
        kind = kinds.get(name)
        if isinstance(kind, ArrayKind) and (step := _step(value, kind.dtype)):
            steps.append((position, numbers[name], step))
        elif not isinstance(kind, ArrayKind) and type(value) in (type(None), str, bool, int):
            constants.append((position, value))
        else:
            return None
    defaults = [(number, call.inputs[number]) for name, number in numbers.items() if name not in given]
    operation, narrow = operation_of(call.code), narrow_type(call)
    input_count, value_count = len(call.inputs), len(given)

    def follow(values: tuple[object, ...]) -> tuple[Any] | None:
        if len(values) != value_count:
            return None
        for position, constant in constants:
            if type(values[position]) is not type(constant) or values[position] != constant:
                return None
        inputs: list[Operand] = [0] * input_count
        for position, number, step in steps:
            if (found := step(values[position])) is None:
                return None
            inputs[number] = found
        for number, argument in defaults:
            inputs[number] = operand(argument)
        return (result_of(operation, inputs, narrow),)

    return follow


def _step(value: Any, dtype: DType) -> _Step | None:
    of_class, wanted = type(value), TORCH_TYPES[dtype]
    if of_class in _PLAIN_TENSORS:
        return _tensor_step(value, wanted)
    if of_class is float or (of_class is bool and dtype == "bool"):
        convert = (lambda x: scalar(x, torch.float64).to(wanted)) if of_class is float else int
        return lambda x: convert(x) if type(x) is of_class else None
    if of_class is int and not wanted.is_floating_point:
        low, high = integer_range(NUMPY_TYPES[dtype])
        return lambda x: x if type(x) is int and low <= x <= high else None
    return None


def _tensor_step(example: torch.Tensor, wanted: torch.dtype) -> _Step:
    given, rank, device = example.dtype, example.ndim, example.device
    converts = wanted.is_floating_point and wanted != given

    def step(x: Any) -> Operand | None:
        if type(x) not in _PLAIN_TENSORS or x.dtype is not given or x.ndim != rank or x.device != device:
            return None
        if x.layout is not torch.strided or x.is_nested:
            return None
        tensor: torch.Tensor = (x.to(wanted) if converts else x).contiguous()
        return tensor

    return step
