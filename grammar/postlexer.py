"""Between the lexer and the parser: line breaks, doc comments, `rev`, and Unicode names.

let y = a       let y = a + b;
    + b    ->   -c
-c
"""

import unicodedata
from collections.abc import Iterator
from itertools import chain, pairwise

from lark import Token
from lark.lark import PostLex

from einc.grammar.source import offsets

CLOSERS = {"(": ")", "[": "]", "#[": "]", "{": "}"}
COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
BINARY = COMPARISONS | {"|>", "||", "&&", "+", "-", "*", "/", "%", "**", "as"}

_GOES_ON = BINARY | {"=", "{", "}", "else", "where", "until"}


class PostLexer(PostLex):
    always_accept = ("BREAK", "DOC_LINE", "FOREIGN", "STRAY")

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return _end_statements(_attach_docs(map(_check_name, stream)))


def ends_operand(token: Token) -> bool:
    closing = (")", "]", "}", "true", "false", "none")
    return token.type in ("NAME", "NUMBER", "STRING", "FIELD") or token.value in closing


def _check_name(token: Token) -> Token:
    """A name in NFKC, or else its first character that cannot be part of one."""
    if token.type != "NAME" or token.isascii():
        return token
    for place, character in enumerate(token):
        # Python takes the middle dot as a letter, but whoever pastes `a·b` means a product.
        if character == "·" or not ("_" + character if place else character).isidentifier():
            start = offsets(token)[0] + place
            return Token("STRAY", character, start_pos=start, end_pos=start + 1)
    return token.update(value=unicodedata.normalize("NFKC", token))


def _attach_docs(tokens: Iterator[Token]) -> Iterator[Token]:
    """Follows each `fn` with a DOC token, whose value lists the offsets of the `///` lines above it."""
    lines: list[tuple[int, int]] = []
    in_attribute = False
    for token in tokens:
        if token.type == "DOC_LINE":
            lines.append(offsets(token))
            continue
        yield token
        # A token compares several times slower than its text.
        text = token.value
        if text == "fn":
            yield Token.new_borrow_pos("DOC", tuple(lines), token)
        in_attribute = in_attribute or text == "#["
        if not (in_attribute or text in ("pub", "\n")):
            lines = []
        in_attribute = in_attribute and text != "]"


def _end_statements(tokens: Iterator[Token]) -> Iterator[Token]:
    """Drops each line break, or makes it a `;` where it ends a statement."""
    brackets: list[str] = []
    previous = ""
    complete = False
    line_break: Token | None = None
    for token, following in pairwise(chain(tokens, [Token("BREAK", "\n")])):
        if token.type == "BREAK":
            if complete and line_break is None and brackets[-1:] in ([], ["{"]):
                line_break = token
            continue
        text = str(token)
        negation = text == "-" and following.type != "BREAK" and following.start_pos == token.end_pos
        if line_break is not None and (negation or text not in _GOES_ON):
            yield line_break.update(type="SEMICOLON")
        line_break = None

        if text in CLOSERS:
            brackets.append(text)
        elif text in CLOSERS.values() and brackets:
            brackets.pop()
        yield token.update(type="REV") if (previous, text, following) == ("in", "rev", "(") else token
        complete = ends_operand(token) or (previous, text) == ("::", "*")
        previous = text
