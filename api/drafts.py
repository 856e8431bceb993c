"""Files that appear only when they are whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from einc.runtime.errors import EincError, file_error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path beside `path` to write to. It takes that name at the end, or goes if anything fails."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{os.urandom(8).hex()}.tmp"
    try:
        try:
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except EincError:
        raise
    except OSError as cause:
        raise file_error("write", path, cause) from None
