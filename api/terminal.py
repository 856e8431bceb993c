"""How the command line shows errors and warnings."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import typer

from einc.runtime.errors import EincError, EincWarning


@contextmanager
def diagnostics() -> Iterator[None]:
    """Warnings and the error go to standard error, and an error ends the command with status 1."""
    failure = None
    with warnings.catch_warnings(record=True, action="always", category=EincWarning) as caught:
        try:
            yield
        except EincError as raised:
            failure = raised
    assert caught is not None
    for text in {str(warning.message): warning.message for warning in caught}.values():
        report(text)
    if failure:
        report(failure)
        raise typer.Exit(1)


def report(finding: Exception | str) -> None:
    from rich.console import Console
    from rich.text import Text

    colour = "red" if isinstance(finding, EincError) else "yellow"
    text = Text(f"{finding}\n")
    text.highlight_regex(r"\A\w+\[[\w-]+\]", f"bold {colour}")
    text.highlight_regex(r"(?m)^ *\| +(?P<bold>\^+.*)$", colour)
    text.highlight_regex(r"(?m)^ *(\d* \||-->|=)", "blue")
    Console(file=sys.stderr, force_terminal=sys.stderr.isatty(), soft_wrap=True).print(text)


def record(file: Path, finding: EincError | EincWarning) -> dict[str, object]:
    """A finding as editors want it. One with no place in the source has null for its line and column."""
    diagnostic = finding.diagnostic
    span = diagnostic.span
    return {
        "severity": "error" if isinstance(finding, EincError) else "warning",
        "code": diagnostic.code,
        "message": diagnostic.message,
        "file": span.file if span else str(file),
        "line": finding.line,
        "column": finding.column,
        "width": span.width if span else None,
        "label": diagnostic.label,
        "help": diagnostic.help,
        "notes": [{"message": note, **(asdict(place) if place else {})} for note, place in diagnostic.notes],
    }
