"""Carries the adjoint of one equation from the root of its body down to its reads.

A flow is an adjoint that reaches a node within a scope. Flows meet at shared nodes, and are summed over
the indices that a node lacks before they go further, so the work is that of the forward pass.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from itertools import takewhile

from einc.compiler.analysis import formulas
from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.build import op
from einc.compiler.ir.equations import Equation, Family
from einc.compiler.ir.expressions import TRUE, Affine, Check, Expr, Op, Read, Select, Variable, index
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.traversal import fresh_name, reads, substitute, walk
from einc.compiler.transform.derivative.activity import Activity
from einc.compiler.transform.derivative.parts import DEAR, Parts
from einc.compiler.transform.derivative.rules import SINGULAR, Branch, Link
from einc.compiler.transform.derivative.scopes import Axis, Scope, summed
from einc.compiler.transform.editing import arithmetic, cell


class Doubt(IntEnum):
    """Why the adjoint of a cell may be a zero that stands for no effect at all, and must not meet a NaN."""

    NONE = 0
    LOSER = 1  # it may lose a `max` or a `min`, or be the logarithm of zero
    UNREAD = 2


@dataclass(frozen=True)
class Flow:
    """Where `source` is zero, `value` counts as zero even if it is NaN."""

    scope: Scope
    value: Expr
    doubt: Doubt = Doubt.NONE
    source: Expr | None = None

    @property
    def clean(self) -> Expr:
        if self.source is None or self.value in (self.source, op("neg", self.source)):
            return self.value
        zero = build.const(0, self.value.dtype)
        is_idle = op("eq", self.source, build.const(0, self.source.dtype))
        return build.select(build.all_of((op("isnan", self.value), is_idle)), zero, self.value)


@dataclass(frozen=True)
class Arrival:
    """The adjoint of a read. `checked` is what the forward pass has made sure of there."""

    read: Read
    scope: Scope
    value: Expr
    doubt: Doubt
    checked: Expr


class Sweep:
    """Adjoints get families of their own only if `may_store`."""

    def __init__(
        self,
        family: Family,
        equation: Equation,
        adjoint: Read,
        activity: Activity,
        parts: Parts,
        facts: Facts,
        may_store: bool,
    ) -> None:
        self._family, self._equation, self._adjoint, self._activity = family, equation, adjoint, activity
        self._parts, self._facts, self._may_store = parts, facts, may_store
        self._scope = Scope.of(family, equation)
        self._contests: set[Expr] = set()
        self._is_singular = any(isinstance(n, Op) and n.name in SINGULAR for n in walk(equation.body))

    def arrivals(self, doubt: Doubt) -> list[Arrival]:
        first = self._doubting(Flow(self._scope, self._adjoint), doubt)
        return list(self._run(self._equation.body, first))

    def _run(self, root: Expr, first: Flow) -> Iterator[Arrival]:
        flows: dict[Expr, list[Flow]] = {root: [first]}
        leaves: list[tuple[Expr, list[Flow]]] = []
        for node in self._parents_first(root):
            if _read_in(node):
                leaves.append((node, flows.pop(node, [])))
                continue
            for flow in self._gathered(node, flows.pop(node, [])):
                for link in self._activity.links(node, self._cell_for(node, flow.scope)):
                    renamed = _unshadowed(link, flow.scope)
                    onward = self._followed(renamed, flow)
                    if renamed is link:
                        flows.setdefault(link.operand, []).append(onward)
                    else:
                        yield from self._run(renamed.operand, onward)
        for node, arriving in leaves:
            read = _read_in(node)
            assert read
            checked = build.all_of(_conditions_around(node))
            for group in _grouped(arriving, by_domain=True):
                flow = self._merged(group)
                value = self._parts.reused(flow.clean, flow.scope)
                yield Arrival(
                    read, flow.scope, value, max(flow.doubt, self._doubt(flow.scope.guards)), checked
                )

    def _parents_first(self, root: Expr) -> list[Expr]:
        order: dict[Expr, None] = {}

        def visit(node: Expr) -> None:
            if node not in order:
                for link in () if _read_in(node) else reversed(self._activity.links(node)):
                    visit(link.operand)
                order[node] = None

        visit(root)
        return list(order)[::-1]

    def _cell_for(self, node: Expr, scope: Scope) -> Expr | None:
        """The cell that the equation defines, if the node is its value all over the scope."""
        pending = [(self._equation.body, self._scope)]
        for value, where in pending:
            if where.covers(scope):
                if value == node:
                    return cell(self._family, self._family.indices)
                if isinstance(value, Select):
                    pending.append((value.then, where.under(value.condition)))
                    pending.append((value.otherwise, where.under(op("not", value.condition))))
        return None

    def _gathered(self, node: Expr, flows: Sequence[Flow]) -> Iterator[Flow]:
        """One flow for each set of axes. Where it is about to be used many times, it is computed once."""
        links = self._activity.links(node)
        spreads = any(isinstance(step, Range) for link in links for step in link.path)
        forks = spreads or len({link.operand for link in links}) > 1
        if not forks and not any(link.factor or link.divisor for link in links):
            yield from map(self._merged, _grouped(flows))
            return
        narrow = [self._narrowed(node, self._merged(group)) for group in _grouped(flows)]
        for flow in map(self._merged, _grouped(narrow)):
            has_work = len({read for read in reads(flow.value) if read.subscripts}) > 1
            if forks and self._may_store and (arithmetic(flow.value) >= DEAR or (spreads and has_work)):
                stored = self._parts.stored(flow.clean, flow.scope, f"{self._adjoint.array}.part")
                flow = replace(flow, value=stored, source=flow.source and stored)
            yield flow

    def _narrowed(self, node: Expr, flow: Flow) -> Flow:
        """The flow summed over the indices that the node does not have."""
        names = flow.scope.unneeded_by(node)
        if not names:
            return flow
        total = summed(flow.scope, names, flow.clean, self._facts)
        scope = self._parts.narrowed(node, flow.scope, names, total)
        doubt = max(flow.doubt, self._doubt(total.filters) if total.exact else Doubt.UNREAD)
        return self._doubting(Flow(scope, total.value), doubt)

    def _doubting(self, flow: Flow, doubt: Doubt) -> Flow:
        matters = doubt is Doubt.UNREAD or (doubt is Doubt.LOSER and self._is_singular)
        return replace(flow, doubt=doubt, source=flow.value if matters else None)

    def _doubt(self, guards: Iterable[Expr]) -> Doubt:
        doubts = (Doubt.LOSER if guard in self._contests else Doubt.UNREAD for guard in guards)
        return max(doubts, default=Doubt.NONE)

    def _followed(self, link: Link, flow: Flow) -> Flow:
        scope, value = flow.scope, self._parts.value
        for step in link.path:
            if isinstance(step, Branch):
                inner = scope.under(value(step.condition, scope))
                self._contests.update(inner.guards[len(scope.guards) :] if step.contest else ())
                scope = inner
            else:
                scope = scope.inside(self._guarded(step, scope))
        factor, divisor = (each and value(each, scope) for each in (link.factor, link.divisor))
        if divisor is not None and build.literal(divisor) is None and scope.unneeded_by(divisor):
            # One division then serves a whole row.
            inverse = op("div", build.const(1, divisor.dtype), divisor)
            factor, divisor = inverse if factor is None else op("mul", factor, inverse), None
        scaled = replace(link, factor=factor, divisor=divisor).scaled(flow.value)
        return replace(flow, scope=scope, value=build.cast(scaled, link.operand.dtype))

    def _guarded(self, span: Range, scope: Scope) -> Range:
        """The range with bounds that are safe wherever the sums around it may be taken."""
        box = Scope(scope.axes, tuple(member for axis in scope.axes for member in axis.constraints))
        if all(self._parts.is_safe(end, box) for end in (span.start, span.stop)):
            return span
        reached = build.all_of((build.inside(scope.domain), scope.condition))
        start, stop = (
            end if isinstance(end, Affine) else build.select(reached, end, Affine())
            for end in (span.start, span.stop)
        )
        return Range(span.name, start, stop)

    def _merged(self, flows: Sequence[Flow]) -> Flow:
        """The sum of flows along the same axes."""
        alike: dict[tuple[frozenset[Affine], tuple[Expr, ...]], list[Flow]] = {}
        for flow in flows:
            alike.setdefault((frozenset(flow.scope.domain), flow.scope.guards), []).append(flow)
        flows = [_added(group, group[0].scope, [TRUE] * len(group)) for group in alike.values()]
        if len(flows) == 1:
            return flows[0]
        scopes, facts = [flow.scope for flow in flows], self._facts
        members = [member for scope in scopes for member in scope.domain]
        members += [member for axis in scopes[0].axes for member in axis.constraints]
        domain = tuple(m for m in dict.fromkeys(members) if all(facts.holds(m, s.domain) for s in scopes))
        extras = [facts.simplify([m for m in scope.domain if m not in domain], domain) for scope in scopes]
        columns = () if any(extras) else zip(*(scope.guards for scope in scopes), strict=False)
        guards = tuple(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))
        rests = [scope.guards[len(guards) :] for scope in scopes]
        tests = [build.all_of((build.inside(e), *rest)) for e, rest in zip(extras, rests, strict=True)]
        scope = Scope(scopes[0].axes, domain, guards)
        if not facts.holds(formulas.any_of(map(facts.terms.condition, tests)), domain):
            scope = replace(scope, guards=(*guards, build.any_of(tests)))
            if any(not e and self._doubt(rest) is Doubt.LOSER for e, rest in zip(extras, rests, strict=True)):
                self._contests.add(scope.guards[-1])
        return _added(flows, scope, tests)


def _added(flows: Sequence[Flow], scope: Scope, tests: Sequence[Expr]) -> Flow:
    """The sum of the flows, each where its test holds."""
    if len(flows) == 1:
        return flows[0]
    sources = {flow.source for flow in flows}
    values = [flow.value if len(sources) == 1 else flow.clean for flow in flows]
    zero = build.const(0, values[0].dtype)
    if len(tests) == 2 and tests[0] == op("not", tests[1]):
        total = build.select(tests[0], *values)
    else:
        terms = (build.select(test, value, zero) for test, value in zip(tests, values, strict=True))
        total = reduce(lambda a, b: op("add", a, b), terms)
    return Flow(
        scope, total, max(flow.doubt for flow in flows), flows[0].source if len(sources) == 1 else total
    )


def _grouped(flows: Iterable[Flow], by_domain: bool = False) -> list[list[Flow]]:
    groups: dict[tuple[tuple[Axis, ...], frozenset[Affine]], list[Flow]] = {}
    for flow in flows:
        groups.setdefault((flow.scope.axes, frozenset(flow.scope.domain if by_domain else ())), []).append(
            flow
        )
    return list(groups.values())


def _unshadowed(link: Link, scope: Scope) -> Link:
    """The link with no index on its path that the scope already has."""
    spans = [step for step in link.path if isinstance(step, Range)]
    if set(scope.names).isdisjoint(span.name for span in spans):
        return link
    taken = {*scope.names, *(span.name for span in spans)}
    values: dict[Variable, Expr] = {}
    path: list[Range | Branch] = []
    for step in link.path:
        if isinstance(step, Range):
            name = fresh_name(step.name, taken.__contains__)
            path.append(Range(name, substitute(step.start, values), substitute(step.stop, values)))
            values[Variable(step.name)] = index(name)
            taken.add(name)
        else:
            path.append(step._replace(condition=substitute(step.condition, values)))
    factor = link.factor and substitute(link.factor, values)
    return replace(link, operand=substitute(link.operand, values), factor=factor, path=tuple(path))


def _read_in(node: Expr) -> Read | None:
    """The read that a node is, under any checks."""
    return _read_in(node.value) if isinstance(node, Check) else node if isinstance(node, Read) else None


def _conditions_around(node: Expr) -> Iterator[Expr]:
    while isinstance(node, Check):
        yield node.condition
        node = node.value
