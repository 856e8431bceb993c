"""The layout of a built package, and opening one.

    __init__.py, __init__.pyi
    einc-build.json    the index
    _sources/          the `.ein` files, laid out as they were
    _code/             machine code, in the form of the cache
    _generated/        the readable source of each compilation

The index's `format`, `source`, `files` and `target` keep their meaning in every version of einc, so that any
version can fall back on the sources, or replace the build.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from einc.options import Target
from einc.runtime.errors import Diagnostic, error, file_error
from einc.runtime.identity import compiler_identity, digest
from einc.runtime.records import decode
from einc.sources import read_source
from einc.units import Prebuilt, Unit

FORMAT = 1
INDEX = "einc-build.json"
SOURCES, CODE, GENERATED = "_sources", "_code", "_generated"


@dataclass(frozen=True)
class Index:
    """`files` lists all that the build wrote. `seal` vouches for `declarations` and for the code.

    `target` is what its kernels run on, unless they are told otherwise.
    """

    format: int
    source: str
    files: list[str]
    declarations: object = None
    seal: object = None
    target: Target = "cpu"


def open_package(folder: Path) -> Unit:
    folder = folder.absolute()
    index = read_index(folder)
    source = read_source(folder / index.source)
    names = (name for name in index.files if name.startswith(f"{SOURCES}/"))
    stamp = sources_stamp({name: read_source(folder / name).text for name in names})
    if index.format != FORMAT or index.seal != seal(stamp, index.declarations):
        return Unit(source)
    return Unit(source, Prebuilt(folder / CODE, stamp, decode(index.declarations)))


def read_index(folder: Path) -> Index:
    path = folder / INDEX
    if not path.is_file():
        message = f"`{folder}` is a folder, but no package built by einc"
        raise error(Diagnostic("missing-file", message, help=f"a built package has the file `{INDEX}`"))
    try:
        data = json.loads(path.read_bytes())
    except OSError as cause:
        raise file_error("read", path, cause) from None
    except ValueError:
        data = None
    match data:
        case {"format": int(version), "source": str(source), "files": list(files)}:
            vouched = data.get("declarations"), data.get("seal")
            target: Target = "cuda" if data.get("target") == "cuda" else "cpu"
            return Index(version, source, list(map(str, files)), *vouched, target)
    raise error(Diagnostic("bad-file", f"`{path}` is damaged", help="delete the package and build it again"))


def sources_stamp(texts: Mapping[str, str]) -> str:
    """A digest of a package's sources, given by their paths in it."""
    return digest(sorted(texts.items()))


def seal(stamp: str, declarations: object) -> str:
    return digest(compiler_identity(), stamp, declarations)
