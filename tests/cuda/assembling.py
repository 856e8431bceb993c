"""NVIDIA's assembler, from its wheel or else from the toolkit."""

import os
import re
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

from einc.runtime.cuda.bundles import Bundle

_FOLDERS = os.pathsep.join([str(Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"), os.environ["PATH"]])


# Stages of different programs often come to the same kernel.
@cache
def _report(ptx, architecture):
    command = [shutil.which("ptxas", path=_FOLDERS), "-v", f"-arch={architecture}", "-o", os.devnull, "-"]
    done = subprocess.run(command, input=ptx, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def assembled(artifact):
    """Each kernel, once ptxas has accepted it for an A100 and an H100, with the bytes that it spills."""
    found = []
    for kernel in Bundle.decoded(artifact.object_code).kernels:
        reports = "".join(_report(kernel.ptx, architecture) for architecture in ("sm_80", "sm_90"))
        found.append((kernel, max(map(int, re.findall(r"(\d+) bytes spill stores", reports)))))
    return found
