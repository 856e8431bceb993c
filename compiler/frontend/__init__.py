"""From source text to flat equations: modules, names, types, ranges and inlining."""

from einc.compiler.frontend.guesses import default_signature
from einc.compiler.frontend.kernel import elaborate
from einc.compiler.frontend.modules import Module, load_module

__all__ = ["Module", "default_signature", "elaborate", "load_module"]
