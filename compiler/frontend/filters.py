"""`where`: names and conditions for a body."""

from collections.abc import Sequence

from einc.compiler.frontend.elementwise import condition
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.storage import named
from einc.compiler.frontend.system import conjunction
from einc.compiler.ir.expressions import Expr
from einc.grammar import tree


def filtered(scope: Scope, items: Sequence[tree.Binding | tree.Expression]) -> tuple[Scope, Expr | None]:
    """The scope of the body, and the condition under which it counts, if there is one."""
    tests = []
    for item in items:
        if isinstance(item, tree.Binding):
            value = named(scope, item.name.name, scope.evaluate(item.value), item.name.name, item.name.span)
            scope = scope.with_names({item.name.name: value})
        else:
            tests.append(condition(scope, scope.evaluate(item), item.span))
            scope = scope.given(tests[-1])
    return scope, conjunction(tests) if tests else None
