"""`einc run --stream`: a call on memory-mapped files, a chunk at a time."""

import math
import mmap
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from einc.calls import Argument, Call, Definition
from einc.drafts import replacing
from einc.runtime.arrays import Place, converted, real_array
from einc.runtime.binding import bind
from einc.runtime.errors import Diagnostic, EincError, error, file_error
from einc.runtime.foreign import Foreign
from einc.runtime.structures import leaves, mapped
from einc.runtime.transforms import Streamed
from einc.streams.binding import Over, bound, checked_over, without
from einc.streams.forms import form_of, with_length
from einc.streams.stepping import State, advanced
from einc.streams.wholes import Whole

# Of the arguments and results of one chunk. They then stay in the processor's caches.
_CHUNK_BYTES = 2 * 2**20
_MOST_STEPS = 2**16


@contextmanager
def streamed_result(
    kernel: Definition, over: Over, arguments: Mapping[str, object], output: Path | None
) -> Iterator[Any]:
    """The result, with each array that has the axis in a file.

    An `output` that ends with `.npy` becomes the one such file. Otherwise they last as long as the context.
    """
    declaration = without(kernel.declaration, over, {})
    given = {name: mapped(partial(_unread, name), v) for name, v in bind(declaration, (), arguments).items()}
    binding, call = bound(kernel, checked_over(over, kernel.declaration), {}, given)
    request, form = binding.request, binding.form
    if form.counter is not None and request.measured:
        call = _with(call, {form.counter: np.array(_first_length(call, form.axes))})
    whole = Whole(call)
    axes = [form.pieces[number] for number in whole.outputs]
    is_one_file = output is not None and output.suffix.lower() == ".npy"
    filed = [n for n, axis in enumerate(axes) if axis is not None] or (
        list(range(len(axes))) if is_one_file else []
    )
    if is_one_file and len(filed) != 1:
        message = f"`{output}` can hold one array, but `{kernel.declaration.name}` gives {len(filed)}"
        raise error(Diagnostic("invalid-argument", message, help="write to an `.npz` instead"))
    with ExitStack() as stack:
        if output and is_one_file:
            paths = [stack.enter_context(replacing(output))]
        else:
            folder = stack.enter_context(_scratch_folder(output))
            paths = [folder / f"{number}.npy" for number in filed]
        arrays = _run(whole, request, axes, dict(zip(filed, paths, strict=True)))
        yield mapped(lambda _: arrays.pop(0), whole.program.result)


def _run(whole: Whole, request: Streamed, axes: Sequence[int | None], paths: Mapping[int, Path]) -> list[Any]:
    call, form, total = whole.call, form_of(whole.call.code, request), whole.length(request)
    streamed = {number: _cells(call.inputs[number]) for number in form.axes}
    size = sum(array.nbytes for array in streamed.values())
    size += sum(math.prod(filter(None, whole.shapes[n])) * whole.dtypes[n].itemsize for n in paths)
    length = min(max(_CHUNK_BYTES * total // max(size, 1), 1), _MOST_STEPS)
    prints_a_sequence = any(form.pieces[number] is not None for number in leaves(whole.program.prints))
    if total <= length or prints_a_sequence or whole.piece_lengths(request, [total]) is None:
        results = leaves(call.run())
        for number, path in paths.items():
            _new_file(path, np.shape(results[number]), whole.dtypes[number])[...] = results[number]
        return results
    call = _with(call, {n: each.on_host() for n, each in enumerate(call.inputs) if n not in streamed})
    files: dict[int, np.ndarray] = {}
    written = {number: 0 for number in paths if axes[number] is not None}
    state: State = (0,)
    console = Console(stderr=True)
    for start in track(
        range(0, total, length), "", console=console, transient=True, disable=not console.is_terminal
    ):
        stop = min(start + length, total)
        chunk = {number: array[_along(form.axes[number], start, stop)] for number, array in streamed.items()}
        chunk |= {} if form.counter is None else {form.counter: np.array(stop - start)}
        # Only the last chunk has the values that `print` shows.
        with redirect_stdout(sys.stdout if stop == total else None):
            result, state = advanced(_with(call, chunk), request, state, closing=stop == total)
        results = leaves(result)
        for number, first in written.items():
            axis, piece = axes[number] or 0, results[number]
            if number not in files:
                # The other extents may depend on data, so only a piece shows them.
                shape = with_length(piece.shape, axis, whole.shapes[number][axis] or 0)
                files[number] = _new_file(paths[number], shape, piece.dtype)
            written[number] += piece.shape[axis]
            files[number][_along(axis, first, written[number])] = piece
        for array in (*streamed.values(), *files.values()):
            _release(array)
    for number in paths.keys() - files.keys():
        _new_file(paths[number], np.shape(results[number]), whole.dtypes[number])[...] = results[number]
    return [files.get(number, last) for number, last in enumerate(results)]


def _unread(name: str, value: object) -> object:
    """A mapped file, kept from being converted as a whole."""
    if not isinstance(value, np.memmap) or not value.ndim:
        return value
    dtype = real_array(np.empty(0, value.dtype), Place(name, None), False).dtype
    return Foreign(value, dtype, value.shape, lambda array, _: np.asarray(array))


def _cells(argument: Argument) -> np.ndarray:
    return argument.array.value if isinstance(argument.array, Foreign) else argument.array


def _first_length(call: Call, axes: Mapping[int, int]) -> int:
    return next(call.inputs[number].array.shape[axis] for number, axis in axes.items())


def _with(call: Call, arrays: Mapping[int, np.ndarray]) -> Call:
    inputs = list(call.inputs)
    for number, array in arrays.items():
        old = inputs[number]
        inputs[number] = replace(old, array=converted(np.asarray(array), old.dtype, old.place))
    return replace(call, inputs=tuple(inputs))


def _along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


def _new_file(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    array: np.ndarray = np.lib.format.open_memmap(path, "w+", dtype, shape)
    if sys.platform == "linux":
        # A disk that filled up under a mapped file would kill the process.
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    return array


def _release(array: np.ndarray) -> None:
    """The pages stay in the system's cache, but no longer count against this process."""
    if isinstance(array.base, mmap.mmap):
        array.base.madvise(mmap.MADV_DONTNEED)


@contextmanager
def _scratch_folder(output: Path | None) -> Iterator[Path]:
    """Beside the output, since the system's own may be in memory."""
    try:
        with tempfile.TemporaryDirectory(".tmp", ".einc", output and output.parent) as folder:
            yield Path(folder)
    except OSError as cause:
        raise (
            cause if isinstance(cause, EincError) else file_error("write", output or "a scratch file", cause)
        ) from None
