"""PyTorch in inference mode: `torch.nn` where it has the layer, and a loop where it has not."""

from functools import partial

import torch

from benchmarks.peers import Entry, Run
from benchmarks.references import Array


def _layer(kind: type[torch.nn.LSTM | torch.nn.GRU], x: Array, W: Array, R: Array, bias: Array) -> Run:
    layer, series = kind(W.shape[1], R.shape[1]).eval(), torch.from_numpy(x)
    weights = {"weight_ih_l0": W, "weight_hh_l0": R, "bias_ih_l0": bias, "bias_hh_l0": 0 * bias}
    layer.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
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


ENTRIES: dict[str, Entry] = {
    "lstm": partial(_layer, torch.nn.LSTM),
    "gru": partial(_layer, torch.nn.GRU),
    "norm_lstm": _norm_lstm,
}
