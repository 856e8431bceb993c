"""`python -m benchmarks.gpu [NAMES...]`: the race on an NVIDIA GPU. It needs a CUDA build of PyTorch.

Every contender starts from arrays on the device, and is timed until the device has finished. JAX takes part
where it is installed for the GPU.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Annotated, Any

import numpy as np
import torch
import typer

import einc
from benchmarks.peers import Run, torch_steps
from benchmarks.race import traffic
from benchmarks.tables import markdown
from benchmarks.timing import best_times
from benchmarks.workloads import WORKLOADS, Arguments, agrees

OURS, COPY, CUDNN, LOOP = "einc", "a copy", "cuDNN", "PyTorch loop"
# By default cuDNN and JAX multiply in TF32, which keeps ten bits.
_PEER_TOLERANCE = 1e-2
# A peer that takes a launch for each step is left out beyond this.
_MOST_STEPS = 20_000

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@dataclass(frozen=True)
class Row:
    """`target` is the time of the contender `against` over ours. `steps` is the length of the time axis."""

    workload: str
    sizes: tuple[int, ...]
    steps: int
    against: str = ""
    target: float = 0


ROWS = {
    "linear_scan": Row("linear_scan", (4096, 65536), 4096, COPY, 0.7),
    "linear_scan_few": Row("linear_scan", (262144, 1024), 262144, COPY, 0.7),
    "linear_scan_rows": Row("linear_scan_rows", (16384, 16384), 16384, COPY, 0.7),
    "long_filter": Row("long_filter", (2**28,), 2**28, COPY, 0.7),
    "biquads": Row("biquads", (4, 4096, 48000), 48000),
    "kalman": Row("kalman", (1000, 65536), 1000),
    "lstm": Row("lstm", (1024, 128, 128, 128), 1024, CUDNN, 1),
    "lstm_batch_32": Row("lstm", (256, 32, 128, 128), 256, CUDNN, 1),
    "gru": Row("gru", (1024, 128, 128, 128), 1024),
    "norm_lstm": Row("norm_lstm", (1024, 128, 128, 128), 1024, LOOP, 20),
    "selective_scan": Row("selective_scan", (8, 2048, 1536, 16), 2048, LOOP, 20),
    "gated_delta": Row("gated_delta", (256, 1024, 64, 64), 1024),
    "dtw": Row("dtw", (65536, 128, 128), 128),
    "align": Row("align", (20000, 20000), 20000),
    "viterbi": Row("viterbi", (4096, 1000, 32), 1000),
    "heat": Row("heat", (2048, 2048, 200), 200),
}


def contenders(row: Row, arguments: Arguments, device: str, with_jax: bool) -> dict[str, Run]:
    name = row.workload
    tensors = [torch.from_numpy(x).to(device) if isinstance(x, np.ndarray) else x for x in arguments]
    runs: dict[str, Run] = {OURS: partial(_kernel(name).options(target="cuda"), *tensors)}
    if name in torch_steps.LAYERS:
        runs[CUDNN] = torch_steps.LAYERS[name](*tensors)
    if name in torch_steps.LOOPS and row.steps <= _MOST_STEPS:
        runs[LOOP] = torch_steps.LOOPS[name](lambda step: step, *tensors)
        runs["torch.compile"] = torch_steps.LOOPS[name](partial(torch.compile, dynamic=False), *tensors)
    return runs | dict(_in_jax(row, arguments) if with_jax else ())


def _kernel(name: str) -> einc.Kernel:
    kernel: einc.Kernel = getattr(einc.load(WORKLOADS[name].path), name)
    return kernel


def _in_jax(row: Row, arguments: Arguments) -> Iterator[tuple[str, Run]]:
    from benchmarks.peers import jax_associative, jax_scans

    if row.workload in jax_scans.ENTRIES and row.steps <= _MOST_STEPS:
        yield "lax.scan", jax_scans.ENTRIES[row.workload](*arguments)
    if row.workload in jax_associative.FUNCTIONS:
        yield "associative_scan", jax_scans.jitted(jax_associative.FUNCTIONS[row.workload], *arguments)


def _jax_has_a_gpu() -> bool:
    if not find_spec("jax"):
        return False
    # It would take most of the device's memory for itself.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from benchmarks.peers.jax_scans import jax  # type: ignore[attr-defined]

    # That module has chosen the CPU.
    jax.config.update("jax_platforms", "")  # type: ignore[no-untyped-call]
    return bool(jax.default_backend() == "gpu")


def wrong(runs: Mapping[str, Run], answer: np.ndarray) -> Iterator[str]:
    """These first calls also compile."""
    for name, run in runs.items():
        result: Any = run()
        got = result.numpy(force=True) if isinstance(result, torch.Tensor) else np.asarray(result)
        bound = _PEER_TOLERANCE * np.abs(answer).max()
        if not (agrees(got, answer) if name == OURS else np.abs(got - answer).max() <= bound):
            yield name


def _finished(run: Run) -> None:
    run()
    torch.cuda.synchronize()


@torch.no_grad()
def line(name: str, row: Row, rounds: int, device: str, with_jax: bool) -> tuple[str, ...]:
    """The CPU's code gives the answer. The copy moves as many bytes as any method must."""
    arguments = WORKLOADS[row.workload].inputs(*row.sizes)
    answer = np.asarray(_kernel(row.workload)(*arguments))
    runs, moved = contenders(row, arguments, device, with_jax), traffic(arguments, answer)
    mistaken = list(wrong(runs, answer))
    runs[COPY] = torch.empty(moved // 8 + 1, device=device).clone
    times = best_times({title: partial(_finished, run) for title, run in runs.items()}, rounds)
    ours = times.pop(OURS)
    ratio = times[row.against] / ours if row.against else None
    verdict = "" if ratio is None else "met" if ratio >= row.target else "short"
    return (
        name,
        " x ".join(map(str, row.sizes)),
        f"{ours * 1e3:.3f}",
        f"{moved / ours / 1e9:.0f}",
        ", ".join(f"{title} {seconds * 1e3:.3f}" for title, seconds in times.items()),
        "" if ratio is None else f"{ratio:.2f} against {row.against}",
        "" if ratio is None else f"{row.target:g}",
        f"WRONG: {', '.join(mistaken)}" if mistaken else verdict,
    )


@app.command()
def main(
    names: Annotated[list[str] | None, typer.Argument(help="Rows to run; all by default.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns for each contender; its best call counts.")] = 3,
) -> None:
    """Race einc against its peers on the GPU. Exits with 1 when a contender is wrong or a row cannot run."""
    if unknown := [name for name in names or () if name not in ROWS]:
        raise typer.BadParameter(f"there is no row `{unknown[0]}`; choose from {', '.join(ROWS)}")
    if not torch.cuda.is_available():
        typer.echo("PyTorch finds no GPU: this race needs one, and a CUDA build of PyTorch", err=True)
        raise typer.Exit(1)
    with_jax, lines = _jax_has_a_gpu(), []
    for name in names or ROWS:
        typer.echo(f"{name}...", err=True)
        try:
            lines.append(line(name, ROWS[name], rounds, "cuda", with_jax))
        except (einc.EincError, RuntimeError) as error:
            typer.echo(str(error), err=True)
        torch.compiler.reset()
        torch.cuda.empty_cache()
    headings = "Workload", "Sizes", "einc, ms", "GB/s", "Others, ms", "Ratio", "Target", "Verdict"
    print(f"{torch.cuda.get_device_name()}\n\n{markdown(headings, lines)}")
    all_right = not any(each[-1].startswith("WRONG") for each in lines)
    raise typer.Exit(0 if all_right and len(lines) == len(names or ROWS) else 1)


if __name__ == "__main__":
    app()
