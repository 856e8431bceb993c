"""A kernel without some of its statements, so that one error does not hide those of the others."""

from dataclasses import replace
from typing import TypeAlias

from einc.compiler.frontend.declarations import main_statements
from einc.compiler.frontend.mentions import mentions
from einc.compiler.frontend.modules import Item, Module
from einc.compiler.frontend.ordering import Definition, order_of
from einc.grammar import tree
from einc.runtime.errors import Diagnostic, EincError

# Statements of a kernel's outermost block, and its result.
Parts: TypeAlias = frozenset[tree.Node]


def outer_block(module: Module, kernel: str, without: Parts = frozenset()) -> tree.Block:
    item = module.namespace.export(kernel)
    if isinstance(item, Item) and isinstance(item.node, tree.Function):
        block = item.node.body
    else:
        assert module.namespace.syntax
        statements = tuple(main_statements(module.namespace.syntax))
        block = tree.Block(statements[0].span, statements, None)
    kept = tuple(statement for statement in block.statements if statement not in without)
    return replace(block, statements=kept, result=None if block.result in without else block.result)


def spoiled_by(fault: Diagnostic, module: Module, kernel: str, without: Parts) -> Parts:
    """The definition in which the fault lies, and all that need it. Nothing, if it lies elsewhere."""
    block = outer_block(module, kernel, without)
    places = {fault.span, *(span for _, span in fault.notes)}

    def holds_fault(part: tree.Node) -> bool:
        return any(node.span in places for node in tree.walk(part))

    try:
        order = order_of(block.statements)
    except EincError:
        return frozenset()
    spoiled: set[Definition] = set()
    for group in order.groups:
        seen = {other for each in group.definitions for sees in each.sees.values() for other in sees.values()}
        if seen & spoiled or any(holds_fault(part) for each in group.definitions for part in each.statements):
            spoiled.update(group.definitions)
    parts: set[tree.Node] = {statement for definition in spoiled for statement in definition.statements}
    if (result := block.result) and (
        holds_fault(result) or any(order.last.get(mention.name) in spoiled for mention in mentions(result))
    ):
        parts.add(result)
    return frozenset(parts)
