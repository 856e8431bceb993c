"""The structure of reductions: which are long, which nest into one, and which are matrix products."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeGuard

from einc.compiler.cuda.formulas import Term, plus, unflattened, volume
from einc.compiler.ir import build
from einc.compiler.ir.expressions import (
    TRUE,
    Check,
    Expr,
    Read,
    Reduce,
    Reducer,
    Select,
    Variable,
    index,
    integer,
)
from einc.compiler.ir.intervals import Range, operands_of
from einc.compiler.ir.traversal import children, free_indices, reads, substitute, walk, with_children
from einc.compiler.lower.access import literal_count

# One thread takes this many positions of a literal range, written out.
SHORT = 16
_COMBINERS = {"sum": "add", "prod": "mul"}


def is_short(start: Expr, stop: Expr) -> bool:
    count = literal_count(start, stop)
    return count is not None and count <= SHORT


def is_long(node: Reduce) -> bool:
    return not is_short(node.start, node.stop)


def is_shared(node: Expr, exact: bool) -> TypeGuard[Reduce]:
    """Whether it is a reduction whose terms the members of a team can share."""
    return isinstance(node, Reduce) and is_long(node) and node.may_reorder(exact)


def long_reductions(*roots: Expr, exact: bool = False) -> list[Reduce]:
    """Those that can be shared, but for the ones inside them."""
    found: dict[Reduce, None] = {}
    seen, stack = set[Expr](), list(roots)
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            if is_shared(node, exact):
                found[node] = None
                stack += node.start, node.stop
            else:
                stack += children(node)
    return list(found)


def combined(reducer: Reducer, a: Expr, b: Expr) -> Expr:
    """For reducers of numbers that give no position."""
    return build.op(_COMBINERS.get(reducer, reducer), a, b)


def always_needed(*roots: Expr) -> Iterator[Expr]:
    """The nodes that are evaluated whenever the roots are, unless a check fails."""
    seen, stack = set[Expr](), list(roots)
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            yield node
            match node:
                case Select(condition) | Check(condition):
                    stack.append(condition)
                case Reduce(_, _, start, stop):
                    stack += start, stop
                case _:
                    stack += children(node)


def runs_along(cells: Iterable[Read], name: str) -> int:
    """How many more of the cells move along their rows with an index than only from row to row."""
    moving = [cell for cell in cells if name in free_indices(cell)]
    return 2 * sum(name in free_indices(cell.subscripts[-1]) for cell in moving) - len(moving)


@dataclass(frozen=True)
class Chain:
    """Directly nested reductions of one kind, as one over a box."""

    reducer: Reducer
    spans: tuple[Range, ...]
    body: Expr
    where: Expr

    @staticmethod
    def of(node: Reduce) -> "Chain":
        spans = [Range(node.index, node.start, node.stop)]
        while (
            isinstance(inner := node.body, Reduce)
            and inner.reducer == node.reducer
            and not node.reducer.startswith("arg")
            and node.where == TRUE
            and not any(isinstance(part, Read | Check) for part in walk(inner.start, inner.stop))
            and not {s.name for s in spans}
            & {inner.index, *free_indices(inner.start), *free_indices(inner.stop)}
        ):
            spans.append(Range(inner.index, inner.start, inner.stop))
            node = inner
        cells = reads(node.body, node.where)
        spans.sort(key=lambda span: runs_along(cells, span.name) > 0)
        return Chain(node.reducer, tuple(spans), node.body, node.where)

    def flat(self, count: Expr, first: Term = 0) -> Reduce:
        """Over that many of the terms."""
        name = f"{self.spans[-1].name}#term"
        point = {Variable(n): at for n, at in unflattened(plus(index(name), first), self.spans).items()}
        body, where = substitute(self.body, point), substitute(self.where, point)
        return Reduce(self.reducer, name, integer(0), count, body, where)


def with_flat_reductions(root: Expr, exact: bool) -> Expr:
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            chain = Chain.of(node) if isinstance(node, Reduce) and node.may_reorder(exact) else None
            if chain and len(chain.spans) > 1 and not all(is_short(*span[1:]) for span in chain.spans):
                done[node] = chain.flat(volume(chain.spans))
            elif is_shared(node, exact):
                done[node] = node
            else:
                done[node] = with_children(node, [visit(child) for child in children(node)])
        return done[node]

    return visit(root)


@dataclass(frozen=True)
class Product:
    """A sum of `left * right`, where `left` is the same along `columns` and `right` along `rows`."""

    terms: tuple[Range, ...]
    left: Expr
    right: Expr
    rows: tuple[str, ...]
    columns: tuple[str, ...]

    @staticmethod
    def of(node: Reduce, axes: Sequence[str]) -> "Product | None":
        """`axes` are those of the result that may be long."""
        chain = Chain.of(node)
        if chain.reducer != "sum" or chain.where != TRUE or all(is_short(*span[1:]) for span in chain.spans):
            return None
        if any(isinstance(part, Check | Reduce) for part in walk(chain.body)):
            return None
        if any(free_indices(span.start) | free_indices(span.stop) for span in chain.spans):
            return None
        factors = operands_of("mul", chain.body)
        for column in reversed(axes):
            sides = [[f for f in factors if (column in free_indices(f)) == side] for side in (False, True)]
            if all(sides):
                left, right = (reduce(lambda a, b: build.op("mul", a, b), side) for side in sides)
                if rows := _only_in(axes, free_indices(left), free_indices(right)):
                    columns = _only_in(axes, free_indices(right), free_indices(left))
                    return Product(chain.spans, left, right, rows, columns)
        return None


def _only_in(axes: Sequence[str], one: Collection[str], other: Collection[str]) -> tuple[str, ...]:
    return tuple(axis for axis in axes if axis in one and axis not in other)
