"""Puts a built package in its folder, whole or not at all."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from einc.packages import INDEX, read_index
from einc.runtime.errors import Diagnostic, EincError, error, file_error


def check_place(folder: Path) -> None:
    """Raises the error that `install` would, if something else stands in the package's place."""
    with _alone_at(folder.resolve()):
        _earlier_files(folder)


def _earlier_files(folder: Path) -> list[str]:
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
    target = folder.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Beside the target, so that renaming stays within one file system.
        with (
            _alone_at(target),
            tempfile.TemporaryDirectory(prefix=_scratch_prefix(target), dir=target.parent) as scratch,
        ):
            replaced = _earlier_files(folder)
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
    except EincError:
        raise
    except OSError as cause:
        raise file_error("write", folder, cause) from None


def _scratch_prefix(target: Path) -> str:
    return f".{target.name}.einc-build-"


@contextmanager
def _alone_at(target: Path) -> Iterator[None]:
    """Keeps other builds out, and clears up after any that was killed. Some file systems have no locks."""
    with ExitStack() as stack:
        with suppress(OSError):
            parent = os.open(target.parent, os.O_RDONLY)
            stack.callback(os.close, parent)
            fcntl.flock(parent, fcntl.LOCK_EX)
            for left in [p for p in target.parent.iterdir() if p.name.startswith(_scratch_prefix(target))]:
                # Only between the two renames are both there.
                if (left / "old").exists() and (left / "new").exists() and not target.exists():
                    (left / "old").rename(target)
                shutil.rmtree(left)
        yield


def _copy_others(earlier: Path, new: Path, replaced: list[str]) -> None:
    ours = {earlier / name for name in replaced}

    def left_out(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if name == "__pycache__" or Path(parent, name) in ours]

    shutil.copytree(earlier, new, symlinks=True, ignore=left_out)
