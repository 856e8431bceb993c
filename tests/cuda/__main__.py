"""Runs the tests of the CUDA back end, and generated programs and their gradients, on a real GPU."""

import argparse
import os
import subprocess
import sys

from einc import DeviceError
from einc.runtime.cuda.driver import current_device
from einc.runtime.cuda.simulation import SWITCH


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.cuda", description=__doc__)
    parser.add_argument("--programs", type=int, default=500, help="how many to generate")
    programs = parser.parse_args().programs
    try:
        current_device()
    except DeviceError as error:
        return str(error)
    commands = [
        ["pytest", "tests/cuda", "-m", "long or not long"],
        f"tests.differential --check cuda --programs {programs}".split(),
        f"tests.differential --check cuda-gradients --programs {programs // 4}".split(),
    ]
    # JAX would take most of the device's memory for itself.
    settings = {**os.environ, "EINC_TEST_GPU": "1", SWITCH: "0", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return max(
        [bool(subprocess.run([sys.executable, "-m", *each], env=settings).returncode) for each in commands]
    )


if __name__ == "__main__":
    sys.exit(main())
