"""Every error and warning that einc gives, and where in the source it points."""

from dataclasses import dataclass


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


class EincError(Exception):
    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic
        self.code = diagnostic.code
        self.line = diagnostic.span.line if diagnostic.span else None
        self.column = diagnostic.span.column if diagnostic.span else None


class CompileError(EincError):
    """The program is wrong."""


class ShapeError(EincError, ValueError):
    """Sizes disagree."""


class BoundsError(EincError, IndexError):
    """A read leaves its array."""


def error(diagnostic: Diagnostic) -> EincError:
    """The exception of the class that suits the diagnostic's code."""
    kinds = {"shape-mismatch": ShapeError, "out-of-bounds": BoundsError}
    return kinds.get(diagnostic.code, CompileError)(diagnostic)
