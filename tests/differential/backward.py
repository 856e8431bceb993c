"""Holds compiled backward passes, with what is kept and replayed, to the evaluator of the whole pullback."""

import zlib
from dataclasses import replace
from unittest import mock

import numpy as np

from einc.compiler import pipeline
from einc.compiler.cpu.kernel import build_artifact
from einc.compiler.cpu.processor import host, narrowed
from einc.compiler.frontend import load_module
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.operators import is_float
from einc.compiler.schedule import cuts
from einc.runtime.calls import Executable
from einc.runtime.errors import EincError
from einc.runtime.signature import Source
from einc.runtime.transforms import Backward, Forward, Pullback
from einc.support import support
from tests.differential.compare import Disagreement, _blaming, _tolerance, first_difference
from tests.differential.fences import Fenced
from tests.differential.scratch import fenced_scratch, watching_scratch

# So that a few steps make several segments.
SHORT_SEGMENTS = mock.patch.multiple(cuts, _CACHED_BYTES=7, _SPARING_BYTES=7, _TERMS_IN_A_BLOCK=3)


def check_backward(case):
    """The ways in which the backward pass ran."""
    module = load_module(Source(case.source()))

    def equations(*transforms):
        return pipeline.equations(module, replace(case.signature(), transforms=transforms))

    with _blaming("derivative", case):
        primal = equations()
        wrt = tuple(number for number, given in enumerate(primal.inputs) if is_float(given.dtype))
        seeded = tuple(n for n, name in enumerate(primal.outputs) if is_float(primal.arrays[name].dtype))
        if not wrt or not seeded:
            return set()
        whole = equations(Pullback(wrt, seeded))
    forward = Forward(wrt, checkpoint=zlib.crc32(case.source().encode()) % 2 == 0)
    with _blaming("backend", case), SHORT_SEGMENTS:
        first, _ = _compiled(_giving_all(equations(forward)), case.builds[0])
        second, lowered = _compiled(equations(Backward(forward, seeded)), case.builds[1])
    for run in (run for run in case.runs if not run.large):
        one, inputs = replace(case, runs=(run,)), case.arguments(run)
        try:
            outputs, kept = first.run(inputs, 2)
            random = np.random.default_rng(run.seed)
            cotangents = [random.uniform(-1, 1, outputs[n].shape).astype(outputs[n].dtype) for n in seeded]
            expected = Evaluator(whole, inputs + cotangents, analysed=True).result()
        except EincError:
            continue
        for threads in (1, 2):
            fenced = [Fenced(np.asarray(each), at_end=threads == 1) for each in (*inputs, *kept, *cotangents)]
            with _blaming("backend", one), watching_scratch(at_end=threads == 1):
                got = second.run([each.array for each in fenced], threads)
            if difference := first_difference(got, expected, _tolerance(whole)):
                raise Disagreement("backend", "wrong gradient", f"{forward}\n{difference}", one)
    sources = (name for phase in lowered.phases for name, _ in phase.sources)
    return {"a replay" if ".again" in name else "segments" for name in sources}


def _giving_all(forward):
    """With the outputs as a plain tuple, whatever the structure of the result."""
    return replace(forward, result=(tuple(range(len(forward.outputs))), forward.result[1]))


def _compiled(program, build):
    processor = narrowed(host(), build.width)
    settings = pipeline.Settings(build.exact, processor, eager_threads=True, choice=build.choice)
    lowered = pipeline.plan(program, settings)
    with fenced_scratch():
        return Executable(build_artifact(lowered.routine, processor, settings.machine), support()), lowered
