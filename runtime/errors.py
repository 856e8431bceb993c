"""Every error and warning that einc gives, and where in the source it points."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

_TAB = "    "
# A longer source line is shown only around the place that matters.
_SHOWN_CHARACTERS = 160


@dataclass(frozen=True)
class Span:
    """A stretch of one source line. Lines and columns count from 1; `text` is the whole line."""

    file: str
    line: int
    column: int
    width: int
    text: str


@dataclass(frozen=True)
class Diagnostic:
    """What went wrong. `label` stands under the span; `notes` point at other places."""

    code: str
    message: str
    span: Span | None = None
    label: str = ""
    help: str = ""
    notes: tuple[tuple[str, Span | None], ...] = ()

    def filled(self, values: Sequence[object]) -> "Diagnostic":
        """For the fault of a kernel, whose texts are `str.format` templates."""
        message, label, hint = (text.format(*values) for text in (self.message, self.label, self.help))
        return replace(self, message=message, label=label, help=hint)


class _Diagnosed(Exception):
    """What errors and warnings have in common."""

    _severity = "error"

    def __init__(self, diagnostic: Diagnostic) -> None:
        # With the diagnostic as its one argument, the exception pickles as any other does.
        super().__init__(diagnostic)
        self.diagnostic = diagnostic
        self.code = diagnostic.code
        self.line = diagnostic.span.line if diagnostic.span else None
        self.column = diagnostic.span.column if diagnostic.span else None

    def __str__(self) -> str:
        return render(self.diagnostic, self._severity)


class EincError(_Diagnosed):
    """Any fault in a program or its data. It has a `code`, a `line` and a `column`."""

    def _render_traceback_(self) -> list[str]:
        """IPython and Jupyter show these lines in place of Python's traceback."""
        return [str(self)]


class CompileError(EincError):
    """The program is wrong."""


class TypeMismatchError(CompileError, TypeError):
    """A value or an argument has the wrong type."""


class LimitError(CompileError):
    """The program or its data is past one of einc's limits."""


class ShapeError(EincError, ValueError):
    """Sizes disagree."""


class BoundsError(EincError, IndexError):
    """A read leaves its array."""


class ArgumentError(EincError, ValueError):
    """An option or a setting has a value that it cannot take."""


class AssertError(EincError, AssertionError):
    """An `assert` in the program failed."""


class DivisionError(EincError, ZeroDivisionError):
    """An integer was divided by zero."""


class AllocationError(LimitError, MemoryError):
    """There is no memory for an array. Its code is `limit`."""


class FileError(EincError, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class EincWarning(_Diagnosed, UserWarning):
    """The program runs, but may not mean what it says."""

    _severity = "warning"


_CLASSES: dict[str, type[EincError]] = {
    "type-mismatch": TypeMismatchError,
    "limit": LimitError,
    "shape-mismatch": ShapeError,
    "out-of-bounds": BoundsError,
    "invalid-argument": ArgumentError,
    "assertion": AssertError,
    "division-by-zero": DivisionError,
    "bad-file": FileError,
    "missing-file": MissingFileError,
}


def error(diagnostic: Diagnostic) -> EincError:
    """The exception of the class that suits the diagnostic's code."""
    return _CLASSES.get(diagnostic.code, CompileError)(diagnostic)


def file_error(action: str, path: object, cause: OSError, span: Span | None = None) -> EincError:
    """The error for a file that the system would not let us `action` ("read", "write")."""
    code = "missing-file" if isinstance(cause, FileNotFoundError) else "bad-file"
    return error(Diagnostic(code, f"cannot {action} `{path}`: {cause.strerror or cause}", span))


def render(diagnostic: Diagnostic, severity: str = "error") -> str:
    """The diagnostic as the user sees it, with the source line and a mark under the span."""
    spans = [diagnostic.span, *(span for _, span in diagnostic.notes)]
    margin = " " * max((len(str(span.line)) for span in spans if span), default=1)
    lines = [f"{severity}[{diagnostic.code}]: {diagnostic.message}"]
    if diagnostic.span:
        lines += _excerpt(diagnostic.span, "^", diagnostic.label, margin)
    elif diagnostic.label:
        lines.append(f"{margin} = note: {diagnostic.label}")
    for note, span in diagnostic.notes:
        lines += _excerpt(span, "-", note, margin) if span else [f"{margin} = note: {note}"]
    if diagnostic.help:
        lines.append(f"{margin} = help: {diagnostic.help}")
    return "\n".join(lines)


def _excerpt(span: Span, mark: str, label: str, margin: str) -> list[str]:
    text = span.text.rstrip("\r\n")
    start = max(span.column - 1, 0)
    before, marked, after = text[:start], text[start : start + span.width], text[start + span.width :]
    if len(text) > _SHOWN_CHARACTERS:
        part = _SHOWN_CHARACTERS // 3
        before = before if len(before) <= part else "..." + before[-part:]
        if len(marked) > part:
            marked, after = marked[:part], "..."
        after = after if len(after) <= part else after[:part] + "..."
    before, marked, after = _printable(before), _printable(marked), _printable(after)
    underline = " " * _width(before) + mark * max(_width(marked), 1)
    return [
        f"{margin}--> {span.file}:{span.line}:{span.column}",
        f"{margin} |",
        f"{span.line:>{len(margin)}} | {before}{marked}{after}".rstrip(),
        f"{margin} | {underline} {label}".rstrip(),
    ]


def _printable(text: str) -> str:
    """Tabs become spaces, and characters that would steer the terminal become a visible mark."""
    spaced = text.replace("\t", _TAB)
    return "".join("\ufffd" if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") else c for c in spaced)


def _width(text: str) -> int:
    """The number of terminal cells that the text takes."""
    return sum(
        0 if unicodedata.category(c) in ("Mn", "Me", "Cf") else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )
