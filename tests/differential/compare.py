"""Runs a case every way. The evaluator vouches for the analysis, and then for the compiled code."""

import re
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from einc.compiler.analysis import analyse
from einc.compiler.cpu.processor import host, narrowed
from einc.compiler.frontend import elaborate, load_module
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.traversal import walk
from einc.compiler.ir.verifier import verify
from einc.compiler.pipeline import Settings, compile_kernel
from einc.runtime.calls import Executable
from einc.runtime.errors import EincError
from einc.runtime.signature import Source
from einc.support import support
from tests.differential.fences import Fenced

THREADS = (1, 2, 3)


class Disagreement(AssertionError):
    """`part` is the likely culprit, `kind` is alike for failures of one cause, and `case` has one run."""

    def __init__(self, part, kind, detail, case):
        super().__init__(part, kind, detail, case)
        self.part, self.kind, self.detail, self.case = part, kind, detail, case

    def __str__(self):
        return f"{self.part}: {self.kind}\n{self.case}{self.detail}"


@dataclass(frozen=True)
class Outcome:
    """A result, or None if there must be an error.

    A back end may compute cells that no result needs, so it may give any of `errors` that some cell has.
    """

    result: object
    errors: dict[str, EincError]

    def __str__(self):
        return "\n".join(map(str, self.errors.values())) if self.result is None else "a result"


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
    """The outcome of each run, once the analysis is seen to keep it, and the tolerance for floats."""
    with _blaming("frontend", case):
        program = _elaborated(case, respelled=False)
        plain = _elaborated(case, respelled=True) if case.respelled else program
        verify(program)
    with _blaming("analysis", case):
        analysed = analyse(program)
        verify(analysed)
    tolerance = _tolerance(program)
    outcomes = []
    for run in case.runs:
        one = replace(case, runs=(run,))
        with _blaming("frontend", one):
            expected = _evaluated(plain, case.arguments(run), analysed=False)
        with _blaming("analysis", one):
            outcomes.append(_evaluated(analysed, case.arguments(run), analysed=True))
        _hold_to(expected, outcomes[-1], tolerance, "analysis", one)
    return outcomes, tolerance


def _elaborated(case, respelled):
    return elaborate(load_module(Source(case.source(respelled))), case.signature())


def check_compiled(case):
    outcomes, tolerance = check_analysis(case)
    for build in case.builds:
        processor = narrowed(host(), build.width)
        settings = Settings(exact=build.exact, processor=processor, eager_threads=True, choice=build.choice)
        with _blaming("backend", replace(case, builds=(build,))):
            artifact = compile_kernel(load_module(Source(case.source())), case.signature(), settings)
            executable = Executable(artifact, support())
        for run, expected in zip(case.runs, outcomes, strict=True):
            one = replace(case, runs=(run,), builds=(build,))
            with _blaming("backend", one):
                _check_run(executable, expected, tolerance, one)


def _check_run(executable, expected, tolerance, case):
    results = []
    for threads in THREADS:
        inputs = [Fenced(values, at_end=threads != 2) for values in case.arguments(case.runs[0])]
        try:
            got = Outcome(executable.run([each.array for each in inputs], threads), {})
        except EincError as error:
            got = Outcome(None, {error.code: error})
        if not all(each.is_untouched() for each in inputs):
            raise Disagreement("backend", "wrote to an input", f"threads: {threads}", case)
        _hold_to(expected, got, tolerance, "backend", case, f"threads: {threads}\n")
        results.append(got.result)
    for other in results[1:] if case.builds[0].exact else ():
        if difference := first_difference(other, results[0], 0):
            raise Disagreement("backend", "exact results depend on the threads", difference, case)


def _tolerance(program):
    """That of the narrowest float, since its rounding reaches results of a wider type too."""
    nodes = walk(*(equation.body for equation in program.equations))
    return 1e-4 if any(node.dtype == "f32" for node in nodes) else 1e-10


def _evaluated(program, inputs, analysed):
    evaluator, errors, result = Evaluator(program, inputs, analysed=analysed), {}, None
    try:
        result = evaluator.result()
    except EincError as error:
        errors[error.code] = error
        # With sizes that fail the program's checks, its cells mean nothing.
        if analysed and any(check.fault.span == error.diagnostic.span for check in program.checks):
            return Outcome(None, errors)
    for family in program.families.values():
        try:
            evaluator.compute_all(family)
        except EincError as error:
            errors.setdefault(error.code, error)
    return Outcome(result, errors)


def _hold_to(expected, got, tolerance, part, case, note=""):
    if got.result is None:
        if expected.errors.keys().isdisjoint(got.errors):
            kind = f"raised {min(got.errors)}" + " in place of another error" * (expected.result is None)
            raise Disagreement(part, kind, f"{note}expected {expected}\ngot {got}", case)
    elif expected.result is None:
        raise Disagreement(part, f"missed {min(expected.errors)}", f"{note}expected {expected}", case)
    elif difference := first_difference(got.result, expected.result, tolerance):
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
        parts = (first_difference(got[key], expected[key], tolerance, f"{where}.{key}") for key in expected)
        return next(filter(None, parts), None)
    if expected is None:
        return None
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
