"""Results as a picture: lines for series, and a heat map for tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from einc.compiler.schedule.report import FamilyReport
from einc.drafts import replacing

_MOST_LINES = 10
_MOST_PANELS = 16
_MOST_MARKED = 50
# Matplotlib overflows when it works out the ticks for larger numbers.
_LARGEST = 1e300


@dataclass(frozen=True)
class _Panel:
    """`cells` has one or two axes. As lines, the first runs along them."""

    title: str
    cells: np.ndarray
    axes: tuple[str, ...]
    as_lines: bool


def plot(title: str, results: Mapping[str, object], families: Mapping[str, FamilyReport], path: Path) -> None:
    """`families` tells the names and roles of the axes, for the results that it has."""
    values = {name: np.asarray(v) for name, v in results.items() if isinstance(v, np.ndarray | np.generic)}
    panels = [_panel(name, cells, families.get(name)) for name, cells in values.items() if cells.ndim]
    scalars = {name: cells for name, cells in values.items() if not cells.ndim}
    if len(panels) > _MOST_PANELS:
        title += f" (the first {_MOST_PANELS} of {len(panels)} arrays)"
        del panels[_MOST_PANELS:]
    # A long line is too much to draw in one piece.
    with rc_context({"agg.path.chunksize": 10_000}):
        figure = Figure(figsize=(9, 0.6 + 3 * max(len(panels), 1)), dpi=110, layout="constrained")
        numbers = ", ".join(f"{name} = {value.item():.6g}" for name, value in scalars.items())
        figure.suptitle(f"{title}\n{numbers}".strip(), wrap=True)
        places = figure.subplots(max(len(panels), 1), squeeze=False)[:, 0]
        for axes, panel in zip(places, panels, strict=False):
            _draw(figure, axes, panel)
        if not panels:
            places[0].barh(list(scalars), _drawable(np.array(list(scalars.values()))))
        with replacing(path) as draft:
            figure.savefig(draft, format=path.suffix[1:].lower())


def _panel(name: str, cells: np.ndarray, family: FamilyReport | None) -> _Panel:
    """Of more than two axes, the time axes and then the longest are shown, at position 0 of the rest."""
    known = family if family and len(family.roles) == cells.ndim else None
    labels = known.indices if known else tuple(f"axis {axis}" for axis in range(cells.ndim))
    times = [axis for axis, role in enumerate(known.roles if known else ()) if role.endswith("time")]
    if not cells.size:
        return _Panel(f"{name} is empty: its shape is {cells.shape}", np.zeros(0), labels[:1], True)
    wanted = dict.fromkeys([*times, *sorted(range(cells.ndim), key=lambda axis: -cells.shape[axis])])
    shown = sorted([axis for axis in wanted if cells.shape[axis] > 1][:2] or [cells.ndim - 1])
    part = cells[tuple(slice(None) if axis in shown else 0 for axis in range(cells.ndim))]
    if part.size < cells.size:
        name += f"[{', '.join(':' if axis in shown else '0' for axis in range(cells.ndim))}]"
    along = _along(shown, times, cells.shape)
    if along is None:
        return _Panel(name, _drawable(part), tuple(labels[axis] for axis in shown), False)
    order = sorted(shown, key=lambda axis: axis != along)
    part = _drawable(part if order == shown else part.T)
    names = tuple(labels[axis] for axis in order)
    if part.ndim == 2 and part.shape[1] > _MOST_LINES:
        return _Panel(name, part.T, names[::-1], False)
    return _Panel(name, part, names, True)


def _along(shown: Sequence[int], times: Sequence[int], shape: Sequence[int]) -> int | None:
    """The axis along which these are series: time, or failing that one that is much the longer."""
    timed = [axis for axis in shown if axis in times]
    if timed:
        return timed[0] if len(timed) == 1 else None
    longest = max(shown, key=shape.__getitem__)
    are_few = all(shape[axis] <= min(_MOST_LINES, shape[longest] / 3) for axis in shown if axis != longest)
    return longest if are_few else None


def _drawable(cells: np.ndarray) -> np.ndarray:
    """What is not finite becomes a gap."""
    numbers = cells.astype(np.float64)
    return np.where(np.abs(numbers) <= _LARGEST, numbers, np.nan)


def _draw(figure: Figure, axes: Axes, panel: _Panel) -> None:
    axes.set_title(panel.title, loc="left")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if panel.as_lines:
        lines = axes.plot(panel.cells, linewidth=1.2, marker="." if len(panel.cells) <= _MOST_MARKED else "")
        axes.set_xlabel(panel.axes[0])
        axes.grid(alpha=0.3)
        if panel.cells.ndim == 2:
            numbers = [str(number) for number in range(len(lines))]
            axes.legend(
                lines, numbers, title=panel.axes[1], loc="upper left", bbox_to_anchor=(1, 1), fontsize=8
            )
    else:
        figure.colorbar(axes.imshow(panel.cells, aspect="auto"), ax=axes, pad=0.01)
        axes.set(ylabel=panel.axes[0], xlabel=panel.axes[1])
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
