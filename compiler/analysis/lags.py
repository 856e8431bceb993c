"""What can be demanded of a read to give a recurrence an order, and what users are told when it fails."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from einc.compiler.analysis import wording
from einc.compiler.analysis.demands import Demand, Demands, at_site, failing_sizes, subscript
from einc.compiler.analysis.dependences import Dependence
from einc.compiler.analysis.formulas import Formula, all_of, equal, implies, negate
from einc.compiler.analysis.sites import Site
from einc.compiler.analysis.wording import Template, escape, title
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Affine, Check, Expr, Op, Variable, integer
from einc.runtime.errors import Diagnostic, Span

_FOR_THESE_ARGUMENTS = "for these arguments the read does not reach back to an earlier step"


@dataclass(frozen=True)
class Lag:
    """Within one step of the pinned axes, the read is at least `steps` back along these."""

    edge: Dependence
    writer_axis: int
    reader_axis: int
    reverse: bool
    steps: int

    @staticmethod
    def least(edge: Dependence, writer_axis: int, reader_axis: int, reverse: bool) -> "Lag":
        """Not forward; and an offset that depends on data must be to an earlier step."""
        is_exact = edge.facts.terms.is_exact(edge.site.position[writer_axis])
        return Lag(edge, writer_axis, reader_axis, reverse, 0 if is_exact else 1)

    @property
    def is_offset(self) -> bool:
        """Whether the subscript moves with the reader's index, as `t - lag` does.

        `N - t` does not, nor `mod(t - 1, N)`, which jumps ahead where it wraps.
        """
        return self._slope(except_in=("mod", "rem")) > 0

    def _slope(self, except_in: Collection[str] = ()) -> int:
        site = self.edge.site
        position, name = site.read.subscripts[self.writer_axis], site.family.indices[self.reader_axis]
        return _factor_of(position, name, except_in)

    @cached_property
    def is_possible(self) -> bool:
        """Whether there are sizes and data at which the read happens and lags so."""
        site, facts = self.edge.site, self.edge.facts
        position = site.position[self.writer_axis]
        if not self._slope() and not traversal.free_indices(position).isdisjoint(site.family.indices):
            return False
        happens = all_of((at_site(_pinned(self.edge), site), site.guard))
        if facts.is_empty((at_site(self._back - max(self.steps, 1), site), happens)):
            return False
        ways = failing_sizes(all_of((negate(at_site(self._back - self.steps, site)), happens)), (), facts)
        return ways is None or not facts.is_empty((*(facts.terms.condition(way) for way, _ in ways), happens))

    @property
    def spares_large_sizes(self) -> bool:
        site, facts = self.edge.site, self.edge.facts
        failure = all_of((at_site(all_of((-self._back - 1, _pinned(self.edge))), site), site.guard))
        return not facts.terms.is_exact(failure) or facts.is_marginal(failure)

    def demands(self, demands: Demands, program: Program) -> Iterator[Demand]:
        site, template = self.edge.site, Template()
        pair = wording.needs(site, demands.shown_position(site, self.writer_axis), template, program)
        span, message = wording.read_span(site, self.writer_axis), escape(forward_message(site, program))
        earlier = implies(_pinned(self.edge), self._back - 1)
        if not self.edge.facts.terms.is_exact(site.position[self.writer_axis]):
            label = f"{pair}, which is not an earlier step"
            remedy = "a position that depends on data must be an earlier step of the recurrence"
            fault = wording.diagnostic(site.family, "forward-read", message, span, label, remedy)
            yield Demand(site, earlier, fault, template.values)
            return
        label = f"{pair}, which comes later"
        fault = wording.diagnostic(site.family, "forward-read", message, span, label, _FOR_THESE_ARGUMENTS)
        yield Demand(site, implies(_pinned(self.edge), self._back), fault, template.values)
        if self.steps and (same := self.edge.same_step(self.writer_axis, self.reader_axis)):
            yield Demand(site, earlier, _not_earlier(same, span, pair, program), template.values)

    @property
    def _back(self) -> Affine:
        distance = self.edge.site.own_position[self.reader_axis] - subscript(self.writer_axis)
        return -distance if self.reverse else distance


@dataclass(frozen=True)
class Absence:
    """A dependence that closes a circle only while some size is small must have no points."""

    edge: Dependence

    def demands(self, demands: Demands, program: Program) -> Iterator[Demand]:
        edge, template = self.edge, Template()
        pair = wording.needs(edge.site, demands.shown_position(edge.site), template, program)
        names = program.families[edge.writer.family].indices
        cell = {Variable(name): subscript(axis) for axis, name in enumerate(names)}
        meets = all_of((*(member.substitute(cell) for member in edge.writer.domain), _pinned(edge)))
        fault = _not_earlier(edge, wording.read_span(edge.site), pair, program)
        yield Demand(edge.site, negate(meets), fault, template.values)


def _pinned(edge: Dependence) -> Formula:
    own = edge.site.own_position
    return all_of(equal(subscript(read), own[axis]) for read, axis in sorted(edge.pinned))


def _not_earlier(edge: Dependence, span: Span, pair: str, program: Program) -> Diagnostic:
    """The template for a read within one step: a cycle, unless it points forward along another axis."""
    site, array = edge.site, program.arrays[edge.read.array]
    axes = range(len(site.position)) if array is site.family else ()
    if all(edge.never_forward(axis, axis, axis in edge.reader.reverse) for axis in axes):
        code, message = "cycle", f"{title(array)} is read at the step that defines it"
    else:
        code, message = "forward-read", forward_message(site, program)
    return wording.diagnostic(site.family, code, escape(message), span, pair, _FOR_THESE_ARGUMENTS)


def forward_message(site: Site, program: Program) -> str:
    array = program.arrays[site.read.array]
    if site.family.origin.name in ("", array.origin.name):
        return f"{title(array)} reads its own future"
    return f"{title(site.family)} reads the future of {title(array)}"


def forward_help(site: Site, read_axis: int, own_axis: int, reverse: bool, program: Program) -> str:
    """Suggests the mirror image of the read, or the other direction."""
    name, own = site.family.indices[own_axis], site.own_position[own_axis]
    offset = site.position[read_axis] - own
    mirrored = own + (1 if reverse else -1) if offset.terms else own - offset
    text = wording.spell(mirrored, program)
    read = (text and wording.with_subscript(site, read_axis, text)) or "an earlier step"
    if reverse:
        return f"read {read}, or, for a forward pass, leave out `rev`"
    ends = []
    for sign in (1, -1):
        bounds = [bound for bound in site.equation.domain if bound.coefficient(name) == sign]
        rests = [bound.substitute({Variable(name): integer(0)}) for bound in bounds]
        ends.append(
            wording.spell(-rests[0] if sign > 0 else rests[0] + 1, program) if len(rests) == 1 else None
        )
    span = "..." if None in ends else f"{ends[0]}..{ends[1]}"
    return f"read {read}, or, for a backward pass, write `{name} in rev({span})`"


def _factor_of(position: Expr, name: str, except_in: Collection[str]) -> int:
    """Of the index in a subscript that has other things added to it, outside those operators; else 0."""
    seen, stack = set[int](), [position]
    while stack:
        node = stack.pop()
        if isinstance(node, Affine) and node.coefficient(name):
            return node.coefficient(name)
        if id(node) not in seen:
            seen.add(id(node))
            if isinstance(node, Check):
                stack.append(node.value)
            elif isinstance(node, Op) and node.name not in except_in:
                stack += node.operands
    return 0
