"""Walking and rewriting expressions, each shared node once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

from einc.compiler.ir import build
from einc.compiler.ir.expressions import (
    Affine,
    Check,
    Expr,
    Op,
    Read,
    Reduce,
    Select,
    Variable,
    index,
    integer,
)


def children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Read():
            return expr.subscripts
        case Op():
            return expr.operands
        case Select():
            return expr.condition, expr.then, expr.otherwise
        case Reduce():
            return expr.start, expr.stop, expr.body, expr.where
        case Check():
            return expr.condition, expr.value, *expr.quoted
    return ()


def with_children(expr: Expr, new: Sequence[Expr]) -> Expr:
    if all(a is b for a, b in zip(children(expr), new, strict=True)):
        return expr
    match expr:
        case Read():
            return replace(expr, subscripts=tuple(new))
        case Op("cast"):
            return build.cast(new[0], expr.dtype)
        case Op():
            return build.op(expr.name, *new)
        case Select():
            chosen = build.select(*new)
            return Select(new[0], new[1], new[2], True) if expr.eager and chosen not in new else chosen
        case Reduce():
            return Reduce(expr.reducer, expr.index, *new)
        case Check():
            return build.check(new[0], new[1], expr.fault, tuple(new[2:]))
    return expr


def walk(*roots: Expr) -> Iterator[Expr]:
    """Every node once, parents first."""
    seen: set[int] = set()
    stack = list(reversed(roots))
    while stack:
        node = stack.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            stack.extend(reversed(children(node)))


def reads(*roots: Expr) -> list[Read]:
    return [node for node in walk(*roots) if isinstance(node, Read)]


def rewrite(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every node, children first."""
    done: dict[int, Expr] = {}

    def visit(node: Expr) -> Expr:
        if id(node) not in done:
            done[id(node)] = rule(with_children(node, [visit(child) for child in children(node)]))
        return done[id(node)]

    return visit(root)


def replaced(root: Expr, nodes: Mapping[Expr, Expr]) -> Expr:
    return rewrite(root, lambda node: nodes.get(node, node))


def variables(expr: Expr) -> frozenset[Variable]:
    """The sizes and free indices of an expression."""
    found: frozenset[Variable] | None = expr.__dict__.get("_variables")
    if found is None:
        if isinstance(expr, Affine):
            found = frozenset(variable for variable, _ in expr.terms)
        elif isinstance(expr, Reduce):
            inner = (variables(expr.body) | variables(expr.where)) - {Variable(expr.index)}
            found = inner | variables(expr.start) | variables(expr.stop)
        else:
            found = frozenset().union(*map(variables, children(expr)))
        expr.__dict__["_variables"] = found
    return found


def free_indices(expr: Expr) -> frozenset[str]:
    return frozenset(variable.name for variable in variables(expr) if not variable.is_size)


def sizes_in(*exprs: Expr) -> list[str]:
    return sorted({variable.name for expr in exprs for variable in variables(expr) if variable.is_size})


def fresh_name(name: str, taken: Callable[[str], bool]) -> str:
    """`name`, or the first of `name_2`, `name_3`, ... that is not taken."""
    if not taken(name):
        return name
    return next(candidate for n in count(2) if not taken(candidate := f"{name}_{n}"))


def substitute(root: Expr, values: Mapping[Variable, Expr]) -> Expr:
    """Replace variables, all at once, renaming a reduction's index where it would capture one."""
    done: dict[int, Expr] = {}

    def visit(node: Expr) -> Expr:
        if variables(node).isdisjoint(values):
            return node
        if id(node) not in done:
            if isinstance(node, Affine):
                done[id(node)] = _substitute_terms(node, values)
            elif isinstance(node, Reduce):
                done[id(node)] = visit_reduction(node)
            else:
                done[id(node)] = with_children(node, [visit(child) for child in children(node)])
        return done[id(node)]

    def visit_reduction(node: Reduce) -> Expr:
        inner = {variable: values[variable] for variable in variables(node) if variable in values}
        taken = free_indices(node).union(*map(free_indices, inner.values()))
        name = fresh_name(node.index, taken.__contains__)
        inner[Variable(node.index)] = index(name)
        body, where = substitute(node.body, inner), substitute(node.where, inner)
        return Reduce(node.reducer, name, visit(node.start), visit(node.stop), body, where)

    return visit(root)


def _substitute_terms(affine: Affine, values: Mapping[Variable, Expr]) -> Expr:
    total: Expr = affine.substitute(
        {v: value if isinstance(value, Affine) else integer(0) for v, value in values.items()}
    )
    for variable, factor in affine.terms:
        if variable in values and not isinstance(values[variable], Affine):
            term = build.op("mul", values[variable], integer(factor))
            total = term if total == integer(0) else build.op("add", term, total)
    return total
