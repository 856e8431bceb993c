"""NVIDIA's assembler, from its wheel or else from the toolkit."""

import os
import re
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

from einc.runtime.cuda.bundles import Bundle

ARCHITECTURES = "sm_80", "sm_90"
_FOLDERS = os.pathsep.join([str(Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"), os.environ["PATH"]])


# Stages of different programs often come to the same kernel.
@cache
def _report(ptx, architecture, level):
    command = [shutil.which("ptxas", path=_FOLDERS), "-v", f"-O{level}", f"-arch={architecture}"]
    done = subprocess.run([*command, "-o", os.devnull, "-"], input=ptx, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def assembled(artifact, optimised=ARCHITECTURES):
    """Each kernel, once ptxas has accepted it for an A100 and an H100, with the bytes that it spills.

    Optimising takes most of the time, and spills count only for the architectures that are `optimised`.
    """
    found = []
    for kernel in Bundle.decoded(artifact.object_code).kernels:
        reports = {name: _report(kernel.ptx, name, 3 * (name in optimised)) for name in ARCHITECTURES}
        spills = [re.findall(r"(\d+) bytes spill stores", reports[name]) for name in optimised]
        found.append((kernel, sum(max(map(int, each)) for each in spills)))
    return found
