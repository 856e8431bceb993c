"""Kernels that take their sequences a chunk at a time."""
