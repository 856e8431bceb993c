"""What the tests run on: the simulator or, with EINC_TEST_GPU=1, a real GPU."""

import os
from contextlib import contextmanager

from einc.compiler import pipeline
from einc.compiler.cuda.kernel import build_artifact
from einc.runtime.cuda.calls import CudaExecutable
from tests.cuda.stand_in import StandIn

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
    """Of two runs. In the simulator the second has its threads in the other order, and little shared memory."""
    for settings in ({}, {"backward": True, "shared_bytes": 1024}):
        with machine(**settings):
            yield attempt(CudaExecutable(artifact).run, inputs, 1)
