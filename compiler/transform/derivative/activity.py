"""Which values a derivative passes through."""

from collections.abc import Collection, Iterable

import networkx as nx

from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import Expr, Read
from einc.compiler.transform.derivative.rules import Link, links


class Activity:
    """`arrays` are those that change with one of `sources`, and change one of `results`.

    Only the families in `through`, if it is given, pass a change on.
    """

    def __init__(
        self,
        program: Program,
        sources: Iterable[str],
        results: Iterable[str],
        through: Collection[str] | None = None,
    ) -> None:
        self._links: dict[Expr, list[Link]] = {}
        self._reads: dict[Expr, frozenset[str]] = {}
        self._through = through
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from(program.arrays)
        for equation in program.equations:
            if self._is_open(equation):
                graph.add_edges_from((name, equation.family) for name in self._arrays_in(equation.body))
        self.arrays = _reached(graph, sources) & _reached(graph.reverse(copy=False), results)
        self.graph = graph.subgraph(self.arrays)

    def varies(self, node: Expr) -> bool:
        return not self.arrays.isdisjoint(self._arrays_in(node))

    def passes_through(self, equation: Equation) -> bool:
        return equation.family in self.arrays and self._is_open(equation) and self.varies(equation.body)

    def links(self, node: Expr, value: Expr | None = None) -> list[Link]:
        """Those to operands that vary. `value` is as for `rules.links`."""
        every = self._all_links(node) if value is None else links(node, value)
        return [link for link in every if self.varies(link.operand)]

    def _is_open(self, equation: Equation) -> bool:
        return self._through is None or equation.family in self._through

    def _all_links(self, node: Expr) -> list[Link]:
        if node not in self._links:
            self._links[node] = links(node)
        return self._links[node]

    def _arrays_in(self, node: Expr) -> frozenset[str]:
        if node not in self._reads:
            own = frozenset([node.array] if isinstance(node, Read) else [])
            self._reads[node] = own.union(*(self._arrays_in(link.operand) for link in self._all_links(node)))
        return self._reads[node]


def _reached(graph: "nx.DiGraph[str]", starts: Iterable[str]) -> frozenset[str]:
    return frozenset(name for layer in nx.bfs_layers(graph, list(starts)) for name in layer)
