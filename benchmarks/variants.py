"""Looks for cliffs: a row at odd sizes, ten times larger, in f64 and in another spelling."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import einc
from benchmarks import machine
from benchmarks.race import traffic
from benchmarks.references import Array
from benchmarks.rows import Row, Sizes
from benchmarks.timing import best_times
from benchmarks.workloads import PROGRAMS, Arguments, agrees

SPELLINGS = PROGRAMS / "spellings.ein"

# Spellings in which these arguments, and the result, have their first two axes swapped.
_SWAPPED = {"biquads": (1,), "selective_scan": (0, 1, 3, 4), "viterbi": (2,)}
_STATED = "stated"


@dataclass(frozen=True)
class Variant:
    """`slowdown` is the time for each operation over the stated form's.

    `allowed` is 1.5, or 2.5 for f64, times whatever a plain copy of the same bytes slows for each byte.
    """

    name: str
    form: str
    sizes: Sizes
    seconds: float
    slowdown: float
    allowed: float
    right: bool


@dataclass(frozen=True)
class _Form:
    sizes: Sizes
    run: Callable[[], Array]
    bytes: int
    right: bool


def respelled(kernel: str, arguments: Arguments, answer: Array) -> tuple[Arguments, Array]:
    """A workload's arguments and answer as its other spelling lays them out."""
    return laid_out(kernel, arguments), answer.swapaxes(0, 1) if kernel in _SWAPPED else answer


def laid_out(kernel: str, arguments: Arguments) -> Arguments:
    return tuple(
        np.ascontiguousarray(value.swapaxes(0, 1)) if place in _SWAPPED.get(kernel, ()) else value
        for place, value in enumerate(arguments)
    )


def _form(row: Row, sizes: Sizes, wide: bool = False, respell: bool = False) -> _Form:
    arguments = row.workload.inputs(*sizes)
    if wide:
        arguments = tuple(value.astype(np.float64) if _is_f32(value) else value for value in arguments)
    answer = row.workload.answer(*arguments)
    if respell:
        arguments, answer = respelled(row.kernel, arguments, answer)
    run = partial(getattr(einc.load(SPELLINGS if respell else row.workload.path), row.kernel), *arguments)
    result = run()
    return _Form(sizes, run, traffic(arguments, result), agrees(result, answer))


def _is_f32(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float32


def variants(row: Row, rounds: int) -> list[Variant]:
    forms = {_STATED: _form(row, row.sizes), "odd": _form(row, row.odd), "large": _form(row, row.large)}
    if any(map(_is_f32, row.workload.inputs(*row.workload.small))):
        forms["f64"] = _form(row, row.sizes, wide=True)
    forms["spelling"] = _form(row, row.sizes, respell=True)

    times = best_times({name: form.run for name, form in forms.items()}, rounds)
    copies = best_times({name: machine.plain_copy(form.bytes, fresh=True) for name, form in forms.items()}, 1)
    each_operation = {
        name: times[name] / row.workload.operations(*form.sizes) for name, form in forms.items()
    }
    each_byte = {name: copies[name] / form.bytes for name, form in forms.items()}

    found = []
    for name, form in forms.items():
        slowdown = each_operation[name] / each_operation[_STATED]
        allowed = (2.5 if name == "f64" else 1.5) * max(1.0, each_byte[name] / each_byte[_STATED])
        found.append(Variant(row.name, name, form.sizes, times[name], slowdown, allowed, form.right))
    return found
