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
    return {key_for("support", part): _entry(part, folders) for part in ("pool", "caller")}


def xla_handler() -> bytes:
    return _entry("xla", ()).object_code


def team_spread() -> bytes:
    return _entry("team", ()).object_code


def _entry(part: str, folders: tuple[Path, ...]) -> Entry:
    with TOOLCHAIN:
        key = key_for("support", part)
        if key not in _entries:
            found = (read_entry(folder, key) for folder in (*folders, cache_folder()))
            _entries[key] = next(filter(None, found), None) or _compile(part, key)
        return _entries[key]


def _compile(part: str, key: str) -> Entry:
    from einc.compiler.cpu.caller import caller_object
    from einc.compiler.cpu.pool import pool_object
    from einc.compiler.cpu.processor import host
    from einc.compiler.cpu.team import team_object
    from einc.compiler.cpu.xla_handler import handler_object

    makers = {"pool": pool_object, "caller": caller_object, "xla": handler_object, "team": team_object}
    entry = Entry(makers[part](host()))
    remember(key, entry)
    return entry
