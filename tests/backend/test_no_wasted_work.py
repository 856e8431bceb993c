"""Work that a kernel must not do. Nothing here is timed."""

from itertools import takewhile

from einc.compiler.ir.loops import ClaimOutputs, For, statements
from einc.compiler.pipeline import Settings, plan
from tests.backend.trials import noise, program_for


def test_no_loop_runs_before_the_outputs_are_asked_for():
    """The caller starts again once it has allocated them, so such a loop would run twice."""
    source = """pub fn f(x: [float; T], n: int) {
        let h[-1] = 0.0
        let h[t in 0..T] = tanh(h[t - 1] + x[t])
        let y[t in 0..min(n, T)] = h[t] / h[T - 1]
        y
    }"""
    body = plan(program_for(source, (noise(9), 4)), Settings()).routine.body
    before = takewhile(lambda statement: not isinstance(statement, ClaimOutputs), statements(body))
    assert not any(isinstance(statement, For) for statement in before)
