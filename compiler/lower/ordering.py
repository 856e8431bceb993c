"""Combine terms from the oldest, so that only the last operation waits for the step before.

    min(D[j - 1] + 1, a, b)    becomes    min(min(a, b), D[j - 1] + 1)

A sum from which anything but a product is taken away stays as written, since that is how rounding errors are
recovered.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import reduce

import networkx as nx

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Op, Read, Reduce, Variable, index
from einc.compiler.ir.loops import Block, For, Statement, Store, rebuild
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import children, reads, substitute, walk, with_children
from einc.compiler.lower.access import accesses
from einc.compiler.lower.context import Context

# A step back along an outer loop counts for a little more than one along the innermost.
_OUTER_STEP = 1.1
_UNKNOWN_AGE = 3


def oldest_first(context: Context, block: Block) -> Block:
    """In the statements of innermost time loops."""
    found = list(accesses(block))
    times = {access.store: access.loops[-1] for access in found if access.loops and access.loops[-1].in_order}
    flow: nx.DiGraph[str] = nx.DiGraph((access.array, access.store.array) for access in found if access.read)
    circles = {name: circle for circle in nx.strongly_connected_components(flow) for name in circle}

    def rule(statement: Statement) -> list[Statement]:
        if not isinstance(statement, Store) or statement not in times or statement.array not in circles:
            return [statement]
        value = _reordered(context, statement.value, times[statement], circles[statement.array])
        return [replace(statement, value=value)]

    return block if context.machine.exact else rebuild(block, rule)


def _reordered(context: Context, root: Expr, time: For, circle: Collection[str]) -> Expr:
    """`circle` holds the families that wait for the one that `root` defines, and that it waits for."""
    parents = Counter(child for node in set(walk(root)) for child in children(node))
    done: dict[Expr, Expr] = {}

    def age(term: tuple[str, Expr]) -> float:
        return min((_age(read, time) for read in reads(term[1]) if read.array in circle), default=math.inf)

    def visit(node: Expr) -> Expr:
        if node not in done:
            terms = list(_terms(node, lambda part: part is node or parents[part] == 1))
            ordered = sorted(terms, key=age, reverse=True) if _may_move(terms) else terms
            if ordered == terms:
                new = with_children(node, [visit(child) for child in children(node)])
            else:
                (joint, first), *others = ((joint, visit(term)) for joint, term in ordered)
                start = build.op("neg", first) if joint == "sub" else first
                new = reduce(lambda total, term: build.op(term[0], total, term[1]), others, start)
            done[node] = _turned(context, new, time) if isinstance(new, Reduce) else new
        return done[node]

    return visit(root)


def _terms(
    node: Expr, is_own: Callable[[Expr], bool], joint: str | None = None
) -> Iterator[tuple[str, Expr]]:
    """The operands of a chain of `min`, of `max`, or of `add` and `sub`, each with its operator."""
    match node:
        case Op("min" | "max" | "add" as name, operands) if joint in (None, name) and is_own(node):
            for operand in operands:
                yield from _terms(operand, is_own, name)
        case Op("sub", (first, second)) if joint in (None, "add") and is_own(node):
            yield from _terms(first, is_own, "add")
            yield "sub", second
        case _ if joint:
            yield joint, node


def _may_move(terms: list[tuple[str, Expr]]) -> bool:
    if not terms or terms[0][0] in ("min", "max"):
        return True
    taken = (term for joint, term in terms if joint == "sub" and is_float(term.dtype))
    return len(terms) > 2 and all(isinstance(term, Op) and term.name == "mul" for term in taken)


def _age(read: Read, time: For) -> float:
    """About how many steps ago a cell was written."""
    return sum(
        abs(at.constant) * (1 if at.coefficient(time.index) else _OUTER_STEP) * len(at.terms)
        if isinstance(at, Affine) and len(at.terms) <= 1
        else _UNKNOWN_AGE
        for at in read.subscripts
    )


def _turned(context: Context, node: Reduce, time: For) -> Reduce:
    """`sum[k](a[k] * y[t - 1 - k])` with its terms in the other order."""
    own = [at for read in reads(node.body) if read.array in context.written for at in read.subscripts]
    slopes = {
        at.coefficient(node.index) for at in own if isinstance(at, Affine) and at.coefficient(time.index)
    }
    if node.reducer != "sum" or slopes != {1 if time.order == "reverse" else -1}:
        return node
    if not isinstance(node.start, Affine) or not isinstance(node.stop, Affine):
        return node
    mirror = {Variable(node.index): node.start + node.stop - 1 - index(node.index)}
    return replace(node, body=substitute(node.body, mirror), where=substitute(node.where, mirror))
