"""Everyday recurrences in f64 and integers, each against the plain loop in Numba.

python -m benchmarks.plain [NAME...]
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit

import einc
from benchmarks.peers import plain_loops as loops
from benchmarks.tables import markdown
from benchmarks.timing import best_times
from benchmarks.workloads import PROGRAMS

_ROUNDS = 3

_Cases = dict[Callable[..., Any], tuple[Any, ...]]


def cases() -> _Cases:
    """The arguments of each loop."""
    random = np.random.default_rng(0)
    uniform, series = random.random, random.normal(size=500_000)
    texts, coins = random.integers(0, 4, (2, 2000), np.uint8), np.array([1, 5, 10, 25, 50, 100, 200])
    plane = np.meshgrid(np.linspace(-2, 1, 200), np.linspace(-1, 1, 200))
    return {
        loops.edit_distance: tuple(texts),
        loops.knapsack: (random.integers(1, 100, 500), uniform(500), 10_000),
        loops.fewest_coins: (coins, 300_000),
        loops.ways_to_pay: (coins, 300_000),
        loops.binomial: (1000,),
        loops.palindrome: (texts[0],),
        loops.shortest_paths: (uniform((256, 256)),),
        loops.garch: (series, 0.1, 0.1, 0.8),
        loops.holt_winters: (series, 12, 0.3, 0.1, 0.2),
        loops.drawdown: (series.cumsum(),),
        loops.best_run: (series,),
        loops.pendulum: (1.0, 1e-3, 200_000),
        loops.tridiagonal: (uniform(500_000), uniform(500_000) + 3, uniform(500_000), series),
        loops.option_tree: (100.0, 100.0, 1.003, 0.5, 1000),
        loops.gauss_seidel: (uniform((256, 256)), 20),
        loops.summed_area: (uniform((1000, 1000)),),
        loops.mandelbrot: (plane[0].ravel(), plane[1].ravel(), 100),
        loops.sections: (np.tile([0.2, 0.4, 0.2, 1, -0.4, 0.2], (4, 1)), series),
        loops.direct_form: (uniform(5), np.array([1, -0.3, 0.2, -0.1, 0.1]), series),
        loops.hmm_likelihood: (uniform(3), uniform((3, 3)), uniform((3, 5)), random.integers(0, 5, 100_000)),
    }


def _measured(loop: Callable[..., Any], arguments: tuple[Any, ...]) -> list[str]:
    kernel = getattr(einc.load(PROGRAMS / "plain.ein"), loop.__name__)
    ours, theirs = partial(kernel, *arguments), partial(njit(error_model="numpy")(loop), *arguments)
    right = np.allclose(ours(), theirs(), rtol=1e-6)
    times = best_times({"einc": ours, "Numba": theirs}, _ROUNDS)
    ratio = f"{times['Numba'] / times['einc']:.2f}" if right else "WRONG"
    return [loop.__name__, *(f"{1e3 * seconds:.2f}" for seconds in times.values()), ratio]


def main() -> int:
    known = {loop.__name__: (loop, arguments) for loop, arguments in cases().items()}
    parser = argparse.ArgumentParser(description="Times everyday recurrences against plain loops in Numba.")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}; all unless given"
    )
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no program `{unknown[0]}`")
    lines = [_measured(*known[name]) for name in names or known]
    print(markdown(["Program", "einc, ms", "Numba, ms", "Ratio"], lines))
    return int(any(line[-1] == "WRONG" for line in lines))


if __name__ == "__main__":
    raise SystemExit(main())
