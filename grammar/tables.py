"""The LALR tables, kept in the cache since they take longer to make than a file takes to check."""

import hashlib
import json
from functools import cache
from importlib.resources import files

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

from einc.grammar.postlexer import PostLexer
from einc.runtime.cache import Entry, cache_folder, read_entry, remember


@cache
def lark_parser() -> lark.Lark:
    """Its tokens have yet to pass the post-lexer."""
    grammar = files("einc.grammar").joinpath("ein.lark").read_text(encoding="utf-8")
    key = hashlib.sha256(ascii((lark.__version__, grammar, PostLexer.always_accept)).encode()).hexdigest()
    entry = read_entry(cache_folder(), key)
    if entry is None:
        entry = Entry(b"", source=_tables(grammar))
        remember(key, entry)
    return lark.Lark.load(json.loads(entry.source, object_hook=_with_integer_keys))


def _tables(grammar: str) -> str:
    # The post-lexer is named so that the terminals which only it sees are kept.
    made = lark.Lark(
        grammar, start="module", parser="lalr", lexer="basic", postlex=PostLexer(), propagate_positions=True
    )
    data, memo = made.memo_serialize([TerminalDef, Rule])
    data["options"] = {**data["options"], "postlex": None}
    return json.dumps({"data": data, "memo": memo})


def _with_integer_keys(record: dict[str, object]) -> dict[int | str, object]:
    return {int(key) if key.isdigit() else key: value for key, value in record.items()}
