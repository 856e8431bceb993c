"""A program as people look at it: its plan, its graph, and where a run spends its time."""
