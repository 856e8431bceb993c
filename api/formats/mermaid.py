"""A drawing as a Mermaid flowchart, which GitHub and many editors lay out themselves."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence

from einc.compiler.explain.drawing import Drawing, Node, nested
from einc.compiler.explain.names import printable
from einc.formats.palette import BOXES, EDGES, NODES

_ARROWS = {"read": "-->", "carried": "==>", "start": "-.->", "gap": "-.-"}
# A label is read as Markdown and then as HTML. An underscore inside a word means nothing to either.
_SPECIAL = re.compile(r"[^\w \[\](),.+×…-]|__+|\b_|_\b|(?<=\])\(")


def to_mermaid(drawing: Drawing) -> str:
    """Nodes go by number, so that the user's words appear in labels only."""
    names = {node.key: f"n{number}" for number, node in enumerate(drawing.nodes)}
    lines = list(_level(drawing.nodes, 0, names))
    for edge in drawing.edges:
        label = f"|{_label(edge.labels)}|" if edge.labels else ""
        lines.append(f"{names[edge.tail]} {_ARROWS[edge.kind]}{label} {names[edge.head]}")
    if carried := [str(number) for number, edge in enumerate(drawing.edges) if edge.kind == "carried"]:
        lines.append(f"linkStyle {','.join(carried)} stroke:{EDGES['carried']},stroke-width:2px")
    lines += [
        f"classDef {kind}_node fill:{fill},stroke:{line},color:#000" for kind, (fill, line) in NODES.items()
    ]
    return "\n".join(["flowchart TB", *(f"  {line}" for line in lines), ""])


def _level(nodes: Sequence[Node], depth: int, names: Mapping[Hashable, str]) -> Iterator[str]:
    for box, inner in nested(nodes, depth):
        if box is None:
            for node in inner:
                label = _label([node.title, *node.details])
                shape = f"[{label}]" if node.kind in ("input", "result") else f"({label})"
                yield f"{names[node.key]}{shape}:::{node.kind}_node"
        else:
            name, (fill, line, ink) = f"box_{names[inner[0].key]}_{depth}", BOXES[box.is_recurrence]
            yield f"subgraph {name} [{_label([', '.join(box.title)])}]"
            yield from (f"  {line}" for line in _level(inner, depth + 1, names))
            yield "end"
            yield f"style {name} fill:{fill},stroke:{line},color:{ink}"


def _label(lines: Sequence[str]) -> str:
    escaped = (
        _SPECIAL.sub(lambda m: "".join(f"#{ord(c)};" for c in m[0]), printable(line)) for line in lines
    )
    return f'"{"<br/>".join(escaped)}"'
