"""A digest of what a kernel means, which saved states are tied to.

It covers the words of the functions that the kernel can reach, and the arguments that are settled when it
compiles. Comments, spacing, other functions, the place of the file, the text of the library and the values
of weights are left out. This is part of the stored format, so it shares nothing with the parser.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping

import numpy as np

from einc.calls import Definition
from einc.compiler.frontend.modules import in_library
from einc.options import Mapped

_WORD = re.compile(r'//[^\r\n]*|"(?:\\.|[^"\\])*"|\w+|[^\s;]')
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def fingerprint(kernel: Definition, fixed: Mapping[str, object]) -> str:
    constants = {each.name for each in kernel.declaration.parameters if each.const}
    settled = {name: _settled(value, name in constants) for name, value in fixed.items()}
    derivations = [
        ["vmap", sorted(each.axes)] if isinstance(each, Mapped) else ["grad", each.wrt]
        for each in kernel.settings.derivations
    ]
    meaning = [_reachable(kernel), {name: value for name, value in settled.items() if value}, derivations]
    return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()


def _settled(value: object, is_constant: bool) -> list[object]:
    match value:
        case Definition():
            return [_reachable(value)]
        case str():
            return [value]
        case tuple() | list():
            return [part for item in value for part in _settled(item, is_constant)]
    return np.ravel(value).tolist() if is_constant and value is not None else []  # type: ignore[call-overload]


def _reachable(kernel: Definition) -> list[object]:
    name, (own, *imported) = kernel.declaration.name, kernel.unit.module.sources
    if own.path and in_library(own.path):
        return ["std", name]
    functions: dict[str, list[list[str]]] = {}
    reached: list[str] = []
    for source in (own, *(each for each in imported if not (each.path and in_library(each.path)))):
        for function, words in _items(source.text):
            (functions.setdefault(function, []).append if function else reached.extend)(words)
    wanted, found = [name, *reached], {}
    while wanted:
        if (word := wanted.pop()) in functions and word not in found:
            found[word] = functions[word]
            wanted += (each for words in functions[word] for each in words)
    return [name, reached, found]


def _items(text: str) -> Iterator[tuple[str | None, list[str]]]:
    """The words of each top-level function, with its name, and of what stands between them."""
    words = [word for word in _WORD.findall(text.removeprefix("\ufeff")) if not word.startswith("//")]
    start = depth = 0
    name = None
    for place, word in enumerate(words):
        if word == "fn" and not depth:
            yield None, [each for each in words[start:place] if each != "pub"]
            start, name = place, words[place + 1]
        depth += _DEPTH.get(word, 0)
        if name and word == "}" and not depth:
            yield name, words[start : place + 1]
            start, name = place + 1, None
    yield None, [each for each in words[start:] if each != "pub"]
