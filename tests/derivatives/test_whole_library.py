"""For every library function and workload, the two modes agree, and work grows as the forward pass's does."""

from dataclasses import replace

import numpy as np
import pytest

import einc
from einc.compiler import pipeline
from einc.compiler.frontend.limits import deep_stack
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.expressions import Op
from einc.compiler.ir.operators import is_float
from einc.runtime.transforms import Tangent
from tests.derivatives.numerically import applying, float_inputs, float_outputs, outputs, pulled_back
from tests.stdlib.calls import arguments, kernels

pytestmark = pytest.mark.long


class Counting(Evaluator):
    work = 0

    def _compound(self, expr, scope):
        self.work += isinstance(expr, Op) and is_float(expr.dtype)
        return super()._compound(expr, scope)


def doubled(value):
    if isinstance(value, tuple):
        return tuple(map(doubled, value))
    return value.astype(np.float64) if isinstance(value, np.ndarray) and value.dtype == np.float32 else value


def program_for(file, name, steps):
    kernel, table = getattr(einc.load(file), name), arguments(steps, 2)
    values = doubled(table.get(f"{file.stem}.{name}") or table[name])
    *values, named = values if isinstance(values[-1], dict) else (*values, {})
    names = (each.name for each in kernel.declaration.parameters)
    call = kernel.bind_named(dict(zip(names, values, strict=False)) | named)
    with deep_stack():
        program = pipeline.equations(kernel.unit.module, call.code.signature)
    return replace(program, result=tuple(range(len(program.outputs)))), call.arrays()


def work(program, inputs):
    """The arithmetic on floats, once what cells share has been hoisted, and a look at each input."""
    with deep_stack():
        program = pipeline.optimise(program, within_recurrences=True)
    evaluator = Counting(program, inputs, analysed=True)
    evaluator.result()
    return evaluator.work + sum(map(np.size, inputs))


def dot(some, others):
    return sum(np.sum(a * b) for a, b in zip(some, others, strict=True))


@pytest.mark.parametrize(("file", "name"), list(kernels()))
def test_gradient(file, name):
    program, inputs = program_for(file, name, 6)
    if not float_inputs(program) or not float_outputs(program):
        pytest.skip("it has no floats to differentiate")
    random, (pullback, extended) = np.random.default_rng(1), pulled_back(program, inputs)
    changes = [random.standard_normal(np.shape(inputs[n])) for n in float_inputs(program)]
    tangents = outputs(applying(program, Tangent(float_inputs(program))), [*inputs, *changes])
    ahead = dot(tangents[len(program.outputs) :], extended[len(inputs) :])
    assert dot(outputs(pullback, extended), changes) == pytest.approx(ahead, rel=1e-9)

    longer = program_for(file, name, 24)
    # The forward pass may grow more slowly than the steps, by skipping padding of a random length.
    growth = max(work(*longer) / work(program, inputs), 24 / 6)
    assert work(*pulled_back(*longer)) / work(pullback, extended) < 1.6 * growth
