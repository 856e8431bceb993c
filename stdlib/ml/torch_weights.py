"""Runs the weights of PyTorch's recurrent layers. PyTorch itself is never imported."""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

import einc
from einc.libraries import framework_of, wrapped
from einc.runtime.arrays import Place, converted, real_array
from einc.runtime.dtypes import nearest
from einc.runtime.errors import Diagnostic, error
from einc.stdlib import expose

_MODES = ("RNN_TANH", "RNN_RELU", "LSTM", "GRU")
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")

# One direction of one layer, in the order of `_WEIGHTS`.
_Weights: TypeAlias = tuple[np.ndarray | None, ...]


@dataclass(frozen=True, eq=False, repr=False)
class TorchRecurrent:
    """A copy of the weights of a `torch.nn.RNN`, `LSTM` or `GRU`, which is called as the layer is.

    `layers` holds each layer's directions. `state_widths` is the last axis of `h` and, for an LSTM, of `c`.
    """

    mode: str
    layers: tuple[tuple[_Weights, ...], ...]
    batch_first: bool
    input_size: int
    state_widths: tuple[int, ...]
    dtype: np.dtype[Any]

    def __call__(self, input: object, hx: object = None, lengths: object = None) -> Any:
        """`(output, h_n)`, or `(output, (h_n, c_n))` for an LSTM, in the type of the weights.

        `lengths` gives what packing `input` and padding `output` would.
        """
        x = self._array(input, "input")
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            message = f"`input` has the shape {x.shape}, but needs 2 or 3 axes, the last of {self.input_size}"
            raise error(Diagnostic("shape-mismatch", message))
        axis = int(self.batch_first and x.ndim == 3)
        starts = self._starts(hx, x.shape[1 - axis : 2 - axis] if x.ndim == 3 else ())
        steps = None if lengths is None else _numbers(lengths, Place("lengths", None))
        lasts = []
        for (forward, *backward), *start in zip(self.layers, *starts, strict=True):
            state = tuple(start) if self.mode == "LSTM" else start[0]
            x, last = _layer()(self.mode, x, state, forward, backward[0] if backward else None, axis, steps)
            lasts.append(last if self.mode == "LSTM" else (last,))
        states = tuple(map(np.concatenate, zip(*lasts, strict=True)))
        result = (x, states if self.mode == "LSTM" else states[0])
        framework = framework_of(input)
        return wrapped(result, framework, Place("output", None)) if framework else result

    def _starts(self, hx: object, batch: tuple[int, ...]) -> list[np.ndarray]:
        """Each part of the state, as [layers, directions, ..batch, width]."""
        layers, directions = len(self.layers), len(self.layers[0])
        if hx is None:
            return [np.zeros((layers, directions, *batch, width), self.dtype) for width in self.state_widths]
        if self.mode != "LSTM":
            parts = {"hx": hx}
        elif isinstance(hx, tuple | list) and len(hx) == 2:
            parts = {"hx[0]": hx[0], "hx[1]": hx[1]}
        else:
            raise error(Diagnostic("type-mismatch", "`hx` of an LSTM must be the pair `(h_0, c_0)`"))
        starts = []
        for (name, part), width in zip(parts.items(), self.state_widths, strict=True):
            start, shape = self._array(part, name), (layers * directions, *batch, width)
            if start.shape != shape:
                message = f"`{name}` has the shape {start.shape}, but needs {shape}"
                raise error(Diagnostic("shape-mismatch", message))
            starts.append(start.reshape(layers, directions, *batch, width))
        return starts

    def _array(self, value: object, name: str) -> np.ndarray:
        place = Place(name, None)
        return converted(_numbers(value, place), nearest(self.dtype), place)


def from_torch(module: Any) -> TorchRecurrent:
    """Copies the weights of a `torch.nn.RNN`, `LSTM` or `GRU`. Dropout is off, as after `module.eval()`."""
    if getattr(module, "mode", None) not in _MODES:
        message = f"`from_torch` takes a torch.nn.RNN, LSTM or GRU, not a {type(module).__name__}"
        help = "for a cell, pass its `state_dict()` to `rnn_cell`, `lstm_cell` or `gru_cell` as keywords"
        raise error(Diagnostic("type-mismatch", message, help=help))

    def copied(name: str) -> np.ndarray | None:
        # A layer with no biases or no projection has no such attribute.
        tensor = getattr(module, name, None)
        return None if tensor is None else _numbers(tensor.detach().cpu(), Place(name, None)).copy()

    suffixes = ("", "_reverse") if module.bidirectional else ("",)
    layers = tuple(
        tuple(tuple(copied(f"{name}_l{number}{suffix}") for name in _WEIGHTS) for suffix in suffixes)
        for number in range(module.num_layers)
    )
    hidden = module.hidden_size
    widths = (module.proj_size or hidden, hidden) if module.mode == "LSTM" else (hidden,)
    dtype = np.asarray(layers[0][0][0]).dtype
    return TorchRecurrent(module.mode, layers, module.batch_first, module.input_size, widths, dtype)


def _numbers(value: object, place: Place) -> np.ndarray:
    framework = framework_of(value)
    return framework.to_numpy(value, place) if framework else real_array(value, place, floats_wanted=False)


@cache
def _layer() -> einc.Kernel:
    return expose("ml::torch_layer")["layer"]
