"""Results: tuples and dicts whose leaves are arrays, or the numbers of outputs."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from einc.runtime.errors import Diagnostic, error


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


def named_values(result: object, name: str = "result") -> Iterator[tuple[str, object]]:
    """Each value in a result, by its key or as `result`; the fields of a tuple are `name.0`, `name.1`."""
    match result:
        case dict():
            for key, item in result.items():
                yield from named_values(item, key)
        case tuple():
            for number, item in enumerate(result):
                yield from named_values(item, f"{name}.{number}")
        case _:
            yield name, result


def with_tuples(values: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """The other way round: `A.0` and `A.1` become the tuple `A`. Only names after `prefix` count."""
    found = {}
    inside = (key.removeprefix(prefix) for key in values if key.startswith(prefix))
    for name in dict.fromkeys(key.partition(".")[0] for key in inside):
        label = prefix + name
        fields = with_tuples(values, f"{label}.")
        numbers = list(map(str, range(len(fields))))
        if fields and (label in values or fields.keys() != set(numbers)):
            message = f"give `{label}` whole, or as all its fields: `{label}.0`, `{label}.1` and so on"
            raise error(Diagnostic("type-mismatch", message))
        found[name] = tuple(map(fields.get, numbers)) if fields else values[label]
    return found


def numbered_results(structure: object) -> Iterator[tuple[str, int]]:
    """The name and the number of each output of a program."""
    return ((name, leaf) for name, leaf in named_values(structure) if isinstance(leaf, int))
