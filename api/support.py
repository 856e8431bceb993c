"""The machine code that all kernels share, from a built package, from the cache, or compiled."""

from pathlib import Path

from einc.runtime.cache import Entry, cache_folder, read_entry, remember
from einc.runtime.calls import Support
from einc.runtime.identity import key_for
from einc.runtime.locking import TOOLCHAIN

_entries: dict[str, Entry] = {}


def support(*folders: Path) -> Support:
    return Support(*(entry.object_code for entry in support_entries(*folders).values()))


def support_entries(*folders: Path) -> dict[str, Entry]:
    """The pool's entry and the caller's, by key. The folders are searched before the user's cache."""
    with TOOLCHAIN:
        keys = {part: key_for("support", part) for part in ("pool", "caller")}
        for part, key in keys.items():
            if key not in _entries:
                found = (read_entry(folder, key) for folder in (*folders, cache_folder()))
                _entries[key] = next(filter(None, found), None) or _compile(part, key)
        return {key: _entries[key] for key in keys.values()}


def _compile(part: str, key: str) -> Entry:
    from einc.compiler.cpu.caller import caller_object
    from einc.compiler.cpu.pool import pool_object
    from einc.compiler.cpu.processor import host

    entry = Entry((pool_object if part == "pool" else caller_object)(host()))
    remember(key, entry)
    return entry
