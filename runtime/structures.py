"""Results: tuples and dicts whose leaves are arrays, or the numbers of outputs."""

from collections.abc import Callable
from typing import Any


def mapped(function: Callable[[Any], object], result: object) -> Any:
    """The result with the function applied to each leaf. Strings and None stay."""
    if isinstance(result, dict):
        return {name: mapped(function, item) for name, item in result.items()}
    if isinstance(result, tuple):
        return tuple([mapped(function, item) for item in result])
    return result if result is None or isinstance(result, str) else function(result)


def leaves(result: object) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, result)
    return found
