"""A program as people look at it: its plan, its graph, and where a run spends its time."""

from einc.compiler.explain.plan import explain

__all__ = ["explain"]
