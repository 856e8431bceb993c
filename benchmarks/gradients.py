"""`python -m benchmarks.gradients [NAMES...]`: a forward and a backward pass, raced against the peers'.

Each contender gives the gradient of the sum of the squared results for every argument. einc runs twice, with
default options: under PyTorch's `loss.backward()`, and under `jax.jit(jax.grad(loss))`.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import typer

import einc
from benchmarks import machine, peers
from benchmarks.peers import jax_scans, torch_layers
from benchmarks.rows import ROWS, Row
from benchmarks.tables import markdown
from benchmarks.timing import best_times
from benchmarks.variants import SPELLINGS, laid_out
from benchmarks.workloads import agrees

OURS = {"einc in PyTorch": torch_layers.with_gradients, "einc in JAX": jax_scans.with_gradients}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@dataclass(frozen=True)
class GradientRow:
    """The first peer's gradients are taken as the right ones. `target` is the fastest's time over ours."""

    forward: Row
    peers: tuple[str, ...]
    target: float


_FORWARD = {row.name: row for row in ROWS}
GRADIENT_ROWS = {
    name: GradientRow(_FORWARD[name], tuple(rivals.split()), target)
    for name, rivals, target in (
        ("linear_scan", "JAX", 3),
        ("lstm", "PyTorch JAX", 1.2),
        ("lstm_batch_1", "JAX PyTorch", 1.2),
        ("norm_lstm", "JAX", 3),
        ("selective_scan", "JAX", 8),
        ("gated_delta", "JAX", 8),
    )
}


def contenders(row: GradientRow, sizes: tuple[int, ...], respell: bool = False) -> dict[str, peers.Run]:
    workload, name = row.forward.workload, row.forward.kernel
    kernel, arguments = (
        getattr(einc.load(SPELLINGS if respell else workload.path), name),
        workload.inputs(*sizes),
    )
    own = laid_out(name, arguments) if respell else arguments
    runs = {title: entry(kernel, *own) for title, entry in OURS.items()}
    return runs | {peer: peers.gradient_entry(peer, name)(*arguments) for peer in row.peers}


def wrong(row: GradientRow, runs: dict[str, peers.Run], respell: bool = False) -> list[str]:
    """The contenders that disagree with the first peer. These first calls also compile."""
    answers = tuple(map(np.asarray, runs[row.peers[0]]()))
    own = laid_out(row.forward.kernel, answers) if respell else answers
    return [
        name for name, run in runs.items() if not all(map(agrees, run(), own if name in OURS else answers))
    ]


def _line(name: str, rounds: int, odd: bool, respell: bool) -> tuple[str, ...]:
    typer.echo(f"{name}...", err=True)
    row = GRADIENT_ROWS[name]
    runs = contenders(row, row.forward.odd if odd else row.forward.sizes, respell)
    mistaken, times = wrong(row, runs, respell), best_times(runs, rounds)
    ratios = [min(times[peer] for peer in row.peers) / times[title] for title in OURS]
    return (
        name,
        *(f"{times[title] * 1e3:.1f}" for title in OURS),
        ", ".join(f"{peer} {times[peer] * 1e3:.1f}" for peer in row.peers),
        ", ".join(f"{ratio:.2f}" for ratio in ratios),
        f"{row.target:.1f}",
        f"WRONG: {', '.join(mistaken)}" if mistaken else "met" if min(ratios) >= row.target else "short",
    )


@app.command()
def main(
    names: Annotated[list[str] | None, typer.Argument(help="Rows to run; all by default.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns for each contender; its best call counts.")] = 5,
    odd: Annotated[bool, typer.Option("--odd", help="Take odd sizes.")] = False,
    respell: Annotated[
        bool, typer.Option("--respell", help="Take the other spelling of each kernel.")
    ] = False,
) -> None:
    """Race einc's gradients against its peers'. Exits with 1 when a contender is wrong."""
    if unknown := [name for name in names or () if name not in GRADIENT_ROWS]:
        raise typer.BadParameter(f"there is no row `{unknown[0]}`; choose from {', '.join(GRADIENT_ROWS)}")
    lines = [_line(name, rounds, odd, respell) for name in names or GRADIENT_ROWS]
    headings = ("Workload", *(f"{title}, ms" for title in OURS), "Peers, ms", "Ratios", "Target", "Verdict")
    print(f"{machine.processor()}\n\n{markdown(headings, lines)}")
    raise typer.Exit(int(any(line[-1].startswith("WRONG") for line in lines)))


if __name__ == "__main__":
    app()
