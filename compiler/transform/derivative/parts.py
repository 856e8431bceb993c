"""Families for the values and adjoints within one equation that would be dear to compute again."""

from collections.abc import Callable
from dataclasses import replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.regions import is_defined
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import TRUE, Expr, Op, Read, Reduce, Select
from einc.compiler.ir.traversal import children, free_indices, fresh_name, reads, with_children
from einc.compiler.transform.derivative.scopes import Scope, Total, summed
from einc.compiler.transform.editing import arithmetic, cell
from einc.compiler.transform.extraction import cannot_fail

# The arithmetic from which work is not repeated along an axis, and from which it is not repeated at all.
DEAR = 12
_LARGEST_COPY = 80


class Parts:
    def __init__(
        self, program: Program, facts: Facts, equation: Equation, taken: Callable[[str], bool]
    ) -> None:
        self.families: dict[str, Family] = {}
        self._program, self._facts, self._equation, self._taken = program, facts, equation, taken
        self._made: dict[Expr, list[tuple[Scope, Expr]]] = {}

    def value(self, node: Expr, scope: Scope) -> Expr:
        """A value of the forward pass, with its dear parts read from families."""
        if isinstance(node, Read) or not children(node) or arithmetic(node) < DEAR:
            return node
        if (known := self._known(node, scope)) is not None:
            return known
        own = self._home(node, scope)
        # The other children are evaluated only at some points of the scope.
        always = len(children(node)) if isinstance(node, Op) else int(isinstance(node, Select))
        new = with_children(
            node, [self.value(c, own) if n < always else c for n, c in enumerate(children(node))]
        )
        if isinstance(new, Reduce) or arithmetic(new) >= (DEAR if own.axes != scope.axes else _LARGEST_COPY):
            new = self.stored(new, own, f"{self._equation.family}.value")
        self._made.setdefault(node, []).extend([(own, new), (scope, new)])
        return new

    def stored(self, value: Expr, scope: Scope, wanted: str) -> Expr:
        """A read of a family over the scope, or the value itself if no sizes bound that."""
        boxes = [axis.box for axis in scope.axes if axis.box]
        if len(boxes) < len(scope.axes):
            return value
        if isinstance(known := self._known(value, scope), Read):
            return known
        name = fresh_name(wanted, lambda name: name in self.families or self._taken(name))
        source = self._program.families[self._equation.family]
        lower, upper = tuple(box[0] for box in boxes), tuple(box[1] for box in boxes)
        domain = scope.within(member for axis in scope.axes for member in axis.constraints).domain
        body = build.select(scope.condition, value, build.const(0, value.dtype))
        equation = Equation(name, self._facts.simplify(domain), body, self._equation.span)
        axes = [source.indices.index(n) for n in scope.names if n in source.indices]
        origin = replace(
            source.origin,
            name="",
            enclosing=sum(axis < source.origin.enclosing for axis in axes),
            binders=(),
        )
        self.families[name] = family = Family(
            name, value.dtype, scope.names, lower, upper, upper, (equation,), origin, partial=True
        )
        self._made.setdefault(value, []).insert(0, (scope, read := cell(family, scope.names)))
        return read

    def reused(self, value: Expr, scope: Scope) -> Expr:
        return self._known(value, scope) or value

    def narrowed(self, node: Expr, scope: Scope, names: list[str], total: Total) -> Scope:
        """Where `node` can be computed without the indices over which `total` is a sum.

        That is more than the points at which the sum has terms only if the node cannot fail there.
        """
        axes = tuple(axis for axis in scope.axes if axis.name not in names)
        wide = Scope(axes, total.domain).within(filter(free_indices, total.shadow))
        tight = replace(wide.within(total.shadow), guards=total.guards)
        if total.careful and self.is_safe(node, wide):
            return replace(wide, guards=total.guards)
        if (total.exact and not total.filters) or self.is_safe(node, tight):
            return tight
        return tight.under(summed(scope, names, TRUE, self._facts, "any").value)

    def is_safe(self, node: Expr, scope: Scope) -> bool:
        """Whether the node can be computed all over the domain."""
        families = self._program.families
        partial = [read for read in reads(node) if read.array in families and families[read.array].partial]
        return cannot_fail(node, scope.domain, self._program, self._facts) and all(
            self._facts.holds(is_defined(families[read.array], read), scope.domain) for read in partial
        )

    def _home(self, node: Expr, scope: Scope) -> Scope:
        names = scope.unneeded_by(node)
        if not names:
            return scope
        return self.narrowed(node, scope, names, summed(scope, names, TRUE, self._facts, "any"))

    def _known(self, node: Expr, scope: Scope) -> Expr | None:
        return next((value for home, value in self._made.get(node, ()) if home.covers(scope)), None)
