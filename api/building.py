"""Compiles a source file ahead of time into the files of a package."""

import json
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import numpy as np

from einc.checking import excuse, waits_for_a_call
from einc.compiler.frontend import guess
from einc.compiler.frontend.modules import in_library
from einc.options import Target
from einc.packages import CODE, FORMAT, GENERATED, INDEX, SOURCES, Index, seal, sources_stamp
from einc.python_signature import default_value
from einc.runtime.abi import Artifact, Manifest
from einc.runtime.arguments import convert
from einc.runtime.cache import Entry, entry_file
from einc.runtime.cuda.errors import DeviceError
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import EincError, EincWarning
from einc.runtime.records import encode
from einc.runtime.signature import (
    ArrayKind,
    ConstantKind,
    Declaration,
    FunctionKind,
    Kind,
    ListKind,
    Parameter,
    Signature,
    TupleKind,
)
from einc.sources import read_source
from einc.stubs import init_text, stub_text
from einc.support import support_entries
from einc.units import Unit, prebuilt_key


def package_files(file: Path, target: Target = "cpu") -> dict[str, bytes]:
    """The content of each file of the package, by its path there."""
    unit = Unit(read_source(file))
    texts = _sources(unit, file)
    stamp = sources_stamp(texts)
    entries = support_entries() if target == "cpu" else {}
    manifests: dict[str, list[Manifest]] = {name: [] for name in unit.declarations}
    for declaration in unit.declarations.values():
        for title, signature, artifact in _compilations(unit, declaration, target):
            entries[prebuilt_key(stamp, signature, exact=False, target=target)] = Entry.of(artifact)
            texts[f"{GENERATED}/{title}.py"] = artifact.source
            manifests[declaration.name].append(artifact.manifest)
            for warning in artifact.manifest.warnings:
                warnings.warn(EincWarning(warning), stacklevel=2)
    texts["__init__.py"] = init_text(file.name, list(unit.declarations))
    texts["__init__.pyi"] = stub_text(unit.declarations, manifests)
    texts["py.typed"] = ""
    files = {name: text.encode() for name, text in texts.items()}
    files |= {f"{CODE}/{name}": content for name, content in map(entry_file, entries, entries.values())}
    declarations = encode(unit.declarations)
    index = Index(
        FORMAT, f"{SOURCES}/{file.name}", sorted(files), declarations, seal(stamp, declarations), target
    )
    return files | {INDEX: json.dumps(asdict(index), indent=1).encode()}


def _sources(unit: Unit, file: Path) -> dict[str, str]:
    """A file can use only the standard library, and modules in or below its own folder."""
    folder = file.absolute().parent
    paths = {Path(str(source.path)).absolute(): source.text for source in unit.module.sources}
    return {
        f"{SOURCES}/{path.relative_to(folder).as_posix()}": text
        for path, text in paths.items()
        if path.is_relative_to(folder) and in_library(str(path)) == in_library(str(file))
    }


def _compilations(
    unit: Unit, declaration: Declaration, target: Target
) -> Iterator[tuple[str, Signature, Artifact]]:
    """The kernel for each float type, without its optional arguments and with them."""
    if waits_for_a_call(declaration):
        return
    built: set[Signature] = set()
    for float_type in ("f64", "f32"):
        guessed = unit.default_signature(declaration.name, float_type).arguments
        required = {name: _example(kind) for name, kind in guessed}
        optional = {p.name: v for p in declaration.parameters if (v := _optional(p, float_type)) is not None}
        for suffix, given in (("", required), (".optional", optional | required)):
            signature = _signature(declaration, given)
            if signature in built:
                continue
            built.add(signature)
            try:
                artifact = unit.artifact(signature, exact=False, target=target)
            except DeviceError:
                raise
            except EincError as raised:
                # Optional arguments may exclude each other, or be needed at compile time.
                if suffix:
                    continue
                if not (
                    warning := excuse(declaration, guess(unit.module, declaration.name, float_type), raised)
                ):
                    raise
                warnings.warn(warning, stacklevel=2)
            else:
                yield f"{declaration.name}.{float_type}{suffix}", signature, artifact


def _signature(declaration: Declaration, given: Mapping[str, object]) -> Signature:
    """Example arguments take the way that real ones do, so that a real call finds what was built."""
    return convert(declaration, given, lambda value, place: value).signature


def _optional(parameter: Parameter, float_type: Literal["f32", "f64"]) -> object:
    """An example of the optional argument, or None if the source does not show it to be numeric."""
    if parameter.default is None or parameter.const or parameter.called:
        return None
    if parameter.dtype or parameter.rank:
        dtype = float_type if parameter.dtype is None or parameter.dtype == "float" else parameter.dtype
        return _example(ArrayKind(dtype, parameter.rank))
    default = default_value(parameter.default)
    return default if isinstance(default, int | float) else None


def _example(kind: Kind) -> object:
    match kind:
        case ArrayKind(dtype, rank):
            zeros = np.zeros((1,) * rank, NUMPY_TYPES[dtype])
            return zeros if rank else zeros.item()
        case TupleKind(fields):
            return tuple(map(_example, fields))
        case ListKind(items):
            return list(map(_example, items))
        case ConstantKind(value):
            return value
        case FunctionKind():
            return kind
