"""`python -m benchmarks.streams [NAMES...]`: what a stream costs for each step, and in memory.

The row `file` writes 8 GB to the temporary folder, and needs Linux.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distribution
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer

import einc
from benchmarks import machine
from benchmarks.references import Array
from benchmarks.tables import markdown
from benchmarks.timing import best_times
from benchmarks.workloads import WORKLOADS, agrees

_FRAME, _CONTEXT, _FRAMES = 512, 64, 50
_STEPS = 200
_MOST_OVERHEAD, _MOST_MEMORY = 10e-6, 200e6
_FILE_BYTES, _CHANNELS = 4 * 10**9, 16

# The title, the figure, the peer's, the target, and the verdict.
Line = tuple[str, str, str, str, str]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _verdict(is_right: bool, is_met: bool) -> str:
    return "WRONG" if not is_right else "met" if is_met else "short"


def silero_contenders(sound: Array) -> dict[str, Callable[[], Array]]:
    """Each goes through the sound a frame at a time, from a fresh state."""
    import onnxruntime  # type: ignore[import-untyped]
    from safetensors.numpy import load_file

    published = Path(str(distribution("silero-vad").locate_file("silero_vad/data")))
    stored = load_file(published / "silero_vad_16k.safetensors")
    layers = {"conv1": "conv1", "conv2": "conv2", "conv3": "conv3", "conv4": "conv4", "head": "final_conv"}
    stream = einc.load(Path(__file__).parent.parent / "examples" / "voice_activity.ein").speech.stream(
        "N",
        fourier=stored["stft_conv.weight"],
        lstm=tuple(stored[f"lstm_cell.{name}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")),
        **{name: (stored[f"{layer}.weight"], stored[f"{layer}.bias"]) for name, layer in layers.items()},
    )
    frames, padded = list(sound.reshape(-1, _FRAME)), np.pad(sound, (_CONTEXT, 0))
    windows = [padded[None, at : at + _CONTEXT + _FRAME] for at in range(0, len(sound), _FRAME)]

    def ours() -> Array:
        stream.reset()
        return np.concatenate([stream(frame) for frame in frames])

    def theirs(session: onnxruntime.InferenceSession) -> Array:
        state, rate, found = np.zeros((2, 1, 128), np.float32), np.array(16_000), []
        for window in windows:
            probability, state = session.run(None, {"input": window, "state": state, "sr": rate})
            found.append(probability[0])
        return np.concatenate(found)

    runs: dict[str, Callable[[], Array]] = {"einc": ours}
    for threads in sorted({1, machine.THREADS}):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(published / "silero_vad.onnx", options)
        runs[f"onnxruntime on {threads}"] = partial(theirs, session)
    return runs


def _silero(rounds: int) -> Iterator[Line]:
    steps = np.arange(_FRAMES * _FRAME)
    hum = (
        sum(np.sin(steps * harmonic / 20) / harmonic for harmonic in range(1, 20)) * np.sin(steps / 900) ** 2
    )
    runs = silero_contenders((0.2 * hum).astype(np.float32))
    ours, *theirs = (run() for run in runs.values())
    is_right = all(np.allclose(ours, each, rtol=0, atol=1e-4) for each in theirs)
    mine, *others = (seconds / _FRAMES for seconds in best_times(runs, rounds).values())
    peer = f"onnxruntime {min(others) * 1e6:.1f} µs"
    yield (
        "Silero, one frame",
        f"{mine * 1e6:.1f} µs",
        peer,
        "no slower",
        _verdict(is_right, mine <= min(others)),
    )


def _step(name: str, sizes: tuple[int, ...], axis: int, streamed: int, rounds: int) -> Line:
    """The arithmetic of a step is taken as its share of one call on many, where it costs least."""
    workload = WORKLOADS[name]
    kernel, arguments = getattr(einc.load(workload.path), name), workload.inputs(*sizes)
    given = dict(zip(kernel.__signature__.parameters, arguments, strict=True))
    axes = [key for key, value in given.items() if np.shape(value)[axis : axis + 1] == (_STEPS,)]
    assert len(axes) == streamed
    stream = kernel.stream("T", **{key: value for key, value in given.items() if key not in axes})
    steps = [{key: np.take(given[key], [t], axis) for key in axes} for t in range(_STEPS)]
    is_right = agrees(np.concatenate([stream(**step) for step in steps], axis), workload.answer(*arguments))

    def stepping() -> None:
        for step in steps:
            stream(**step)

    one, whole = best_times({"steps": stepping, "whole": partial(kernel, *arguments)}, rounds).values()
    beyond = (one - whole) / _STEPS
    figures = f"{beyond * 1e6:.1f} µs", f"{whole / _STEPS * 1e6:.1f} µs of arithmetic", "10 µs"
    return (
        f"one step of {name}, beyond its arithmetic",
        *figures,
        _verdict(is_right, beyond <= _MOST_OVERHEAD),
    )


def _steps(rounds: int) -> Iterator[Line]:
    yield _step("linear_scan", (_STEPS, 4), 0, 2, rounds)
    yield _step("biquads", (4, 2, _STEPS), 1, 1, rounds)
    yield _step("lstm", (_STEPS, 1, 128, 128), 0, 1, rounds)
    yield _step("selective_scan", (1, _STEPS, 256, 16), 1, 4, rounds)


def filtered_file(folder: Path, size: int) -> tuple[bool, float, float]:
    """Whether the answer is right, and the most bytes that the process held: its own, and with files."""
    steps = size // (4 * _CHANNELS)
    period = np.random.default_rng(0).normal(size=(2**16, _CHANNELS)).astype(np.float32)
    with (folder / "x.npy").open("wb") as file:
        header = {"descr": period.dtype.str, "fortran_order": False, "shape": (steps, _CHANNELS)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(repeat(period.tobytes(), steps // len(period)))
        file.write(period[: steps % len(period)].tobytes())
    source = Path(__file__).parent.parent / "examples" / "moving_average.ein"
    words = [str(source), "ema", "x=x.npy", "alpha=0.1", "--stream", "T", "-o", "y.npy"]
    environment = os.environ | {"EINC_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-m", "einc", "run", *words]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    own = total = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        found = {name: 1024 * int(size) for name, size in re.findall(r"(RssAnon|VmHWM):\s*(\d+)", status)}
        own, total = max(own, found.get("RssAnon", 0)), max(total, found.get("VmHWM", 0))
        time.sleep(0.005)
    if process.returncode:
        return False, own, total
    x, y = (np.load(folder / name, mmap_mode="r") for name in ("x.npy", "y.npy"))
    weights = 0.1 * 0.9 ** np.arange(400.0)[::-1]
    places = [*range(400, steps, max(steps // 997, 1)), steps - 1]
    expected = np.array([weights @ x[t - 399 : t + 1] for t in places])
    return y.shape == x.shape and agrees(y[places], expected), own, total


def _file(rounds: int) -> Iterator[Line]:
    with TemporaryDirectory() as folder:
        is_right, own, total = filtered_file(Path(folder), _FILE_BYTES)
    figures = f"{own / 1e6:.0f} MB", f"{total / 1e6:.0f} MB with mapped files", "200 MB"
    yield "`einc run --stream` on 4 GB, compiling too", *figures, _verdict(is_right, own < _MOST_MEMORY)


_ROWS = {"silero": _silero, "step": _steps, "file": _file}


@app.command()
def main(
    names: Annotated[list[str] | None, typer.Argument(help="Rows to run; all by default.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns for each contender; its best call counts.")] = 5,
) -> None:
    """Measure streams. Exits with 1 when an answer is wrong."""
    if unknown := [name for name in names or () if name not in _ROWS]:
        raise typer.BadParameter(f"there is no row `{unknown[0]}`; choose from {', '.join(_ROWS)}")
    lines = [line for name in names or _ROWS for line in _ROWS[name](rounds)]
    print(f"{machine.processor()}\n\n{markdown(('Stream', 'einc', 'Beside', 'Target', 'Verdict'), lines)}")
    raise typer.Exit(int(any(line[-1] == "WRONG" for line in lines)))


if __name__ == "__main__":
    app()
