"""`python -m benchmarks.batches [NAMES...]`: `vmap` of a kernel for one series, against batching by hand."""

from functools import partial
from typing import Annotated

import typer

import einc
from benchmarks import machine, peers
from benchmarks.rows import ROWS
from benchmarks.tables import markdown
from benchmarks.timing import best_times
from benchmarks.workloads import PROGRAMS, WORKLOADS, agrees

# The workload has its batch on the same axis of its result as of these arguments.
BATCH_AXES = {
    "linear_scan_rows": {"a": 0, "x": 0},
    "biquads": {"x": 0},
    "lstm": {"x": 1},
    "selective_scan": {"u": 0, "dt": 0, "Bm": 0, "Cm": 0},
    "gated_delta": {"q": 0, "k": 0, "v": 0, "decay": 0, "beta": 0},
    "dtw": {"x": 0, "y": 0},
    "viterbi": {"emit": 0},
}
_MOST = 1.1

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def contenders(name: str, sizes: tuple[int, ...]) -> tuple[dict[str, peers.Run], bool]:
    """The two forms, and whether both are right."""
    workload, axes = WORKLOADS[name], BATCH_AXES[name]
    arguments = workload.inputs(*sizes)
    mapped = partial(einc.vmap(getattr(einc.load(PROGRAMS / "one_series.ein"), name), axes), *arguments)
    by_hand = partial(getattr(einc.load(workload.path), name), *arguments)
    answer = workload.answer(*arguments)
    right = agrees(by_hand(), answer) and agrees(mapped(), answer.swapaxes(0, max(axes.values())))
    return {"vmap": mapped, "by hand": by_hand}, right


def _line(name: str, rounds: int) -> tuple[str, ...]:
    typer.echo(f"{name}...", err=True)
    runs, right = contenders(name, next(row.sizes for row in ROWS if row.name == name))
    mapped, by_hand = best_times(runs, rounds).values()
    verdict = "WRONG" if not right else "met" if mapped <= _MOST * by_hand else "short"
    return name, f"{mapped * 1e3:.2f}", f"{by_hand * 1e3:.2f}", f"{mapped / by_hand:.2f}", str(_MOST), verdict


@app.command()
def main(
    names: Annotated[list[str] | None, typer.Argument(help="Rows to run; all by default.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns for each contender; its best call counts.")] = 5,
) -> None:
    """Time `vmap` against batching by hand. Exits with 1 when an answer is wrong."""
    if unknown := [name for name in names or () if name not in BATCH_AXES]:
        raise typer.BadParameter(f"there is no row `{unknown[0]}`; choose from {', '.join(BATCH_AXES)}")
    lines = [_line(name, rounds) for name in names or BATCH_AXES]
    headings = ("Workload", "vmap, ms", "By hand, ms", "Slowdown", "At most", "Verdict")
    print(f"{machine.processor()}\n\n{markdown(headings, lines)}")
    raise typer.Exit(int(any(line[-1] == "WRONG" for line in lines)))


if __name__ == "__main__":
    app()
