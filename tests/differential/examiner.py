"""Checks cases in another process, so that a crash or a hang is one more failure."""

import faulthandler
import gc
import multiprocessing
import os
from collections import Counter

from tests.differential.compare import Disagreement

# Machine code is never unloaded, so a process serves only so many programs.
_BATCH = 250


def _serve(connection, check):
    faulthandler.enable()
    gc.set_threshold(1_000_000)
    while True:
        try:
            found = check(connection.recv())
        except Disagreement as failure:
            connection.send((failure, ()))
        else:
            connection.send((None, found if isinstance(found, set) else ()))


class Examiner:
    """Called with a case, it gives the `Disagreement` that `check` raises, or None.

    `reached` counts the members of the sets that `check` has returned.
    """

    def __init__(self, check, patience):
        self._check, self._patience = check, patience
        self._process, self._served = None, 0
        self.reached = Counter()

    def __call__(self, case):
        if self._served % _BATCH == 0:
            self._start()
        self._served += 1
        self._connection.send(case)
        if not self._connection.poll(self._patience):
            self.stop()
            return Disagreement("any", "hang", f"no answer in {self._patience} s", case)
        try:
            failure, reached = self._connection.recv()
        except (EOFError, ConnectionResetError):
            self.stop()
            return Disagreement("any", "crash", f"exit status {self._process.exitcode}", case)
        self.reached.update(reached)
        return failure

    def _start(self):
        self.stop()
        # With this, glibc hands out no zeroed memory, so a cell that nothing wrote is seen to be wrong.
        os.environ["MALLOC_PERTURB_"] = "165"
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._check), daemon=True)
        self._process.start()
        theirs.close()

    def stop(self):
        self._served = 0
        if self._process:
            self._process.kill()
            self._process.join()
