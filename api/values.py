"""Values on the command line: reading `name=value`, and printing or saving results."""

import contextlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from einc.drafts import replacing
from einc.runtime.errors import Diagnostic, error, file_error
from einc.runtime.structures import named_values

_WORDS = {"true": True, "false": False, "none": None}
_ARRAY_FILE = re.compile(r"(?P<path>.+?\.np[yz])(?::(?P<key>.*))?", re.IGNORECASE | re.DOTALL)


def parse_value(text: str, mapped: bool = False) -> object:
    """A number, a JSON list, a word, `a.npy` or `a.npz:key`. Malformed JSON is a ValueError.

    A `mapped` `.npy` is left on the disk.
    """
    if named := _ARRAY_FILE.fullmatch(text):
        return _read_array(named["path"], named["key"], mapped)
    # A minus sign pasted from a paper would otherwise make a word of a number.
    plain = text.strip().replace("\N{MINUS SIGN}", "-")
    if plain.startswith("["):
        try:
            return json.loads(plain)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(plain)
    return _WORDS.get(plain.lower(), text)


@contextlib.contextmanager
def _opened(path: str, mapped: bool = False) -> Iterator["np.ndarray | np.lib.npyio.NpzFile"]:
    try:
        if mapped and path.lower().endswith(".npy"):
            yield np.lib.format.open_memmap(Path(path).expanduser(), "r")
        else:
            with open(Path(path).expanduser(), "rb") as file:
                yield np.load(file)
    except OSError as cause:
        raise file_error("read", path, cause) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        message = f"`{path}` is damaged, holds Python objects, or was not saved by NumPy"
        raise error(Diagnostic("bad-file", message)) from None
    except MemoryError:
        raise error(Diagnostic("limit", f"there is no memory for the array in `{path}`")) from None


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """All the arrays of a `.npz` file."""
    with _opened(str(path)) as stored:
        if not isinstance(stored, np.ndarray):
            return {key: np.asarray(stored[key]) for key in stored.files}
    message = f"`{path}` holds one array, with no name"
    raise error(Diagnostic("bad-file", message, help="save them by name: `np.savez(path, W=W, bias=bias)`"))


def _read_array(path: str, key: str | None, mapped: bool) -> np.ndarray:
    with _opened(path, mapped) as stored:
        keys = [] if isinstance(stored, np.ndarray) else stored.files
        if isinstance(stored, np.ndarray) and key is None:
            return stored
        if key in keys:
            return np.asarray(stored[key])
    message = f"`{path}` needs the name of an array" if key is None else f"`{path}` has no array `{key}`"
    choices = ", ".join(f"`{path}:{name}`" for name in keys)
    raise error(Diagnostic("bad-file", message, help=f"write one of {choices}" if keys else ""))


def shown(name: str, value: object) -> str:
    lead = f"{name} = "
    if isinstance(value, np.ndarray):
        return lead + np.array2string(value, separator=", ", prefix=lead)
    return lead + ("none" if value is None else str(value))


def save(result: object, path: Path) -> None:
    # `np.savez` would take a result called `file` for its own parameter.
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, value in named_values(result):
            if value is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, np.asarray(value))
