"""The verifier notices a missing barrier, and so does the simulator."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.workloads import WORKLOADS
from einc.compiler import pipeline
from einc.compiler.analysis.facts import Facts
from einc.compiler.cuda import barriers
from einc.compiler.cuda.code import IS_FIRST, Barrier, Launch, Loop, Spread, When, all_steps, statements
from einc.compiler.ir.expressions import integer
from einc.compiler.ir.verifier import CompilerBugError
from einc.runtime.cuda.bundles import Bundle
from einc.runtime.cuda.calls import CudaExecutable
from tests.cuda.machines import workload


def call_of(name):
    return workload(name).bind(WORKLOADS[name].inputs(*WORKLOADS[name].small), {})


def program_of(name):
    code = call_of(name).code
    return pipeline.equations(code.unit.module, code.signature)


def verify(name, launch):
    barriers.verify_barriers(launch, Facts(program_of(name)))


def kernel(name, role):
    routine = pipeline.plan_for_cuda(program_of(name), exact=False)
    launches = [
        step for step in all_steps(routine.steps) if isinstance(step, Launch) and step.name.endswith(role)
    ]
    return max(launches, key=lambda launch: len(list(statements(launch.body))))


def with_replaced(code, old, *new):
    return tuple(
        replace(each, body=with_replaced(each.body, old, *new))
        if isinstance(each, When | Loop | Spread)
        else each
        for statement in code
        for each in (new if statement is old else [statement])
    )


def barriers_in_steps(launch):
    """Those of the loop that has the most directly in it."""
    loops = [each for each in statements(launch.body) if isinstance(each, Loop)]
    return max(([each for each in loop.body if isinstance(each, Barrier)] for loop in loops[::-1]), key=len)


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("lstm", "block"),
        ("lstm", "product"),
        ("gru", "teams"),
        ("gru", "grid"),
        ("dtw", "teams"),
        ("linear_scan", "scan"),
    ],
)
def test_no_barrier_of_a_step_can_be_removed(name, role):
    launch = kernel(name, role)
    verify(name, launch)
    assert barriers_in_steps(launch)
    for barrier in barriers_in_steps(launch):
        with pytest.raises(CompilerBugError, match="no barrier separates"):
            verify(name, replace(launch, body=with_replaced(launch.body, barrier)))


def test_a_barrier_that_only_one_thread_reaches_is_refused():
    launch = kernel("dtw", "teams")
    barrier = barriers_in_steps(launch)[0]
    with pytest.raises(CompilerBugError, match="only some threads"):
        verify("dtw", replace(launch, body=with_replaced(launch.body, barrier, When(IS_FIRST, (Barrier(),)))))


def test_storage_that_is_folded_too_far_is_refused():
    launch = kernel("dtw", "teams")
    table = launch.memories["D"]
    in_place = replace(table.buffer, position=(integer(0), *table.buffer.position[1:]))
    with pytest.raises(CompilerBugError, match="may overwrite a cell of `D`"):
        verify("dtw", replace(launch, memories={**launch.memories, "D": replace(table, buffer=in_place)}))


def test_cells_that_stay_with_one_thread_need_no_barrier():
    launch = kernel("selective_scan", "teams")
    assert launch.memories["h"].owner == "team" and not barriers_in_steps(launch)


def test_the_simulator_gives_wrong_values_without_barriers(stand_in):
    call = call_of("lstm")
    artifact = call.code.artifact()
    bundle = Bundle.decoded(artifact.object_code)
    kernels = [
        replace(k, ptx=k.ptx.replace("bar.sync \t0;", "")) if "block" in k.name else k for k in bundle.kernels
    ]
    broken = replace(artifact, object_code=replace(bundle, kernels=tuple(kernels)).encoded())
    assert not np.allclose(CudaExecutable(broken).run(call.arrays(), 1), call.run(), atol=1e-3)
