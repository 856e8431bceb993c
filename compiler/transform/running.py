"""Turn a reduction over the steps of a recurrence into a recurrence, which can join its time loop.

s = sum[t](h[t])      ->      a[-1] = 0; a[t] = a[t - 1] + h[t]; s = a[T - 1]

So is a read of one step that data choose, as in `h[n[b] - 1, b]`: it keeps that step as it passes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import FALSE, TRUE, Affine, Expr, Read, Reduce, Variable, index, integer
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import free_indices, fresh_name, reads, substitute
from einc.compiler.transform.contractions import is_outer_product, operands, outer_products
from einc.compiler.transform.editing import between
from einc.compiler.transform.extraction import Extractor, Scope, Site
from einc.compiler.transform.tables import RowFinder
from einc.compiler.transform.timelines import Timelines
from einc.runtime.signature import DType

# Says of a reduction whether the target would rather have all its terms first.
Waits: TypeAlias = Callable[[Program, Reduce], bool]


def running_reductions(program: Program, exact: bool, waits: Waits | None = None) -> Program:
    """Unless `exact`, sums are swapped, and those of outer products or scattered are left for blocks."""
    extractor = Extractor(program)
    timelines = Timelines(program, extractor.facts)
    # These are kept for a block of steps anyway.
    in_blocks = {
        read.array
        for node in outer_products(program)
        for read in operands(node, node.index)
        if timelines.following([node.body], node.index)
    }

    rows = RowFinder(program)

    def keeps_its_rows(node: Reduce) -> bool:
        """On a target that never `waits`, the inner reduction will run along the rows of its table."""
        return not waits and isinstance(node.body, Reduce) and rows.direction(node.body) is not None

    def rule(node: Expr, scope: Scope) -> Expr | None:
        if isinstance(node, Read) and node.array in timelines.of and not extractor.recurs(node, scope):
            return _picked(node, scope, extractor, timelines)
        if not isinstance(node, Reduce) or extractor.recurs(node, scope):
            return None
        following = timelines.following((node.body, node.where), node.index)
        start, stop = node.start, node.stop
        if not (following and isinstance(start, Affine) and isinstance(stop, Affine)):
            return None
        if free_indices(start) or free_indices(stop):
            return None
        if not exact and waits and waits(program, node):
            return node
        if not exact and {r.array for r in operands(node, node.index)} <= in_blocks:
            return node
        if is_outer_product(node, scope.ranges) or program.families[scope.equation.family].scattered:
            if not exact:
                return node
        elif not exact and not keeps_its_rows(node) and (swapped := _time_innermost(node, timelines)):
            return extractor.visit(swapped, scope, rule)
        site = extractor.site(node, scope)
        if site is None or node.index in site.indices:
            return None
        site = _laid_out_as_read(site, node)
        shift = integer(max(following.lead, 0) * (-1 if following.reverse else 1))
        return Running(extractor, site, node, start + shift, stop + shift, shift, following.reverse).result()

    return extractor.rewritten(rule) if timelines.of else program


def _picked(read: Read, scope: Scope, extractor: Extractor, timelines: Timelines) -> Expr | None:
    """Only where each line of cells along time is read once, at a step that is known beforehand."""
    source, axis = extractor.families[read.array], timelines.of[read.array].axis
    at, others = read.subscripts[axis], read.subscripts[:axis] + read.subscripts[axis + 1 :]
    if not reads(at) or source.settling or source.name in extractor.program.outputs:
        return None
    if not all(isinstance(each, Affine) for each in others):
        return None
    if not all(index(name) in others for name in free_indices(read)):
        return None
    name = fresh_name(source.indices[axis], {span.name for span in scope.ranges}.__contains__)
    term = replace(read, subscripts=(*others[:axis], index(name), *others[axis:]))
    start, stop = source.lower[axis], source.upper[axis]
    search = Reduce("sum", name, start, stop, term, build.op("eq", index(name), at))
    site = extractor.site(read, scope)
    following = site and timelines.following((term, at, site.guard), name)
    if not site or not following:
        return None
    site = _laid_out_as_read(site, search)
    return Running(extractor, site, search, start, stop, integer(0), following.reverse).last_term()


def _laid_out_as_read(site: Site, node: Reduce) -> Site:
    """The axes in the order of the largest operand's, so that the same one is contiguous in both."""
    largest = max(reads(node.body, node.where), key=lambda read: len(read.subscripts))
    places = {name: n for n, at in enumerate(largest.subscripts) for name in free_indices(at)}
    order = sorted(range(len(site.indices)), key=lambda axis: places.get(site.indices[axis], -1))
    return replace(
        site,
        indices=tuple(site.indices[axis] for axis in order),
        lower=tuple(site.lower[axis] for axis in order),
        upper=tuple(site.upper[axis] for axis in order),
    )


def _time_innermost(node: Reduce, timelines: Timelines) -> Reduce | None:
    """`sum[t, b]` as `sum[b, t]`, which leaves `b` independent and needs no sum across lanes in a step."""
    inner = node.body
    if not isinstance(inner, Reduce) or inner.reducer != node.reducer or node.reducer.startswith("arg"):
        return None
    if node.where != TRUE or node.index in free_indices(inner.start) | free_indices(inner.stop):
        return None
    if not any(
        read.array in timelines.of and inner.index in free_indices(read) for read in reads(inner.body)
    ):
        return None
    if timelines.following((inner.body, inner.where), inner.index):
        return None
    return replace(inner, body=replace(node, body=inner.body, where=inner.where), where=TRUE)


