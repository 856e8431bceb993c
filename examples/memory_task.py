"""Train a cell of our own in PyTorch to recall the one marked symbol among 100, wherever it stands."""

from pathlib import Path

import torch
from torch.nn.functional import cross_entropy, one_hot

import einc
from einc.torch import KernelModule

STEPS, SYMBOLS, UNITS = 100, 8, 16
torch.manual_seed(0)


def sequences(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Random symbols with a mark beside one of the first half, and that symbol."""
    symbols, marked = torch.randint(SYMBOLS, (STEPS, count)), torch.randint(STEPS // 2, (count,))
    x = torch.cat([one_hot(symbols, SYMBOLS), one_hot(marked, STEPS).T[..., None]], dim=2)
    return x.float(), symbols[marked, torch.arange(count)]


@torch.no_grad()
def accuracy(model: torch.nn.Module) -> float:
    x, answers = sequences(1000)
    return float((model(x).argmax(dim=1) == answers).float().mean())


model = KernelModule(
    einc.load(Path(__file__).with_suffix(".ein")).recall,
    W=0.5 * torch.randn(2 * UNITS, SYMBOLS + 1),
    R=0.1 * torch.randn(UNITS, UNITS),
    bias=torch.full((UNITS,), -2.0),
    readout=0.3 * torch.randn(SYMBOLS, UNITS),
)
untrained = accuracy(model)

optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
for _ in range(200):
    x, answers = sequences(64)
    optimiser.zero_grad()
    cross_entropy(model(x), answers).backward()
    optimiser.step()

trained = accuracy(model)
print(f"recalled: {untrained:.1%} before training, {trained:.1%} after")
