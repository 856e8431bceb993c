"""`python -m benchmarks.overheads`: memory, start-up and compile times, each in a fresh process."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks import machine
from benchmarks.tables import markdown
from benchmarks.workloads import PROGRAMS, WORKLOADS

_UNITS = {"MB": 1e6, "s": 1.0, "ms": 1e-3, "µs": 1e-6}
_TRIES = 3

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@dataclass(frozen=True)
class _Overhead:
    """`measure` takes an empty folder, which is also einc's cache, and gives bytes or seconds."""

    title: str
    most: float
    unit: str
    measure: Callable[[str], float]


def _python(folder: str, module: str, *arguments: str) -> str:
    command, environment = [sys.executable, "-m", module, *arguments], os.environ | {"EINC_CACHE_DIR": folder}
    root = Path(__file__).parent.parent
    return subprocess.run(
        command, env=environment, cwd=root, check=True, capture_output=True, text=True
    ).stdout


def _probe(folder: str, *arguments: str) -> float:
    return float(_python(folder, "benchmarks.probes", *arguments))


def _memory(probe: str, folder: str) -> float:
    # The first run fills the cache: a kernel could hide in the memory that a compiler has just freed.
    _probe(folder, *probe.split())
    return _probe(folder, *probe.split())


def _first_call(folder: str) -> float:
    _python(folder, "einc", "build", str(WORKLOADS["lstm"].path), "-o", folder)
    return min(_probe(folder, "first_call", folder, "lstm") for _ in range(_TRIES))


def _cold_compile(name: str, folder: str) -> float:
    return _probe(folder, "cold_compile", name)


def _check(file: str, folder: str) -> float:
    def once() -> float:
        start = time.perf_counter()
        _python(folder, "einc", "check", str(PROGRAMS / file))
        return time.perf_counter() - start

    return min(once() for _ in range(_TRIES))


_FILES = sorted({workload.file for workload in WORKLOADS.values()})
_OVERHEADS = (
    _Overhead(
        "memory: last of 1,000,000 steps, 1,000 series", 10, "MB", partial(_memory, "last_step_memory")
    ),
    _Overhead("memory: dtw of 20,000 x 20,000", 10, "MB", partial(_memory, "dtw_memory")),
    *(
        _Overhead(
            f"memory: gradients of selective_scan, {name}",
            60,
            "MB",
            partial(_memory, f"gradient_memory {name}"),
        )
        for name in ("PyTorch", "JAX")
    ),
    _Overhead("first call of a built package", 150, "ms", _first_call),
    _Overhead("call on tiny arrays", 5, "µs", lambda folder: _probe(folder, "tiny_call")),
    *(_Overhead(f"cold compile: {name}", 3, "s", partial(_cold_compile, name)) for name in WORKLOADS),
    *(_Overhead(f"einc check {file}", 1, "s", partial(_check, file)) for file in _FILES),
)


@app.command()
def main(
    words: Annotated[
        list[str] | None, typer.Argument(help="Run only rows whose title has one of these.")
    ] = None,
) -> None:
    """Measure einc's overheads. Exits with 1 when a measurement fails or an answer is wrong."""
    chosen = [each for each in _OVERHEADS if not words or any(word in each.title for word in words)]
    if not chosen:
        raise typer.BadParameter("no row has such a title; try memory, call, compile or check")
    rows = [(each.title, f"{each.most} {each.unit}", *_outcome(each)) for each in chosen]
    print(f"{machine.processor()}\n\n{markdown(('Overhead', 'At most', 'Measured', 'Verdict'), rows)}")
    raise typer.Exit(int(any(row[-1] == "FAILED" for row in rows)))


def _outcome(overhead: _Overhead) -> tuple[str, str]:
    typer.echo(f"{overhead.title}...", err=True)
    try:
        with TemporaryDirectory() as folder:
            value = overhead.measure(folder) / _UNITS[overhead.unit]
    except subprocess.CalledProcessError as failure:
        typer.echo(failure.stderr, err=True)
        return "", "FAILED"
    return f"{value:.2f} {overhead.unit}", "met" if value <= overhead.most else "over"


if __name__ == "__main__":
    app()
