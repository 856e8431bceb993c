"""Source text made ready for the lexer, and the spans of places in it."""

import re
from bisect import bisect_right
from itertools import accumulate

from lark import Token

from einc.runtime.errors import Diagnostic, EincError, Span, error

_LINE_END = re.compile("\r\n?|[\x85\u2028\u2029]")
_SPACES = "\f\v\xa0\u1680\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))
_PLAIN = str.maketrans(dict.fromkeys(_SPACES, " ") | {"\N{MINUS SIGN}": "-"})


class SourceText:
    """`text` is what the user wrote; in `plain`, typographic spaces and minus signs are ASCII.

    The two have the same offsets, so strings and comments are cut from `text` and stay as written.
    """

    def __init__(self, text: str, file: str) -> None:
        self.text = _LINE_END.sub("\n", text.removeprefix("\ufeff"))
        self.plain = self.text.translate(_PLAIN)
        self._file = file
        self._lines = self.text.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines[:-1])]

    def span(self, start: int, end: int) -> Span:
        """The text between two offsets, cut at the end of its first line."""
        row = bisect_right(self._starts, start) - 1
        line, column = self._lines[row], start - self._starts[row]
        return Span(self._file, row + 1, column + 1, max(1, min(end - start, len(line) - column)), line)

    def token_span(self, token: Token) -> Span:
        return self.span(*offsets(token))


def offsets(token: Token) -> tuple[int, int]:
    assert token.start_pos is not None and token.end_pos is not None
    return token.start_pos, token.end_pos


def syntax_error(message: str, span: Span, help: str = "") -> EincError:
    return error(Diagnostic("syntax", message, span, help=help))
