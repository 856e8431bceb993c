"""What a name that is not defined may have been meant as."""

from collections.abc import Iterator

from einc.compiler.frontend.declarations import source_text
from einc.compiler.frontend.mentions import slot_name
from einc.compiler.frontend.modules import library_path, suggestion
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.vocabulary import BUILTINS, ELEMENT_TYPES
from einc.grammar import remedies, tree

LEADING_MINUS = "a line that starts `-x` is a new statement; to subtract from the line above, write `- x`"


def starts_with_minus(statement: tree.Effect) -> bool:
    return source_text(statement).startswith("-")


def for_unknown(scope: Scope, node: tree.Name) -> str:
    return next(filter(None, _hints(scope, node)), "")


def _hints(scope: Scope, node: tree.Name) -> Iterator[str]:
    """The likeliest first."""
    name, module = node.name, scope.home.syntax
    if name in tree.REDUCTIONS:
        yield f"a reduction names its index, as in `{name}[i](x[i])`"
    for around in tree.walk(module) if module else ():
        if isinstance(around, tree.Effect) and starts_with_minus(around) and node in tree.walk(around):
            yield LEADING_MINUS
        if isinstance(around, tree.Where) and _filters_an_inner_reduction(around, node):
            yield (
                f"`where` sees `{name}` only when the reduction is the whole body; "
                f"give it a block: `a + {{ sum[{name}](...) where ... }}`"
            )
    if module and any(_lets(each, name) for each in module.statements):
        yield "a `let` is visible only after its definition; functions see only `const`s and their parameters"
    if name in ELEMENT_TYPES:
        yield f"convert with `as`: `x as {name}`"
    yield remedies.NAMES.get(name, "")
    if path := library_path(name, node.span):
        yield f"the library has it: `use {path}`"
    yield suggestion(name, [*(each for level in scope.names for each in level), *scope.home.items, *BUILTINS])


def _filters_an_inner_reduction(where: tree.Where, node: tree.Name) -> bool:
    inner = (each for each in tree.walk(where.body) if isinstance(each, tree.Reduction))
    is_index = any(slot_name(slot) == node.name for each in inner for slot in each.indices)
    return is_index and any(node in tree.walk(item) for item in where.items)


def _lets(statement: tree.Statement, name: str) -> bool:
    return isinstance(statement, tree.Let) and any(
        isinstance(each, tree.Name) and each.name == name for each in tree.walk(statement.pattern)
    )
