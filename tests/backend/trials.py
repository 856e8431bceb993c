"""Holds a kernel to a reference, between fences and on one to three threads.

Each program is tried at one vector width, in the variant that it aims at or else in all. With
EINC_TEST_EVERY_WAY=1 it is tried in every variant at all three widths.
"""

import os
import zlib
from unittest import mock

import numpy as np

from einc.compiler.analysis import analyse
from einc.compiler.cpu.kernel import build_artifact
from einc.compiler.cpu.processor import host, narrowed
from einc.compiler.explain.on_cpu import on_cpu
from einc.compiler.explain.plan import report
from einc.compiler.frontend import elaborate, load_module
from einc.compiler.ir.operators import NUMPY_TYPES
from einc.compiler.lower import routine
from einc.compiler.pipeline import Settings, plan
from einc.runtime.calls import Executable
from einc.runtime.signature import ArrayKind, Signature, Source
from einc.support import support
from tests.differential.compare import THREADS, first_difference
from tests.differential.fences import Fenced
from tests.differential.scratch import fenced_scratch, watching_scratch

WIDTHS = (64, 32, 16)
_DTYPES = {np.dtype(numpy_type): name for name, numpy_type in NUMPY_TYPES.items()}


def noise(*shape, low=-1.0, high=1.0, dtype="f4"):
    return (
        np.random.default_rng([*shape, int(abs(low + 3 * high) * 100)])
        .uniform(low, high, shape)
        .astype(dtype)
    )


def whole(*shape, low=0, high=4, dtype="i4"):
    return np.random.default_rng([*shape, high]).integers(low, high, shape).astype(dtype)


def program_for(source, arguments, name="f"):
    """The kernel, analysed for arguments like these. Each of its parameters must have a type."""
    module = load_module(Source(source))
    arrays = list(map(np.asarray, arguments))
    heading = source[source.index(f"fn {name}(") :].partition("(")[2].partition(") {")[0]
    names = [part.split()[-1] for part in heading.split(":")[:-1]]
    float_type = "f32" if any(array.dtype == "f4" for array in arrays) else "f64"
    kinds = [
        ArrayKind(float_type if array.dtype.kind == "f" else _DTYPES[array.dtype], array.ndim)
        for array in arrays
    ]
    return analyse(elaborate(module, Signature(name, tuple(zip(names, kinds, strict=True)), float_type)))


def _plans(program, width):
    """The plan for each choice of variant."""
    counts, find = [1], routine.variants

    def counted(*arguments):
        found = find(*arguments)
        counts.append(len(found))
        return found

    choice = 0
    while choice < max(counts):
        settings = Settings(processor=narrowed(host(), width), eager_threads=True, choice=choice)
        with mock.patch.object(routine, "variants", counted):
            lowered = plan(program, settings)
        yield settings, lowered
        choice += 1


def check(source, reference, cases, reaches="", widths=WIDTHS):
    """`reference` gets the floats of each case as f64. Some variant's schedule must mention `reaches`."""
    program = program_for(source, cases[0])
    types = [NUMPY_TYPES[given.dtype] for given in program.inputs]
    cases = [[np.asarray(value, dtype) for value, dtype in zip(case, types, strict=True)] for case in cases]
    with np.errstate(all="ignore"):
        answers = [
            reference(*(a.astype("f8")[()] if a.dtype.kind == "f" else a[()] for a in case)) for case in cases
        ]
    tolerance = 1e-4 if np.float32 in types else 1e-10
    every_way = bool(os.environ.get("EINC_TEST_EVERY_WAY"))
    for width in widths if every_way else [widths[zlib.crc32(source.encode()) % len(widths)]]:
        schedules = []
        for settings, lowered in _plans(program, width):
            stages = report(program, on_cpu(program, lowered, None, 1, False)).stages
            schedules.append(" | ".join(stage.schedule for stage in stages))
            if every_way or reaches in schedules[-1]:
                _hold_to(
                    answers, cases, tolerance, settings, lowered, (width, settings.choice, schedules[-1])
                )
            if reaches and reaches in schedules[-1] and not every_way:
                break
        assert any(reaches in schedule for schedule in schedules), (width, schedules)


def _hold_to(answers, cases, tolerance, settings, lowered, way):
    with fenced_scratch():
        artifact = build_artifact(lowered.routine, settings.processor, settings.machine)
    executable = Executable(artifact, support())
    for case, answer in zip(cases, answers, strict=True):
        for threads in THREADS:
            trial = *way, threads, [value.shape or value.item() for value in case]
            difference = _difference(_run(executable, case, threads), answer, tolerance)
            assert not difference, f"{difference} at {trial}"


def _run(executable, case, threads):
    inputs = [Fenced(values, at_end=threads != 2) for values in case]
    with watching_scratch(at_end=threads != 2):
        result = executable.run([each.array for each in inputs], threads)
    assert all(each.is_untouched() for each in inputs)
    return result


def _difference(result, answer, tolerance):
    if not isinstance(result, tuple):
        result, answer = (result,), (answer,)
    result = tuple(map(np.asarray, result))
    with np.errstate(over="ignore"):
        answer = tuple(np.asarray(a).astype(r.dtype) for r, a in zip(result, answer, strict=True))
    return first_difference(result, answer, tolerance)
