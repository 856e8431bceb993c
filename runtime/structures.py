"""Results: tuples and dicts whose leaves are arrays, or the numbers of outputs."""

from collections.abc import Callable, Iterator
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


def paired(result: object, other: Any) -> Iterator[tuple[Any, Any]]:
    """Each leaf of the result, with what stands in its place in another of the same structure."""
    if isinstance(result, dict):
        for name, item in result.items():
            yield from paired(item, other[name])
    elif isinstance(result, tuple):
        for item, twin in zip(result, other, strict=True):
            yield from paired(item, twin)
    elif leaves(result):
        yield result, other
