"""einc: a compiler for recurrence equations.

>>> import einc
>>> einc.compile("let h[-1] = 0; let h[t in 0..4] = 2 * h[t - 1] + 1").main()
{'h': array([ 1,  3,  7, 15])}
"""

from importlib import import_module
from typing import TYPE_CHECKING

from einc.runtime.cuda.errors import DeviceError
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
from einc.runtime.postponing import ctrl_c_postponed

__version__ = "0.1.0"
__all__ = [
    "AllocationError",
    "ArgumentError",
    "AssertError",
    "BoundsError",
    "CompileError",
    "DeviceError",
    "DivisionError",
    "EincError",
    "EincWarning",
    "FileError",
    "Graph",
    "Kernel",
    "LimitError",
    "MissingFileError",
    "Module",
    "Plan",
    "Profile",
    "ShapeError",
    "Stream",
    "TypeMismatchError",
    "compile",
    "grad",
    "jvp",
    "load",
    "value_and_grad",
    "vjp",
    "vmap",
]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """What `%load_ext einc` calls."""
    from einc.notebooks import extend

    extend(shell)


if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from einc.graphs import Graph
    from einc.kernels import Kernel
    from einc.modules import Module, compile, load
    from einc.plans import Plan
    from einc.profiles import Profile
    from einc.streams.stream import Stream
    from einc.transformations import grad, jvp, value_and_grad, vjp, vmap
else:
    # These bring in NumPy and LLVM, which `einc check` has no time for.
    _HOMES = {
        "Graph": "graphs",
        "Kernel": "kernels",
        "Module": "modules",
        "Plan": "plans",
        "Profile": "profiles",
        "Stream": "streams.stream",
        "compile": "modules",
        "load": "modules",
        **dict.fromkeys(("grad", "jvp", "value_and_grad", "vjp", "vmap"), "transformations"),
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'einc' has no attribute '{name}'")
        with ctrl_c_postponed():
            return getattr(import_module(f"einc.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
