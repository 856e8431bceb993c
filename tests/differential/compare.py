"""Runs a case every way. The evaluator vouches for the analysis, and then for the compiled code."""

import re
import traceback
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from einc.compiler import pipeline
from einc.compiler.analysis import analyse
from einc.compiler.cpu import kernel
from einc.compiler.cpu.parts import parts
from einc.compiler.cpu.processor import host, narrowed
from einc.compiler.frontend import elaborate, load_module
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.traversal import sizes_in, walk
from einc.compiler.ir.verifier import verify
from einc.compiler.lower import variants
from einc.compiler.pipeline import Settings
from einc.compiler.transform.naming import unshadowed
from einc.runtime.calls import Executable
from einc.runtime.errors import EincError
from einc.runtime.signature import Source
from einc.support import support
from tests.differential.case import Build
from tests.differential.fences import run_between_fences
from tests.differential.reach import Reach
from tests.differential.scratch import fenced_scratch, watching_scratch

THREADS = (1, 2, 3)


class Disagreement(AssertionError):
    """`part` is the likely culprit, `kind` is alike for failures of one cause, and `case` has one run."""

    def __init__(self, part, kind, detail, case):
        super().__init__(part, kind, detail, case)
        self.part, self.kind, self.detail, self.case = part, kind, detail, case

    def __str__(self):
        return f"{self.part}: {self.kind}\n{self.case}{self.detail}"


class Reference:
    """What the evaluator makes of one run. `outcome` is the result, or the error.

    `original` is the program of which this is another spelling, with more conditions.
    """

    def __init__(self, program, inputs, analysed, original=None):
        self._original, self._inputs = original, inputs
        self._evaluator = Evaluator(program, inputs, analysed=analysed)
        refusal = _attempt(self._evaluator.check_sizes)
        self.outcome = refusal or _attempt(self._evaluator.result)
        # With sizes that fail its checks, the cells of an analysed program mean nothing.
        self._families = () if refusal and analysed else program.families.values()

    def errors(self):
        """Those of all cells: compiled code has its own order, and computes cells that nothing needs."""
        if isinstance(self.outcome, EincError):
            yield self.outcome
        if self._original:
            yield from _faults_of_sizes(self._original, self._inputs)
        for family in self._families:
            try:
                for position in self._evaluator.positions(family):
                    if isinstance(value := _attempt(self._evaluator.cell, family, position), EincError):
                        yield value
            except EincError as error:
                yield error


def _faults_of_sizes(program, inputs):
    """A size is worked out before the run, even for an empty range, unless it stands under a condition."""
    evaluator = Evaluator(program, inputs)
    for name in sorted(set(sizes_in(*(each.body for each in program.equations))) & program.families.keys()):
        if isinstance(value := _attempt(evaluator.cell, program.families[name], ()), EincError):
            yield value


class _PlainReference:
    """What scalar loops on one thread make of a run."""

    def __init__(self, executable, inputs):
        self.outcome = _attempt(executable.run, inputs, 1)

    def errors(self):
        """Another order of cells may meet another of the faults in the data first."""
        if isinstance(self.outcome, EincError):
            codes = self.outcome.code, "assertion", "out-of-bounds", "division-by-zero"
            yield from (SimpleNamespace(code=code) for code in codes)


def _attempt(function, *arguments):
    try:
        return function(*arguments)
    except EincError as error:
        return error


@contextmanager
def _blaming(part, case):
    """A generated program is legal, so whatever is raised here is a finding."""
    try:
        yield
    except Disagreement:
        raise
    except EincError as error:
        raise Disagreement(
            part, f"refused with {_unnamed(error.diagnostic.message)}", str(error), case
        ) from error
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        kind = f"{type(error).__name__} in {Path(place.filename).name}, {place.name}"
        raise Disagreement(part, kind, "".join(traceback.format_exception(error, limit=-6)), case) from error


def _unnamed(message):
    return re.sub(r"`[^`]*`|-?\d+", "_", message)


def check_analysis(case):
    """The reference for each small run, once the analysis is seen to keep it, and the tolerance."""
    with _blaming("frontend", case):
        program = _elaborated(case, respelled=False)
        plain = _elaborated(case, respelled=True) if case.respelled else program
        verify(program)
    with _blaming("analysis", case):
        analysed = analyse(program)
        verify(analysed)
    tolerance = _tolerance(program)
    references = []
    for run in (run for run in case.runs if not run.large):
        one = replace(case, runs=(run,))
        with _blaming("frontend", one):
            expected = Reference(plain, case.arguments(run), analysed=False, original=program)
        with _blaming("analysis", one):
            references.append(Reference(analysed, case.arguments(run), analysed=True))
            # Every cell must be safe to compute, whether or not the result needs it.
            next(references[-1].errors(), None)
            _hold_to(expected, references[-1].outcome, tolerance, "analysis", one)
    return references, tolerance


def _elaborated(case, respelled):
    return elaborate(load_module(Source(case.source(respelled))), case.signature())


def check_compiled(case):
    """The kinds of schedule that the case reached.

    Compiled code is held to the equations as they were written, so the analysis is on trial too.
    """
    try:
        return _check_builds(case)
    except Disagreement:
        check_analysis(case)
        raise


