"""What a kernel's source says of its parameters, before any argument is known."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from einc.compiler.frontend.mentions import Mention, block_mentions, defined_names, mentions
from einc.compiler.frontend.vocabulary import BUILTINS, ELEMENT_TYPES
from einc.grammar import tree
from einc.runtime.signature import Declaration, Parameter


def main_statements(module: tree.Module) -> list[tree.Statement]:
    return [each for each in module.statements if isinstance(each, tree.Let | tree.Clause | tree.Effect)]


def declare_function(name: str, function: tree.Function, called: frozenset[str]) -> Declaration:
    used = _by_name(mentions(function.body))
    parameters = tuple(
        _parameter(each, used.get(each.name, []), each.name in called) for each in function.parameters
    )
    return Declaration(name, function.doc, parameters, function.span)


def declare_main(statements: Sequence[tree.Statement], in_module: Callable[[str], bool]) -> Declaration:
    """The inputs are the values that are used and never defined. `let x = 2 * x` has the input `x`."""
    first_definers: dict[str, tree.Statement] = {}
    for statement in statements:
        for defined in defined_names(statement):
            first_definers.setdefault(defined.name, statement)
    parameters = []
    for name, used in _by_name(list(block_mentions(statements, None))).items():
        values = [mention for mention in used if mention.role not in ("call", "slot")]
        rank = max((mention.subscripts for mention in values), default=0)
        if name in first_definers and not set(values) & set(mentions(first_definers[name])):
            continue
        if values and not in_module(name) and (rank or name not in BUILTINS):
            parameters.append(Parameter(name, values[0].span, rank=rank))
    return Declaration("main", "", tuple(parameters), statements[0].span)


def _by_name(found: list[Mention]) -> dict[str, list[Mention]]:
    grouped: dict[str, list[Mention]] = {}
    for mention in found:
        grouped.setdefault(mention.name, []).append(mention)
    return grouped


def _parameter(node: tree.Parameter, used: list[Mention], called: bool) -> Parameter:
    untyped = Parameter(
        node.name,
        node.span,
        rank=max((mention.subscripts for mention in used), default=0),
        type_text=node.type_text,
        default=node.default_text if node.default else None,
        const=node.const,
        called=called,
    )
    return _typed(untyped, node.type) if node.type else untyped


def _typed(parameter: Parameter, node: tree.Type) -> Parameter:
    if isinstance(node, tree.TupleType):
        fields = (
            _typed(Parameter(f"{parameter.name}.{n}", item.span, type_text=source_text(item)), item)
            for n, item in enumerate(node.items)
        )
        return replace(parameter, rank=0, fields=tuple(fields))
    if isinstance(node, tree.NamedType):
        return replace(
            parameter, dtype=ELEMENT_TYPES.get(node.name), rank=0, fixed_rank=node.name in ELEMENT_TYPES
        )
    dtype = ELEMENT_TYPES.get(node.element.name)
    if node.axes is None:
        return replace(parameter, dtype=dtype)
    rank = sum(not isinstance(axis, tree.Rest) for axis in node.axes)
    return replace(parameter, dtype=dtype, rank=rank, fixed_rank=rank == len(node.axes))


def source_text(node: tree.Node) -> str:
    return node.span.text[node.span.column - 1 :][: node.span.width]
