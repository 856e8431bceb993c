"""The models of `std::ml` against their papers' equations in PyTorch, most in a form with no recurrence."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from torch.nn import functional

import einc
from einc.stdlib import ml as compiled
from tests.stdlib.interpreting import LIBRARY, assert_close, interpreted, normal

ml = interpreted(LIBRARY / "ml/mod.ein")


def selective_scan(u, delta, A, B, C, D):
    decayed = (delta[..., None] * A).cumsum(1)
    causal = torch.ones(u.shape[1], u.shape[1]).tril()[..., None, None]
    carried = (decayed[:, :, None] - decayed[:, None]).where(causal > 0, -torch.inf).exp()
    return torch.einsum("btn,btsen,bsn,bse->bte", C, carried, B, delta * u) + D * u


def mamba_block(x, in_proj, conv_weight, conv_bias, x_proj, dt_proj, dt_bias, A_log, D, out_proj):
    u, z = (x @ in_proj.T).chunk(2, -1)
    u = functional.silu(depthwise_conv(u, conv_weight, conv_bias, 1))
    delta, B, C = (u @ x_proj.T).split([dt_proj.shape[1], A_log.shape[1], A_log.shape[1]], -1)
    y = selective_scan(u, functional.softplus(delta @ dt_proj.T + dt_bias), -A_log.exp(), B, C, D)
    return (y * functional.silu(z)) @ out_proj.T


def mamba2(x, delta, A, B, C, D):
    B, C = (each.repeat_interleave(len(A) // B.shape[2], 2) for each in (B, C))
    decayed = (delta * A).cumsum(1).mT
    L = (decayed[..., None] - decayed[..., None, :]).exp().tril()
    return torch.einsum("bthn,bshn,bhts,bsh,bshp->bthp", C, B, L, delta, x) + D[:, None] * x


def s4d(u, delta, A, B, C, D):
    A, B, C = (torch.complex(*each) for each in (A, B, C))
    step, t = delta[:, None] * A, torch.arange(u.shape[1])
    kernel = 2 * torch.einsum("hn,hnt->ht", C * B * (step.exp() - 1) / A, (step[..., None] * t).exp()).real
    return depthwise_conv(u, kernel.flip(1), None, 1) + D * u


def linear_attention(q, k, v):
    weights = ((functional.elu(q) + 1) @ (functional.elu(k) + 1).mT).tril()
    return weights @ v / weights.sum(-1, keepdim=True)


def outer(a, b):
    return a[:, :, None] * b[:, None, :]


def gated_delta(q, k, v, alpha, beta):
    S, y = q.new_zeros(len(q), v.shape[2], k.shape[2]), []
    for t in range(q.shape[1]):
        a, b = alpha[:, t, None, None], beta[:, t, None, None]
        S = S @ (a * (torch.eye(k.shape[2]) - b * outer(k[:, t], k[:, t]))) + b * outer(v[:, t], k[:, t])
        y.append(S @ q[:, t, :, None])
    return torch.cat(y, 2).mT


def rwkv4(k, v, w, u):
    t = torch.arange(k.shape[1])
    lag = (t[:, None] - t)[..., None]
    bias = torch.where(lag > 0, -(lag - 1) * w, torch.where(lag == 0, u, -torch.inf))
    return ((bias + k[:, None]).softmax(2) * v[:, None]).sum(2)


def rwkv7(r, w, k, v, kappa, a):
    S, y = r.new_zeros(len(r), v.shape[2], k.shape[2]), []
    for t in range(r.shape[1]):
        S = S @ (w[:, t].diag_embed() - outer(kappa[:, t], a[:, t] * kappa[:, t])) + outer(v[:, t], k[:, t])
        y.append(S @ r[:, t, :, None])
    return torch.cat(y, 2).mT


def min_gru(x, weight_z, weight_h, bias_z, bias_h):
    z = (x @ weight_z.T + bias_z).sigmoid()
    kept = (1 - z).cumprod(1)
    return kept * (z * (x @ weight_h.T + bias_h) / kept).cumsum(1)


def slstm(x, W, R, bias, forget=torch.sigmoid):
    """Without the stabiliser, which changes no output."""
    h = c = n = x.new_zeros(len(x), R.shape[1])
    y = []
    for step in x.unbind(1):
        i, f, z, o = (step @ W.T + h @ R.T + bias).chunk(4, -1)
        c, n = forget(f) * c + i.exp() * z.tanh(), forget(f) * n + i.exp()
        y.append(h := o.sigmoid() * c / n)
    return torch.stack(y, 1)


def causal_conv(x, weight, bias, dilation, groups=1):
    padded = functional.pad(x.mT, (dilation * (weight.shape[2] - 1), 0))
    return functional.conv1d(padded, weight, bias, dilation=dilation, groups=groups).mT


def depthwise_conv(x, weight, bias, dilation):
    return causal_conv(x, weight[:, None], bias, dilation, len(weight))


def tcn_block(x, weight1, bias1, weight2, bias2, weight_skip, bias_skip, dilation):
    inner = causal_conv(causal_conv(x, weight1, bias1, dilation).relu(), weight2, bias2, dilation).relu()
    return (inner + x @ weight_skip.T + bias_skip).relu()


def fraction(x):
    return 1 / (1 + np.exp(-x))


def negative(x):
    return -fraction(x)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def pair(x):
    return tuple(x)


@dataclass(frozen=True)
class Model:
    """`shapes` has a letter for each axis of each argument. `ranges` maps normal numbers to an argument's."""

    equations: Callable
    shapes: str
    ranges: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    @property
    def axes(self):
        return dict(each.split(":") for each in self.shapes.split())

    def arguments(self, sizes, dtype):
        m, n = sizes["m"], sizes["n"]
        sizes = sizes | {"2": 2, "4": 4, "k": 3, "d": 2 * n, "g": 4 * n, "r": 2 + 2 * m}
        drawn = normal(*([sizes[letter] for letter in axes] for axes in self.axes.values()), dtype=dtype)
        named = zip(self.axes, drawn, strict=True)
        return {name: self.ranges.get(name, lambda x: x / 2)(value) for name, value in named}

    def expected(self, arguments):
        tensors = {name: torch.tensor(np.array(value, "f8")) for name, value in arguments.items()}
        return self.equations(**tensors, **self.options).numpy()

    def piece(self, arguments, steps):
        return {
            name: value[:, steps] if "t" in self.axes[name] else value for name, value in arguments.items()
        }


