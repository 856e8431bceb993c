"""What the tests run on: the simulator or, with EINC_TEST_GPU=1, a real GPU."""

import os
from contextlib import contextmanager
from functools import cache

import numpy as np

import einc
from benchmarks.workloads import WORKLOADS
from einc.compiler import pipeline
from einc.compiler.cuda.kernel import build_artifact
from einc.compiler.ir.evaluator import evaluate
from einc.runtime.cuda.calls import CudaExecutable
from tests.cuda.stand_in import StandIn
from tests.differential.compare import first_difference

ON_A_GPU = os.environ.get("EINC_TEST_GPU") == "1"


def compiled(program, exact=False, choice=None):
    """The artifact of an analysed program, and the kinds of schedule in it."""
    routine = pipeline.plan_for_cuda(program, exact, choice)
    return build_artifact(routine, exact), {stage.schedules[0].kind for stage in routine.stages}


@contextmanager
def machine(backward=False, **settings):
    """The stand-in, or None on a GPU."""
    if ON_A_GPU:
        yield None
        return
    with StandIn(**settings).installed() as stand_in:
        stand_in.backward = backward
        yield stand_in


def outcomes(artifact, inputs, attempt=lambda run, *arguments: run(*arguments)):
    """Of two runs. In the simulator the second has its threads turned round, and little shared memory."""
    for settings in ({}, {"backward": True, "shared_bytes": 1024}):
        with machine(**settings):
            yield attempt(CudaExecutable(artifact).run, inputs, 1)


def on_gpu(source, name="main"):
    return getattr(einc.compile(source), name).options(target="cuda")


@cache
def workload(name):
    return getattr(einc.load(WORKLOADS[name].path), name).options(target="cuda")


def assert_runs(kernel, arguments, expected, roles=(), tolerance=None, **settings):
    """In both orders of the threads. `roles` are the kinds of kernel that the simulator must see launched."""
    for backward in (False, True):
        with machine(backward, **settings) as stand_in:
            got = kernel(*arguments)
        if tolerance is None:
            tolerance = 1e-4 if any(np.asarray(each).dtype == np.float32 for each in arguments) else 1e-10
        assert first_difference(got, expected, tolerance) is None
        if stand_in:
            assert {name.rpartition("_")[2] for name, *_ in stand_in.launches} >= set(roles)
            assert not stand_in.allocations


def evaluated(kernel, *arguments):
    call = kernel.bind(arguments, {})
    program = pipeline.equations(kernel.unit.module, call.code.signature)
    return evaluate(program, call.arrays(), analysed=True)
