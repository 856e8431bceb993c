"""How a call runs on the arrays of each library in `einc.libraries`."""

from einc.libraries import JAX, TORCH, Framework, framework_of, wrapped

__all__ = ["JAX", "TORCH", "Framework", "framework_of", "wrapped"]
