"""The names that a piece of source uses without defining them, and how it uses them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from einc.grammar import tree
from einc.runtime.errors import Span


@dataclass(frozen=True)
class Mention:
    """One use of a name, under `subscripts` subscripts.

    The role `slot` is a name that stands for itself if it is an integer in scope, and is otherwise new:
    a bare slot of a clause, or a size in a parameter's type.
    """

    name: str
    span: Span
    role: Literal["value", "call", "bound", "subscript", "slot"] = "value"
    subscripts: int = 0


def mentions(node: tree.Node) -> list[Mention]:
    match node:
        case tree.Name():
            return [Mention(node.name, node.span)]
        case tree.Rest():
            return [Mention(node.name, node.span, "slot")]
        case tree.Index():
            inside = _as("subscript", _all(node.subscripts))
            return _indexed(node.base, sum(not isinstance(s, tree.Rest) for s in node.subscripts)) + inside
        case tree.Call(function=tree.Name(name="len" | "shape") as function, arguments=(argument,)):
            return _called(function) + _indexed(argument.value, 1)
        case tree.Call():
            return _called(node.function) + _all(node.arguments)
        case tree.Pipeline():
            return mentions(node.source) + [each for stage in node.stages for each in _called(stage)]
        case tree.ArrayType():
            return _as("bound", _all(node.axes or ()))
        case tree.Reduction():
            return _under_slots(node.indices, mentions(node.body))
        case tree.Where():
            return _filtered(node)
        case tree.Let() | tree.Const():
            return mentions(node.value) + _all([node.type])
        case tree.Clause():
            return _clause(node)
        case tree.Lambda() | tree.Function():
            return _function(node)
        case tree.Block():
            return _block(node)
    return _all(tree.children(node))


def defined_names(statement: tree.Statement) -> list[tree.Name]:
    match statement:
        case tree.Let():
            return [node for node in tree.walk(statement.pattern) if isinstance(node, tree.Name)]
        case tree.Clause() | tree.Const():
            return [statement.name]
        case tree.Function():
            return [tree.Name(statement.span, statement.name)]
    return []


def sole_reduction(node: tree.Expression) -> tree.Reduction | None:
    while isinstance(node, tree.Parenthesised):
        node = node.inner
    return node if isinstance(node, tree.Reduction) else None


def until_bindings(clause: tree.Clause) -> list[tree.Binding]:
    """The names bound by a clause's `where` that its `until` needs."""
    needed: list[tree.Binding] = []
    for item in reversed(clause.body.items) if isinstance(clause.body, tree.Where) else ():
        open_names = {mention.name for mention in _under_items(needed, _all([clause.until]))}
        if isinstance(item, tree.Binding) and item.name.name in open_names:
            needed.insert(0, item)
    return needed


def until_mentions(clause: tree.Clause) -> list[Mention]:
    return _under_items(until_bindings(clause), mentions(clause.until)) if clause.until else []


def slot_name(slot: tree.Node) -> str | None:
    """The name that a slot may introduce."""
    match slot:
        case tree.Ranged():
            return slot.index.name
        case tree.Name() | tree.Rest():
            return slot.name
    return None


def variable_of(node: tree.Derivative) -> tree.Name | None:
    """The `x` of `@y / @x`, `@y / @x[i]` or `@y / @x.0`."""
    base = node.respect
    while isinstance(base, tree.Index | tree.Field):
        base = base.base
    return base if isinstance(base, tree.Name) else None


@lru_cache(maxsize=1024)
def variables_in(*nodes: tree.Node) -> frozenset[str]:
    """The names with respect to which derivatives are taken."""
    found = (
        variable_of(each) for node in nodes for each in tree.walk(node) if isinstance(each, tree.Derivative)
    )
    return frozenset(name.name for name in found if name)


def size_names(parameters: Iterable[tree.Parameter]) -> set[str]:
    return {mention.name for mention in _all(p.type for p in parameters) if mention.role != "call"}


def _all(nodes: Iterable[tree.Node | None]) -> list[Mention]:
    return [mention for node in nodes if node for mention in mentions(node)]


def _as(role: Literal["bound", "subscript"], found: list[Mention]) -> list[Mention]:
    return [replace(each, role=role) if each.role == "value" else each for each in found]


def _without(names: Collection[str | None], found: Iterable[Mention]) -> list[Mention]:
    return [mention for mention in found if mention.name not in names]


def _called(node: tree.Expression) -> list[Mention]:
    return [Mention(node.name, node.span, "call")] if isinstance(node, tree.Name) else mentions(node)


def _indexed(node: tree.Expression, subscripts: int) -> list[Mention]:
    found = mentions(node)
    base = node
    while isinstance(base, tree.Index):
        base = base.base
    if isinstance(base, tree.Name):
        found[0] = replace(found[0], subscripts=found[0].subscripts + subscripts)
    return found


def _under_slots(slots: Sequence[tree.Node], inside: list[Mention], clause: bool = False) -> list[Mention]:
    for slot in reversed(slots):
        match slot:
            case tree.Ranged():
                own = _as("bound", _all([slot.start, slot.stop]))
            case tree.Name():
                own = [Mention(slot.name, slot.span, "slot")] if clause else []
            case _:
                own = _as("subscript", mentions(slot))
        inside = own + _without([slot_name(slot)], inside)
    return inside


def _under_items(items: Sequence[tree.Binding | tree.Expression], inside: list[Mention]) -> list[Mention]:
    for item in reversed(items):
        if isinstance(item, tree.Binding):
            inside = mentions(item.value) + _without([item.name.name], inside)
        else:
            inside = mentions(item) + inside
    return inside


def _filtered(node: tree.Where) -> list[Mention]:
    reduction = sole_reduction(node.body)
    found = _under_items(node.items, mentions(reduction.body if reduction else node.body))
    if reduction is None:
        return found
    bound = [item.name.name for item in node.items if isinstance(item, tree.Binding)]
    heads = _without(bound, _under_slots(reduction.indices, []))
    return heads + _without([slot_name(slot) for slot in reduction.indices], found)


def _clause(node: tree.Clause) -> list[Mention]:
    inside = mentions(node.body) + until_mentions(node)
    return _under_slots(node.slots, inside, clause=True) + _all([node.type])


def _function(node: tree.Lambda | tree.Function) -> list[Mention]:
    sizes = size_names(node.parameters)
    found = _all([*node.parameters, node.body, node.result if isinstance(node, tree.Function) else None])
    return [
        replace(mention, role="slot") if mention.name in sizes else mention
        for mention in _without({parameter.name for parameter in node.parameters}, found)
    ]


def _block(node: tree.Block) -> list[Mention]:
    return list(block_mentions(node.statements, node.result))


def block_mentions(statements: Sequence[tree.Statement], result: tree.Expression | None) -> Iterator[Mention]:
    visible = {
        name.name
        for statement in statements
        if isinstance(statement, tree.Clause | tree.Function)
        for name in defined_names(statement)
    }
    for statement in statements:
        yield from _without(visible, mentions(statement))
        visible.update(name.name for name in defined_names(statement))
    yield from _without(visible, _all([result]))
