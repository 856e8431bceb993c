"""Holds the GPU's code for a generated program, and for its gradient, to the evaluator."""

from dataclasses import replace

import numpy as np

from einc.runtime.transforms import Pullback
from tests.cuda.machines import Compiled
from tests.derivatives.numerically import applying, float_inputs, float_outputs, outputs
from tests.differential.case import Build
from tests.differential.compare import (
    Reference,
    _attempt,
    _blaming,
    _compiled,
    _elaborated,
    _hold_to,
    _PlainReference,
    _tolerance,
    analyse,
)
from tests.differential.transformed import _good_runs, _noise, _typed


def check_on_cuda(case):
    """The kinds of schedule that it reached. Plain loops on the CPU vouch for the large runs."""
    program = analyse(_elaborated(case, respelled=False))
    large = any(run.large for run in case.runs)
    plain = large and _compiled(case, Build(width=0, exact=True, choice=0))[0]
    references = [
        _PlainReference(plain, case.arguments(run))
        if run.large
        else Reference(program, case.arguments(run), True)
        for run in case.runs
    ]
    reached = set()
    for build in case.builds:
        with _blaming("cuda", replace(case, builds=(build,))):
            compiled = Compiled(program, build.exact, build.choice)
        for run, reference in zip(case.runs, references, strict=True):
            _check(
                compiled, case.arguments(run), reference, program, replace(case, runs=(run,), builds=(build,))
            )
        reached |= compiled.reached
    return reached


def check_gradient_on_cuda(case):
    program = analyse(_elaborated(case := replace(case, float_type="f64"), respelled=False))
    program = replace(program, result=tuple(range(len(program.outputs))))
    wrt, seeded, build = float_inputs(program), float_outputs(program), case.builds[-1]
    if not wrt or not seeded:
        return set()
    with _blaming("cuda", case):
        backward = applying(program, Pullback(wrt, seeded))
        compiled = Compiled(backward, build.exact, build.choice)
    for one, inputs in _good_runs(program, case, lambda run: not run.rough):
        seeds = _noise(outputs(program, inputs), seeded, np.random.default_rng(one.runs[0].seed))
        inputs = _typed(backward, [*inputs, *seeds.values()])
        _check(compiled, inputs, Reference(backward, inputs, analysed=True), backward, one)
    return compiled.reached


def _check(compiled, inputs, reference, program, case):
    with _blaming("cuda", case):
        for got in compiled.outcomes(inputs, _attempt, case.runs[0]):
            _hold_to(reference, got, _tolerance(program), "cuda", case)
