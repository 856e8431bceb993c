"""A kernel's module in parts that compile apart, so that LLVM can work on several at once.

Functions marked `cold` run a few times in a call: checks, the choice of variants, hand-offs. They are a
third of all instructions, and make up one part, which is not optimised.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from llvmlite import ir

# Each part costs as much as about 50 lines do. Helpers as large as this are worth remembering by themselves.
_FEWEST_LINES = 400
_GLOBAL = re.compile(r'@"([^"]+)"')


@dataclass(frozen=True)
class Part:
    """LLVM modules as text, of which other parts and the caller see the `exported` names."""

    modules: tuple[str, ...]
    exported: frozenset[str]
    is_cold: bool


def parts(module: ir.Module, cold_modules: Sequence[str]) -> list[Part]:
    """The largest come first. Global variables must be constant, since each part has its own copies."""
    texts = {name: str(value) for name, value in module.globals.items()}
    apart = [f for f in module.functions if not f.is_declaration and "alwaysinline" not in f.attributes]
    declarations = {function.name: _declaration(function) for function in apart}
    for function in apart:
        texts[function.name] = texts[function.name].replace("define internal ", "define ", 1)
    metadata = [str(node) for node in module.metadata]

    def text(own: list[str]) -> str:
        names, seen, pieces = list(own), set(own), []
        for place, name in enumerate(names):
            pieces.append(texts[name] if place < len(own) else declarations.get(name, texts[name]))
            names += [used for used in dict.fromkeys(_GLOBAL.findall(pieces[-1])) if used not in seen]
            seen.update(names[len(seen) :])
        return "\n".join([*pieces, *(metadata if any("!" in piece for piece in pieces) else ())])

    cold = [function.name for function in apart if "cold" in function.attributes]
    lines = {f.name: texts[f.name].count("\n") for f in apart if "cold" not in f.attributes}
    hot = [Part((text(group),), frozenset(group), False) for group in _groups(lines)]
    return [*hot, Part((text(cold), *cold_modules), frozenset(cold), True)]


def _groups(lines: dict[str, int]) -> Iterator[list[str]]:
    group, total = [], 0
    for name in sorted(lines, key=lines.__getitem__, reverse=True):
        group.append(name)
        total += lines[name]
        if total >= _FEWEST_LINES:
            yield group
            group, total = [], 0
    if group:
        yield group


def _declaration(function: ir.Function) -> str:
    declared = ir.Function(ir.Module(), function.ftype, function.name)
    declared.attributes = function.attributes
    return str(declared)