MODELS = {
    model.equations.__name__: model
    for model in [
        Model(selective_scan, "u:btn delta:btn A:nm B:btm C:btm D:n", {"delta": fraction, "A": negative}),
        Model(
            mamba_block,
            "x:btm in_proj:dm conv_weight:nk conv_bias:n x_proj:rn dt_proj:n2 dt_bias:n "
            "A_log:nm D:n out_proj:mn",
        ),
        Model(mamba2, "x:bt4n delta:bt4 A:4 B:bt2m C:bt2m D:4", {"delta": fraction, "A": negative}),
        Model(
            s4d,
            "u:btn delta:n A:2nm B:2nm C:2nm D:n",
            {"delta": fraction, "A": lambda x: (negative(x[0]), 3 * x[1]), "B": pair, "C": pair},
        ),
        Model(linear_attention, "q:btm k:btm v:btn"),
        Model(
            gated_delta,
            "q:btm k:btm v:btn alpha:bt beta:bt",
            {"k": unit, "alpha": fraction, "beta": fraction},
        ),
        Model(rwkv4, "k:btn v:btn w:n u:n", {"w": fraction}),
        Model(
            rwkv7, "r:btm w:btm k:btm v:btn kappa:btm a:btm", {"w": fraction, "kappa": unit, "a": fraction}
        ),
        Model(min_gru, "x:btm weight_z:nm weight_h:nm bias_z:n bias_h:n"),
        Model(slstm, "x:btm W:gm R:gn bias:g"),
        Model(causal_conv, "x:btm weight:nmk bias:n", options={"dilation": 2}),
        Model(depthwise_conv, "x:btn weight:nk bias:n", options={"dilation": 3}),
        Model(
            tcn_block,
            "x:btm weight1:nmk bias1:n weight2:nnk bias2:n weight_skip:nm bias_skip:n",
            options={"dilation": 2},
        ),
    ]
}
TINY = {"b": 2, "t": 4, "m": 2, "n": 3}


def each_part(function, state):
    return tuple(each_part(function, part) for part in state) if isinstance(state, tuple) else function(state)


