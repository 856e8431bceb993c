"""Cuts a failing case down, by editing its text, for as long as it fails in the same way."""

import re
import time
from dataclasses import replace

from einc.grammar import parse, tree
from tests.differential.case import Parameter

_COMPOUND = (
    tree.Chain | tree.Call | tree.If | tree.Block | tree.Reduction | tree.Index | tree.Cast | tree.Where
)
_STANDS_ALONE = tree.Call | tree.Reduction | tree.Index | tree.Name | tree.Constant | tree.Parenthesised


def shrink(failure, examine, seconds):
    """`examine` gives the `Disagreement` of a case, or None."""
    deadline = time.monotonic() + seconds
    tried = set()
    while True:
        for edit, smaller in _edits(failure.case):
            if time.monotonic() > deadline:
                return failure
            if edit not in tried:
                found = examine(smaller)
                if found and (found.part, found.kind) == (failure.part, failure.kind):
                    failure = found
                    break
                tried.add(edit)
        else:
            return failure


def _edits(case):
    """Smaller cases, the boldest first, each with a name for the edit so that none is tried twice."""
    if len(case.runs) > 1:
        yield from ((str(run), replace(case, runs=(run,))) for run in case.runs)
    if case.observed:
        yield "observed", replace(case, observed=())
    for lines in _fewer_lines(case.lines):
        yield lines, _tidied(replace(case, lines=lines))
    yield from _simpler_expressions(case)
    run, *others = case.runs
    for name, value in run.sizes.items():
        for less in sorted({1, 2, 3, value // 2 + 1} & set(range(value))):
            yield (name, less), replace(case, runs=(replace(run, sizes=run.sizes | {name: less}), *others))


def _fewer_lines(lines):
    *body, result = lines
    defined = [re.match(r"(?:let )?(\w+)", line)[1] for line in body]
    for name in dict.fromkeys(defined):
        if name != result:
            yield (*_needed(body, defined, name), name)
    if len(needed := _needed(body, defined, result)) < len(body):
        yield (*needed, result)
    yield from ((*body[:n], *body[n + 1 :], result) for n in range(len(body)))


def _needed(body, defined, text):
    names = _words(text)
    for _ in body:
        names = names.union(
            *(_words(line) for line, name in zip(body, defined, strict=True) if name in names)
        )
    return [line for line, name in zip(body, defined, strict=True) if name in names]


def _simpler_expressions(case):
    first_line = len(case.functions) + 2
    nodes = [node for node in tree.walk(parse(case.source(), "case.ein")) if isinstance(node, _COMPOUND)]
    for node in sorted(nodes, key=lambda node: -node.span.width):
        n, start = node.span.line - first_line, node.span.column - 1
        if n < 0 or case.lines[n] in case.respelled:
            continue
        line = node.span.text
        for text in dict.fromkeys([*_operands(node), *["1"] * (node.span.width > 12)]):
            edited = (line[:start] + text + line[start + node.span.width :]).strip()
            if len(edited) < len(case.lines[n]):
                lines = (*case.lines[:n], edited, *case.lines[n + 1 :])
                yield (_text(node), text), _tidied(replace(case, lines=lines))


def _operands(node):
    """The text of each expression that stands directly in a node and could stand for it."""
    for child in tree.children(node):
        if isinstance(child, tree.Link | tree.Argument | tree.Branch | tree.Block | tree.Let):
            yield from _operands(child)
        elif isinstance(child, tree.Name) and isinstance(
            node, tree.Call | tree.Index | tree.Reduction | tree.Let
        ):
            continue
        elif isinstance(child, _STANDS_ALONE | _COMPOUND) and not isinstance(node, tree.Index):
            yield _text(child) if isinstance(child, _STANDS_ALONE) else f"({_text(child)})"


def _text(node):
    return node.span.text[node.span.column - 1 :][: node.span.width]


def _words(text):
    return set(re.findall(r"\w+", text))


def _tidied(case):
    """Without the functions and parameters that nothing uses, and the doubled brackets that edits leave."""
    lines = [
        line if line in case.respelled else re.sub(r"(?<![\w\]])\((\([^()]*\))\)", r"\1", line)
        for line in case.lines
    ]
    used = _words(" ".join(lines))
    kept = [p for p in case.parameters if p.name in used and p.fill != "size"]
    used |= _words(" ".join(map(str, kept)))
    passed = {p.name for p in case.parameters if p.fill == "size"}
    bound = {axis for parameter in kept for axis in parameter.axes} - passed
    sizes = [Parameter(name, "int", (), "size") for name in case.runs[0].sizes if name in used - bound]
    functions = [text for text in case.functions if re.match(r"fn (\w+)", text)[1] in used]
    return replace(case, functions=tuple(functions), parameters=(*kept, *sizes), lines=tuple(lines))
