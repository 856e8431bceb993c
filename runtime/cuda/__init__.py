"""Runs kernels on NVIDIA GPUs. It needs the driver and `cuda.bindings`, but no compiler."""
