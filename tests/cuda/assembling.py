"""NVIDIA's assembler, from its wheel or else from the toolkit."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from einc.runtime.cuda.bundles import Bundle

_FOLDERS = os.pathsep.join([str(Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"), os.environ["PATH"]])


def assembled(artifact):
    """Each kernel that ptxas accepts for an A100 and an H100, with what it says of the registers."""
    for kernel in Bundle.decoded(artifact.object_code).kernels:
        reports = []
        for architecture in ("sm_80", "sm_90"):
            command = [
                shutil.which("ptxas", path=_FOLDERS),
                "-v",
                f"-arch={architecture}",
                "-o",
                os.devnull,
                "-",
            ]
            done = subprocess.run(command, input=kernel.ptx, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            reports.append(done.stderr)
        yield kernel, "".join(reports)
