"""The settings of a kernel."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, TypeAlias

from einc.runtime.errors import Diagnostic, EincError, error
from einc.runtime.threads import available_cores

MAX_THREADS = 1024

Target: TypeAlias = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class Mapped:
    """`einc.vmap`, with the axis of each argument that it goes over."""

    axes: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Differentiated:
    """`einc.grad` or `einc.value_and_grad`. None stands for all the arguments that hold floats."""

    wrt: tuple[str, ...] | None
    with_value: bool


@dataclass(frozen=True)
class Options:
    """`derivations` are in the order in which they were applied."""

    target: Target = "cpu"
    threads: int | None = None
    exact: bool = False
    checkpoint: bool = False
    sizes: tuple[tuple[str, int], ...] = ()
    observed: tuple[str, ...] = ()
    derivations: tuple[Mapped | Differentiated, ...] = ()

    def thread_count(self) -> int:
        if self.threads:
            return self.threads
        setting = os.environ.get("EINC_NUM_THREADS", "").strip()
        if not setting:
            return available_cores()
        if not setting.isdecimal() or int(setting) == 0:
            raise _invalid(f"EINC_NUM_THREADS must be a positive integer, not `{setting}`")
        return min(int(setting), available_cores())


def checked_target(target: object) -> Target:
    if not isinstance(target, str) or target not in ("cpu", "cuda"):
        raise _invalid(f"`target` must be 'cpu' or 'cuda', not {target!r}")
    return "cpu" if target == "cpu" else "cuda"


def checked_threads(threads: object) -> int:
    return _integer("`threads`", threads, 1, MAX_THREADS)


def checked_flag(name: str, value: object) -> bool:
    if not isinstance(value, Hashable) or value not in (True, False):
        raise _invalid(f"`{name}` must be True or False, not {value!r}")
    return bool(value)


def checked_sizes(sizes: object) -> dict[str, int]:
    if not isinstance(sizes, Mapping) or not all(isinstance(name, str) for name in sizes):
        raise _invalid(f"`sizes` must be a dict from names to integers, not {sizes!r}")
    return {name: _integer(f"the size `{name}`", size, 0, 2**63 - 1) for name, size in sizes.items()}


def checked_names(names: tuple[object, ...]) -> list[str]:
    if not names or not all(isinstance(name, str) for name in names):
        raise _invalid('`observe` takes the names of values, as in `observe("z", "c")`')
    return [str(name) for name in names]


def checked_path(function: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise error(Diagnostic("type-mismatch", f"`{function}` takes a path, not a `{type(path).__name__}`"))
    name = os.fsdecode(path)
    if "\0" in name:
        raise _invalid(f"a path cannot hold a null character, as {name!r} does")
    return name


def _integer(what: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not low <= int(value) <= high:
        raise _invalid(f"{what} must be an integer from {low} to {high}, not {value!r}")
    return int(value)


def _invalid(message: str) -> EincError:
    return error(Diagnostic("invalid-argument", message))
