"""Layers, activations, losses and returns against PyTorch and values worked by hand."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import einc
from einc.stdlib import ml as compiled
from tests.stdlib.interpreting import LIBRARY, assert_close, interpreted, normal

ml = interpreted(LIBRARY / "ml/mod.ein")

# Calls in source, on `x` of [2, 3, 19], `w` of [5, 19], `g` of [19] and `b` of [5].
CALLS = {
    "sigmoid(x)": lambda x, **_: x.sigmoid(),
    "tanh(x)": lambda x, **_: x.tanh(),
    "softplus(x)": lambda x, **_: functional.softplus(x),
    "log_sigmoid(1000.0 * x)": lambda x, **_: functional.logsigmoid(1000 * x),
    "relu(x)": lambda x, **_: x.relu(),
    "leaky_relu(x)": lambda x, **_: functional.leaky_relu(x),
    "elu(x, 0.5)": lambda x, **_: functional.elu(x, 0.5),
    "gelu(x)": lambda x, **_: functional.gelu(x),
    'gelu(x, "tanh")': lambda x, **_: functional.gelu(x, approximate="tanh"),
    "silu(x)": lambda x, **_: functional.silu(x),
    "softsign(x)": lambda x, **_: functional.softsign(x),
    "hard_sigmoid(3.0 * x, 1.0 / 6.0)": lambda x, **_: (x / 2 + 0.5).clamp(0, 1),
    "linear(x, w, b)": lambda x, w, b, **_: functional.linear(x, w, b),
    "linear(g, w)": lambda w, g, **_: w @ g,
    "concat(g, b)": lambda g, b, **_: torch.cat([g, b]),
    "layer_norm(x, g, 2.0 * g)": lambda x, g, **_: functional.layer_norm(x, [19], g, 2 * g),
    "layer_norm(g, eps = 0.1)": lambda g, **_: functional.layer_norm(g, [19], eps=0.1),
    "rms_norm(x, g)": lambda x, g, **_: functional.rms_norm(x, [19], g, 1e-5),
    "softmax(x + 1000.0)": lambda x, **_: x.softmax(-1),
    "log_softmax(1000.0 * x)": lambda x, **_: (1000 * x).log_softmax(-1),
}


def test_layers_and_activations():
    given = dict(zip("xwgb", normal((2, 3, 19), (5, 19), (19,), (5,)), strict=True))
    got = einc.compile(f"use std::ml::*\nlet all_of_them = ({', '.join(CALLS)})").main(**given)["all_of_them"]
    tensors = {name: torch.tensor(value) for name, value in given.items()}
    for (call, expected), result in zip(CALLS.items(), got, strict=True):
        np.testing.assert_allclose(
            result, expected(**tensors).numpy(), 1e-9, 1e-12, err_msg=call, strict=True
        )


def test_activations_take_a_number():
    assert_close((ml.elu(-1.0), ml.leaky_relu(-1.0), ml.relu(-1)), (np.expm1(-1), -0.01, 0))


def by_torch(q, k, v, mask=None, causal=False, scale=None):
    mask = None if mask is None else torch.tensor(mask)
    q, k, v = map(torch.tensor, (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale)


@pytest.mark.parametrize(
    "given", [{}, {"causal": True, "scale": 0.3}, {"mask": np.array([[0, 0, 0], [1, 0, 1]]) > 0}], ids=str
)
def test_attention(given):
    arguments = normal((2, 2, 2), (2, 3, 2), (2, 3, 1))
    assert_close(ml.attention(*arguments, **given), by_torch(*arguments, **given))


def test_compiled_attention_with_a_mask_for_each_head():
    q, k, v, marks = normal((2, 3, 7, 5), (2, 3, 19, 5), (2, 3, 19, 4), (2, 3, 7, 19))
    assert_close(compiled.attention(q, k, v, marks > 0), by_torch(q, k, v, marks > 0))
    assert_close(compiled.attention(q, k[:, :, :0], v[:, :, :0], marks[..., :0] > 0), np.zeros((2, 3, 7, 4)))


def test_ctc_agrees_with_pytorch():
    log_probs = torch.tensor(normal((12, 5, 4))[0]).log_softmax(-1)
    targets = torch.tensor([[0, 0, 1, 3], [3, 1, -1, -1], [1, 1, 1, 1], [99] * 4, [0, 3, 0, 3]])
    lengths = torch.tensor([12, 7, 6, 5, 4]), torch.tensor([4, 2, 4, 0, 4])
    expected = functional.ctc_loss(log_probs, targets.clamp(0, 3), *lengths, blank=2, reduction="none")
    assert expected.isinf().tolist() == [False, False, True, False, False]
    assert_close(compiled.ctc_loss(log_probs, targets, *lengths, blank=2), expected)


@pytest.mark.parametrize(
    ("T", "target", "loss"),
    [(2, [1], 0.287682), (2, [], 1.386294), (2, [1, 1], np.inf), (0, [], 0), (0, [1], np.inf)],
)
def test_ctc_of_short_targets(T, target, loss):
    assert_close(ml.ctc_loss(np.full((T, 1, 2), np.log(0.5)), np.int64([target])), [loss], 1e-6)


def test_ctc_has_pytorchs_gradient_on_logits():
    logits = torch.tensor(normal((6, 3, 4))[0], requires_grad=True)
    given = torch.tensor([[1, 1], [2, 3], [1, 2]]), torch.tensor([6, 4, 3]), torch.tensor([2, 0, 1])
    ours = compiled.ctc_loss(logits.log_softmax(-1), *given).sum()
    theirs = functional.ctc_loss(logits.log_softmax(-1), *given, reduction="sum")
    torch.testing.assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(theirs, logits))


def test_ctc_refuses_a_target_that_is_no_class():
    with pytest.raises(einc.EincError, match="must be classes"):
        ml.ctc_loss(np.zeros((2, 1, 2)), [[2]])


@pytest.mark.parametrize(
    ("given", "advantages"),
    [
        ({}, [1.322, 1.16, 0.8]),
        ({"terminated": [False, True, False]}, [0.35, -1, 0.8]),
        ({"truncated": [0.0, 1.0, 0.0]}, [1.16, 0.8, 0.8]),
        ({"start": 1.0}, [1.413125, 1.3625, 1.25]),
    ],
)
def test_gae_tells_two_kinds_of_done_apart(given, advantages):
    assert_close(ml.gae([1.0] * 3, [2.0] * 3, [2.0] * 3, gamma=0.9, lam=0.5, **given), advantages)


def test_compiled_gae_and_returns_are_discounted_sums():
    rewards, values, marks = normal((9, 19), (10, 19), (9, 19))
    done = marks > 1
    episode = np.cumsum(done, 0) - done
    lag = (np.arange(9) - np.arange(9)[:, None])[..., None]

    def discounted(terms, factor):
        return np.einsum("tsb,sb->tb", (lag >= 0) * (episode == episode[:, None]) * factor**lag, terms)

    deltas = rewards + 0.99 * values[1:] * ~done - values[:-1]
    assert_close(compiled.gae(rewards, values[:-1], values[1:], done), discounted(deltas, 0.99 * 0.95))
    bootstrapped = np.vstack([rewards[:-1], rewards[-1] + 0.9 * values[-1] * ~done[-1]])
    assert_close(compiled.discounted_returns(rewards, 0.9, done, values[-1]), discounted(bootstrapped, 0.9))
    empty = rewards[:0]
    assert compiled.gae(empty, empty, empty, done[:0]).shape == (0, 19)
    assert compiled.discounted_returns(empty, 0.9, done[:0], values[-1]).shape == (0, 19)


def test_flags_of_the_wrong_length_are_reported_at_the_users_call():
    program = interpreted("use std::ml::gae\nlet a = gae(r, r, r, truncated = cut)")
    with pytest.raises(einc.ShapeError, match="`truncated` has 2 along axis 0, but `T` is 3") as caught:
        program.main(r=[1.0, 2.0, 3.0], cut=[True, False])
    assert caught.value.line == 2
