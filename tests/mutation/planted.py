"""Plants faults in a copy of the compiler, one at a time, and names the first test that notices each."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.mutation.faults import FAULTS

ROOT = Path(__file__).parents[2]
_INSIDE_EINC = ("grammar", "compiler", "runtime", "stdlib")
_TESTS = ("analysis", "backend", "differential/test_differential.py", "test_cases.py", "test_workloads.py")
_PATIENCE = 1800


def _copy_to(folder):
    """The links make the copy importable as `einc`, ahead of the installed one."""
    for name in ("api", *_INSIDE_EINC, "tests", "benchmarks", "examples", "docs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    (folder / "einc").mkdir()
    for path in (*(folder / "api").iterdir(), *(folder / name for name in _INSIDE_EINC)):
        (folder / "einc" / path.name).symlink_to(path)


def _first_failure(folder, tests):
    """The test that fails or crashes, or None when all pass."""
    command = [sys.executable, "-m", "pytest", "-x", "-v", "-p", "no:cacheprovider", tests]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    run = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=_PATIENCE
    )
    if run.returncode == 0:
        return None
    begun = re.findall(r"^(tests/\S+?\.py::.*?) (?:PASSED|FAILED|ERROR|SKIPPED|$)", run.stdout, re.MULTILINE)
    if not begun:
        raise SystemExit(f"the tests did not start:\n{run.stdout}{run.stderr}")
    return begun[-1]


def noticed_by(fault, folder):
    """A test that fails with the fault and passes without it, or None."""
    file = folder / "compiler" / fault.file
    right = file.read_text("utf-8")
    if right.count(fault.right) != 1:
        raise SystemExit(f"`{fault.right}` does not stand once in {fault.file}: renew it in faults.py")
    try:
        file.write_text(right.replace(fault.right, fault.wrong), "utf-8")
        failures = (
            _first_failure(folder, f"tests/{part}") for part in dict.fromkeys((fault.nearest, *_TESTS))
        )
        test = next(filter(None, failures), None)
    finally:
        file.write_text(right, "utf-8")
    if test and _first_failure(folder, test):
        raise SystemExit(f"{test} fails without the fault too")
    return test


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mutation.planted", description=__doc__)
    parser.add_argument("numbers", type=int, nargs="*", help="the faults to plant, from 1; by default all")
    numbers = parser.parse_args().numbers or range(1, len(FAULTS) + 1)
    caught = 0
    with TemporaryDirectory() as folder:
        _copy_to(Path(folder))
        for number in numbers:
            test = noticed_by(FAULTS[number - 1], Path(folder))
            caught += test is not None
            print(f"{number:2}. {FAULTS[number - 1].name}\n    {test or 'NO TEST NOTICED'}", flush=True)
    print(f"{caught} of {len(numbers)} caught")
    return int(caught < len(numbers))


if __name__ == "__main__":
    sys.exit(main())
