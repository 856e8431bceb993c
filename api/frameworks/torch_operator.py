# mypy: allow-untyped-calls
"""The one operator, `einc::call`, through which every kernel runs on tensors, and its derivatives.

An input is a tensor or, since it may set a size, one of Python's integers.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.autograd import forward_ad

from einc.frameworks.cuda_tensors import on_device
from einc.frameworks.torch_threads import outputs_among_tensors
from einc.operations import Operation, operation_named, output_types, tangent_outputs
from einc.runtime.abi import Port
from einc.runtime.arrays import Place, converted
from einc.runtime.cuda.calls import CudaExecutable
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import Diagnostic, error
from einc.runtime.signature import DType
from einc.runtime.transforms import Batched, Tangent

Operand: TypeAlias = torch.Tensor | int

TORCH_TYPES: dict[DType, torch.dtype] = {name: vars(torch)[each.name] for name, each in NUMPY_TYPES.items()}

_LIBRARY = torch.library.Library("einc", "DEF")
# Where `tensors` has None, the input is the next of `integers`.
_LIBRARY.define(
    "call(str key, Tensor?[] tensors, SymInt[] integers) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,)
)
_CALL = torch.ops.einc.call.default


def applied(operation: Operation, inputs: Sequence[Operand]) -> tuple[Any, Sequence[torch.Tensor]]:
    """The structure of the result, and the outputs that it refers to."""
    needs = (
        [isinstance(x, torch.Tensor) and x.requires_grad for x in inputs] if torch.is_grad_enabled() else []
    )
    running = operation.keeping(_true_positions(needs))
    if torch._C._are_functorch_transforms_active():
        outputs = _Transformable.apply(running, *inputs)
    elif any(needs) or forward_ad._current_level >= 0:
        outputs = _Differentiable.apply(running, *inputs)
    else:
        outputs = _untracked(running, inputs)
    result = running.manifest.result
    return (result if running is operation else running.plain_result(result)), outputs


def _true_positions(flags: Sequence[bool]) -> tuple[int, ...]:
    return tuple([number for number, flag in enumerate(flags) if flag])


def _untracked(operation: Operation, inputs: Sequence[Operand]) -> tuple[torch.Tensor, ...]:
    tensors = [x if isinstance(x, torch.Tensor) else None for x in inputs]
    integers = [x for x in inputs if not isinstance(x, torch.Tensor)]
    with torch._C._AutoDispatchBelowAutograd():
        return tuple(_CALL(operation.key, tensors, integers))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: Operation, *inputs: Operand) -> tuple[torch.Tensor, ...]:
        outputs = _untracked(operation, inputs)
        _remember(ctx, operation, inputs, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        operation: Operation = ctx.operation
        inputs, kept = _remembered(ctx)
        positions = operation.own(range(1, len(ctx.needs_input_grad)))
        wanted = _true_positions([ctx.needs_input_grad[position] for position in positions])
        seeds = {number: cotangents[number] for number in ctx.floats if cotangents[number] is not None}
        gradients: list[torch.Tensor | None] = [None] * len(ctx.needs_input_grad)
        if wanted and seeds:
            pullback, operands, wrt = operation.pullback(wanted, inputs, kept, seeds)
            for number, gradient in zip(wrt, applied(pullback, operands)[1], strict=False):
                gradients[positions[number]] = gradient if number in wanted else None
        return tuple(gradients)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        operation: Operation = ctx.operation
        given = {number: each for number, each in enumerate(operation.own(tangents)) if each is not None}
        found = {}
        if given:
            tangent = operation.plain.then(Tangent(tuple(given)))
            result, outputs = applied(tangent, [*_remembered(ctx)[0], *given.values()])
            found = {value: outputs[number] for value, number in tangent_outputs(result).items()}
        return tuple(found.get(number) for number in range(len(operation.manifest.outputs)))


class _Transformable(_Differentiable):
    """The form that `torch.func` needs. A call of it takes twice as long."""

    @staticmethod
    def forward(operation: Operation, *inputs: Operand) -> tuple[torch.Tensor, ...]:  # type: ignore[override]
        return _untracked(operation, inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        _remember(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def vmap(_: object, axes: tuple[int | None, ...], operation: Operation, *inputs: Operand) -> Any:
        outputs = applied(operation.then(Batched(axes[1:])), inputs)[1][: len(operation.manifest.outputs)]
        return tuple(outputs), (0,) * len(outputs)


def _remember(
    ctx: Any, operation: Operation, inputs: Sequence[Operand], outputs: Sequence[torch.Tensor]
) -> None:
    result = operation.manifest.result
    returned = operation.returned(result)
    ctx.operation = operation
    ctx.floats = [n for n, output in enumerate(outputs) if n in returned and output.is_floating_point()]
    ctx.mark_non_differentiable(*(output for n, output in enumerate(outputs) if n not in ctx.floats))
    ctx.set_materialize_grads(False)
    own = operation.own(inputs)
    ctx.integers = [None if isinstance(x, torch.Tensor) else x for x in own]
    tensors = [x if isinstance(x, torch.Tensor) else None for x in own]
    ctx.save_for_backward(*tensors, *(outputs[number] for number in operation.kept(result)))
    ctx.save_for_forward(*tensors)


def _remembered(ctx: Any) -> tuple[list[Any], list[Any]]:
    """The inputs of the plain operation, and what the forward pass kept."""
    saved, count = ctx.saved_tensors, len(ctx.integers)
    inputs = [n if x is None else x for x, n in zip(saved[:count], ctx.integers, strict=True)]
    return inputs, list(saved[count:])


def _operands(
    key: str, tensors: Sequence[torch.Tensor | None], integers: Sequence[int]
) -> tuple[Operation, list[Operand]]:
    operation, rest = operation_named(key), iter(integers)
    if not operation:
        hint = "a graph that calls a kernel runs only in the process that traced it; see `einc export`"
        raise error(Diagnostic("unsupported", f"this process has no kernel `{key}`", help=hint))
    return operation, [next(rest) if tensor is None else tensor for tensor in tensors]


def _tracked(key: str, tensors: Sequence[torch.Tensor | None], integers: Sequence[int]) -> list[torch.Tensor]:
    operation, inputs = _operands(key, tensors, integers)
    return list(applied(operation, inputs)[1][: len(operation.manifest.outputs)])


def _on_host(key: str, tensors: Sequence[torch.Tensor | None], integers: Sequence[int]) -> list[torch.Tensor]:
    operation, inputs = _operands(key, tensors, integers)
    arrays = [_array(x, port) for x, port in zip(inputs, operation.manifest.inputs, strict=True)]
    return [torch.from_numpy(array) for array in outputs_among_tensors(operation, arrays)]


def _on_gpu(key: str, tensors: Sequence[torch.Tensor | None], integers: Sequence[int]) -> list[torch.Tensor]:
    operation, inputs = _operands(key, tensors, integers)
    executable = operation.executable
    # A graph that was traced on the CPU may be given CUDA tensors.
    if not isinstance(executable, CudaExecutable):
        executable = operation.code.on_gpu().cuda_executable()
    return on_device(executable, inputs)


def _array(operand: Operand, port: Port) -> np.ndarray:
    if not isinstance(operand, torch.Tensor):
        return np.array(operand, NUMPY_TYPES[port.dtype])
    return converted(operand.numpy(force=True), port.dtype, Place(port.name, port.span))


def _fake(key: str, tensors: Sequence[torch.Tensor | None], integers: Sequence[int]) -> list[torch.Tensor]:
    from einc.compiler.shapes import Shapes

    operation, inputs = _operands(key, tensors, integers)
    known = {number: x for number, x in enumerate(inputs) if not isinstance(x, torch.Tensor)}
    shapes = Shapes(operation.program, [() if x is None else x.shape for x in tensors], known).outputs()
    devices = [x.device for x in tensors if x is not None and x.device.type != "cpu"]
    return [
        torch.empty(
            [torch.library.get_ctx().new_dynamic_size() if length is None else length for length in shape],
            dtype=TORCH_TYPES[dtype],
            device=devices[0] if devices else "cpu",
        )
        for shape, dtype in zip(shapes, output_types(operation.program), strict=True)
    ]


_LIBRARY.impl("call", _on_host, "CPU")
_LIBRARY.impl("call", _on_gpu, "CUDA")
_LIBRARY.impl("call", _tracked, "Autograd")
torch.library.register_fake(_CALL, _fake, lib=_LIBRARY)
