"""Safe operands for branches, so that one not taken puts no NaN into a gradient.

    if x > 0 { sqrt(x) } else { 0 }      ->      if x > 0 { sqrt(if x > 0 { x } else { 1 }) } else { 0 }

A tensor program computes both branches. The one not taken gets a gradient of zero, which an infinite
derivative turns into NaN; the inner `if` then selects zero in its place.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Expr, Op, Read, Reduce, Select
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import children, free_indices, with_children

# A node that stands under more guards than this is computed outside them all, so that copies stay few.
_MOST_COPIES = 4


@dataclass(frozen=True)
class _Guard:
    """`anyway` holds the nodes that are computed whichever way the condition falls.

    The guard `matters` below an operator whose derivative may be infinite. A `loose` one masks only the
    arrays that have all of its indices.
    """

    condition: Expr
    anyway: frozenset[Expr] = frozenset()
    matters: bool = False
    loose: bool = False


def with_safe_operands(body: Expr, condition: Expr) -> Expr:
    """`body`, whose value counts only where `condition` holds."""
    done: dict[tuple[Expr, tuple[_Guard, ...]], Expr] = {}
    copies: Counter[Expr] = Counter()

    @cache
    def always(node: Expr) -> frozenset[Expr]:
        if isinstance(node, Select):
            return always(node.condition) | (always(node.then) & always(node.otherwise)) | {node}
        return frozenset([node]).union(*map(always, () if isinstance(node, Reduce) else children(node)))

    @cache
    def has_gradient(node: Expr) -> bool:
        return is_float(node.dtype) and (isinstance(node, Read) or any(map(has_gradient, children(node))))

    def visit(node: Expr, guards: tuple[_Guard, ...]) -> Expr:
        if not has_gradient(node):
            return node
        if (node, guards) not in done:
            is_whole = isinstance(node, Read) or copies[node] >= _MOST_COPIES
            outside = next((n for n, g in enumerate(guards) if is_whole or node in g.anyway), len(guards))
            if outside < len(guards):
                done[node, guards] = _masked(visit(node, guards[:outside]), guards[outside:])
            else:
                copies[node] += 1
                done[node, guards] = inside(node, guards)
        return done[node, guards]

    def inside(node: Expr, guards: tuple[_Guard, ...]) -> Expr:
        match node:
            case Select(test, then, otherwise):
                taken, other = (_Guard(each, always(node)) for each in (test, build.op("not", test)))
                return Select(test, visit(then, (*guards, taken)), visit(otherwise, (*guards, other)))
            case Reduce(reducer):
                loose = reducer == "sum" and _is_product(node.body)
                inner = [replace(g, matters=reducer == "prod", loose=loose) for g in guards]
                inner += [_Guard(node.where)] if node.where != TRUE else []
                return _masked(replace(node, body=visit(node.body, tuple(inner))), guards)
            case Op(_, operands):
                if not _is_linear(node):
                    guards = tuple(replace(guard, matters=True) for guard in guards)
                return with_children(node, [visit(operand, guards) for operand in operands])
        return node

    return visit(body, () if condition == TRUE else (_Guard(condition),))


def _masked(node: Expr, guards: tuple[_Guard, ...]) -> Expr:
    conditions = (
        guard.condition
        for guard in guards
        if guard.matters and (not guard.loose or free_indices(guard.condition) <= free_indices(node))
    )
    return build.select(build.all_of(dict.fromkeys(conditions)), node, build.const(1, node.dtype))


def _is_linear(node: Op) -> bool:
    scaled = node.name in ("mul", "div") and build.literal(node.operands[1]) is not None
    scaled |= node.name == "mul" and build.literal(node.operands[0]) is not None
    return scaled or node.name in ("add", "sub", "neg", "cast", "min", "max")


def _is_product(node: Expr) -> bool:
    if isinstance(node, Reduce):
        return node.reducer == "sum" and _is_product(node.body)
    return isinstance(node, Read) or (
        isinstance(node, Op) and node.name == "mul" and all(isinstance(each, Read) for each in node.operands)
    )
