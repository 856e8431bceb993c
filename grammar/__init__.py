"""The syntax of `.ein` files: `parse` turns text into the nodes of `tree`."""

from einc.grammar import tree
from einc.runtime.postponing import ctrl_c_postponed

with ctrl_c_postponed():
    from einc.grammar.parser import parse

__all__ = ["parse", "tree"]
