"""Syntax tree to machine code. `pipeline` lists the passes."""
