"""The dependency graph: a node for each family, in frames for functions and recurrences."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from einc.compiler.explain.drawing import Box, Drawing, Edge, EdgeKind, Node, nested
from einc.compiler.explain.spelling import is_bare, subscript
from einc.compiler.explain.structure import Structure
from einc.compiler.ir.equations import Family, Input
from einc.compiler.ir.expressions import Op, Read, Reduce
from einc.compiler.ir.traversal import free_indices, reads, walk

_MOST_LABELS = 5
_MOST_FRAMES = 3
_MOST_WORDS = 4
_LONGEST_OFFSET = 24
# The operations that the source writes as a symbol, or not at all.
_UNNAMED = {"add", "sub", "mul", "div", "neg", "not", "rem", "quot", "pow", "cast", "lt", "le", "eq", "ne"}


def overview(structure: Structure) -> Drawing:
    return _Overview(structure).drawing()


class _Overview:
    def __init__(self, structure: Structure) -> None:
        self.structure, self.program = structure, structure.program
        self.reads, self.folded = structure.reads, structure.folded
        families = (array for array in structure.shown.values() if isinstance(array, Family))
        self.frames = {family.name: structure.open_frames(family) for family in families}

    def drawing(self) -> Drawing:
        boxes = self._boxes()
        nodes = {
            self._key(name): self._node(a, boxes.get(name, ())) for name, a in self.structure.shown.items()
        }
        edges = list(self._edges())
        for label, name in self.structure.results:
            node = nodes[self._key(name)]
            if self.program.arrays[name].origin.name or node.kind != "family" or node.boxes:
                nodes["result", label] = Node(
                    ("result", label), "result", "result" if label == name else label
                )
                edges.append(Edge(node.key, ("result", label)))
            else:
                nodes[node.key] = replace(node, kind="result")
        edges = list(_with_copies(nodes, edges))
        joined = {end for edge in edges for end in (edge.tail, edge.head)}
        kept = [node for node in nodes.values() if node.key in joined or node.kind == "result"]
        return Drawing(self.program.name, tuple(_merged(kept)), tuple(edges))

    def _key(self, name: str) -> Hashable:
        return self.folded.get(name, name)

    def _boxes(self) -> dict[str, tuple[Box, ...]]:
        """A recurrence stands in the calls that hold all of it, and takes in the calls that hold a part."""
        around: dict[Hashable, tuple[int, Box]] = {}
        for members in self.structure.recurrences:
            paths = [self.frames[name] for name in members if name in self.frames]
            depth = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))))
            box = Box(members, (self._recurrence_title(members),), is_recurrence=True)
            for name in self.frames.keys() & members:
                inner = self.frames[name][depth:]
                around.setdefault(inner[0] if inner else self._key(name), (depth, box))
        boxes = {}
        for name, frames in self.frames.items():
            own = [Box(f, (f"{f.function}, line {f.line}" if f.line else f.function,)) for f in frames]
            found = [around[key] for key in (*frames, self._key(name)) if key in around]
            for depth, box in reversed(found):
                own.insert(depth, box)
            boxes[name] = tuple(own)
        return boxes

    def _recurrence_title(self, members: Sequence[str]) -> str:
        families = sorted(map(self.program.families.__getitem__, members), key=lambda f: f.origin.enclosing)
        family = max(families, key=lambda family: len(self.structure.axes.times(family.name)))
        times = self.structure.axes.times(family.name).items()
        axes = (f"{family.indices[axis]}{', reversed' * loop.reverse}" for axis, loop in times)
        return f"recurrence over {' and '.join(axes)}"

    def _node(self, array: Input | Family, boxes: tuple[Box, ...]) -> Node:
        structure = self.structure
        source, extent = structure.source_line(array.origin.span), structure.extent(array)
        if isinstance(array, Input):
            return Node(array.name, "input", structure.title(array), extent, (), source)
        if frame := self.folded.get(array.name):
            source = structure.source_line(frame.path[-1][1])
            return Node(frame, "function", f"{frame.function}(…)", extent, boxes, source)
        indices = ", ".join(
            array.indices[axis] for axis in structure.names.own_axes(array) if array.origin.name
        )
        title = structure.title(array) + (f"[{indices}]" if indices else "")
        recurs = array.name in structure.recurrence_of
        return Node(
            array.name, "state" if recurs else "family", title, (*self._work(array), *extent), boxes, source
        )

    def _work(self, family: Family) -> Iterator[str]:
        """The reductions and functions in its steps."""
        steps = [e for e in family.equations if e in self.structure.steps] or family.equations
        subscripts = [at for read in reads(*(e.body for e in steps)) for at in read.subscripts]
        hidden = set(walk(*subscripts))
        nodes = [node for node in walk(*(e.body for e in steps)) if node not in hidden]
        over: dict[str, dict[str, None]] = defaultdict(dict)
        for node in nodes:
            if isinstance(node, Reduce):
                over[node.reducer][node.index] = None
        yield from (f"{reducer} over {', '.join(names)}" for reducer, names in over.items())
        words = list(dict.fromkeys(n.name for n in nodes if isinstance(n, Op) and n.name not in _UNNAMED))
        if words:
            yield ", ".join(words[:_MOST_WORDS] + ["…"] * (len(words) > _MOST_WORDS))

    def _edges(self) -> Iterator[Edge]:
        labels: dict[tuple[Hashable, Hashable, EdgeKind], dict[str, None]] = defaultdict(dict)
        for (tail, head, kind), found in self.reads.items():
            if kind == "start" and any((tail, head, other) in self.reads for other in ("read", "carried")):
                continue
            ends = self._key(tail), self._key(head)
            if tail == head or ends[0] != ends[1]:
                labels[*ends, kind] |= dict.fromkeys(self._offsets(found))
        for (tail_key, head_key, kind), texts in labels.items():
            shown = list(texts) if len(texts) <= _MOST_LABELS else [*list(texts)[: _MOST_LABELS - 1], "…"]
            yield Edge(tail_key, head_key, kind, tuple(shown))

    def _offsets(self, found: Sequence[Read]) -> list[str]:
        """The subscripts on the axes along which some of these reads have more than an index."""
        array = self.program.arrays[found[0].array]
        axes = [
            axis for axis in range(len(array.shape)) if not all(is_bare(r.subscripts[axis]) for r in found)
        ]

        def part(read: Read, axis: int) -> str:
            at = read.subscripts[axis]
            text = subscript(at, self.program)
            if len(text) > _LONGEST_OFFSET:
                return "…"
            if free_indices(at) or reads(at):
                return text
            return f"{array.indices[axis]} = {text}" if isinstance(array, Family) else f"at {text}"

        labels = [", ".join(part(read, axis) for axis in axes).replace("…, …", "…") for read in found if axes]
        return sorted(labels, key=lambda label: (len(label), label))


def _with_copies(nodes: dict[Hashable, Node], edges: Sequence[Edge]) -> Iterator[Edge]:
    """A source that many frames read is drawn beside each, or its lines would cross the whole picture."""
    heads = {edge.head for edge in edges}
    frames: dict[Hashable, set[Box]] = defaultdict(set)
    for edge in edges:
        frames[edge.tail].update(nodes[edge.head].boxes[:1])
    for edge in edges:
        source, boxes = nodes[edge.tail], nodes[edge.head].boxes
        if len(frames[edge.tail]) > _MOST_FRAMES and boxes and edge.tail not in heads and not source.boxes:
            key = edge.tail, boxes[0]
            nodes[key], edge = replace(source, key=key), replace(edge, tail=key)
        yield edge


def _merged(nodes: Sequence[Node], depth: int = 0) -> Iterator[Node]:
    """A box that holds nothing but another is one box with both titles."""
    for box, inner in nested(nodes, depth):
        while box and not box.is_recurrence:
            (second, _), *others = nested(inner, depth + 1)
            if second is None or others:
                break
            box = Box(box.key, (*box.title, *second.title), second.is_recurrence)
            inner = [replace(n, boxes=(*n.boxes[:depth], box, *n.boxes[depth + 2 :])) for n in inner]
        yield from _merged(inner, depth + 1) if box else inner
