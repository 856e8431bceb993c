"""Which calls of elementary functions to emit in step with each other.

Without AVX-512's tables each is a long chain, and a processor's queue fills with the waiting instructions of
one chain before it reaches the next.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from einc.compiler.cpu.code import LANE
from einc.compiler.ir.expressions import Expr, Op
from einc.compiler.ir.traversal import children, variables
from einc.compiler.lower.lanes import LONG_CHAINS


def independent_calls(nodes: Iterable[Expr]) -> Iterator[list[Op]]:
    """Groups of four or two calls of one function on vectors, each after the calls that it needs."""
    depths: dict[Expr, int] = {}
    alike: dict[tuple[int, str, str], list[Op]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, Op) and node.name in LONG_CHAINS and LANE in variables(node):
            alike[_depth(node, depths), node.name, node.dtype].append(node)
    for _, calls in sorted(alike.items()):
        for size in (4, 2):
            while len(calls) >= size:
                yield [calls.pop() for _ in range(size)]


def _depth(node: Expr, depths: dict[Expr, int]) -> int:
    """The most calls on a path down from a node."""
    if node not in depths:
        below = max((_depth(child, depths) for child in children(node)), default=0)
        depths[node] = below + (isinstance(node, Op) and node.name in LONG_CHAINS)
    return depths[node]
