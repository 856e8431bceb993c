"""PyTorch on any device: cuDNN's layers, and loops in Python whose step may be compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.peers import Run

_Step = Callable[..., Any]
# It is given each step function once, and returns the one to call.
Wrapper = Callable[[_Step], _Step]


def _layer(kind: type[torch.nn.LSTM | torch.nn.GRU], x: Tensor, W: Tensor, R: Tensor, bias: Tensor) -> Run:
    layer = kind(W.shape[1], R.shape[1]).to(x.device).eval()
    layer.load_state_dict({"weight_ih_l0": W, "weight_hh_l0": R, "bias_ih_l0": bias, "bias_hh_l0": 0 * bias})
    return lambda: layer(x)[0]


def _linear_scan(wrap: Wrapper, a: Tensor, x: Tensor) -> Run:
    step = wrap(lambda h, gain, term: torch.addcmul(term, gain, h))

    def run() -> Tensor:
        h = torch.zeros_like(x[0])
        return torch.stack([h := step(h, gain, term) for gain, term in zip(a, x, strict=True)])

    return run


def _lstm(normalise: bool, wrap: Wrapper, x: Tensor, W: Tensor, R: Tensor, bias: Tensor) -> Run:
    @wrap
    def step(h: Tensor, c: Tensor, projected: Tensor) -> tuple[Tensor, Tensor]:
        z = torch.addmm(projected, h, R.T)
        z = torch.nn.functional.layer_norm(z, bias.shape) + bias if normalise else z + bias
        admit, keep, candidate, show = z.chunk(4, dim=1)
        c = keep.sigmoid() * c + admit.sigmoid() * candidate.tanh()
        return show.sigmoid() * c.tanh(), c

    def run() -> Tensor:
        h, c, outputs = x.new_zeros(x.shape[1], R.shape[1]), x.new_zeros(x.shape[1], R.shape[1]), []
        for projected in x @ W.T:
            h, c = step(h, c, projected)
            outputs.append(h)
        return torch.stack(outputs)

    return run


def _selective_scan(wrap: Wrapper, u: Tensor, dt: Tensor, A: Tensor, Bm: Tensor, Cm: Tensor) -> Run:
    @wrap
    def step(h: Tensor, u: Tensor, dt: Tensor, into: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        h = torch.exp(dt[:, :, None] * A) * h + (dt * u)[:, :, None] * into[:, None]
        return h, (h * out[:, None]).sum(2)

    def run() -> Tensor:
        h, outputs = u.new_zeros(len(u), *A.shape), []
        for now in zip(*(each.unbind(1) for each in (u, dt, Bm, Cm)), strict=True):
            h, y = step(h, *now)
            outputs.append(y)
        return torch.stack(outputs, 1)

    return run


LAYERS: dict[str, Callable[..., Run]] = {
    "lstm": partial(_layer, torch.nn.LSTM),
    "gru": partial(_layer, torch.nn.GRU),
}
LOOPS: dict[str, Callable[..., Run]] = {
    "linear_scan": _linear_scan,
    "lstm": partial(_lstm, False),
    "norm_lstm": partial(_lstm, True),
    "selective_scan": _selective_scan,
}
