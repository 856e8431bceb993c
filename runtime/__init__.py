"""What a compiled kernel needs to run. Imports neither the compiler nor Numba."""
