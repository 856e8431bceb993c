"""einc: a compiler for recurrence equations.

>>> import einc
>>> einc.compile("let h[-1] = 0; let h[t in 0..4] = 2 * h[t - 1] + 1").main()
{'h': array([ 1,  3,  7, 15])}
"""

from importlib import import_module
from typing import TYPE_CHECKING

from einc.runtime.errors import (
    AllocationError,
    ArgumentError,
    AssertError,
    BoundsError,
    CompileError,
    DivisionError,
    EincError,
    EincWarning,
    FileError,
    LimitError,
    MissingFileError,
    ShapeError,
    TypeMismatchError,
)

__version__ = "0.1.0"
__all__ = [
    "AllocationError",
    "ArgumentError",
    "AssertError",
    "BoundsError",
    "CompileError",
    "DivisionError",
    "EincError",
    "EincWarning",
    "FileError",
    "Kernel",
    "LimitError",
    "MissingFileError",
    "Module",
    "Plan",
    "ShapeError",
    "TypeMismatchError",
    "compile",
    "load",
]

if TYPE_CHECKING:
    from einc.kernels import Kernel
    from einc.modules import Module, compile, load
    from einc.plans import Plan
else:
    # These bring in NumPy and LLVM, which `einc check` has no time for.
    _HOMES = {
        "Kernel": "kernels",
        "Module": "modules",
        "Plan": "plans",
        "compile": "modules",
        "load": "modules",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'einc' has no attribute '{name}'")
        return getattr(import_module(f"einc.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
