"""The error for a token that the parser cannot take, in the user's terms."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lark import Token

from einc.grammar import remedies
from einc.grammar.postlexer import BINARY, CLOSERS, ends_operand
from einc.grammar.source import SourceText, offsets, syntax_error
from einc.runtime.errors import Diagnostic, EincError, error

END = "$END"

# What may be named as expected, in the order of naming.
_PUNCTUATION = ("=", ",", ";", "..", ")", "]", "}", "(", "{", "|", "/", "@", "fn", "const", "use")
_KEYWORDS = frozenset(
    {"let", "fn", "pub", "const", "use", "if", "else", "in", "as", "where", "until", "true", "false", "none"}
)
_LONGEST_SHOWN = 40
_NOTHING = Token("", "")


@dataclass(frozen=True)
class Failure:
    """`accepted` has the text of each fixed token that could have come, and the type of each other."""

    before: Sequence[Token]
    token: Token
    after: Iterable[Token]
    accepted: frozenset[str]


@dataclass(frozen=True)
class _Level:
    """An open bracket, or the file. `lead` stands before it; `phrase` is its tokens since a `,` or `;`."""

    opener: Token | None
    lead: Token
    phrase: list[Token]

    @property
    def indexing(self) -> bool:
        return self.opener == "[" and ends_operand(self.lead)


def diagnose(failure: Failure, source: SourceText) -> EincError:
    levels = _open_levels(failure.before)
    span = source.token_span(failure.token)
    if left_out := _left_out(failure, levels[-1], source):
        feature, culprit = left_out
        return feature.at(source.token_span(culprit))
    remedy = _remedy(failure, levels)
    if failure.token.type == "STRAY" and failure.token not in (".", "^"):
        if failure.token.startswith('"'):
            return syntax_error("this string is never closed", span, 'end it with `"` on the same line')
        return syntax_error(f"unexpected character {_character(failure.token)}", span, remedy)
    if failure.token == "^":
        return syntax_error("`^` is not an operator", span, remedy)
    if unbalanced := _unbalanced(failure, levels, source):
        return unbalanced
    if failure.token.type == END and failure.before:
        span = source.token_span(failure.before[-1])
    return syntax_error(f"expected {_expected(failure, levels[-1])}, found {_found(failure)}", span, remedy)


def _open_levels(tokens: Sequence[Token]) -> list[_Level]:
    levels = [_Level(None, _NOTHING, [])]
    for token in tokens:
        if token in CLOSERS.values():
            levels.pop()
        phrase = levels[-1].phrase
        if token in CLOSERS:
            levels.append(_Level(token, phrase[-1] if phrase else _NOTHING, []))
        if token.type == "SEMICOLON" or token == ",":
            phrase.clear()
        else:
            phrase.append(token)
    return levels


def _leading_word(failure: Failure, level: _Level) -> Token:
    """What would be a keyword in another language: `for` in `for t`, `match` in `match (a, b) {`."""
    token = failure.token
    if token.type == "NAME" and level.phrase == ["pub"]:
        return token
    if token.type in ("NAME", "NUMBER", "STRING") or token in ("{", "[", "!", "in", "if", "true", "false"):
        return next((word for word in reversed(level.phrase) if word not in ("(", ")")), _NOTHING)
    return _NOTHING


def _left_out(failure: Failure, level: _Level, source: SourceText) -> tuple[remedies.LeftOut, Token] | None:
    token, phrase = failure.token, level.phrase
    previous = phrase[-1] if phrase else _NOTHING
    listing = level.opener == "[" and not level.indexing
    if (token == "for" and level.opener in ("(", "[")) or (token == "|" and listing):
        return remedies.COMPREHENSIONS, token
    ranged = "in" in phrase
    if level.indexing and not ranged and (token in ("..", "..=", ":", "::") or previous in ("..", "::")):
        return remedies.SLICES, token
    if token in ("for", "while"):
        return remedies.LOOPS, token
    if (word := _leading_word(failure, level)) in remedies.LEFT_OUT_WORDS:
        return remedies.LEFT_OUT_WORDS[word], word
    if (token == "=" and previous in ("+", "-", "*", "/", "%", "**")) or previous == token == "+":
        return remedies.MUTATION, previous
    following = offsets(token)[1]
    if token == "." and re.compile(r"[^\W\d]").match(source.plain, following):
        return remedies.MEMBERS, token
    if token == "{" and previous.type == "NAME" and re.compile(r"\s*\w+\s*:").match(source.plain, following):
        return remedies.STRUCTS, previous
    return None


def _remedy(failure: Failure, levels: Sequence[_Level]) -> str:
    token, accepted, level = failure.token, failure.accepted, levels[-1]
    previous = failure.before[-1] if failure.before else _NOTHING
    if (word := _leading_word(failure, level)) in remedies.LEADING_WORDS:
        return remedies.LEADING_WORDS[word]
    if (previous, token) in remedies.PAIRS:
        return remedies.PAIRS[previous, token]
    if token in _KEYWORDS and "NAME" in accepted and "NUMBER" not in accepted:
        return f"`{token}` is a keyword: choose another name"
    if remedy := _for_the_construct(failure, levels):
        return remedy
    if ends_operand(previous) and token in remedies.OPERATORS:
        return remedies.OPERATORS[token]
    if token in remedies.TOKENS:
        return remedies.TOKENS[token]
    if sum(each == "@" for each in level.phrase) % 2:
        return "write a derivative as `@y / @x`"
    if (".." in accepted or previous in ("..", "..=")) and "in" in level.phrase:
        return remedies.WRITE_RANGE
    if token == ":" and level.opener == "(" and len(level.phrase) == 1:
        return "name an argument with `=`: `f(x, eps = 1e-5)`"
    if (level.opener == "[" and level.lead in (":", "->", "as")) or (
        token == "[" and ":" in level.phrase[-2:]
    ):
        return "write an array type as `[float; T, B]`"
    if level.opener == "[" and token == ";":
        return "to fill an array, define a family: `let zeros[i in 0..n] = 0.0`"
    return remedies.IF if "if" in level.phrase and "{" in accepted and "NUMBER" not in accepted else ""


def _for_the_construct(failure: Failure, levels: Sequence[_Level]) -> str:
    """Where the token's own remedy, such as `==` for `=`, would mislead."""
    token, level = failure.token, levels[-1]
    outer = levels[max(len(levels) - 2, 0)]
    if token == "=" and level.indexing and len(level.phrase) == 1:
        return remedies.WRITE_RANGE
    if token in ("..", "..=") and level.opener == "(" and outer.indexing and "in" in outer.phrase:
        return remedies.WRITE_RANGE
    if token in ("=", ":") and "fn" in level.phrase and level.phrase[-1] == ")":
        return "write a function as `fn f(x) { ... }`, or `fn f(x) -> float { ... }`"
    if token == "where" and "NUMBER" in failure.accepted:
        return remedies.IF
    if token == "," and level.opener in (None, "{") and level.phrase and "=" not in level.phrase:
        if level.phrase[0] == "let":
            return remedies.SEVERAL_FAMILIES if "[" in level.phrase else remedies.UNPACK
        return "a tuple needs its brackets: `(a, b)`"
    return remedies.SEVERAL_FAMILIES if token == "[" and (level.opener, level.lead) == ("(", "let") else ""


