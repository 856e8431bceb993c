"""Machine code on disk, by key. The user's cache and built packages share this form.

A file is one line with the format and a checksum, one line of JSON, then the object code. Whatever is
missing, damaged or of another format is a miss.
"""

import contextlib
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from einc.runtime.abi import Artifact, Manifest
from einc.runtime.records import decode, encode

FORMAT = 1


@dataclass(frozen=True)
class Entry:
    """Object code; that of a kernel comes with its manifest and its readable source.

    The parser's tables are kept as an entry that is all source.
    """

    object_code: bytes
    manifest: Manifest | None = None
    source: str = ""

    @staticmethod
    def of(artifact: Artifact) -> "Entry":
        return Entry(artifact.object_code, artifact.manifest, artifact.source)

    def artifact(self) -> Artifact:
        assert self.manifest
        return Artifact(self.manifest, self.object_code, self.source)


def cache_folder() -> Path:
    chosen = os.environ.get("EINC_CACHE_DIR")
    return Path(os.path.expanduser(chosen)) if chosen else platformdirs.user_cache_path("einc")


def read_entry(folder: Path, key: str) -> Entry | None:
    try:
        first_line, _, body = (folder / _file_name(key)).read_bytes().partition(b"\n")
    except OSError:
        return None
    if first_line != _first_line(key, body):
        return None
    record, _, object_code = body.partition(b"\n")
    return Entry(object_code, *decode(json.loads(record)))


def entry_file(key: str, entry: Entry) -> tuple[str, bytes]:
    """The name and the content of the entry's file."""
    body = json.dumps(encode((entry.manifest, entry.source))).encode() + b"\n" + entry.object_code
    return _file_name(key), _first_line(key, body) + b"\n" + body


def remember(key: str, entry: Entry) -> None:
    """Keep the entry in the user's cache. If that is read-only or full, the next process compiles again."""
    folder = cache_folder()
    name, content = entry_file(key, entry)
    # Readers see the whole entry or none, whatever other writers do.
    draft = folder / f".{os.urandom(8).hex()}.tmp"
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(content)
            draft.replace(folder / name)
        finally:
            draft.unlink(missing_ok=True)


def _file_name(key: str) -> str:
    return f"{key}.bin"


def _first_line(key: str, body: bytes) -> bytes:
    # The checksum covers the key, so that a file under another's name is a miss too.
    return f"einc {FORMAT} {hashlib.sha256(key.encode() + body).hexdigest()}".encode()
