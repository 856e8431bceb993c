"""What a skilled user would run instead of einc.

Each module has `ENTRIES`, by workload. An entry takes the kernel's arguments, does what need not be done
again for another input (weights packed, arrays converted), and returns the call to time. `GRADIENTS` are the
same for a forward and a backward pass.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

Run = Callable[[], Any]
Entry = Callable[..., Run]

_MODULES = {
    "Numba": "numba_loops",
    "Numba-serial": "numba_one_thread",
    "JAX": "jax_scans",
    "PyTorch": "torch_layers",
    "onnxruntime": "onnx_sessions",
    "SciPy": "scipy_filters",
    "parasail": "parasail_alignment",
}


def entry(peer: str, workload: str) -> Entry:
    entries: dict[str, Entry] = import_module(f"{__name__}.{_MODULES[peer]}").ENTRIES
    return entries[workload]


def gradient_entry(peer: str, workload: str) -> Entry:
    entries: dict[str, Entry] = import_module(f"{__name__}.{_MODULES[peer]}").GRADIENTS
    return entries[workload]
