"""Puts a built package in its folder, whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from einc.packages import INDEX, read_index
from einc.runtime.errors import Diagnostic, error, file_error


def earlier_files(folder: Path) -> list[str]:
    """What an earlier build wrote there. Anything else in the package's place is an error."""
    try:
        if (folder / INDEX).is_file():
            return [INDEX, *read_index(folder).files]
        if not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir())):
            return []
    except OSError as cause:
        raise file_error("read", folder, cause) from None
    message = f"`{folder}` exists, and is not a package that einc built"
    raise error(Diagnostic("bad-file", message, help="move it away, or choose another folder with `-o`"))


def install(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the earlier build. Files that someone else put in it are kept."""
    replaced = earlier_files(folder)
    target = folder.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Beside the target, so that renaming stays within one file system.
        with tempfile.TemporaryDirectory(prefix=f".{target.name}-", dir=target.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            if replaced:
                _copy_others(target, new, replaced)
            for name, content in files.items():
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                (new / name).write_bytes(content)
            try:
                if replaced:
                    target.rename(old)
                new.rename(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)
    except OSError as cause:
        raise file_error("write", folder, cause) from None


def _copy_others(earlier: Path, new: Path, replaced: list[str]) -> None:
    ours = {earlier / name for name in replaced}

    def left_out(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if name == "__pycache__" or Path(parent, name) in ours]

    shutil.copytree(earlier, new, symlinks=True, ignore=left_out)
