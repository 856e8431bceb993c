"""Work on several threads, of which the caller's is one.

`concurrent.futures` would refuse a kernel that is first called once the main thread has ended.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread
from typing import TypeVar

from einc.runtime.postponing import ctrl_c_postponed
from einc.runtime.threads import available_cores

_MOST_THREADS = 8
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_parallel(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """`work` of each item, begun in their order. However it ends, no thread is left running."""
    waiting = deque(range(len(items)))
    results: dict[int, _Result] = {}
    failures: list[BaseException] = []

    def take_turns() -> None:
        try:
            while (place := _taken(waiting)) is not None:
                results[place] = work(items[place])
        except BaseException as failure:
            waiting.clear()
            failures.append(failure)

    helpers: list[Thread] = []
    try:
        # The system may have no thread to spare, and Python starts none while it exits.
        with suppress(RuntimeError):
            for _ in range(min(available_cores(), _MOST_THREADS, len(items)) - 1):
                helper = Thread(target=take_turns, name="einc compiler")
                helper.start()
                helpers.append(helper)
        take_turns()
    finally:
        waiting.clear()
        with ctrl_c_postponed():
            for helper in helpers:
                helper.join()
    if failures:
        raise failures[0]
    return [results[place] for place in range(len(items))]


def _taken(waiting: deque[int]) -> int | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
