"""Syntax tree to flat equations: modules, names, ranges and types."""
