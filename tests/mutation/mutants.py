"""One or two small changes to a function of the library or of an example."""

import random
import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from pygments.token import Comment, Name, Number, Operator, String, Whitespace

from einc.lexer import EinLexer

ROOT = Path(__file__).parents[2]

_FUNCTION = re.compile(r"^(pub )?fn (\w+)\(.*?^}$", re.MULTILINE | re.DOTALL)
_NUMBERS = ["0", "1", "-1", "2", "7", "0.5", "1e400", "2147483648", "9223372036854775807", "1" + "0" * 30]
_OPERATORS = ["+", "-", "*", "/", "%", "**", "<", "==", "&&", "||", "|>"]
_VALUES = ["none", "true", '"text"', "nan", "(1, 2.0)", "[]", "[1, 2]", "(|v| v)", "{}", "()", "..rest"]
_WRAPPERS = [
    "rev({})",
    "len({})",
    "-{}",
    "!{}",
    "{}.0",
    "{}[0]",
    "{}[-1]",
    "{}()",
    "({} as u8)",
    "({} + 1)",
    "({} - 1)",
    "({0} * {0})",
    "({0}, {0})",
    "[{0}, {0}]",
    "sum[q]({})",
    "@{0} / @{0}",
    "if {0} > 0 {{ {0} }} else {{ 0 }}",
]
_ENDINGS = [" until {} > 0", " where {} > 0", " |> {}", " + {}"]
_STRAYS = "\0\t\r\x1b\"'\\$?#@:;,()[]{}|é−·\u200b\u202e\ufeff\U0001f600"


@dataclass(frozen=True)
class Mutant:
    """`text` is the whole file. `kernel` is the function that changed, or a kernel that calls it."""

    file: Path
    kernel: str
    text: str
    change: str


@cache
def _functions():
    found = []
    for file in sorted([*ROOT.glob("stdlib/**/*.ein"), *ROOT.glob("examples/*.ein")]):
        matches = list(_FUNCTION.finditer(file.read_text("utf-8")))
        for match in matches:
            callers = (m[2] for m in matches if m[1] and (m is match or re.search(rf"\b{match[2]}\b", m[0])))
            kernel = match[2] if match[1] else next(callers, None)
            found += [(file, kernel, match)] if kernel else []
    return found


def mutant(seed):
    chance = random.Random(seed)
    file, kernel, match = chance.choice(_functions())
    text = match[0]
    for _ in range(chance.choice([1, 1, 1, 1, 2])):
        text = _with_other_lines(text, chance) if chance.random() < 0.1 else _with_other_words(text, chance)
    change = "\n".join(line for line in text.split("\n") if line not in match[0].split("\n"))
    return Mutant(file, kernel, match.string[: match.start()] + text + match.string[match.end() :], change)


def _with_other_words(text, chance):
    tokens = [(kind, word) for _, kind, word in EinLexer().get_tokens_unprocessed(text)]
    places = [n for n, (kind, _) in enumerate(tokens) if kind not in (Whitespace, Comment.Single, String.Doc)]
    # Most changes keep the syntax, so that they reach the later passes.
    body = next((n for n in places if tokens[n][1] == "{" and tokens[n + 1 :][:1] != [(Whitespace, " ")]), 0)
    operands = [
        n
        for before, n in pairwise(places)
        if n > body
        and tokens[before][1] not in ("let", "..")
        and tokens[n][1] not in ("=", "|", "..")
        and (tokens[n][0] is Name or tokens[n][0] in Number or tokens[n][0] in Operator)
    ]
    keeps_syntax = operands and chance.random() < 0.85
    place = chance.choice(operands if keeps_syntax else places)
    kind, word = tokens[place]
    alike = [other for other_kind, other in tokens if other_kind is kind]
    if not keeps_syntax:
        choices = ["", f"{word} {word}", tokens[chance.choice(places)][1], word + chance.choice(_STRAYS)]
    elif kind in Operator:
        choices = _OPERATORS
    else:
        wrapped = chance.choice(_WRAPPERS).format(word)
        choices = [*chance.choices(alike, k=3), wrapped, wrapped, chance.choice(_NUMBERS + _VALUES)]
    tokens[place] = kind, chance.choice(choices)
    return "".join(word for _, word in tokens)


def _with_other_lines(text, chance):
    lines = text.split("\n")
    one, other = (chance.randrange(len(lines)) for _ in range(2))
    match chance.choice(["drop", "repeat", "swap", "cut", "extend", "extend"]):
        case "drop":
            del lines[one]
        case "repeat":
            lines.insert(other, lines[one])
        case "swap":
            lines[one], lines[other] = lines[other], lines[one]
        case "cut":
            lines[one] = lines[one][: chance.randrange(len(lines[one]) + 1)]
        case "extend":
            cells = re.findall(r"\w+\[[^\[\]]*\]", lines[one]) or ["x"]
            lines[one] += chance.choice(_ENDINGS).format(chance.choice(cells))
    return "\n".join(lines) or text
