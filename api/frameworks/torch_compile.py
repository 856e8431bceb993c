# mypy: allow-untyped-decorators
"""Kernels inside `torch.compile`.

Its first stage reads Python's bytecode, and could follow neither the compiler nor native routes. It is told
to write the whole call into its graph. The later stages then run that call on fake tensors, and see only the
operator.
"""

from typing import Any

import torch

from einc.calls import Definition
from einc.frameworks import TORCH, wrapped
from einc.runtime.arrays import Place
from einc.runtime.structures import mapped

_KERNEL = "\0kernel "

_kernels: dict[str, Definition] = {}


def traced_call(kernel: Definition, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    named = {name: _in_graph(value) for name, value in kwargs.items()}
    result = _call(_in_graph(kernel), _in_graph(args), named)
    return result if _holds_tensor([*args, *kwargs.values()]) else mapped(torch.Tensor.numpy, result)


def _in_graph(value: Any) -> Any:
    """A graph cannot hold a kernel, so a string stands for it. Reading the token guards the graph."""
    if isinstance(value, Definition):
        return _register(value, value.token)
    if isinstance(value, list | tuple):
        items = [_in_graph(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _from_graph(value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_from_graph(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return _kernels.get(value, value) if isinstance(value, str) else value


def _holds_tensor(value: object) -> bool:
    return (
        any(map(_holds_tensor, value)) if isinstance(value, list | tuple) else isinstance(value, torch.Tensor)
    )


@torch.compiler.assume_constant_result
def _register(kernel: Definition, token: str) -> str:
    _kernels[_KERNEL + token] = kernel
    return _KERNEL + token


@torch.compiler.allow_in_graph
def _call(name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    kernel = _kernels[name]
    call = kernel.bind(_from_graph(args), {name: _from_graph(value) for name, value in kwargs.items()})
    return call.run() if call.framework else wrapped(call.run(), TORCH, Place(kernel.declaration.name, None))
