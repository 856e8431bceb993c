"""Pieces of Python source: expressions, names that collide with nothing, and text that stays text."""

import base64
import builtins
import io
import keyword
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from einc.compiler.export.model import Argument
from einc.runtime.binding import python_name

_LINE_OF_WEIGHTS = 100


class Binding(IntEnum):
    """Python's precedences, the loosest first."""

    CHOICE = auto()
    OR = auto()
    AND = auto()
    NOT = auto()
    COMPARISON = auto()
    BIT_OR = auto()
    BIT_XOR = auto()
    BIT_AND = auto()
    SHIFT = auto()
    SUM = auto()
    PRODUCT = auto()
    UNARY = auto()
    POWER = auto()
    ATOM = auto()


@dataclass(frozen=True)
class Code:
    """An expression. It gives a tensor unless it `is_number`, one of Python's own."""

    text: str
    binding: Binding = Binding.ATOM
    is_number: bool = False

    def __str__(self) -> str:
        return self.text

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    @property
    def atom(self) -> str:
        return self.within(Binding.ATOM)


def literal(value: float) -> Code:
    if isinstance(value, float) and not math.isfinite(value):
        text = repr(value).replace("inf", "math.inf").replace("nan", "math.nan")
    else:
        text = repr(value)
    return Code(text, Binding.UNARY if text.startswith("-") else Binding.ATOM, is_number=True)


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def tupled(items: Sequence[object]) -> str:
    return f"({listed(items)}{',' * (len(items) == 1)})"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


class Names:
    """The names of one Python scope."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._reserved = frozenset({*reserved, *keyword.kwlist})
        self._taken: set[str] = set()
        self._tries: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        letters = "".join(each if f"a{each}".isidentifier() else "_" for each in python_name(wanted))
        # Python and the frameworks keep names that start with an underscore for themselves.
        stem = letters if letters.isidentifier() and not letters.startswith("_") else f"v{letters}"
        name = f"{stem}_" if stem in self._reserved else stem
        while name in self._taken or name in self._reserved:
            self._tries[stem] += 1
            name = f"{stem}_{self._tries[stem] + 1}"
        self._taken.add(name)
        return name


def class_name(kernel: str) -> str:
    words = "".join(word[:1].upper() + word[1:] for word in kernel.split("_"))
    return Names(["WEIGHTS", *dir(builtins)]).fresh(words or "Model")


def docstring(text: str) -> list[str]:
    escaped = "".join(
        each
        if each == "\n" or (each.isprintable() and each != "\\")
        else each.encode("unicode_escape").decode()
        for each in text
    )
    first, *rest = re.sub(r'"(?="|\Z)', r'\\"', escaped).split("\n")
    return [f'"""{first}', *rest, '"""'] if rest else [f'"""{first}"""']


def source_file(
    heading: str, imports: Sequence[str], parts: Sequence[Sequence[str]], weights: Sequence[Argument]
) -> bytes:
    """`parts` are the classes and functions. The weights come last, so that the file needs no other."""
    uses_math = any(re.search(r"\bmath\.(inf|nan|prod)\b", line) for part in parts for line in part)
    standard = ["import base64", "import io"] * bool(weights) + ["import math"] * uses_math
    others = sorted(
        [*imports, *["import numpy as np"] * bool(weights)], key=lambda line: (line[0] == "f", line)
    )
    top = "\n\n".join("\n".join(group) for group in (docstring(heading), standard, others) if group)
    blocks = [top, *("\n".join(part) for part in parts), *([_READER, _stored(weights)] if weights else [])]
    return ("\n\n\n".join(blocks) + "\n").encode()


_READER = '''\
def stored(name):
    """The value that a weight starts with."""
    return np.load(io.BytesIO(base64.b64decode(WEIGHTS[name])))'''


def quoted(text: str) -> str:
    return '"' + "".join(c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text) + '"'


def _stored(weights: Sequence[Argument]) -> str:
    entries = []
    for argument in weights:
        file = io.BytesIO()
        np.save(file, np.array(argument.weight, order="C"))
        text = base64.b64encode(file.getvalue()).decode()
        lines = (text[start : start + _LINE_OF_WEIGHTS] for start in range(0, len(text), _LINE_OF_WEIGHTS))
        entries.append(f'    {quoted(argument.label)}: """\n' + "\n".join(lines) + '\n""",\n')
    return f"WEIGHTS = {{\n{''.join(entries)}}}"
