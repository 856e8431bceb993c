"""Walking and rewriting expressions, each shared node once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count
from operator import is_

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
    if type(expr) is Affine:  # half of all nodes, and `match` is slow
        return ()
    match expr:
        case Op():
            return expr.operands
        case Read():
            return expr.subscripts
        case Select():
            return expr.condition, expr.then, expr.otherwise
        case Reduce():
            return expr.start, expr.stop, expr.body, expr.where
        case Check():
            return expr.condition, expr.value, *expr.quoted
    return ()


def with_children(expr: Expr, new: Sequence[Expr]) -> Expr:
    if all(map(is_, children(expr), new)):
        return expr
    match expr:
        case Read():
            return Read(expr.array, tuple(new), expr.dtype, expr.span)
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
            if type(node) is not Affine:
                stack += children(node)[::-1]


def reads(*roots: Expr) -> list[Read]:
    return [node for node in walk(*roots) if isinstance(node, Read)]


def rewrite(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every node, children first."""
    return _rewritten(root, rule, {})


# A recursive closure would be a cycle, which keeps all that it has seen until the next garbage collection.
def _rewritten(node: Expr, rule: Callable[[Expr], Expr], done: dict[int, Expr]) -> Expr:
    new = done.get(id(node))
    if new is None:
        parts = [_rewritten(child, rule, done) for child in children(node)]
        new = done[id(node)] = rule(with_children(node, parts) if parts else node)
    return new


def replaced(root: Expr, nodes: Mapping[Expr, Expr]) -> Expr:
    return rewrite(root, lambda node: nodes.get(node, node))


def variables(expr: Expr) -> frozenset[Variable]:
    """The sizes and free indices of an expression."""
    found = expr.known_variables
    if found is None:
        if isinstance(expr, Affine):
            found = frozenset(dict(expr.terms))
        elif isinstance(expr, Reduce):
            inner = (variables(expr.body) | variables(expr.where)) - {Variable(expr.index)}
            found = inner | variables(expr.start) | variables(expr.stop)
        else:
            found = frozenset().union(*map(variables, children(expr)))
        expr.__dict__["known_variables"] = found
    return found


def free_indices(expr: Expr) -> frozenset[str]:
    return _indices_among(variables(expr))


@lru_cache(maxsize=4096)
def _indices_among(found: frozenset[Variable]) -> frozenset[str]:
    return frozenset(variable.name for variable in found if not variable.is_size)


def sizes_in(*exprs: Expr) -> list[str]:
    return sorted([name for name, is_size in frozenset().union(*map(variables, exprs)) if is_size])


def fresh_name(name: str, taken: Callable[[str], bool]) -> str:
    """`name`, or the first of `name_2`, `name_3`, ... that is not taken."""
    if not taken(name):
        return name
    return next(candidate for n in count(2) if not taken(candidate := f"{name}_{n}"))


def substitute(root: Expr, values: Mapping[Variable, Expr]) -> Expr:
    """Replace variables, all at once, renaming a reduction's index where it would capture one."""
    return _substituted(root, values, frozenset(values), {}) if values else root


def _substituted(
    node: Expr, values: Mapping[Variable, Expr], names: frozenset[Variable], done: dict[int, Expr]
) -> Expr:
    if names.isdisjoint(variables(node)):
        return node
    new = done.get(id(node))
    if new is None:
        if isinstance(node, Affine):
            new = _substitute_terms(node, values)
        elif isinstance(node, Reduce):
            start, stop = (_substituted(end, values, names, done) for end in (node.start, node.stop))
            inner = {variable: values[variable] for variable in variables(node) & names}
            taken = free_indices(node).union(*map(free_indices, inner.values()))
            name = fresh_name(node.index, taken.__contains__)
            inner[Variable(node.index)] = index(name)
            body, where = substitute(node.body, inner), substitute(node.where, inner)
            new = Reduce(node.reducer, name, start, stop, body, where)
        else:
            new = with_children(node, [_substituted(child, values, names, done) for child in children(node)])
        done[id(node)] = new
    return new


def _substitute_terms(affine: Affine, values: Mapping[Variable, Expr]) -> Expr:
    linear: dict[Variable, Affine] = {}
    others: list[Expr] = []
    for variable, factor in affine.terms:
        value = values.get(variable)
        if isinstance(value, Affine):
            linear[variable] = value
        elif value is not None:
            linear[variable] = integer(0)
            others.append(build.op("mul", value, integer(factor)))
    total: Expr = affine.substitute(linear)
    for term in others:
        total = term if total == integer(0) else build.op("add", term, total)
    return total
