"""Every differentiable workload and library function passes `torch.autograd.gradcheck` in f64."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import einc
from benchmarks.workloads import WORKLOADS
from einc.stdlib import dp, flow, linalg, math, ml, ode, series, signal

_random = np.random.default_rng(0)


def n(*shape):
    return 0.5 * np.asarray(_random.normal(size=shape))


def u(*shape):
    return np.asarray(_random.uniform(0.2, 0.8, shape))


def definite(size):
    root = n(size, size)
    return root @ root.T + np.eye(size)


f = einc.compile("""
use std::signal
/// Column 3 must be exactly 1, so it cannot be nudged.
pub fn sosfilt(free: [float; S, 6], x) {
    let sos[s, c] = if c == 3 { 1.0 } else { free[s, c] }
    signal::sosfilt(sos, x)
}
pub fn squash(x) { tanh(x) }
pub fn wave(x) { sin(x) }
pub fn cell(h, x) { tanh(0.7 * h + x) }
pub fn field(t, y, a) { sin(t) - a * y * y }
pub fn cubic(x, a) { x * x * x + x - a }
pub fn cubic_slope(x, a) { 3 * x * x + 1 }
pub fn small(x) { abs(x[0]) < 0.3 }
pub fn shrink(x) { 0.6 * sin(x) }
pub fn route(x) { [x[0], x[1] * x[2]] }
pub fn second(x) { if x[0] > -100 { 1 } else { 0 } }
""")


def onnx(gates, **more):
    arrays = n(3, 2, 2), n(2, gates * 2, 2), n(2, gates * 2, 2), n(2, gates * 4), [3, 2], n(2, 2, 2)
    return arrays, {"direction": "bidirectional", **more}


def kalman():
    return n(3, 2, 2), n(2, 2), n(2, 2), definite(2), definite(2), n(2), definite(2)


def hmm():
    return n(3), n(3, 3), n(2, 4, 3)


# Positional arguments, or a pair of those and a dict.
LIBRARY = {
    series: {
        **{name: (n(5, 2),) for name in ("cumsum", "cumprod", "cummax", "cummin", "logcumsumexp")},
        "ewm": ((n(5, 2),), {"alpha": u()}),
        "holt_winters": (n(6, 2), u(), u(), u(), n(2), n(2), n(3, 2), u()),
        "arma": (n(5, 2), n(2), n(1)),
        "arma_residuals": (n(5, 2), n(2), n(1)),
        "garch": (n(5, 2), u(), u(2) / 4, u(1) / 2),
        "kalman_filter": kalman(),
        "kalman_smoother": kalman(),
    },
    dp: {
        "dtw": ((n(2, 4), n(2, 5)), {"band": 2}),
        "soft_dtw": (n(2, 4), n(2, 3), u()),
        **{name: hmm() for name in ("hmm_forward", "forward_backward", "viterbi")},
    },
    signal: {
        "lfilter": ((n(3), 1 + n(3), n(2, 5)), {"zi": n(2, 2)}),
        "sosfilt": (n(2, 6), n(2, 5)),
        "envelope": (n(2, 5), u(), u(), u(2)),
        "lms": (n(2, 5), n(2, 5), 2, u(), True),
    },
    ode: {
        **{name: (f.field, n(2), u(4).cumsum(), u()) for name in ("euler", "rk4")},
        "verlet": (f.field, n(2), n(2), u(4).cumsum(), u()),
        "euler_maruyama": ((f.field, f.field, n(2), u(4).cumsum()), {"args": u()}),
    },
    math: {
        **{name: (u(3),) for name in ("sinh", "cosh", "asin", "acos", "atan", "log10")},
        "pow": (u(3), n(3)),
        "polyval": (n(3), n(4)),
        "newton": (f.cubic, n(3), f.cubic_slope, n(3)),
    },
    linalg: {
        "moveaxis": (n(2, 3, 2), 0, 2),
        "transpose": (n(2, 3),),
        "matmul": (n(2, 3), n(3, 2)),
        "cholesky": (definite(3),),
        **{name: (definite(3), n(3, 2)) for name in ("solve_triangular", "cho_solve")},
        "solve": (definite(3)[::-1].copy(), n(3)),
        "solve_tridiagonal": (n(2, 3), 2 + u(2, 4), n(2, 3), n(2, 4)),
    },
    ml: {
        **{name: (n(5),) for name in ("sigmoid", "tanh", "softplus", "log_sigmoid", "relu", "gelu", "silu")},
        **{name: (n(2, 3),) for name in ("softsign", "softmax", "log_softmax")},
        **{name: (n(5), u()) for name in ("leaky_relu", "elu", "hard_sigmoid")},
        "rnn_cell": (n(2, 3), n(2, 2), n(3, 2), n(3, 3), n(3), n(3)),
        "lstm_cell": ((n(2, 2), n(2, 3)), n(2, 2), n(12, 2), n(12, 2), n(12), n(12), n(2, 3)),
        "gru_cell": (n(2, 3), n(2, 2), n(9, 2), n(9, 3), n(9), n(9)),
        "min_gru": (n(2, 4, 2), n(3, 2), n(3, 2), n(3), n(3), n(2, 3)),
        "slstm": (n(2, 3, 2), n(8, 2), n(8, 2), n(8)),
        "causal_conv": (n(2, 5, 2), n(3, 2, 2), n(3), 2, n(2, 2, 2)),
        "depthwise_conv": (n(2, 5, 2), n(2, 3), n(2)),
        "tcn_block": (n(5, 2), n(3, 2, 2), n(3), n(3, 3, 2), n(3), n(3, 2), n(3), 2),
        "linear": (n(2, 3), n(4, 3), n(4)),
        "concat": (n(2, 3), n(2, 2)),
        "layer_norm": (n(2, 3), n(3), n(3)),
        "rms_norm": (n(2, 3), n(3)),
        "attention": ((n(2, 3, 2), n(2, 3, 2), n(2, 3, 2)), {"causal": True}),
        "linear_attention": (n(2, 3, 2), n(2, 3, 2), n(2, 3, 3)),
        "gated_delta": (n(2, 3, 2), n(2, 3, 2), n(2, 3, 3), u(2, 3), u(2, 3), n(2, 2, 3)),
        "rwkv4": (n(2, 4, 2), n(2, 4, 2), u(2), n(2)),
        "rwkv7": (n(3, 2), u(3, 2), n(3, 2), n(3, 3), n(3, 2), u(3, 2), n(3, 2)),
        "ctc_loss": (n(5, 2, 3), [[1, 1], [2, 0]], [5, 3], [2, 1]),
        "gae": (n(4, 2), n(4, 2), n(4, 2), np.eye(4, 2, dtype=bool), None, u(), u()),
        "discounted_returns": (n(4, 2), u(), np.eye(4, 2, dtype=bool), n(2)),
        "rnn": onnx(1),
        "lstm": onnx(4, initial_c=n(2, 2, 2), P=n(2, 6)),
        "gru": onnx(3),
        **{name: ((f.cell, n(2), n(4, 2)), {"lengths": [4, 2]}) for name in ("scan", "fold")},
        "bidirectional": (f.cell, f.cell, n(2), n(4, 2)),
        "selective_scan": (n(2, 3, 2), u(2, 3, 2), -u(2, 3), n(2, 3, 3), n(2, 3, 3), n(2), n(2, 2, 3)),
        "mamba_block": (n(4, 2), n(6, 2), n(3, 2), n(3), n(5, 3), n(3, 1), n(3), n(3, 2), n(3), n(2, 3)),
        "mamba2": (n(3, 4, 2), u(3, 4), -u(4), n(3, 2, 2), n(3, 2, 2), n(4)),
        "s4d": (n(4, 2), u(2), (-u(2, 2), n(2, 2)), (n(2, 2), n(2, 2)), (n(2, 2), n(2, 2)), n(2)),
    },
    flow: {
        **{name: (n(3), f.squash) for name in ("also", "fork")},
        "split": (n(3), [f.squash, f.wave]),
        "merge": (n(3, 2), "prod"),
        "for_n": (n(3), f.wave, 3),
        "while_cond": (1 + u(3), f.shrink, f.small, 20),
        "gate": (n(3), f.route, [f.squash, f.wave]),
        "switch": (n(3), f.second, [f.squash, f.wave]),
        "feedback": (n(4, 2), f.cell, n(2)),
    },
}
WITHOUT_GRADIENTS = {
    *("edit_distance", "global_score", "local_score", "global_alignment", "local_alignment", "ndim", "eye"),
    *("workload.align", "workload.viterbi"),
}
BY_DEFAULT = {"workload.selective_scan", "workload.dtw", "series.garch", "ml.ctc_loss", "math.newton"}


def cases():
    for module, table in LIBRARY.items():
        for name, given in table.items():
            args, kwargs = given if isinstance(given[-1], dict) else (given, {})
            kernel = getattr(f if name == "sosfilt" else module, name)
            yield f"{module.__name__.rpartition('.')[2]}.{name}", kernel, args, kwargs
    for name, workload in WORKLOADS.items():
        if f"workload.{name}" not in WITHOUT_GRADIENTS:
            arrays = map(np.asarray, workload.inputs(*(min(size, 3) + 1 for size in workload.small)))
            args = tuple(x.astype(float) if x.dtype.kind == "f" else x for x in arrays)
            yield f"workload.{name}", getattr(einc.load(workload.path), name), args, {}


@pytest.mark.parametrize(
    ("kernel", "args", "kwargs"),
    [
        pytest.param(*case, id=name, marks=() if name in BY_DEFAULT else pytest.mark.long)
        for name, *case in cases()
    ],
)
def test_gradcheck(kernel, args, kwargs):
    values, structure = tree_flatten((args, kwargs))
    floats = [
        at for at, x in enumerate(values) if isinstance(x, np.ndarray | np.float64) and x.dtype.kind == "f"
    ]

    def function(*tensors):
        given = dict(zip(floats, tensors, strict=True))
        args, kwargs = tree_unflatten([given.get(at, x) for at, x in enumerate(values)], structure)
        return tuple(y for y in tree_leaves(kernel(*args, **kwargs)) if y.is_floating_point())

    inputs = [torch.tensor(values[at], requires_grad=True) for at in floats]
    # One cotangent for all the results, since each other choice of them would be one more compilation.
    assert torch.autograd.gradcheck(lambda *x: torch.cat([y.ravel() for y in function(*x)]), inputs)


def test_no_function_is_left_out():
    covered = {name for table in LIBRARY.values() for name in table} | WITHOUT_GRADIENTS
    assert covered >= {
        name for each in LIBRARY for name, k in vars(each).items() if isinstance(k, einc.Kernel)
    }
