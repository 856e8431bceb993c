"""The colours of a graph, which every format shares, and the words that explain them."""

from collections.abc import Iterator

from einc.compiler.explain.drawing import Drawing, EdgeKind, NodeKind

FAINT = "#57606a"
# Fill and outline.
NODES: dict[NodeKind, tuple[str, str]] = {
    "input": ("#e3effc", "#4a80b8"),
    "family": ("#ffffff", "#57606a"),
    "function": ("#efe9fa", "#7e63b0"),
    "state": ("#ffe2b8", "#b86e00"),
    "result": ("#dcf2df", "#3c8a4a"),
}
EDGES: dict[EdgeKind, str] = {"read": FAINT, "carried": "#c62828", "start": FAINT, "gap": FAINT}
# Fill, outline and ink, by whether the box is a recurrence.
BOXES = {False: ("#f6f8fa", "#c4ccd4", FAINT), True: ("#fff8ec", "#e0a54a", "#8a5300")}

_MEANINGS = {
    "input": "blue: arguments",
    "state": "orange: recurrences",
    "function": "purple: library calls",
    "result": "green: results",
    "carried": "red arrows: from an earlier step",
    "start": "dashed: to a base case",
    "gap": "dotted: steps left out",
}


def legend(drawing: Drawing) -> Iterator[str]:
    """A line for the kinds of node that it has, and one for the kinds of edge."""
    for kinds in ({node.kind for node in drawing.nodes}, {edge.kind for edge in drawing.edges}):
        if meanings := [meaning for kind, meaning in _MEANINGS.items() if kind in kinds]:
            yield " · ".join(meanings)
