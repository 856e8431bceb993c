"""The place at which an expression is elaborated: the names it sees and what surrounds it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from einc.compiler.frontend import limits
from einc.compiler.frontend.indices import Index, Pack, by_name, flattened
from einc.compiler.frontend.modules import Namespace, in_library
from einc.compiler.frontend.sizes import ZERO, Sizes
from einc.compiler.frontend.system import Surroundings, System
from einc.compiler.frontend.values import Names, Scalar, Type, Value
from einc.compiler.ir import build
from einc.compiler.ir.equations import Origin
from einc.compiler.ir.expressions import TRUE, Affine, Expr
from einc.compiler.ir.traversal import free_indices
from einc.grammar import tree
from einc.runtime.errors import Diagnostic, EincError, Span, error


@dataclass(frozen=True)
class Scope:
    """`argument_sizes` are the names that the types of parameters use.

    `variables` are those with respect to which the function at hand takes derivatives.
    """

    system: System
    evaluator: Callable[[tree.Expression, Scope], Value]
    home: Namespace
    names: Names
    float_type: Type
    around: Surroundings = field(default_factory=Surroundings)
    lineage: frozenset[tree.Node] = frozenset()
    argument_sizes: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()

    @property
    def sizes(self) -> Sizes:
        return self.system.sizes

    @property
    def outermost(self) -> bool:
        return not (self.around.binders or self.around.calls)

    def evaluate(self, node: tree.Expression) -> Value:
        return self.evaluator(node, self)

    def spend(self, cost: float, span: Span) -> None:
        system = self.system
        system.operations += cost
        system.effort += cost
        if system.operations > limits.MAX_OPERATIONS:
            message = f"with its functions inlined, this kernel has over {limits.MAX_OPERATIONS:,} operations"
            raise self.past_limit(
                message, span, "write repeated calls as a recurrence, and pass data as arguments"
            )
        if system.effort > limits.MAX_EFFORT:
            message = "working out the types and shapes of these recurrences takes too long"
            raise self.past_limit(message, span, "nest fewer recurrences, or give their ranges and types")

    def past_limit(self, message: str, span: Span, help: str) -> EincError:
        return limits.exceeded(message, self.around.calls[0][1] if self.around.calls else span, help)

    def with_names(self, values: Mapping[str, Value]) -> Scope:
        return replace(self, names=Names(values, self.names))

    def inside(self, binder: Index | Pack) -> Scope:
        return replace(self, around=replace(self.around, binders=(*self.around.binders, binder)))

    def given(self, condition: Expr) -> Scope:
        if condition == TRUE:
            return self
        return replace(self, around=replace(self.around, guards=(*self.around.guards, condition)))

    def in_place(self, end: Affine) -> Expr:
        """Where an axis ends here. If that varies with the indices around, a size stands for its largest."""
        behind = self.sizes.indices_behind(end)
        is_inside = behind and behind.issubset(by_name(flattened(self.around.binders)))
        return self.sizes.spelled_out(end) if is_inside else end

    def length(self, end: Affine) -> Scalar:
        """How many cells such an axis has here."""
        end = self.sizes.resolve(end)
        value = self.in_place(end)
        may_be_negative = free_indices(value) and not self.sizes.never_negative(end)
        return Scalar(build.op("max", value, ZERO) if may_be_negative else value, weak=True)

    def origin(self, name: str, span: Span, enclosing: int) -> Origin:
        return Origin(name, span, self.around.calls, enclosing)

    def diagnostic(self, code: str, message: str, span: Span, label: str = "", help: str = "") -> Diagnostic:
        """A fault inside the library is shown at the user's call."""
        if self.around.calls and self.home.title.startswith("std::"):
            for function, site in reversed(self.around.calls):
                if site is not span and not in_library(site.file) and in_library(span.file):
                    notes = ((label or "found here", span),) if "{" not in label else ()
                    named = message if f"`{function}`" in message else f"in `{function}`, {message}"
                    return Diagnostic(code, named, site, help=help, notes=notes)
        return Diagnostic(code, message, span, label, help)

    def error(self, code: str, message: str, span: Span, label: str = "", help: str = "") -> EincError:
        return error(self.diagnostic(code, message, span, label, help))
