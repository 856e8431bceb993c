"""Stages to kernels for NVIDIA GPUs, and the host code that launches them."""
