"""Compiles in another process, for when Numba's simulator has taken the place of its compiler in this one."""

import os
import pickle
import subprocess
import sys

from einc.compiler.cuda.kernel import build_artifact
from einc.compiler.cuda.stages import Routine
from einc.compiler.frontend.limits import deep_stack
from einc.compiler.ir.verifier import CompilerBugError
from einc.runtime.abi import Artifact
from einc.runtime.cuda.simulation import SWITCH
from einc.runtime.errors import EincError


def built_apart(routine: Routine, exact: bool) -> Artifact:
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((routine, exact)),
        capture_output=True,
        env={**os.environ, SWITCH: "0", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    if done.returncode:
        raise CompilerBugError(done.stderr.decode(errors="replace"))
    outcome: Artifact | EincError = pickle.loads(done.stdout)
    if isinstance(outcome, EincError):
        raise outcome
    return outcome


def _outcome() -> Artifact | EincError:
    try:
        with deep_stack():
            return build_artifact(*pickle.load(sys.stdin.buffer))
    except EincError as raised:
        return raised


if __name__ == "__main__":
    pickle.dump(_outcome(), sys.stdout.buffer)
