"""Which parameters of a function must be functions, or lists or tuples of them."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from einc.compiler.frontend.mentions import mentions
from einc.grammar import tree

# The function that a name or a path stands for, with the same for the module of that function.
Resolver: TypeAlias = Callable[[tree.Name | tree.Path], "tuple[tree.Function, Resolver] | None"]
_Function: TypeAlias = tree.Function | tree.Lambda
_Arguments: TypeAlias = Sequence[tuple[str | None, tree.Expression]]


class Callees:
    def __init__(self) -> None:
        self._found: dict[_Function, frozenset[str]] = {}

    def of(self, function: _Function, resolve: Resolver) -> frozenset[str]:
        """The parameters that it calls, or passes to a function that does."""
        if function not in self._found:
            # A function that calls itself is refused later.
            self._found[function] = frozenset()
            if untyped := {parameter.name for parameter in function.parameters if parameter.type is None}:
                self._found[function] = frozenset(untyped.intersection(self._called(function, resolve)))
        return self._found[function]

    def _called(self, function: _Function, resolve: Resolver) -> Iterator[str]:
        outer = {mention.span for mention in mentions(function.body)}
        parameters = {parameter.name for parameter in function.parameters}
        local = dict(_local_functions(function.body))
        for callee, arguments in _calls(function.body):
            used = [callee]
            if isinstance(callee, tree.Path) or (
                isinstance(callee, tree.Name) and callee.span in outer and callee.name not in parameters
            ):
                used += self._functions_among(arguments, resolve(callee))
            elif isinstance(callee, tree.Name) and callee.span not in outer and callee.name in local:
                used += self._functions_among(arguments, (local[callee.name], resolve))
            yield from (name.name for each in used for name in _holders(each) if name.span in outer)

    def _functions_among(
        self, arguments: _Arguments, callee: tuple[_Function, Resolver] | None
    ) -> Iterator[tree.Expression]:
        if callee:
            called = self.of(*callee)
            for (name, value), parameter in zip(arguments, callee[0].parameters, strict=False):
                if (name or parameter.name) in called:
                    yield value


def _local_functions(body: tree.Expression) -> Iterator[tuple[str, _Function]]:
    for node in tree.walk(body):
        match node:
            case tree.Let(pattern=tree.Name(name=name), value=tree.Lambda() as function):
                yield name, function
            case tree.Function():
                yield node.name, node


def _calls(body: tree.Expression) -> Iterator[tuple[tree.Expression, _Arguments]]:
    piped: dict[tree.Node, tree.Expression] = {}
    for node in tree.walk(body):
        if isinstance(node, tree.Pipeline):
            piped.update(zip(node.stages, (node.source, *node.stages), strict=False))
        first: _Arguments = [(None, piped[node])] if node in piped else []
        if isinstance(node, tree.Call):
            yield node.function, [*first, *((each.name, each.value) for each in node.arguments)]
        elif first and isinstance(node, tree.Name | tree.Path | tree.Index | tree.Field):
            yield node, first


def _holders(node: tree.Expression) -> Iterator[tree.Name]:
    """The names that hold the functions which this expression gives."""
    match node:
        case tree.Name():
            yield node
        case tree.Index(base=inner) | tree.Field(base=inner) | tree.Parenthesised(inner=inner):
            yield from _holders(inner)
        case tree.Array(items=items):
            yield from (name for item in items for name in _holders(item))
