"""Times contenders in turns, so that each meets the same state of the machine."""

import math
import time
from collections.abc import Callable, Mapping

# Long enough for the last contender's idle threads to stop spinning.
_PAUSE = 0.15
_TURN = 0.15
_FEWEST_CALLS = 2


def best_times(runs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The seconds of each contender's fastest call, over `rounds` turns each."""
    best = dict.fromkeys(runs, math.inf)
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(_PAUSE)
            best[name] = min(best[name], _turn(run))
    return best


def _turn(run: Callable[[], object]) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + _TURN
    while (start := time.perf_counter()) < deadline or len(times) < _FEWEST_CALLS:
        run()
        times.append(time.perf_counter() - start)
    return min(times)
