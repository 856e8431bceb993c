"""Give a reduction, or other dear work, a family of its own where that saves doing it again.

    y[b, i] = x[b, i] / sum[k](x[b, k])      ->      s[b] = sum[k](x[b, k]); y[b, i] = x[b, i] / s[b]

That goes for a reduction that misses an index of its reader, a reduction inside a recurrence that does not
read the state (it can then be done for many steps at once), and work that two equations share.
"""

from collections import defaultdict
from functools import partial

from einc.compiler.ir.equations import Equation, Program
from einc.compiler.ir.expressions import Affine, Expr, Op, Reduce
from einc.compiler.ir.traversal import free_indices, walk
from einc.compiler.transform.editing import arithmetic
from einc.compiler.transform.extraction import Extractor, Scope

_WORTH_SHARING = 16

_Key = tuple[Expr, tuple[Affine, ...], tuple[Expr, ...]]


def hoist(program: Program, from_recurrences: bool = True) -> Program:
    """Without `from_recurrences`, the equations of recurrences stay as they are."""
    extractor = Extractor(program)
    users: dict[_Key, set[Equation]] = defaultdict(set)
    for equation in program.equations:
        extractor.visit(equation.body, extractor.scope(equation), partial(_note_user, users))
    moved: dict[_Key, Expr] = {}
    defined: dict[object, Expr] = {}

    def rule(node: Expr, scope: Scope) -> Expr | None:
        key = node, scope.domain, scope.guards
        if key in moved:
            return moved[key]
        shared = len(users.get(key, ())) > 1 and arithmetic(node) >= _WORTH_SHARING and bool(scope.ranges)
        if not (shared or isinstance(node, Reduce)):
            return None
        in_a_step = scope.equation.family in extractor.circles
        repeated = any(span.name not in free_indices(node) for span in scope.ranges)
        ahead = in_a_step and not extractor.recurs(node, scope) and _is_long(node)
        outermost = len(scope.ranges) == len(program.families[scope.equation.family].indices)
        if not (repeated or ((shared or ahead) and outermost)) or (in_a_step and not from_recurrences):
            return None
        site = extractor.site(node, scope)
        if site is None:
            return None
        # Inside several reductions, none of whose indices it uses, a node has one site.
        place = node, scope.equation, scope.guards, site.indices, site.upper, frozenset(site.domain)
        if place not in defined:
            name = extractor.name(site, "part")
            ranges = tuple(span for span in scope.ranges if span.name in site.indices)
            inner = Scope(scope.equation, ranges, site.domain, scope.guards)
            body = extractor.visit(node, inner, lambda part, at: None if part is node else rule(part, at))
            defined[place] = extractor.define(name, site, [((), body)])
        moved[key] = defined[place]
        return moved[key]

    return extractor.rewritten(rule)


def _note_user(users: dict[_Key, set[Equation]], node: Expr, scope: Scope) -> None:
    if isinstance(node, Op | Reduce):
        users[node, scope.domain, scope.guards].add(scope.equation)


def _is_long(node: Expr) -> bool:
    """Whether there is a reduction in it that is not over a few literal positions."""
    return any(
        isinstance(part, Reduce)
        and not (isinstance(part.stop, Affine) and not part.stop.terms and part.stop.constant <= 16)
        for part in walk(node)
    )
