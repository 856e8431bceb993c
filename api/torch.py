"""A kernel as a layer of a PyTorch model."""

from typing import Any

import numpy as np
import torch

from einc.kernels import Kernel
from einc.runtime.binding import spellings
from einc.runtime.errors import Diagnostic, error


class KernelModule(torch.nn.Module):
    """A kernel, and some of its arguments by name. A call passes the others, in their order or by name.

    Tensors and NumPy arrays of floats become parameters. Other ones, and those given as `torch.nn.Buffer`,
    become buffers. The items of a tuple `A` are held as `A.0`, `A.1` and so on. Anything else stays fixed.

    >>> import einc
    >>> scale = einc.compile("pub fn f(w: float, x: [float; N]) { w * x }").f
    >>> layer = KernelModule(scale, w=torch.tensor(2.0))
    >>> list(layer.state_dict()), layer(torch.ones(2)).tolist()
    (['w'], [2.0, 2.0])
    """

    def __init__(self, kernel: Kernel, /, **arguments: object) -> None:
        super().__init__()
        if not isinstance(kernel, Kernel):
            message = f"`KernelModule` takes an einc kernel, not a `{type(kernel).__name__}`"
            raise error(Diagnostic("type-mismatch", message))
        names = [each.name for each in kernel.declaration.parameters]
        self._kernel, self._spellings = kernel, spellings(names)
        self._held = [kernel.parameter(written).name for written in arguments]
        self._free = [name for name in names if name not in self._held]
        for name, value in zip(self._held, arguments.values(), strict=True):
            if hasattr(self, name):
                message = f"a `torch.nn.Module` cannot hold `{name}`, which is one of its own attributes"
                hint = "give the parameter another name"
                raise error(Diagnostic("unsupported", message, kernel.parameter(name).span, help=hint))
            _hold(self, name, value)

    def forward(self, /, *args: object, **kwargs: object) -> Any:
        if len(args) > len(self._free):
            raise self._refusal(f"was given too many arguments: {len(args)}")
        given = dict(zip(self._free, args, strict=False)) | {name: _held(self, name) for name in self._held}
        for written in kwargs:
            if self._spellings.get(written) in given:
                raise self._refusal(f"was given `{written}` twice")
        return self._kernel(**given, **kwargs)

    def extra_repr(self) -> str:
        shapes = [f"{name}={list(tensor.shape)}" for name, tensor in self.state_dict().items()]
        return ", ".join([self._kernel.__name__, *shapes])

    def _refusal(self, problem: str) -> Exception:
        takes = ", ".join(f"`{name}`" for name in self._free) or "no arguments"
        message = f"the layer of `{self._kernel.__name__}` {problem}"
        return error(
            Diagnostic("type-mismatch", message, self._kernel.declaration.span, help=f"it takes {takes}")
        )


class _Tuple(torch.nn.Module):
    def __init__(self, items: tuple[object, ...]) -> None:
        super().__init__()
        self.length = len(items)
        for number, item in enumerate(items):
            _hold(self, str(number), item)


def _hold(module: torch.nn.Module, name: str, value: Any) -> None:
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value.copy())
    if isinstance(value, tuple):
        value = _Tuple(value)
    elif isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter | torch.nn.Buffer):
        value = torch.nn.Parameter(value) if value.is_floating_point() else torch.nn.Buffer(value)
    setattr(module, name, value)


def _held(module: torch.nn.Module, name: str) -> object:
    value = getattr(module, name)
    return tuple(_held(value, str(n)) for n in range(value.length)) if isinstance(value, _Tuple) else value