class Running:
    """A reduction as a recurrence over `start..stop`, whose step `t` takes the term `t - shift`."""

    def __init__(
        self,
        extractor: Extractor,
        site: Site,
        node: Reduce,
        start: Affine,
        stop: Affine,
        shift: Affine,
        reverse: bool,
    ) -> None:
        self.extractor, self.node, self.reverse = extractor, node, reverse
        self.step = step = index(node.index)
        self.position = step - shift
        self.term, self.counts = (
            substitute(e, {Variable(node.index): self.position}) for e in (node.body, node.where)
        )
        self.before, self.last = (stop, start) if reverse else (start - 1, stop - 1)
        self.steps = between([node.index], [start], [stop])
        self.any_steps = stop - 1 - start
        self.site = replace(
            site,
            indices=(node.index, *site.indices),
            lower=(start if reverse else start - 1, *site.lower),
            upper=(stop + 1 if reverse else stop, *site.upper),
        )

    def result(self) -> Expr:
        node = self.node
        if node.reducer in ("argmax", "argmin"):
            nothing = build.op("sub", node.start, build.const(1, "i64"))
            name = self._positions(nothing)
        else:
            nothing = build.identity(node.reducer, node.dtype)
            name = self._totals()
        return self._last(name, nothing)

    def folded(self, operator: str, first: Expr) -> Expr:
        """The terms combined by another operator than the reduction's own."""
        name = self.extractor.name(self.site, operator)
        total = self._previous(name, first.dtype)
        self._recurrence(name, first, build.select(self.counts, build.op(operator, total, self.term), total))
        return self._last(name, first)

    def last_term(self) -> Expr:
        """Of those that count."""
        name, nothing = self.extractor.name(self.site, "picked"), build.const(0, self.node.dtype)
        held = build.select(self.counts, self.term, self._previous(name, nothing.dtype))
        self._recurrence(name, nothing, held)
        return self._last(name, nothing)

    def at_the_best(self, value: Expr) -> Expr:
        """For `argmax` and `argmin`: what `value`, which has the same index, is at the term they find."""
        positions = self._positions(build.op("sub", self.node.start, integer(1)))
        name, nothing = self.extractor.name(self.site, "value"), build.const(0, value.dtype)
        wins = build.all_of(
            [self.counts, build.op("eq", self._at(positions, self.step, "i64"), self.position)]
        )
        here = substitute(value, {Variable(self.node.index): self.position})
        self._recurrence(name, nothing, build.select(wins, here, self._previous(name, value.dtype)))
        return self._last(name, nothing)

    def _last(self, name: str, nothing: Expr) -> Expr:
        last = self._at(name, self.last, self.extractor.families[name].dtype)
        return build.select(build.inside([self.any_steps]), build.cast(last, nothing.dtype), nothing)

    def _totals(self) -> str:
        reducer = self.node.reducer
        # One f32 total of a million terms would lose the later ones.
        dtype = "f64" if reducer == "sum" and is_float(self.node.dtype) else self.node.dtype
        name = self.extractor.name(self.site, reducer)
        total, term = self._previous(name, dtype), build.cast(self.term, dtype)
        if reducer in ("any", "all"):
            combined = (
                build.select(term, TRUE, total) if reducer == "any" else build.select(term, total, FALSE)
            )
        else:
            combined = build.op({"sum": "add", "prod": "mul"}.get(reducer, reducer), total, term)
        self._recurrence(name, build.identity(reducer, dtype), build.select(self.counts, combined, total))
        return name

    def _positions(self, nothing: Expr) -> str:
        term, highest = self.term, self.node.reducer == "argmax"
        best_name, where_name, wins_name = (
            self.extractor.name(self.site, role) for role in ("best", "at", "wins")
        )
        best, where = self._previous(best_name, term.dtype), self._previous(where_name, "i64")
        better = build.op("le" if self.reverse else "lt", *((best, term) if highest else (term, best)))
        if is_float(term.dtype):
            first_nan = TRUE if self.reverse else build.op("not", build.op("isnan", best))
            better = build.select(build.op("isnan", term), first_nan, better)
        winning = build.all_of([self.counts, build.any_of([build.op("eq", where, nothing), better])])
        wins = self._define(wins_name, [(self.steps, winning)])
        self._recurrence(best_name, build.const(0, term.dtype), build.select(wins, term, best))
        self._recurrence(where_name, nothing, build.select(wins, self.position, where))
        return where_name

    def _at(self, name: str, step: Affine, dtype: DType) -> Read:
        return Read(name, (step, *map(index, self.site.indices[1:])), dtype)

    def _previous(self, name: str, dtype: DType) -> Read:
        return self._at(name, self.step + (1 if self.reverse else -1), dtype)

    def _recurrence(self, name: str, first: Expr, following: Expr) -> None:
        base = (self.step - self.before, self.before - self.step, self.any_steps)
        self._define(name, [(base, first), (self.steps, following)])

    def _define(self, name: str, pieces: list[tuple[tuple[Affine, ...], Expr]]) -> Read:
        read = self.extractor.define(name, self.site, pieces)
        family = self.extractor.families[name]
        reverse = frozenset({0} if self.reverse else ())
        equations = tuple(replace(equation, reverse=reverse) for equation in family.equations)
        self.extractor.families[name] = replace(family, equations=equations, settling=None)
        return read
