"""What is raced: the sizes, peers and target of each row."""

from dataclasses import dataclass

from benchmarks.workloads import WORKLOADS, Workload

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Row:
    """`target` is the fastest peer's time over ours. `odd` and `large` are the sizes of its variants."""

    name: str
    kernel: str
    peers: tuple[str, ...]
    target: float
    sizes: Sizes
    odd: Sizes
    large: Sizes

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.kernel]


def _row(
    name: str, peers: str, target: float, sizes: Sizes, odd: Sizes, longer: int, kernel: str = ""
) -> Row:
    """The large variant has ten times the size at place `longer`."""
    large = tuple(size * 10 if place == longer else size for place, size in enumerate(sizes))
    return Row(name, kernel or name, tuple(peers.split()), target, sizes, odd, large)


ROWS = (
    _row("linear_scan", "Numba Numba-serial JAX", 1.0, (4096, 1024), (4099, 1021), 0),
    _row("linear_scan_rows", "Numba JAX", 1.5, (1024, 4096), (1021, 4099), 1),
    _row("long_filter", "Numba SciPy", 5, (10_000_000,), (9_999_991,), 0),
    _row("biquads", "Numba SciPy", 6, (4, 64, 48000), (5, 61, 47999), 2),
    _row("kalman", "Numba JAX", 8, (1000, 1024), (997, 1021), 1),
    _row("lstm", "PyTorch onnxruntime JAX", 1.1, (256, 32, 128, 128), (255, 31, 125, 131), 0),
    _row("lstm_batch_1", "onnxruntime JAX PyTorch", 1.2, (1000, 1, 64, 64), (997, 1, 67, 61), 0, "lstm"),
    _row("gru", "onnxruntime PyTorch", 1.6, (256, 32, 128, 128), (255, 31, 125, 131), 1),
    _row("norm_lstm", "JAX PyTorch", 1.7, (256, 32, 128, 128), (255, 31, 125, 131), 0),
    _row("selective_scan", "JAX", 4.5, (2, 1024, 768, 16), (3, 1021, 761, 15), 1),
    _row("gated_delta", "Numba JAX", 1.7, (16, 1024, 64, 64), (15, 1021, 67, 61), 1),
    _row("dtw", "Numba", 8, (1024, 128, 128), (1021, 125, 131), 0),
    _row("align", "parasail", 1.0, (5000, 5000), (4999, 5003), 0),
    _row("viterbi", "Numba", 4, (64, 1000, 32), (61, 997, 31), 1),
    _row("heat", "Numba", 1.2, (512, 512, 200), (509, 515, 199), 0),
)
