"""Derivatives and batches through the evaluator, beside what finite differences and loops give."""

from dataclasses import replace

import numpy as np

from einc.compiler.analysis import analyse
from einc.compiler.frontend.limits import deep_stack
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.verifier import verify
from einc.compiler.transform.requested import transformed
from einc.runtime.signature import Signature
from einc.runtime.transforms import Batched, Pullback, Tangent
from tests.frontend.programs import prepare

STEP = 1e-6


def analysed(source, /, **arguments):
    program, inputs = prepare(source, **arguments)
    return analyse(program), inputs


def applying(program, *transforms):
    with deep_stack():
        result = transformed(program, Signature(program.name, (), transforms=transforms))
        verify(result)
    return result


def outputs(program, inputs):
    """Each output by number, after all checks."""
    flat = replace(program, result=tuple(range(len(program.outputs))))
    return Evaluator(flat, inputs, analysed=True).result()


def float_inputs(program):
    return tuple(n for n, given in enumerate(program.inputs) if is_float(given.dtype))


def float_outputs(program):
    return tuple(n for n, name in enumerate(program.outputs) if is_float(program.arrays[name].dtype))


def moved(inputs, changes, amount):
    return [x + amount * changes[n] if n in changes else x for n, x in enumerate(inputs)]


def difference(program, inputs, changes, step=STEP):
    """How each float output changes as the inputs move along `changes`, which are by number."""
    above, below = (outputs(program, moved(inputs, changes, amount)) for amount in (step, -step))
    return [(above[n] - below[n]) / (2 * step) for n in float_outputs(program)]


def pulled_back(program, inputs, seed=0):
    """The pullback with random cotangents, and its inputs."""
    generator, values = np.random.default_rng(seed), outputs(program, inputs)
    cotangents = [generator.standard_normal(np.shape(values[n])) for n in float_outputs(program)]
    return applying(program, Pullback(float_inputs(program), float_outputs(program))), [*inputs, *cotangents]


def assert_gradients_match_differences(program, inputs, tolerance=1e-6):
    """Along one random direction for each input."""
    generator = np.random.default_rng(1)
    pullback, extended = pulled_back(program, inputs)
    for number, gradient in zip(float_inputs(program), outputs(pullback, extended), strict=True):
        assert np.shape(gradient) == np.shape(inputs[number])
        direction = generator.standard_normal(np.shape(gradient))
        changes = difference(program, inputs, {number: direction})
        expected = sum(np.sum(a * b) for a, b in zip(changes, extended[len(inputs) :], strict=True))
        np.testing.assert_allclose(
            np.sum(gradient * direction), expected, tolerance, tolerance, False, program.inputs[number].name
        )


def assert_tangents_match_differences(program, inputs, tolerance=1e-6):
    generator = np.random.default_rng(2)
    changes = {n: generator.standard_normal(np.shape(inputs[n])) for n in float_inputs(program)}
    flat = replace(program, result=tuple(range(len(program.outputs))))
    values = outputs(applying(flat, Tangent(tuple(changes))), [*inputs, *changes.values()])
    for got, expected in zip(
        values[len(program.outputs) :], difference(program, inputs, changes), strict=True
    ):
        assert np.shape(got) == np.shape(expected)
        np.testing.assert_allclose(got, expected, tolerance, tolerance)


def stacked(runs, axes):
    """The inputs of a batch of runs, which share those whose axis is None."""
    return [
        each[0] if axis is None else np.stack(each, axis)
        for each, axis in zip(zip(*runs, strict=True), axes, strict=True)
    ]


def assert_batch_matches_loop(program, runs, axes):
    got = outputs(applying(program, Batched(tuple(axes))), stacked(runs, axes))
    for whole, *each in zip(got, *(outputs(program, run) for run in runs), strict=True):
        np.testing.assert_array_equal(whole, np.stack(each), strict=True)
