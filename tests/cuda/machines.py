"""What the tests run on: the simulator or, with EINC_TEST_GPU=1, a real GPU."""

import os
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np

import einc
from benchmarks.workloads import WORKLOADS
from einc.compiler import pipeline
from einc.compiler.cuda.kernel import build_artifact
from einc.compiler.frontend.limits import deep_stack
from einc.compiler.ir.evaluator import evaluate
from einc.runtime.cuda.calls import CudaExecutable
from einc.runtime.cuda.simulation import programs
from tests.cuda.stand_in import StandIn
from tests.differential.compare import first_difference

ON_A_GPU = os.environ.get("EINC_TEST_GPU") == "1"
_PATIENCE = 2 * 10**8
_GPUS = {"processors": 1, "shared_bytes": 1024}, {"processors": 7, "backward": True}, {"processors": 132}
_SCHEDULES = {
    "threads": ["a thread for each lane"],
    "teams": ["a team for each lane"],
    "block": ["a block with resident weights"],
    "grid": ["the whole grid on each step"],
    "scan": ["a scan"],
    "summary": ["a scan in segments"],
    "product": ["a product in tiles"],
}


class Compiled:
    """An analysed program. `reached` holds the kinds of schedule that its runs have launched."""

    def __init__(self, program, exact=False, choice=None):
        routine = pipeline.plan_for_cuda(program, exact, choice)
        self.artifact, self.reached = build_artifact(routine, exact), set()
        tables = [n for n, stage in enumerate(routine.stages) if stage.schedules[-1].kind == "diagonals"]
        self._tables = {f"stage{number}" for number in tables}

    def outcomes(self, inputs, attempt, run):
        """In the simulator, on GPUs of several sizes. A large run takes one, and may be too long."""
        for settings in [_GPUS[run.seed % len(_GPUS)]] if ON_A_GPU or run.large else _GPUS:
            with machine(**settings), mock.patch.object(programs, "_MOST_INSTRUCTIONS", _PATIENCE):
                executable = CudaExecutable(self.artifact)
                outcome = attempt(executable.run, inputs, 1)
            if (
                run.large
                and isinstance(outcome, einc.DeviceError)
                and "too long" in outcome.diagnostic.message
            ):
                self.reached.add("a run too long to simulate")
                return
            yield outcome
            for _, number in executable._functions:
                stage, *_, role = executable.kernels[number].name.split("_")
                self.reached.update(_SCHEDULES.get(role, ()), ["anti-diagonals"] * (stage in self._tables))


@contextmanager
def machine(backward=False, **settings):
    """The stand-in, or None on a GPU."""
    if ON_A_GPU:
        yield None
        return
    with StandIn(**settings).installed() as stand_in:
        stand_in.backward = backward
        yield stand_in


def on_gpu(source, name="main"):
    return getattr(einc.compile(source), name).options(target="cuda")


loaded = cache(einc.load)


@cache
def workload(name):
    return getattr(loaded(WORKLOADS[name].path), name).options(target="cuda")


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
    return evaluated_call(kernel.bind(arguments, {}))


def evaluated_call(call):
    with deep_stack():
        program = pipeline.equations(call.code.unit.module, call.code.signature)
        return evaluate(program, call.arrays(), analysed=True)


def on_the_cpu(call):
    return replace(call, code=replace(call.code, options=replace(call.code.options, target="cpu"))).run()
