"""The state of a stream in a file.

It is an `.npz` with no pickles. `header` is JSON: the `format`, its `version`, a digest of the `program`, the
number of `steps`, the names of the `state`, and the form of a `chunk`. The array `state_0` has the first of
those names, and so on. The names and the digest come from the source text, so they outlast changes to einc.
"""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from einc.drafts import replacing
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import Diagnostic, EincError, error, file_error
from einc.runtime.signature import ArrayKind, ConstantKind, Kind, ListKind, TupleKind
from einc.streams.binding import Binding
from einc.streams.forms import state_shapes, with_length

FORMAT, VERSION = "einc stream", 1
_MOST_STEPS = 2**48


@dataclass(frozen=True)
class Saved:
    program: str
    steps: int
    chunk: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]


def write(path: str, saved: Saved) -> None:
    header = {"format": FORMAT, "version": VERSION, "program": saved.program, "steps": saved.steps}
    text = json.dumps({**header, "state": list(saved.arrays), "chunk": saved.chunk})
    arrays = {f"state_{number}": array for number, array in enumerate(saved.arrays.values())}
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.array(text), **arrays)


def read(path: str, program: str) -> Saved:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as stored:
            header = json.loads(stored["header"].item())
            if header["format"] != FORMAT:
                raise _damaged(path)
            if header["version"] != VERSION:
                raise _refusal(
                    path, f"has version {header['version']} of the format, and this einc reads {VERSION}"
                )
            arrays = {str(name): stored[f"state_{number}"] for number, name in enumerate(header["state"])}
            saved = Saved(header["program"], header["steps"], dict(header["chunk"]), arrays)
    except EincError:
        raise
    except OSError as cause:
        raise file_error("read", path, cause) from None
    except _DAMAGE:
        raise _damaged(path) from None
    if type(saved.steps) is not int or not 0 <= saved.steps <= _MOST_STEPS:
        raise _damaged(path)
    if saved.program != program:
        raise _refusal(path, "holds the state of another program")
    return saved


# All that NumPy, zipfile and json have been seen to raise for a file with a few bytes changed.
_DAMAGE = (
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Round the use of a file's description of a chunk."""
    try:
        yield
    except EincError as cause:
        raise _refusal(path, f"does not fit this stream: {cause.diagnostic.message}") from None
    except _DAMAGE:
        raise _damaged(path) from None


def described(binding: Binding) -> dict[str, object]:
    """The types and shapes of a chunk's own arguments, with no steps, and the values of its scalars."""
    form = binding.form
    numbers = (number for number in range(len(binding.inputs)) if number not in binding.request.fixed)

    def description(name: str, kind: Kind) -> object:
        match kind:
            case ArrayKind(dtype, _, weak):
                number = next(numbers)
                shape = binding.inputs[number].array.shape
                if number in form.axes:
                    return {
                        "dtype": dtype,
                        "shape": with_length(shape, form.axes[number], 0),
                        "streamed": True,
                    }
                if shape:
                    return {"dtype": dtype, "shape": shape}
                value = 0 if number == form.counter else binding.inputs[number].inspected().item()
                return {"value": value} if weak else {"dtype": dtype, "value": value}
            case TupleKind(items):
                return {"tuple": [description(name, item) for item in items]}
            case ListKind(items):
                return {"list": [description(name, item) for item in items]}
            case ConstantKind(value):
                return {"value": value}
        message = f"the state cannot be saved, since the function `{name}` comes with each chunk"
        raise error(Diagnostic("unsupported", message, help="pass it to `stream`"))

    arguments = binding.code.signature.arguments
    return {name: description(name, kind) for name, kind in arguments if name in binding.given}


def empty_chunk(saved: Saved) -> dict[str, object]:
    def value(description: Mapping[str, Any]) -> object:
        match description:
            case {"tuple": items}:
                return tuple(map(value, items))
            case {"list": items}:
                return list(map(value, items))
            case {"dtype": dtype, "shape": shape}:
                return np.zeros(shape, NUMPY_TYPES[dtype])
            case {"dtype": dtype, "value": number}:
                return NUMPY_TYPES[dtype].type(number)
        return description["value"]

    return {name: value(description) for name, description in saved.chunk.items()}


def state_for(binding: Binding, saved: Saved, path: str) -> Iterator[np.ndarray]:
    form = binding.form
    if json.loads(json.dumps(described(binding))) != saved.chunk:
        raise _refusal(path, "holds the state of a stream over other axes or element types")
    shapes = state_shapes(form, binding.inputs)
    for (name, _), given, shape in zip(form.state, form.state_inputs, shapes, strict=True):
        array = saved.arrays.get(name)
        if array is None:
            raise _refusal(path, f"lacks the state of `{name}`")
        wanted = NUMPY_TYPES[given.dtype]
        if array.shape != shape or not np.can_cast(array.dtype, wanted, "equiv"):
            found = f"{array.dtype} of shape {array.shape}"
            raise _refusal(
                path, f"holds `{name}` as {found}, but this stream needs {wanted} of shape {shape}"
            )
        yield np.ascontiguousarray(array, wanted)


def _refusal(path: str, problem: str) -> EincError:
    return error(Diagnostic("bad-file", f"`{path}` {problem}"))


def _damaged(path: str) -> EincError:
    return _refusal(path, "is damaged, or is not the saved state of a stream")
