"""What a forward pass keeps for the backward pass, and the memory that both take."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.workloads import WORKLOADS
from einc.compiler.frontend import default_signature, load_module
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.expressions import Variable, integer
from einc.compiler.ir.loops import THREADS, Allocate, For, If, Nest, Store
from einc.compiler.ir.traversal import free_indices, substitute
from einc.compiler.pipeline import Settings, equations, plan
from einc.runtime.signature import Source
from einc.runtime.transforms import Backward, Forward, Gradient

LOSSES = """
pub fn scalar(x: [float; T], a: float) {
    let h[-1] = 0.0
    let h[t in 0..T] = tanh(a * h[t - 1] + x[t])
    sqrt(sum[t in 0..T](h[t] ** 2))
}

pub fn stacked(x: [float; T, B, I], W: [float; H, I], R: [float; H, H], out: [float; H]) {
    let h[-1, b in 0..B, j in 0..H] = 0.0
    let h[t in 0..T, b, j] = tanh(sum[i](W[j, i] * x[t, b, i]) + sum[k](R[j, k] * h[t - 1, b, k]))
    let g[-1, b in 0..B, j in 0..H] = 0.0
    let g[t in 0..T, b, j] = tanh(h[t, b, j] + sum[k](R[j, k] * g[t - 1, b, k]))
    let y[t in 0..T, b] = sum[j](out[j] * g[t, b, j])
    sum[t, b]((y[t, b] - x[t, b, 0]) ** 2) / T
}

pub fn both_ways(x: [float; T, B], w: [float; B]) {
    let f[-1, b in 0..B] = 0.0
    let f[t in 0..T, b] = tanh(w[b] * f[t - 1, b] + x[t, b])
    let r[T, b in 0..B] = 0.0
    let r[t in rev(0..T), b] = tanh(w[b] * r[t + 1, b] + x[t, b])
    sum[t in 0..T, b](f[t, b] * r[t, b])
}

pub fn last(x: [float; T, B], w: [float; B]) {
    let h[0, b] = x[0, b]
    let h[t in 1..T, b] = sin(w[b] * h[t - 1, b]) + x[t, b]
    max[b](h[T - 1, b])
}
"""


def derived(source, name, *transforms):
    module = load_module(Source(source))
    return equations(module, replace(default_signature(module, name, "f32"), transforms=transforms))


def workload(name, transform):
    source = WORKLOADS[name].path.read_text()
    return derived(source, name, transform(Forward(tuple(range(len(derived(source, name).inputs))))))


def scratch_bytes(lowered, shapes):
    """Of all that the kernel allocates on two threads, as if nothing were freed."""
    program = lowered.routine.program
    evaluator = Evaluator(program, [np.broadcast_to(np.float32(0), shape) for shape in shapes])
    known = {Variable(THREADS, is_size=True): integer(2)}

    def value(expr):
        return evaluator.value(substitute(expr, known))

    def allocated(block):
        for statement in block:
            match statement:
                case Store(name, (), expr) if name.startswith("#") and not free_indices(expr):
                    known[Variable(name, is_size=True)] = integer(int(value(expr)))
                case Allocate(buffer, copies):
                    yield value(buffer.bytes) * value(copies)
                case If(domain, body) if all(".variant" in str(m) and value(m) >= 0 for m in domain):
                    yield from allocated(body)
                case Nest(body) | For("#number", _, _, body):
                    yield from allocated(body)

    return sum(allocated(lowered.routine.body))


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("linear_scan", {"h"}),
        ("norm_lstm", {"h", "c", "raw"}),
        ("selective_scan", set()),
        ("gated_delta", {"seen"}),
    ],
)
def test_only_what_is_dear_is_kept(name, kept):
    forward = workload(name, lambda request: request)
    assert {forward.outputs[number].removesuffix(".kept") for number in forward.result[1]} == kept


def test_a_large_state_is_never_whole():
    lowered = plan(workload("selective_scan", lambda request: Backward(request, (0,))), Settings())
    batch, steps, channels, states = 2, 1024, 768, 16
    wide, narrow = (batch, steps, channels), (batch, steps, states)
    whole = 4 * batch * steps * channels * states
    assert scratch_bytes(lowered, [wide, wide, (channels, states), narrow, narrow, wide]) < whole / 3


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("scalar", lambda steps: [(steps,), ()]),
        ("stacked", lambda steps: [(steps, 8, 4), (32, 4), (32, 32), (32,)]),
        ("both_ways", lambda steps: [(steps, 64), (64,)]),
        ("last", lambda steps: [(steps, 64), (64,)]),
    ],
)
def test_with_checkpoints_memory_grows_as_the_root_of_time(name, shapes):
    wrt = tuple(range(len(shapes(1))))
    lowered = plan(derived(LOSSES, name, Gradient(wrt, checkpoint=True)), Settings())
    short, long = (scratch_bytes(lowered, shapes(steps)) for steps in (10**8, 10**10))
    assert short < long < 11 * short
