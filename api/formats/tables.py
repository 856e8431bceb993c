"""A report as text for a terminal and as HTML for a notebook. Whatever is in it stays text."""

import io
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from html import escape
from shutil import get_terminal_size

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

# Notebooks align cells on the right unless told otherwise.
_LEFT = ' style="text-align: left"'


@dataclass(frozen=True)
class Note:
    """A line under the table, with indented lines of its own."""

    text: str
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Page:
    """A column in which no row has anything is left out. Those in `numbers` are aligned on the right."""

    title: str
    columns: Sequence[str]
    numbers: Collection[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[Note]

    def text(self) -> str:
        """On a terminal that is too narrow for the table, each row is a paragraph."""
        lines = self._table() if self.rows else []
        if (
            sys.stdout
            and sys.stdout.isatty()
            and max(map(cell_len, lines), default=0) > get_terminal_size().columns
        ):
            lines = self._paragraphs()
        notes = [line for note in self.notes for line in (note.text, *(f"  {more}" for more in note.details))]
        return "\n\n".join(filter(None, map("\n".join, ([self.title], lines, notes))))

    def _paragraphs(self) -> list[str]:
        width, lines = max(map(len, self.columns)), list[str]()
        for row in self.rows:
            cells = [(name, text.split("\n")) for name, text in zip(self.columns, row, strict=True) if text]
            lines += [""] * bool(lines)
            lines += (
                f"{'' if n else name:{width}}  {line}" for name, cell in cells for n, line in enumerate(cell)
            )
        return lines

    def _table(self) -> list[str]:
        columns, rows = self._filled()
        heads = (Column(name, justify="right" if name in self.numbers else "left") for name in columns)
        table = Table(*heads, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for row in rows:
            table.add_row(*map(Text, row))
        page = io.StringIO()
        # Wide enough that no cell is ever cut.
        Console(file=page, width=10_000, color_system=None, force_jupyter=False).print(table)
        return [line.rstrip() for line in page.getvalue().splitlines()]

    def html(self) -> str:
        columns, rows = self._filled()
        styles = ["" if name in self.numbers else _LEFT for name in columns]
        lines = (
            _tag(
                "tr",
                *(
                    _tag(cell, escape(text).replace("\n", "<br>"), style=style)
                    for text, style in zip(row, styles, strict=True)
                ),
            )
            for cell, row in (("th", columns), *(("td", row) for row in rows))
        )
        notes = (
            _tag("li", escape(note.text), _tag("ul", *(_tag("li", escape(more)) for more in note.details)))
            for note in self.notes
        )
        return _tag("table", _tag("caption", escape(self.title)), *lines) + _tag("ul", *notes)

    def _filled(self) -> tuple[list[str], list[list[str]]]:
        used = [number for number in range(len(self.columns)) if any(row[number] for row in self.rows)]
        return [self.columns[n] for n in used], [[row[n] for n in used] for row in self.rows]


def _tag(name: str, *markup: str, style: str = "") -> str:
    return f"<{name}{style}>{''.join(markup)}</{name}>"