def _check_builds(case):
    with _blaming("frontend", case):
        program = _elaborated(case, respelled=False)
        plain = _elaborated(case, respelled=True) if case.respelled else program
        runs = [run for run in case.runs if not run.large]
        references = [Reference(plain, case.arguments(run), analysed=False, original=program) for run in runs]
    with _blaming("analysis", case):
        analysed = pipeline.analyse(program)
    if large := [run for run in case.runs if run.large]:
        with _blaming("backend", case):
            scalar = _built_plainly(analysed)
            references += [_PlainReference(scalar, case.arguments(run)) for run in large]
    reach, tolerance = Reach(), _tolerance(program)
    for build in case.builds:
        with _blaming("backend", replace(case, builds=(build,))), reach.watching():
            executable, lowered = built(analysed, build)
        reach.note(lowered)
        for run, expected in zip(runs + large, references, strict=True):
            one = replace(case, runs=(run,), builds=(build,))
            with _blaming("backend", one):
                _check_run(executable, expected, tolerance, one)
    return reach.reached


def built(program, build):
    """The executable of an analysed program, and its plan."""
    processor = narrowed(host(), build.width)
    settings = Settings(exact=build.exact, processor=processor, eager_threads=True, choice=build.choice)
    with mock.patch.object(pipeline, "optimise", partial(_optimised_and_verified, pipeline.optimise)):
        lowered = pipeline.plan(program, settings)
    with fenced_scratch():
        artifact = kernel.build_artifact(lowered.routine, processor, settings.machine)
    return Executable(artifact, support()), lowered


def _built_plainly(program):
    """Scalar loops on one thread, which LLVM does not optimise."""

    def unoptimised(*modules):
        return [replace(part, is_cold=True) for part in parts(*modules)]

    with (
        mock.patch.object(variants, "_with_threads", return_value=None),
        mock.patch.object(kernel, "parts", unoptimised),
    ):
        return built(program, Build(width=0, exact=True, choice=0))[0]


def _optimised_and_verified(optimise, *arguments, **settings):
    program = optimise(*arguments, **settings)
    verify(program)
    for name, family in program.families.items():
        for before, after in zip(family.equations, unshadowed(family).equations, strict=True):
            assert before.body == after.body, f"a reduction in {name} hides an index"
    return program


def _compiled(case, build):
    return built(pipeline.analyse(_elaborated(case, respelled=False)), build)


def run_fenced(executable, inputs, threads):
    """With fences round all that is not on the stack. Two threads meet the guard pages at the other end."""
    with watching_scratch(at_end=threads != 2):
        outcome = _attempt(run_between_fences, executable, inputs, threads, threads != 2)
    if isinstance(outcome, EincError):
        raise outcome
    return outcome


def _check_run(executable, expected, tolerance, case):
    results, inputs = [], case.arguments(case.runs[0])
    for threads in THREADS:
        got = _attempt(run_fenced, executable, inputs, threads)
        _hold_to(expected, got, tolerance, "backend", case, f"threads: {threads}\n")
        results += [] if isinstance(got, EincError) else [got]
    for other in results[1:] if case.builds[0].exact else ():
        if difference := first_difference(other, results[0], 0):
            raise Disagreement("backend", "exact results depend on the threads", difference, case)


def _tolerance(program):
    """That of the narrowest float, since its rounding reaches results of a wider type too."""
    nodes = walk(*(equation.body for equation in program.equations))
    return 1e-4 if any(node.dtype == "f32" for node in nodes) else 1e-10


def _hold_to(reference, got, tolerance, part, case, note=""):
    expected = reference.outcome
    must_fail = isinstance(expected, EincError)
    if isinstance(got, EincError):
        if not any(error.code == got.code for error in reference.errors()):
            kind = f"raised {got.code}" + " in place of another error" * must_fail
            raise Disagreement(part, kind, f"{note}got {got}" + f"\nexpected {expected}" * must_fail, case)
    elif must_fail:
        raise Disagreement(part, f"missed {expected.code}", f"{note}expected {expected}", case)
    elif difference := first_difference(got, expected, tolerance):
        raise Disagreement(part, "wrong result", note + difference, case)


def first_difference(got, expected, tolerance, where="result"):
    """In words, or None if they agree. The scale is at least 1, the scale of the inputs."""
    if type(got) is not type(expected):
        return f"{where} is a {type(got).__name__}, not a {type(expected).__name__}"
    if isinstance(expected, tuple | dict):
        got, expected = (
            dict(enumerate(each)) if isinstance(each, tuple) else each for each in (got, expected)
        )
        if got.keys() != expected.keys():
            return f"{where} has the parts {list(got)}, not {list(expected)}"
        found = (first_difference(got[key], expected[key], tolerance, f"{where}.{key}") for key in expected)
        return next(filter(None, found), None)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{where} is {got.dtype}{got.shape}, not {expected.dtype}{expected.shape}"
    agree = got == expected
    if expected.dtype.kind == "f":
        scale = np.max(np.abs(expected), initial=1, where=np.isfinite(expected))
        agree = np.isclose(got, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    if np.all(agree):
        return None
    first = tuple(np.argwhere(~agree)[0].tolist())
    count = f"{np.count_nonzero(~agree)} of {expected.size} cells differ"
    return f"{where}{list(first)} is {got[first]}, not {expected[first]} ({count})"
