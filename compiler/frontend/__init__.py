"""From source text to flat equations: modules, names, types, ranges and inlining."""

from einc.compiler.frontend.guesses import Guess, default_signature, guess
from einc.compiler.frontend.kernel import elaborate
from einc.compiler.frontend.modules import Module, load_module
from einc.compiler.frontend.parts import Parts, spoiled_by

__all__ = ["Guess", "Module", "Parts", "default_signature", "elaborate", "guess", "load_module", "spoiled_by"]
