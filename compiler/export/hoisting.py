"""Work that would need an array far larger than those it reads, if it were done for all steps at once."""

from functools import cache

from einc.compiler.ir.expressions import Affine, Expr, Read, Reduce
from einc.compiler.ir.traversal import children, free_indices, reads


def grows(root: Expr, time: str, axes: frozenset[str]) -> bool:
    """Whether `root` over `axes`, which include `time`, takes an outer product outside any reduction."""

    @cache
    def does(node: Expr) -> bool:
        own = free_indices(node) & axes
        if time not in own or isinstance(node, Affine | Read | Reduce):
            return False
        parts = children(node)
        is_wider = node.dtype != "bool" and not any(own <= free_indices(part) for part in parts)
        return is_wider or any(map(does, parts))

    return does(root)


def slides(root: Expr, time: str, axes: frozenset[str]) -> bool:
    """Whether `root` reads a window that moves with `time`, so that each cell is read at several steps."""
    fixed = free_indices(root) - axes
    moving = (free_indices(at) - fixed for read in reads(root) for at in read.subscripts if not reads(at))
    return any(time in indices and len(indices) > 1 for indices in moving)
