"""A kernel as a layer of a PyTorch model."""

from collections.abc import Mapping
from typing import Any

import torch

from einc.kernels import Kernel
from einc.runtime.binding import spellings
from einc.runtime.errors import Diagnostic, error


class KernelModule(torch.nn.Module):
    """A kernel, and some of its arguments by name. A call passes the others, in their order or by name.

    Float tensors become parameters. Other tensors, and those given as `torch.nn.Buffer`, become buffers, and
    anything else stays fixed.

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
        self._kernel = kernel
        self._fixed: dict[str, object] = {}
        self._held: list[str] = []
        for written, value in arguments.items():
            self._hold(kernel.parameter(written).name, value)
        names = [each.name for each in kernel.declaration.parameters]
        self._free = [name for name in names if name not in self._held and name not in self._fixed]
        self._spellings = spellings(names)

    def forward(self, /, *args: object, **kwargs: object) -> Any:
        if len(args) > len(self._free):
            raise self._refusal(f"was given too many arguments: {len(args)}")
        given = dict(zip(self._free, args, strict=False))
        held = {name: getattr(self, name) for name in self._held}
        for written in kwargs:
            name = self._spellings.get(written)
            if name in given or name in held or name in self._fixed:
                raise self._refusal(f"was given `{written}` twice")
        return self._kernel(**given, **kwargs, **held, **self._fixed)

    def extra_repr(self) -> str:
        held: Mapping[str, torch.Tensor] = {name: getattr(self, name) for name in self._held}
        shapes = [f"{name}={list(tensor.shape)}" for name, tensor in held.items()]
        return ", ".join([self._kernel.__name__, *shapes])

    def _hold(self, name: str, value: object) -> None:
        if not isinstance(value, torch.Tensor):
            self._fixed[name] = value
            return
        if hasattr(self, name):
            message = (
                f"a `torch.nn.Module` cannot hold a tensor named `{name}`, which is one of its attributes"
            )
            span = self._kernel.parameter(name).span
            raise error(Diagnostic("unsupported", message, span, help="give the parameter another name"))
        self._held.append(name)
        if isinstance(value, torch.nn.Parameter | torch.nn.Buffer):
            setattr(self, name, value)
        elif value.is_floating_point():
            self.register_parameter(name, torch.nn.Parameter(value))
        else:
            self.register_buffer(name, value)

    def _refusal(self, problem: str) -> Exception:
        takes = ", ".join(f"`{name}`" for name in self._free) or "no arguments"
        message = f"the layer of `{self._kernel.__name__}` {problem}"
        return error(
            Diagnostic("type-mismatch", message, self._kernel.declaration.span, help=f"it takes {takes}")
        )
