"""Reads source files."""

import os
from pathlib import Path

from einc.runtime.errors import Diagnostic, Span, error, file_error
from einc.runtime.signature import Source


def read_source(path: str | os.PathLike[str]) -> Source:
    name = os.fspath(path)
    try:
        return Source(Path(name).read_text("utf-8-sig"), name)
    except OSError as cause:
        raise file_error("read", name, cause) from None
    except UnicodeDecodeError as cause:
        lines = cause.object[: cause.start].decode().split("\n")
        span = Span(name, len(lines), len(lines[-1]) + 1, 1, lines[-1])
        raise error(Diagnostic("syntax", "this is not UTF-8 text", span, help="save it as UTF-8")) from None
