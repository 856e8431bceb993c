"""The LALR tables, which take longer to make than a file takes to check.

They come with einc, as `tables.txt`; `write_tables` renews that after a change of the grammar. With another
version of Lark, they are made once and kept in the cache.
"""

import hashlib
import json
from functools import cache
from importlib.resources import files
from operator import itemgetter
from pathlib import Path
from typing import Any

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

from einc.grammar.postlexer import PostLexer
from einc.runtime.cache import Entry, cache_folder, read_entry, remember

_FOLDER = files("einc.grammar")


@cache
def lark_parser() -> lark.Lark:
    """Its tokens have yet to pass the post-lexer."""
    key, _, tables = _FOLDER.joinpath("tables.txt").read_text(encoding="ascii").partition("\n")
    if key != _key(_grammar()):
        tables = _cached_tables(_grammar())
    parser = lark.Lark.load(json.loads(tables, object_hook=_with_integer_keys))
    # An operand climbs through ten rules that only hand it on. Lark would work out its place anew at each.
    callbacks: dict[Any, Any] = parser.parse_interactive("").parser_state.parse_conf.callbacks
    callbacks.update({rule: itemgetter(0) for rule in callbacks if _hands_on(rule)})
    return parser


def _hands_on(rule: Rule) -> bool:
    if not rule.options.expand1 or rule.alias or rule.options.empty_indices or len(rule.expansion) != 1:
        return False
    return not rule.expansion[0].is_term and not rule.expansion[0].name.startswith("_")


def write_tables() -> None:
    Path(__file__).with_suffix(".txt").write_text(f"{_key(_grammar())}\n{_tables(_grammar())}\n")


def _grammar() -> str:
    return _FOLDER.joinpath("ein.lark").read_text(encoding="utf-8")


def _key(grammar: str) -> str:
    digest = hashlib.sha256(ascii((grammar, PostLexer.always_accept)).encode()).hexdigest()
    return f"{digest}-{lark.__version__}"


def _cached_tables(grammar: str) -> str:
    entry = read_entry(cache_folder(), _key(grammar))
    if entry is None:
        entry = Entry(b"", source=_tables(grammar))
        remember(_key(grammar), entry)
    return entry.source


def _tables(grammar: str) -> str:
    # The post-lexer is named so that the terminals which only it sees are kept.
    made = lark.Lark(
        grammar, start="module", parser="lalr", lexer="basic", postlex=PostLexer(), propagate_positions=True
    )
    data, memo = made.memo_serialize([TerminalDef, Rule])
    data["options"] = {**data["options"], "postlex": None}
    return json.dumps({"data": data, "memo": memo}, separators=(",", ":"))


def _with_integer_keys(record: dict[str, object]) -> dict[int | str, object]:
    return {int(key) if key.isdigit() else key: value for key, value in record.items()}
