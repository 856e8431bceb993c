"""PyTorch: `torch.nn` where it has the layer, and a loop where it has not."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from benchmarks.peers import Entry, Run
from benchmarks.references import Array


def _loaded(kind: type[torch.nn.LSTM | torch.nn.GRU], W: Array, R: Array, bias: Array) -> torch.nn.Module:
    layer = kind(W.shape[1], R.shape[1])
    weights = {"weight_ih_l0": W, "weight_hh_l0": R, "bias_ih_l0": bias, "bias_hh_l0": 0 * bias}
    layer.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    return layer


def _layer(kind: type[torch.nn.LSTM | torch.nn.GRU], x: Array, W: Array, R: Array, bias: Array) -> Run:
    layer, series = _loaded(kind, W, R, bias).eval(), torch.from_numpy(x)
    return torch.inference_mode()(lambda: layer(series)[0])


def _norm_lstm(*arguments: Array) -> Run:
    x, W, R, bias = map(torch.from_numpy, arguments)
    recurrent = R.T.contiguous()

    @torch.inference_mode()
    def run() -> torch.Tensor:
        outputs = torch.empty(*x.shape[:2], R.shape[1])
        h = c = torch.zeros(outputs.shape[1:])
        for projected, output in zip(x @ W.T, outputs, strict=True):
            z = torch.nn.functional.layer_norm(projected.addmm_(h, recurrent), bias.shape, bias=bias)
            admit, keep, _, show = z.sigmoid().chunk(4, dim=1)
            c = torch.addcmul(keep * c, admit, z.chunk(4, dim=1)[2].contiguous().tanh_())
            h = torch.mul(show, c.tanh(), out=output)
        return outputs

    return run


def _training_step(forward: Callable[[], torch.Tensor], leaves: Sequence[torch.Tensor]) -> Run:
    def run() -> list[torch.Tensor | None]:
        for leaf in leaves:
            leaf.grad = None
        forward().square().sum().backward()  # type: ignore[no-untyped-call]
        return [leaf.grad for leaf in leaves]

    return run


def with_gradients(function: Callable[..., torch.Tensor], *arguments: Array) -> Run:
    """The gradients of the sum of the squared results, for every argument."""
    leaves = [torch.from_numpy(array).requires_grad_() for array in arguments]
    return _training_step(partial(function, *leaves), leaves)


def _lstm_gradients(x: Array, W: Array, R: Array, bias: Array) -> Run:
    layer, series = _loaded(torch.nn.LSTM, W, R, bias), torch.from_numpy(x).requires_grad_()
    *weights, second_bias = layer.parameters()
    second_bias.requires_grad_(False)
    return _training_step(lambda: layer(series)[0], [series, *weights])


GRADIENTS: dict[str, Entry] = {"lstm": _lstm_gradients}
ENTRIES: dict[str, Entry] = {
    "lstm": partial(_layer, torch.nn.LSTM),
    "gru": partial(_layer, torch.nn.GRU),
    "norm_lstm": _norm_lstm,
}
