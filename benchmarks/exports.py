"""`python -m benchmarks.exports`: `norm_lstm` in onnxruntime, as einc exports it and as PyTorch does.

PyTorch has two ways with a loop: it unrolls it for one length, or scripts it. The faster of them counts.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import onnxruntime  # type: ignore[import-untyped]
import torch
import typer

import einc
from benchmarks import machine
from benchmarks.references import Array
from benchmarks.rows import ROWS
from benchmarks.tables import markdown
from benchmarks.timing import best_times
from benchmarks.workloads import WORKLOADS, agrees
from einc.exporting import exported

_KERNEL = "norm_lstm"
_OURS = "einc"
# Our time over the fastest peer's.
_MOST = 2.0

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


class _Loop(torch.nn.Module):
    def __init__(self, W: Array, R: Array, bias: Array) -> None:
        super().__init__()
        self.W, self.R, self.bias = (torch.nn.Parameter(torch.tensor(each)) for each in (W.T, R.T, bias))
        self.width = R.shape[1]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        projected = x @ self.W
        h = torch.zeros(x.shape[1], self.width)
        c = torch.zeros(x.shape[1], self.width)
        outputs = []
        for t in range(x.shape[0]):
            z = torch.nn.functional.layer_norm(projected[t] + h @ self.R, [4 * self.width]) + self.bias
            admit, keep, candidate, show = z.chunk(4, dim=1)
            c = keep.sigmoid() * c + admit.sigmoid() * candidate.tanh()
            h = show.sigmoid() * c.tanh()
            outputs.append(h)
        return torch.stack(outputs)


def _from_pytorch(module: torch.nn.Module, x: Array) -> bytes:
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "model.onnx")
        torch.onnx.export(module, (torch.from_numpy(x),), path, input_names=["x"], dynamo=False)
        return path.read_bytes()


def _run(model: bytes, x: Array) -> Callable[[], Array]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.THREADS
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})[0]


def contenders(sizes: tuple[int, ...]) -> tuple[dict[str, Callable[[], Array]], Array]:
    """Each model's call, and the right answer."""
    workload = WORKLOADS[_KERNEL]
    x, W, R, bias = arguments = workload.inputs(*sizes)
    kernel = getattr(einc.load(workload.path), _KERNEL)
    loop = _Loop(W, R, bias).eval()
    with warnings.catch_warnings(action="ignore"):
        scripted = torch.jit.script(loop)
    models = {
        _OURS: exported(kernel, "onnx", {}, {"W": W, "R": R, "bias": bias}),
        "PyTorch, unrolled": _from_pytorch(loop, x),
        "PyTorch, scripted": _from_pytorch(scripted, x),
    }
    return {name: _run(model, x) for name, model in models.items()}, workload.answer(*arguments)


@app.command()
def main(rounds: Annotated[int, typer.Option(min=1, help="Turns for each contender.")] = 5) -> None:
    """Time the models, and exit with 1 if one gives a wrong answer."""
    row = next(row for row in ROWS if row.name == _KERNEL)
    steps, _, *widths = row.sizes
    lines = []
    for sizes in (row.sizes, (steps, 1, *widths)):
        runs, answer = contenders(sizes)
        if wrong := [name for name, run in runs.items() if not agrees(run(), answer)]:
            typer.echo(f"wrong answer at {sizes}: {', '.join(wrong)}", err=True)
            raise typer.Exit(1)
        times = best_times(runs, rounds)
        ratio = times[_OURS] / min(time for name, time in times.items() if name != _OURS)
        verdict = "met" if ratio <= _MOST else "missed"
        shown = (f"{time * 1e3:.1f} ms" for time in times.values())
        lines.append([", ".join(map(str, sizes)), *shown, f"{ratio:.2f}", f"at most {_MOST:g}: {verdict}"])
    print(f"{machine.processor()}\n")
    print(markdown(["T, B, I, H", *runs, "ratio", "target"], lines))


if __name__ == "__main__":
    app()
