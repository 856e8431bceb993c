"""A call for every function of the library, and for every workload."""

from pathlib import Path

import numpy as np
import pytest

import einc
import einc.stdlib

LIBRARY = Path(einc.stdlib.__file__).parent
PROGRAMS = Path(__file__).parents[2] / "benchmarks/programs"
FUNCTIONS = einc.compile("""
pub fn step(h, x) { tanh(0.5 * h + x) }
pub fn squash(x) { tanh(x) }
pub fn halve(x) { 0.5 * x }
pub fn is_small(x) { max[..i](abs(x[..i])) < 0.1 }
pub fn pick(x) { if sum[..i](x[..i]) > 0 { 1 } else { 0 } }
pub fn route(x) { let w[e in 0..2] = 0.25 + e; w }
pub fn decay(t, y) { -y * t }
pub fn square_less_two(x) { x * x - 2 }
pub fn twice(x) { 2 * x }
""")
# These only help others to be written.
LEFT_OUT = {"plus", "given", "layer", "ndim"}


def arguments(T, B):
    """For each function, a call with T steps and a batch of B."""
    random = np.random.default_rng(T)

    def f(*shape):
        return random.uniform(-1, 1, shape).astype(np.float32)

    def p(*shape):
        return random.uniform(0.2, 0.9, shape).astype(np.float32)

    def n(high, *shape):
        return random.integers(0, high, shape)

    def definite(*batch):
        a = f(*batch, 3, 3)
        return a @ a.swapaxes(-1, -2) + np.eye(3, dtype=np.float32)

    def cell(gates):
        return f(T, B, 3), f(gates * 2, 3), f(gates * 2, 2), f(gates * 2)

    def operator(gates):
        weights = f(2, gates * 2, 3), f(2, gates * 2, 2), f(2, gates * 4)
        return f(T, B, 3), *weights, n(T + 1, B), f(2, B, 2), {"direction": "bidirectional"}

    gaps = np.where(f(T, B) > 0.6, np.nan, f(T, B))
    times, F = np.cumsum(p(T)), FUNCTIONS
    hidden = np.log(p(3)), np.log(p(3, 3)), np.log(p(B, T, 3))
    kalman = f(T, B, 3), f(3, 3), f(3, 3), definite(), definite(), f(3), definite()
    sos = np.concatenate([f(2, 3), np.ones((2, 1), np.float32), f(2, 2) / 2], axis=1)
    memory = f(B, T, 2), f(B, T, 2), f(B, T, 3)
    one_array = (
        "sinh cosh asin acos atan sigmoid tanh softplus log_sigmoid relu leaky_relu elu gelu silu softsign"
    )
    one_array += " hard_sigmoid softmax log_softmax layer_norm rms_norm transpose"
    return {
        **{name: (f(T, B),) for name in one_array.split()},
        **dict.fromkeys(["cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"], (gaps,)),
        **dict.fromkeys(["edit_distance", "global_score", "local_score"], (n(3, B, T), n(3, B, 3))),
        **dict.fromkeys(["global_alignment", "local_alignment"], (n(3, T), n(3, B))),
        **dict.fromkeys(["hmm_forward", "forward_backward", "viterbi"], hidden),
        **dict.fromkeys(["kalman_filter", "kalman_smoother"], kalman),
        **dict.fromkeys(["solve", "solve_triangular", "cho_solve"], (definite(B), f(B, 3, T))),
        **dict.fromkeys(["arma", "arma_residuals"], (f(T, B), f(2), f(3), {"return_state": True})),
        **dict.fromkeys(["euler", "rk4"], (F.decay, f(B), times)),
        **dict.fromkeys(["also", "fork"], (f(T, B), F.squash)),
        "dp.dtw": (f(B, T), f(B, 3), 2),
        "soft_dtw": (f(B, T), f(B, 3)),
        "split": (f(T), [F.squash, F.halve]),
        "merge": (f(T, B, 2), "concat"),
        "for_n": (f(B), F.squash, T),
        "while_cond": (f(B), F.halve, F.is_small, 10**9),
        "gate": (f(T), F.route, [F.squash, F.halve]),
        "switch": (f(T), F.pick, [F.squash, F.halve]),
        "feedback": (f(T, B), F.step),
        "moveaxis": (f(T, B, 2), 0, -1),
        "eye": (T,),
        "matmul": (f(B, T, 2), f(B, 2, 3)),
        "cholesky": (definite(B),),
        "solve_tridiagonal": (f(B, T - 1), 3 + f(B, T), f(B, T - 1), f(B, T)),
        "log10": (p(T),),
        "pow": (p(T), f(T)),
        "polyval": (f(B), f(T)),
        "newton": (F.square_less_two, 1 + p(B), F.twice),
        "verlet": (F.decay, f(B), f(B), times),
        "euler_maruyama": (F.decay, F.decay, f(B), times, 7),
        "ewm": (gaps, {"alpha": 0.3}),
        "holt_winters": (gaps, 0.5, 0.3, 0.2, f(B), f(B), f(2, B)),
        "garch": (gaps, 0.1, p(2) / 4, p(1) / 4),
        "lfilter": (f(3), 1 + p(2), f(B, T), -1, f(B, 2)),
        "sosfilt": (sos, f(B, T), -1, f(2, B, 2)),
        "envelope": (f(B, T), 2.0, 5.0),
        "lms": (f(B, T), f(B, T), 3, 0.1, True),
        "rnn_cell": (f(B, 2), f(B, 3), f(2, 3), f(2, 2)),
        "lstm_cell": ((f(B, 2), f(B, 2)), f(B, 3), f(8, 3), f(8, 2)),
        "gru_cell": (f(B, 2), f(B, 3), f(6, 3), f(6, 2)),
        "min_gru": (f(B, T, 3), f(2, 3), f(2, 3)),
        "slstm": (f(B, T, 3), f(8, 3), f(8, 2)),
        "causal_conv": (f(B, T, 3), f(2, 3, 2), f(2), 2),
        "depthwise_conv": (f(B, T, 3), f(3, 2)),
        "tcn_block": (f(B, T, 2), f(2, 2, 2), f(2), f(2, 2, 2), f(2)),
        "linear": (f(B, T, 3), f(2, 3), f(2)),
        "concat": (f(B, T), f(B, 2)),
        "attention": (*memory, None, True),
        "linear_attention": memory,
        "gated_delta": (*memory, p(B, T), p(B, T)),
        "rwkv4": (f(B, T, 2), f(B, T, 2), p(2), f(2)),
        "rwkv7": (f(B, T, 2), *memory, f(B, T, 2), f(B, T, 2)),
        "ctc_loss": (np.log(p(T, B, 3)), 1 + n(2, B, 2), n(T + 1, B), n(3, B)),
        "gae": (f(T, B), f(T, B), f(T, B), f(T, B) > 0.5),
        "discounted_returns": (f(T, B), 0.9, f(T, B) > 0.5),
        "rnn": operator(1),
        "recurrent_ops.lstm": operator(4),
        "recurrent_ops.gru": operator(3),
        "scan": (F.step, f(B, 2), f(B, T, 2), 1, True, n(T + 1, B)),
        "fold": (F.step, f(B), f(T, B)),
        "bidirectional": (F.step, F.step, f(B, 2), f(T, B, 2), 0, n(T + 1, B)),
        "selective_scan": (f(B, T, 3), p(B, T, 3), -p(3, 2), f(B, T, 2), f(B, T, 2)),
        "mamba_block": (f(B, T, 2), f(6, 2), f(3, 2), f(3), f(5, 3), f(3, 1), f(3), f(3, 2), f(3), f(2, 3)),
        "mamba2": (f(B, T, 4, 2), p(B, T, 4), -p(4), f(B, T, 2, 3), f(B, T, 2, 3)),
        "s4d": (f(B, T, 2), p(2), (-p(2, 3), f(2, 3)), (f(2, 3), f(2, 3)), (f(2, 3), f(2, 3))),
        **dict.fromkeys(["lstm", "norm_lstm"], cell(4)),
        "gru": cell(3),
        "linear_scan": (f(T, B), f(T, B)),
        "linear_scan_rows": (f(B, T), f(B, T)),
        "long_filter": (f(T), 0.5),
        "biquads": (sos, f(B, T)),
        "kalman": (f(4, 4), np.eye(4, dtype=np.float32), f(4), p(B), f(T, B)),
        "dtw": (f(B, T), f(B, 3)),
        "align": (n(3, T).astype(np.uint8), n(3, B).astype(np.uint8), 2, -1, 2, 1),
        "heat": (f(T, B + 1), 0.1, B),
    }


def kernels():
    files = [
        *sorted(LIBRARY.rglob("*.ein")),
        *(PROGRAMS / f"{name}.ein" for name in ("cells", "filters", "tables")),
    ]
    for file in files:
        for line in file.read_text("utf-8").splitlines():
            name = line.removeprefix("pub fn ").partition("(")[0]
            if line.startswith("pub fn ") and name not in LEFT_OUT:
                yield pytest.param(file, name, id=f"{file.stem}.{name}")
