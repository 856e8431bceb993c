"""A drawing in Graphviz's DOT language."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from html import escape
from itertools import pairwise

from einc.compiler.explain.drawing import Box, Drawing, Edge, Node, nested
from einc.compiler.explain.names import printable
from einc.formats.palette import BOXES, EDGES, FAINT, NODES, legend

_FONT = "Helvetica,Arial,sans-serif"
_LINES = {
    "read": "style=solid",
    "carried": "penwidth=1.6",
    "start": "style=dashed, minlen=2",
    "gap": "style=dotted, arrowhead=none",
}


def to_dot(drawing: Drawing, caption: Sequence[str]) -> str:
    """Nodes go by number, so that the user's words appear in labels only."""
    names = {node.key: f"n{number}" for number, node in enumerate(drawing.nodes)}
    columns = {key: number for number, column in enumerate(drawing.columns) for key in column}
    boxes = {node.key: set(node.boxes) for node in drawing.nodes}
    heading = _label(drawing.title, [*caption, "", *legend(drawing), ""], 18)
    lines = [
        f'graph [fontname="{_FONT}", label={heading}, labelloc=t, tooltip={_quoted(drawing.title)}]',
        "graph [rankdir=LR, pad=0.2, nodesep=0.3, ranksep=0.35, newrank=true]",
        f'node [fontname="{_FONT}", fontsize=13, shape=box, margin="0.12,0.06", height=0.3, width=0.4]',
        f'edge [fontname="{_FONT}", fontsize=12, arrowsize=0.7]',
        *_level(drawing.nodes, 0, names),
        *(_edge(edge, names, columns, boxes) for edge in _spaced(drawing.edges)),
        *_grid(drawing, names),
    ]
    return "\n".join(["digraph kernel {", *(f"  {line}" for line in lines), "}", ""])


def _level(nodes: Sequence[Node], depth: int, names: Mapping[Hashable, str]) -> Iterator[str]:
    for box, inner in nested(nodes, depth):
        if box is None:
            yield from (_node(node, names[node.key]) for node in inner)
        else:
            yield f"subgraph cluster_{names[inner[0].key]}_{depth} {{"
            yield f"  {_frame(box)}"
            yield from (f"  {line}" for line in _level(inner, depth + 1, names))
            yield "}"


def _frame(box: Box) -> str:
    fill, line, ink = BOXES[box.is_recurrence]
    looks = f'style="rounded,filled", fillcolor="{fill}", color="{line}", fontcolor="{ink}"'
    words = f"label={_lines(box.title)}, tooltip={_quoted(box.title[0])}"
    # Arrows come into a call from the left, and would cross its title there.
    return f"graph [{words}, labeljust={'l' if box.is_recurrence else 'r'}, fontsize=12, margin=10, {looks}]"


def _node(node: Node, name: str) -> str:
    fill, line = NODES[node.kind]
    style = "filled" if node.kind in ("input", "result") else "filled,rounded"
    looks = f'style="{style}", fillcolor="{fill}", color="{line}"'
    words = f"label={_label(node.title, node.details, 13)}, tooltip={_quoted(node.source or node.title)}"
    return f"{name} [{words}, {looks}]"


def _spaced(edges: Sequence[Edge]) -> Iterator[Edge]:
    """Graphviz parts two opposite edges only by the room that their labels take."""
    pairs = {(edge.tail, edge.head) for edge in edges}
    for edge in edges:
        is_bare = not edge.labels and edge.tail != edge.head and (edge.head, edge.tail) in pairs
        yield replace(edge, labels=("", "")) if is_bare else edge


def _edge(
    edge: Edge,
    names: Mapping[Hashable, str],
    columns: Mapping[Hashable, int],
    boxes: Mapping[Hashable, set[Box]],
) -> str:
    colour = EDGES[edge.kind]
    label = f', label={_lines(edge.labels)}, fontcolor="{colour}"' if edge.labels else ""
    settings = f'color="{colour}", {_LINES[edge.kind]}{label}'
    # Or the lines from the arguments would stretch the frames towards them.
    if boxes[edge.tail] & boxes[edge.head] and edge.kind == "read":
        settings += ", weight=2"
    tail, head = names[edge.tail], names[edge.head]
    if columns.get(edge.tail, 0) > columns.get(edge.head, len(columns)):
        return f"{head} -> {tail} [{settings}, dir=back]"
    # A read of an earlier step must not decide what comes first within a step.
    if edge.kind == "carried" and edge.labels:
        settings += ", constraint=false"
    return f"{tail} -> {head} [{settings}]"


def _grid(drawing: Drawing, names: Mapping[Hashable, str]) -> Iterator[str]:
    for column in drawing.columns:
        yield f"{{ rank=same; {'; '.join(names[key] for key in column)} }}"
    for a, b in pairwise(drawing.columns):
        yield f"{names[a[0]]} -> {names[b[0]]} [style=invis, weight=0]"
    for row in drawing.rows:
        yield from (f"{names[a]} -> {names[b]} [style=invis, weight=100]" for a, b in pairwise(row))


def _lines(texts: Sequence[str]) -> str:
    return "<" + "".join(f'{_text(text)}<br align="left"/>' for text in texts) + ">"


def _label(title: str, details: Sequence[str], size: int) -> str:
    small = "".join(f'<br/><font point-size="11" color="{FAINT}">{_text(line)}</font>' for line in details)
    return f'<<font point-size="{size}">{_text(title)}</font>{small}>'


def _text(text: str) -> str:
    """For a label in Graphviz's HTML, in which a backslash would still start an escape such as `\\N`."""
    return escape(printable(text), quote=False).replace("\\", "\\\\") or " "


def _quoted(text: str) -> str:
    return '"' + escape(printable(text)).replace("\\", "\\\\") + '"'
