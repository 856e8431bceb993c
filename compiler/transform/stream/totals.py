"""Turn each reduction over all steps so far into a running value, which the state can carry.

s = sum[t in 0..T](x[t])      ->      a[-1] = 0; a[t in 0..T] = a[t - 1] + x[t]; s = a[T - 1]
"""

import math
from dataclasses import replace
from functools import reduce

from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import TRUE, Affine, Check, Expr, Op, Read, Reduce, Variable, index
from einc.compiler.ir.intervals import lower_bounds, of_sizes
from einc.compiler.ir.traversal import free_indices, reads, substitute
from einc.compiler.transform.contractions import nested_sums
from einc.compiler.transform.extraction import Extractor, Scope, Site, cannot_fail
from einc.compiler.transform.running import Running
from einc.compiler.transform.stream.growth import Growth


def running_totals(growth: Growth) -> Program:
    totals = _Totals(growth)
    return totals.extractor.rewritten(totals.rule)


class _Totals:
    def __init__(self, growth: Growth) -> None:
        self._growth = growth
        self.extractor = Extractor(growth.program)
        self._made: dict[tuple[object, ...], Expr] = {}

    def rule(self, node: Expr, scope: Scope) -> Expr | None:
        if scope.equation.family in self._growth.sequences or not self._changes(node):
            return node
        if self.extractor.recurs(node, scope):
            return None
        if isinstance(node, Read) and node.array in self._growth.sequences:
            return self._cell_at_the_best(node, scope)
        if not self._spans_the_stream(node):
            return None
        assert isinstance(node, Reduce)
        if exponentials := self._scaled_exponentials(node):
            return self._sum_of_exponentials(*exponentials, scope)
        running = self._running(node, node, scope)
        if running is None:
            return None
        key = node, running.site.indices, frozenset(running.site.domain), running.site.guard
        if key not in self._made:
            self._made[key] = running.result()
        return self._made[key]

    def _changes(self, expr: Expr) -> bool:
        return self._growth.moves(expr) or any(read.array in self._growth.live for read in reads(expr))

    def _spans_the_stream(self, node: Expr) -> bool:
        if not isinstance(node, Reduce) or not isinstance(node.stop, Affine):
            return False
        return not self._growth.moves(node.start) and self._growth.grows(node.stop)

    def _running(self, node: Reduce, user: Expr, scope: Scope) -> Running | None:
        """With a running value for each position of the indices of `user`."""
        site = self._site(user, scope)
        assert isinstance(node.stop, Affine)
        # For `sum[t in 0..T - k]`, step `t + k` takes the term `t`, so that all totals end together.
        shift = -Affine(tuple(term for term in node.stop.terms if not term[0].is_size))
        first = build.op("add", node.start, shift)
        starts = of_sizes(lower_bounds(first, scope.ranges))
        if site is None or node.index in site.indices or not starts:
            return None
        stop = node.stop + shift
        if first != starts[0]:
            node = replace(
                node, where=build.all_of([build.op("le", node.start, index(node.index)), node.where])
            )
        return Running(self.extractor, site, node, starts[0], stop, shift, reverse=False)

    def _site(self, node: Expr, scope: Scope) -> Site | None:
        """Whether a total is wanted may change with every chunk, so it is kept up in any case."""
        extractor, free = self.extractor, free_indices(node)
        domain = tuple(member for member in scope.domain if not self._growth.moves(member))
        # Without the conditions that it does not need, one total serves all who use it.
        own = tuple(member for member in domain if frozenset() < free_indices(member) <= free)
        widest = extractor.site(node, replace(scope, domain=own, guards=()))
        if widest and cannot_fail(node, widest.domain, self._growth.program, extractor.facts):
            return widest
        guards = tuple(guard for guard in scope.guards if not self._changes(guard))
        return extractor.site(node, replace(scope, domain=domain, guards=guards))

    def _cell_at_the_best(self, read: Read, scope: Scope) -> Expr | None:
        """For `x[argmax[t](y[t])]`, the cell is carried along with the position."""
        axis = self._growth.sequences[read.array].axis
        search = self._spelled_out(read.subscripts[axis])
        if not (
            isinstance(search, Reduce) and search.reducer.startswith("arg") and self._spans_the_stream(search)
        ):
            return None
        if search.index in free_indices(read):
            return None
        cell = replace(
            read, subscripts=(*read.subscripts[:axis], index(search.index), *read.subscripts[axis + 1 :])
        )
        running = self._running(search, read, scope)
        found = build.op("le", search.start, self.extractor.visit(read.subscripts[axis], scope, self.rule))
        return build.select(found, running.at_the_best(cell), build.const(0, read.dtype)) if running else None

    def _spelled_out(self, position: Expr) -> Expr:
        match position:
            case Check(_, value):
                return self._spelled_out(value)
            case Affine(((Variable(name, True), 1),), 0):
                return self._spelled_out(Read(name, (), "i64"))
            case Read(name, subscripts) if name not in self._growth.sequences:
                family = self._growth.program.families.get(name)
                if family and len(family.equations) == 1 and name not in self.extractor.circles:
                    values = dict(zip(map(Variable, family.indices), subscripts, strict=True))
                    return self._spelled_out(substitute(family.equations[0].body, values))
        return position

    def _scaled_exponentials(self, node: Reduce) -> tuple[list[Reduce], Expr, Expr] | None:
        """The nested sums of `exp(term - peak)` in a `logsumexp`, whose `peak` changes with the stream."""
        sums = nested_sums(node)
        if not sums or any(
            node.index in free_indices(end) for each in sums for end in (each.start, each.stop)
        ):
            return None
        match sums[-1].body:
            case Op("exp", (Op("sub", (term, peak)),)) if self._changes(peak):
                if free_indices(peak).isdisjoint(each.index for each in sums):
                    return sums, term, peak
        return None

    def _sum_of_exponentials(self, sums: list[Reduce], term: Expr, peak: Expr, scope: Scope) -> Expr | None:
        """The running value is the logarithm of the sum, which needs no peak."""
        terms = replace(
            sums[0], body=build.cast(term, "f64"), where=build.all_of(each.where for each in sums)
        )
        running = self._running(terms, terms, reduce(Scope.inside, sums[1:], scope))
        if running is None:
            return None
        logarithm = running.folded("logaddexp", build.const(-math.inf, "f64"))
        peak = build.cast(self.extractor.visit(peak, scope, self.rule), "f64")
        total = build.cast(build.op("exp", build.op("sub", logarithm, peak)), term.dtype)
        for each in reversed(sums[1:]):
            total = replace(each, body=total, where=TRUE)
        return total
