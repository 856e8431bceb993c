"""Does generality cost anything? Times the standard library against the workloads' own kernels.

python -m benchmarks.library [ROW...] [--rounds N]
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

import einc
from benchmarks.references import Array
from benchmarks.rows import ROWS, Row
from benchmarks.tables import markdown
from benchmarks.timing import best_times
from benchmarks.workloads import PROGRAMS, Arguments, agrees
from einc.stdlib import ml

# The most that a form's time may be, over the workload's.
TARGET = 1.1

Run = Callable[[], Array]


def _onnx(operator: Callable[..., tuple[Array, ...]], gates: list[int], x: Array, *weights: Array) -> Run:
    """`gates` says where each of ONNX's gates is in PyTorch's order."""
    W, R, bias = (np.concatenate([np.split(each, len(gates))[n] for n in gates])[None] for each in weights)
    B = np.hstack([bias, np.zeros_like(bias)])
    return lambda: operator(x, W, R, B)[0][:, 0]


def _selective_scan(*arguments: Array) -> Run:
    return lambda: ml.selective_scan(*arguments)[0]


_LIBRARY: dict[str, Callable[..., Run]] = {
    "lstm": partial(_onnx, ml.lstm, [0, 3, 1, 2]),
    "gru": partial(_onnx, partial(ml.gru, linear_before_reset=1), [1, 0, 2]),
    "selective_scan": _selective_scan,
}


def forms(kernel: str, arguments: Arguments) -> dict[str, Run]:
    """The ways to get a workload's answer from the library."""
    return {
        f"std::ml::{kernel}": _LIBRARY[kernel](*arguments),
        "scan and a cell": partial(getattr(einc.load(PROGRAMS / "library.ein"), kernel), *arguments),
    }


def _measured(row: Row, rounds: int) -> list[list[str]]:
    arguments = row.workload.inputs(*row.sizes)
    own = partial(getattr(einc.load(row.workload.path), row.kernel), *arguments)
    runs, answer = forms(row.kernel, arguments), row.workload.answer(*arguments)
    right = {name: agrees(run(), answer) for name, run in runs.items()}
    own()
    times = best_times({"own": own, **runs}, rounds)
    lines = []
    for name in runs:
        ratio = times[name] / times["own"]
        verdict = "WRONG" if not right[name] else "met" if ratio <= TARGET else "missed"
        milliseconds = (f"{1e3 * times[each]:.2f}" for each in ("own", name))
        lines.append([row.name, name, *milliseconds, f"{ratio:.2f}", verdict])
    return lines


def main() -> int:
    rows = {row.name: row for row in ROWS if row.kernel in _LIBRARY}
    parser = argparse.ArgumentParser(description="Times the standard library against the workloads' kernels.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(rows)}; all unless given")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each form gets")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in rows]:
        parser.error(f"there is no row `{unknown[0]}`")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    lines = [line for name in options.rows or rows for line in _measured(rows[name], options.rounds)]
    print(markdown(["Row", "Form", "Workload, ms", "Form, ms", "Ratio", f"At most {TARGET}"], lines))
    return int(any(line[-1] == "WRONG" for line in lines))


if __name__ == "__main__":
    raise SystemExit(main())
