"""Which definitions of a block read which, and an order in which to elaborate them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import networkx as nx

from einc.compiler.frontend.mentions import defined_names, mentions, until_mentions
from einc.grammar import tree
from einc.runtime.errors import Diagnostic, error


@dataclass(eq=False)
class Definition:
    """One statement, or all the clauses of a family.

    `sees` gives, for each statement, the definitions of this block that its names stand for.
    """

    statements: list[tree.Statement]
    sees: dict[tree.Statement, dict[str, "Definition"]] = field(default_factory=dict)

    @property
    def clauses(self) -> list[tree.Clause]:
        return [statement for statement in self.statements if isinstance(statement, tree.Clause)]


@dataclass(frozen=True)
class Group:
    """Definitions that read each other in a circle, or one that is in no circle."""

    definitions: tuple[Definition, ...]
    recursive: bool

    @cached_property
    def tested(self) -> frozenset[str]:
        """The names in the conditions of its `until`s."""
        clauses = [clause for each in self.definitions for clause in each.clauses]
        return frozenset(mention.name for clause in clauses for mention in until_mentions(clause))

    @cached_property
    def is_interlocked(self) -> bool:
        """Whether more than one of its statements reads it."""
        seen = [names.values() for each in self.definitions for names in each.sees.values()]
        return sum(not set(self.definitions).isdisjoint(read) for read in seen) > 1


@dataclass(frozen=True)
class Order:
    """`last` is what each name stands for at the end of the block."""

    groups: tuple[Group, ...]
    last: dict[str, Definition]


def order_of(statements: Sequence[tree.Statement]) -> Order:
    visible = _visible_throughout(statements)
    definitions: dict[Definition, int] = {}
    for statement in statements:
        names = defined_names(statement)
        if isinstance(statement, tree.Clause | tree.Function):
            definition = visible[names[0].name]
            if statement not in definition.statements:
                raise _defined_twice(names[0], definition)
        else:
            definition = Definition([statement])
        definitions.setdefault(definition, len(definitions))
        definition.sees[statement] = {
            mention.name: visible[mention.name]
            for mention in mentions(statement)
            if mention.name in visible and not (mention.role == "slot" and visible[mention.name].clauses)
        }
        visible.update({name.name: definition for name in names})
    return Order(_groups(definitions), visible)


def _visible_throughout(statements: Sequence[tree.Statement]) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    for statement in statements:
        if isinstance(statement, tree.Clause | tree.Function):
            (name,) = defined_names(statement)
            definition = found.setdefault(name.name, Definition([]))
            if definition.statements and not (definition.clauses and isinstance(statement, tree.Clause)):
                raise _defined_twice(name, definition)
            definition.statements.append(statement)
    return found


def _defined_twice(name: tree.Name, other: Definition) -> Exception:
    notes = (("the other definition", other.statements[0].span),)
    message = f"`{name.name}` is defined twice in this block"
    return error(Diagnostic("duplicate-name", message, name.span, help="rename one of them", notes=notes))


def _groups(definitions: dict[Definition, int]) -> tuple[Group, ...]:
    graph: nx.DiGraph[Definition] = nx.DiGraph()
    graph.add_nodes_from(definitions)
    graph.add_edges_from(
        (read, reader) for reader in definitions for seen in reader.sees.values() for read in seen.values()
    )
    circles = nx.condensation(graph)
    members = {node: sorted(circles.nodes[node]["members"], key=definitions.__getitem__) for node in circles}
    in_order = nx.lexicographical_topological_sort(circles, key=lambda node: definitions[members[node][0]])
    return tuple(
        Group(tuple(group), len(group) > 1 or graph.has_edge(group[0], group[0]))
        for group in map(members.__getitem__, in_order)
    )