def _unbalanced(failure: Failure, levels: list[_Level], source: SourceText) -> EincError | None:
    """The error for a bracket that is open at the failure and is never closed, or that closes nothing."""
    waiting = [level.opener for level in levels if level.opener is not None]
    if failure.token in CLOSERS.values() and failure.token not in (CLOSERS[opener] for opener in waiting):
        message = f"this `{failure.token}` closes nothing"
        notes = tuple(
            (f"this is closed by `{CLOSERS[opener]}`", source.token_span(opener)) for opener in waiting[-1:]
        )
        return error(Diagnostic("syntax", message, source.token_span(failure.token), notes=notes))
    later: list[Token] = []
    for token in (failure.token, *failure.after):
        if not waiting:
            return None
        if token in CLOSERS:
            later.append(token)
        elif token in CLOSERS.values():
            if token != CLOSERS[(later or waiting)[-1]]:
                break
            (later or waiting).pop()
    if later or not waiting:
        return None
    opener = waiting[-1]
    stop = () if failure.token.type == END else (("it is still open here", source.token_span(failure.token)),)
    message, remedy = f"this `{opener}` is never closed", f"add `{CLOSERS[opener]}`"
    span = source.token_span(opener)
    if CLOSERS[opener] in span.text[span.column :].partition("//")[2]:
        remedy = "`//` starts a comment; for a quotient of integers, write `div(a, b)`"
    return error(Diagnostic("syntax", message, span, help=remedy, notes=stop))


def _expected(failure: Failure, level: _Level) -> str:
    accepted = failure.accepted
    if "let" in accepted:
        return "a statement"
    if "NUMBER" in accepted:
        return "an expression"
    if {"NAME", "["} <= accepted:
        return "a type"
    in_block = level.opener in (None, "{")
    choices = ["a name"] * ("NAME" in accepted) + ["an operator"] * ("+" in accepted)
    for text in _PUNCTUATION:
        # After an operand, `(` would start a call, and `/` is one of the operators.
        implied = ("FIELD" in accepted and text == "(") or ("+" in accepted and text in BINARY)
        ends = in_block and ";" in accepted and (text == "}" or (text == "=" and "+" in accepted))
        if text in accepted and not implied and not ends:
            choices.append("the end of the statement" if text == ";" and in_block else f"`{text}`")
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))


def _found(failure: Failure) -> str:
    token = failure.token
    if token.type == END:
        return "the end of the file"
    if token == "\n":
        return "the end of the line"
    if token.type == "STRING":
        return "a string"
    return f"`{token[:_LONGEST_SHOWN]}`"


def _character(character: str) -> str:
    if character.isascii() and character.isprintable():
        return f"`{character}`"
    described = f"U+{ord(character):04X} {unicodedata.name(character, '').lower()}".rstrip()
    return f"`{character}` ({described})" if character.isprintable() else described
