"""A graph to be drawn, in no format. All its strings are plain text."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

NodeKind: TypeAlias = Literal["input", "family", "state", "function", "result"]
# A read in the same step, of an earlier step, by a base case; and steps that are left out.
EdgeKind: TypeAlias = Literal["read", "carried", "start", "gap"]


@dataclass(frozen=True)
class Box:
    """A frame round nodes. `key` tells apart the calls of one function."""

    key: Hashable
    title: tuple[str, ...]
    is_recurrence: bool = False


@dataclass(frozen=True)
class Node:
    """`boxes` are those around it, outermost first. `source` is the line that defines it."""

    key: Hashable
    kind: NodeKind
    title: str
    details: tuple[str, ...] = ()
    boxes: tuple[Box, ...] = ()
    source: str = ""


@dataclass(frozen=True)
class Edge:
    """From the node that is read to its reader."""

    tail: Hashable
    head: Hashable
    kind: EdgeKind = "read"
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Drawing:
    """Each of `rows` holds nodes from left to right. Each of `columns` holds nodes of one step."""

    title: str
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    rows: tuple[tuple[Hashable, ...], ...] = ()
    columns: tuple[tuple[Hashable, ...], ...] = ()


def nested(nodes: Sequence[Node], depth: int) -> list[tuple[Box | None, list[Node]]]:
    """Nodes that share their first `depth` boxes, by the next box, or under None if they have no more."""
    groups: dict[Box | None, list[Node]] = {}
    for node in nodes:
        groups.setdefault(node.boxes[depth] if depth < len(node.boxes) else None, []).append(node)
    return list(groups.items())
