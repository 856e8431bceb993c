"""Holds the derivatives and the batches of a case to finite differences, to each other and to loops."""

from dataclasses import replace

import numpy as np

from einc.compiler.analysis import analyse
from einc.compiler.ir.evaluator import Evaluator
from einc.runtime.errors import EincError
from einc.runtime.transforms import Batched, Pullback, Tangent
from tests.derivatives.numerically import applying, float_inputs, float_outputs, moved, outputs, stacked
from tests.differential.backward import _compiled
from tests.differential.compare import (
    Disagreement,
    Reference,
    _blaming,
    _elaborated,
    _hold_to,
    _tolerance,
    first_difference,
)
from tests.differential.fences import Fenced
from tests.differential.scratch import watching_scratch

_STEP = 1e-6


def check_derivatives(case, compiled=False):
    """The checks that could be made."""
    program = _analysed(case := replace(case, float_type="f64"))
    wrt, seeded = float_inputs(program), float_outputs(program)
    if not wrt or not seeded:
        return set()
    with _blaming("derivative", case):
        forward, backward = applying(program, Tangent(wrt)), applying(program, Pullback(wrt, seeded))
    forms = _Form(forward, case, compiled), _Form(backward, case, compiled)
    made = set()
    for one, inputs in _good_runs(program, case, lambda run: not run.rough):
        random = np.random.default_rng(one.runs[0].seed)
        with _blaming("derivative", one):
            # Inputs on a grid would sit on ties.
            inputs = _typed(program, moved(inputs, _noise(inputs, wrt, random), 0.01))
            if _is_good(program, inputs):
                made |= _check_at(program, *forms, inputs, random, one)
    return made


def _check_at(program, forward, backward, inputs, random, case):
    wrt, seeded, tolerance = float_inputs(program), float_outputs(program), _tolerance(program)
    values = outputs(program, inputs)
    changes, cotangents = _noise(inputs, wrt, random), _noise(values, seeded, random)
    tangents = forward([*inputs, *changes.values()], case)[len(values) :]
    gradients = backward([*inputs, *cotangents.values()], case)
    if not all(np.isfinite(each).all() for each in (*tangents, *(values[n] for n in seeded))):
        return set()
    ahead = [np.sum(a * b) for a, b in zip(tangents, cotangents.values(), strict=True)]
    back = [np.sum(a * b) for a, b in zip(gradients, changes.values(), strict=True)]
    scale = 1 + sum(np.abs(each).sum() for each in (*tangents, *gradients))
    if not abs(sum(ahead) - sum(back)) <= 10 * tolerance * scale:
        raise Disagreement("derivative", "the two modes disagree", f"{sum(ahead)} and {sum(back)}", case)
    above, below = (moved(inputs, changes, step) for step in (_STEP, -_STEP))
    if tolerance > _STEP or not (_is_good(program, above) and _is_good(program, below)):
        return {"both modes"}
    above, below = outputs(program, above), outputs(program, below)
    for n, tangent in zip(seeded, tangents, strict=True):
        left, right = (values[n] - below[n]) / _STEP, (above[n] - values[n]) / _STEP
        allowed = 1e-3 + 1e-15 / _STEP * np.max(np.abs(values[n]), initial=1)
        is_smooth = first_difference(left, right, allowed) is None
        if is_smooth and (difference := first_difference(tangent, (left + right) / 2, allowed)):
            raise Disagreement("derivative", "unlike finite differences", difference, case)
    return {"both modes", "finite differences"}


def check_batches(case, compiled=False):
    """Along a random axis of some of the inputs that set no size."""
    program = _analysed(case)
    random = np.random.default_rng(case.runs[0].seed)
    axes = [
        int(random.integers(len(each.axes) + 1)) if each.fill != "size" and random.random() < 0.7 else None
        for each in case.parameters
    ]
    if set(axes) <= {None}:
        return set()
    with _blaming("vmap", case):
        try:
            batch = _Form(applying(program, Batched(tuple(axes))), case, compiled)
        except EincError as refusal:
            if "on which a range" not in refusal.diagnostic.message:
                raise
            return set()
    made = set()
    for one, first in _good_runs(program, case, lambda run: True):
        other = case.arguments(replace(one.runs[0], seed=one.runs[0].seed + 1))
        runs = [first, [a if axis is None else b for a, b, axis in zip(first, other, axes, strict=True)]]
        if _is_good(program, runs[1]):
            with _blaming("vmap", one):
                got = batch(stacked(runs, axes), one)
            expected = tuple(map(np.stack, zip(*(outputs(program, run) for run in runs), strict=True)))
            if difference := first_difference(got, expected, 0):
                raise Disagreement("vmap", "unlike a loop", f"axes {axes}\n{difference}", one)
            made.add("a loop")
    return made


class _Form:
    """A transformed program. Every cell must be safe to compute, and compiled code must agree."""

    def __init__(self, program, case, compiled):
        self._program = replace(program, result=tuple(range(len(program.outputs))))
        with _blaming("backend", case):
            self._executable = compiled and _compiled(self._program, case.builds[0])[0]

    def __call__(self, inputs, case):
        inputs = _typed(self._program, inputs)
        reference = Reference(self._program, inputs, analysed=True)
        for error in reference.errors():
            raise error
        if self._executable:
            fenced = [Fenced(each, at_end=True) for each in inputs]
            with _blaming("backend", case), watching_scratch(at_end=True):
                got = self._executable.run([each.array for each in fenced], 2)
            _hold_to(reference, got, _tolerance(self._program), "backend", case)
        return reference.outcome


def _analysed(case):
    with _blaming("analysis", case):
        program = analyse(_elaborated(case, respelled=False))
    return replace(program, result=tuple(range(len(program.outputs))))


def _good_runs(program, case, is_wanted):
    for run in case.runs:
        if not run.large and is_wanted(run) and _is_good(program, inputs := case.arguments(run)):
            yield replace(case, runs=(run,)), inputs


def _is_good(program, inputs):
    return next(Reference(program, inputs, analysed=True).errors(), None) is None


def _noise(arrays, numbers, random):
    return {n: random.uniform(-1, 1, np.shape(arrays[n])) for n in numbers}


def _typed(program, inputs):
    evaluator = Evaluator(program, inputs)
    return [evaluator.array(given.name) for given in program.inputs]
