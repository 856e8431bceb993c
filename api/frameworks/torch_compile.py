# mypy: allow-untyped-decorators
"""Kernels inside `torch.compile`.

Its first stage reads Python's bytecode, and could follow neither the compiler nor native routes. It is told
to write a whole call into its graph, where a string stands for each kernel. The later stages run that call on
fake tensors, and see only the operator.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch

from einc.calls import Definition
from einc.libraries import TORCH, wrapped
from einc.runtime.arrays import Place
from einc.runtime.structures import leaves

_kernels: dict[str, Any] = {}
_latest = threading.local()


class TracedKernel:
    """What the traced code holds in place of a kernel that it has made."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return traced_call(self, args, kwargs)

    def options(self, **settings: object) -> "TracedKernel":
        return traced_derivation(_options, self, (), settings)

    def observe(self, *names: str) -> "TracedKernel":
        return traced_derivation(_observe, self, names, {})


def traced_call(kernel: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    named = {name: _in_graph(value) for name, value in kwargs.items()}
    outputs = _call(_in_graph(kernel), _in_graph(args), named)
    if not _holds_tensor([*args, *kwargs.values()]):
        outputs = [tensor.numpy() for tensor in outputs]
    return _filled(_latest_outline(), list(outputs))


def traced_derivation(
    derive: Callable[..., Any], kernel: object, args: tuple[object, ...], kwargs: dict[str, object]
) -> TracedKernel:
    return TracedKernel(_derived(derive, _in_graph(kernel), args, kwargs))


def _options(kernel: Any, **settings: object) -> Any:
    return kernel.options(**settings)


def _observe(kernel: Any, *names: str) -> Any:
    return kernel.observe(*names)


def _in_graph(value: Any) -> Any:
    if isinstance(value, Definition):
        # Reading the token makes the graph hold for this kernel only.
        return _register(value, value.token)
    if isinstance(value, list | tuple):
        items = [_in_graph(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value.name if isinstance(value, TracedKernel) else value


def _from_graph(value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_from_graph(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return _kernels.get(value, value) if isinstance(value, str) else value


def _holds_tensor(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_tensor, value))
    return isinstance(value, torch.Tensor)


def _outline(result: Any) -> tuple[Any, ...]:
    """The result without its tensors, in a form that the graph can hold as a constant."""
    if isinstance(result, dict):
        return "dict", tuple((name, _outline(item)) for name, item in result.items())
    if isinstance(result, tuple):
        return "tuple", tuple(map(_outline, result))
    return ("tensor", None) if isinstance(result, torch.Tensor) else ("constant", result)


def _filled(outline: tuple[Any, ...], tensors: list[Any]) -> Any:
    kind, content = outline
    if kind == "dict":
        return {name: _filled(item, tensors) for name, item in content}
    if kind == "tuple":
        return tuple([_filled(item, tensors) for item in content])
    return tensors.pop(0) if kind == "tensor" else content


def _named(kernel: Definition) -> str:
    name = f"einc kernel {kernel.declaration.name} {kernel.token}"
    _kernels[name] = kernel
    return name


@torch.compiler.assume_constant_result
def _register(kernel: Definition, token: str) -> str:
    return _named(kernel)


@torch.compiler.assume_constant_result
def _derived(
    derive: Callable[..., Any], name: str, args: tuple[object, ...], kwargs: dict[str, object]
) -> str:
    return _named(derive(_kernels[name], *args, **kwargs))


@torch.compiler.assume_constant_result
def _latest_outline() -> Any:
    """That of the call just traced, which has been run on fake tensors to find their shapes."""
    return _latest.outline


@torch.compiler.allow_in_graph
def _call(name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> list[torch.Tensor]:
    kernel = _kernels[name]
    call = kernel.bind(_from_graph(args), {name: _from_graph(value) for name, value in kwargs.items()})
    result = (
        call.run() if call.framework else wrapped(call.run(), TORCH, Place(kernel.declaration.name, None))
    )
    _latest.outline = _outline(result)
    return leaves(result)
