"""Where the reads of sequences happen."""

from collections.abc import Container, Iterator
from functools import cache

from einc.compiler.ir.expressions import Expr, Read
from einc.compiler.ir.traversal import children
from einc.compiler.transform.extraction import Scope


def scoped_reads(root: Expr, scope: Scope, arrays: Container[str]) -> Iterator[tuple[Read, Scope]]:
    """Each read of those arrays, once for each domain that it stands on."""
    seen: set[tuple[object, ...]] = set()

    @cache
    def has_reads(node: Expr) -> bool:
        return (isinstance(node, Read) and node.array in arrays) or any(map(has_reads, children(node)))

    pending = [(root, scope)]
    while pending:
        node, here = pending.pop()
        if has_reads(node) and (key := (node, here.ranges, frozenset(here.domain))) not in seen:
            seen.add(key)
            if isinstance(node, Read) and node.array in arrays:
                yield node, here
            pending += reversed(list(zip(children(node), here.of_children(node), strict=True)))
