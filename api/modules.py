"""Modules, from a file, a built package or text."""

import os
from pathlib import Path

from einc.kernels import Kernel
from einc.options import Options, Target, checked_path
from einc.packages import open_package, read_index
from einc.runtime.binding import spellings
from einc.runtime.errors import Diagnostic, error
from einc.runtime.signature import Source
from einc.sources import read_source
from einc.units import Unit


class Module:
    """The kernels of one source file. They are its only public attributes."""

    def __init__(self, unit: Unit, target: Target = "cpu") -> None:
        kernels = {name: Kernel(unit, name, Options(target)) for name in unit.declarations}
        vars(self).update({spelling: kernels[name] for spelling, name in spellings(kernels).items()})

    def __repr__(self) -> str:
        return f"<einc module: {', '.join(vars(self)) or 'no kernels'}>"

    def __getattr__(self, name: str) -> Kernel:
        known = ", ".join(f"`{kernel}`" for kernel in vars(self)) or "none"
        raise AttributeError(f"`{name}` is not a `pub fn` of this module, whose kernels are: {known}")


def load(path: str | os.PathLike[str]) -> Module:
    """The module in a `.ein` file, or in the folder of a built package."""
    path = checked_path("load", path)
    if os.path.isdir(path):
        return Module(open_package(Path(path)), read_index(Path(path)).target)
    return Module(Unit(read_source(path)))


def compile(text: str) -> Module:
    """The module that the text defines."""
    if not isinstance(text, str):
        message = f"`compile` takes source text, not a `{type(text).__name__}`"
        raise error(Diagnostic("type-mismatch", message, help="for a file, use `einc.load`"))
    return Module(Unit(Source(text)))