@pytest.mark.parametrize("name", MODELS)
def test_a_sequence_in_pieces_gives_the_papers_result(name):
    """The evaluator takes the first piece, which is empty. Compiled code takes the rest, and the state."""
    model = MODELS[name]
    arguments = model.arguments({"b": 3, "t": 11, "m": 5, "n": 19}, "f4")
    y, state = getattr(ml, name)(**model.piece(arguments, slice(0)), **model.options)
    pieces = [y]
    for steps in (slice(0, 1), slice(1, 1), slice(1, 8), slice(8, None)):
        y, state = getattr(compiled, name)(**model.piece(arguments, steps), **model.options, start=state)
        pieces.append(y)
    expected = model.expected(arguments)
    assert y.dtype == np.float32
    assert_close(np.concatenate(pieces, 1), expected, 1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("name", MODELS)
def test_with_no_batch_axis_and_no_start(name):
    model = MODELS[name]
    arguments = model.arguments(TINY, "f8")
    first = {key: value[0] if "t" in model.axes[key] else value for key, value in arguments.items()}
    assert_close(getattr(ml, name)(**first, **model.options)[0], model.expected(arguments)[0])


def test_slstm_with_an_exponential_forget_gate():
    arguments = MODELS["slstm"].arguments(TINY, "f8")
    expected = slstm(*map(torch.tensor, arguments.values()), forget=torch.exp)
    assert_close(ml.slstm(**arguments, forget="exp")[0], expected)


def test_slstm_does_not_overflow():
    x, W = np.float32([[1000], [-1000], [1000]]), np.float32([[1], [0], [1], [0]])
    assert_close(ml.slstm(x, W, np.zeros((4, 1), "f4"))[0], [[0.5]] * 3, 1e-6)


def test_linear_attention_with_plain_features_and_heads():
    q, k, v = map(torch.tensor, normal((2, 2, 3, 2), (2, 2, 3, 2), (2, 2, 3, 1)))
    source = "use std::ml::*\nlet y = linear_attention(q, k, v, feature = |x| x, normalize = false).0"
    assert_close(interpreted(source).main(q=q.numpy(), k=k.numpy(), v=v.numpy())["y"], (q @ k.mT).tril() @ v)


def test_s4d_with_a_pole_at_zero_sums_its_input():
    one, zero = (np.ones((1, 1)), np.zeros((1, 1))), (np.zeros((1, 1)),) * 2
    assert_close(ml.s4d([[1.0], [2.0]], [0.5], zero, one, one)[0], [[1.0], [3.0]])


def test_a_tcn_block_with_no_skip_weights_adds_its_input():
    x, *weights = normal((1, 4, 2), (2, 2, 2), (2,), (2, 2, 2), (2,))
    expected = tcn_block(*map(torch.tensor, (x, *weights, np.eye(2))), 0, 1)
    assert_close(ml.tcn_block(x, *weights)[0], expected)


@pytest.mark.parametrize("key", [1000, -1000])
def test_rwkv4_does_not_overflow(key):
    k, v, zero = np.full((3, 1), key, "f4"), np.float32([[1], [2], [3]]), np.zeros(1, "f4")
    assert_close(compiled.rwkv4(k, v, zero, zero)[0], [[1], [1.5], [2]], 1e-6)
    total = einc.compile("use std::ml::rwkv4\npub fn f(k, v, w, u) { sum[t](rwkv4(k, v, w, u).0[t, 0]) }").f
    gradients = einc.grad(total, wrt=("k", "v", "w", "u"))(k, v, zero, zero)
    exact = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (k - key, v, zero, zero)]
    rwkv4(exact[0][None], exact[1][None], *exact[2:]).sum().backward()
    for got, expected in zip(gradients.values(), exact, strict=True):
        np.testing.assert_allclose(got, expected.grad, atol=1e-3)


def test_the_selective_scan_keeps_no_history():
    arguments = MODELS["selective_scan"].arguments({"b": 2, "t": 500, "m": 16, "n": 64}, "f4")
    families = compiled.selective_scan.explain(**arguments).families
    assert families["h"].bytes <= 2 * (2 * 64 * 16 * 4)


def test_a_wrong_shape_is_reported_at_the_users_call():
    arguments = MODELS["selective_scan"].arguments(TINY, "f8") | {"C": np.zeros((2, 4, 7))}
    program = interpreted("use std::ml\n\nlet y = ml::selective_scan(u, delta, A, B, C, D)")
    with pytest.raises(
        einc.ShapeError, match="`C` of `selective_scan` has 7 along axis 2, but `N` is 2"
    ) as caught:
        program.main(**arguments)
    assert (caught.value.line, caught.value.column) == (3, 44)


def test_mamba2_needs_equal_groups():
    with pytest.raises(einc.EincError, match="must divide the heads"):
        ml.mamba2(*normal((2, 3, 1), (2, 3), (3,), (2, 2, 1), (2, 2, 1)))
