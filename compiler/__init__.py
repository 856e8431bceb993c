"""Syntax tree to machine code. `pipeline` lists the passes."""

from einc.runtime.postponing import ctrl_c_postponed

with ctrl_c_postponed():
    import networkx  # noqa: F401
    import numpy  # noqa: F401
