"""Reverse mode: an adjoint family for each array that a derivative passes through.

    h[t] = a * h[t - 1] + x[t]      ->      d.h[t in rev(...)] = seed[t] + a * d.h[t + 1]
                                            d.x[t] = d.h[t]
                                            d.a = sum[t](d.h[t] * h[t - 1])

Each adjoint cell reads those of the cells that read its own, so the forward order reversed is legal, and
each forward value is computed only where the forward pass computed it, so the reads are safe.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import networkx as nx

from einc.compiler.analysis import formulas
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.regions import Domain, extent
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.expressions import Affine, index
from einc.compiler.ir.traversal import free_indices, fresh_name, reads
from einc.compiler.transform.derivative.activity import Activity
from einc.compiler.transform.derivative.directions import directed
from einc.compiler.transform.derivative.inversion import Inversion
from einc.compiler.transform.derivative.parts import Parts
from einc.compiler.transform.derivative.pieces import Term, pieces_of
from einc.compiler.transform.derivative.scopes import Total
from einc.compiler.transform.derivative.skewing import skewed
from einc.compiler.transform.derivative.sweep import Arrival, Doubt, Sweep
from einc.compiler.transform.editing import box, cell, recurrences
from einc.compiler.transform.naming import unshadowed
from einc.runtime.errors import Diagnostic, error


@dataclass(frozen=True)
class Seed:
    """`cotangent` names an array of the same type and shape. Without one, every cell's is 1."""

    array: str
    cotangent: str | None = None


@dataclass(frozen=True)
class Adjoints:
    """`gradients` names the adjoint of each array that was asked for. No other family reads the `added`."""

    program: Program
    gradients: Mapping[str, str]
    added: frozenset[str]


@dataclass(frozen=True)
class _Share:
    """A term of an array's adjoint. It is the adjoint of a read at the cells of `reach`, short of `doubt`."""

    array: str
    term: Term
    reach: Domain
    doubt: Doubt


def adjoints(
    program: Program, wrt: Sequence[str], seeds: Sequence[Seed], through: Collection[str] | None = None
) -> Adjoints:
    """The gradient of the seeded arrays by each float array of `wrt`, by way of the families `through`."""
    facts = Facts(program)
    activity = Activity(program, wrt, (seed.array for seed in seeds), through)
    # A sum that is stored inside a step may lack the axis that orders the step.
    for stores_in_steps in (True, False):
        found = _Reversal(program, facts, activity, wrt, stores_in_steps).run(seeds)
        if ordered := directed(found.program, found.added, facts):
            # Within a step, an adjoint has to keep the axes of the recurrence around it.
            inner = found.added.difference(found.gradients.values()) if through is None else ()
            return replace(found, program=skewed(ordered, inner, facts))
    message = f"no order was found for the backward pass of `{program.name}`"
    remedy = "let each recurrence read a fixed number of steps back, or a range of earlier steps"
    raise error(Diagnostic("unsupported", message, program.span, help=remedy))


class _Reversal:
    def __init__(
        self, program: Program, facts: Facts, activity: Activity, wrt: Sequence[str], stores_in_steps: bool
    ) -> None:
        self._program, self._facts, self._activity, self._wrt = program, facts, activity, wrt
        self._stores_in_steps = stores_in_steps
        self._circles = recurrences(program)
        self._names: dict[str, str] = {}
        self._parts: dict[Equation, Mapping[str, Family]] = {}
        self._shares: dict[Equation | None, list[_Share]] = {}
        for name in program.arrays:
            if name in activity.arrays or name in wrt:
                self._names[name] = fresh_name(f"d.{name}", self._is_taken)
        self._indices = {name: _indices(program.arrays[name], program) for name in self._names}

    def run(self, seeds: Sequence[Seed]) -> Adjoints:
        self._shares[None] = [self._seeded(seed) for seed in seeds if seed.array in self._names]
        graph = nx.condensation(self._activity.graph)
        place = {name: number for number, name in enumerate(self._program.arrays)}
        for node in reversed(list(nx.topological_sort(graph))):
            names = sorted(
                graph.nodes[node]["members"] & self._program.families.keys(), key=place.__getitem__
            )
            equations = (equation for name in names for equation in self._program.families[name].equations)
            self._sweep_all(list(filter(self._activity.passes_through, equations)))
        added = {name: family for parts in self._parts.values() for name, family in parts.items()}
        added |= {self._names[name]: self._adjoint(name) for name in reversed(self._names)}
        gradients = {name: self._names[name] for name in self._wrt}
        added = {name: unshadowed(added[name]) for name in _needed(added, gradients.values())}
        joint = replace(self._program, families={**self._program.families, **added})
        return Adjoints(joint, gradients, frozenset(added))

    def _is_taken(self, name: str) -> bool:
        among_parts = any(name in parts for parts in self._parts.values())
        return among_parts or name in self._program.arrays or name in self._names.values()

    def _seeded(self, seed: Seed) -> _Share:
        array, indices = self._program.arrays[seed.array], self._indices[seed.array]
        if seed.cotangent is None:
            return _Share(seed.array, Term((), build.const(1, array.dtype)), (), Doubt.NONE)
        domain = extent([index(name) for name in indices], array.shape)
        term = Term(domain, cell(self._program.arrays[seed.cotangent], indices))
        return _Share(seed.array, term, domain, Doubt.NONE)

    def _sweep_all(self, equations: Sequence[Equation]) -> None:
        """Those of one recurrence. Its cells are taken to matter until it is seen that some may not."""
        doubts = dict.fromkeys(equations, Doubt.NONE)
        if equations and equations[0].family in self._circles:
            for equation in equations:
                self._sweep(equation, Doubt.NONE)
        changed = True
        while changed:
            changed = False
            for equation in reversed(equations):
                doubt = self._doubt(equation)
                if equation not in self._shares or doubt > doubts[equation]:
                    doubts[equation], changed = doubt, equation.family in self._circles
                    self._sweep(equation, doubt)

    def _doubt(self, equation: Equation) -> Doubt:
        shares = self._shares_of(equation.family)
        for doubt in (Doubt.NONE, Doubt.LOSER):
            reached = formulas.any_of(formulas.all_of(s.reach) for s in shares if s.doubt <= doubt)
            if self._facts.holds(reached, equation.domain):
                return doubt
        return Doubt.UNREAD

    def _shares_of(self, name: str) -> list[_Share]:
        return [share for shares in self._shares.values() for share in shares if share.array == name]

    def _sweep(self, equation: Equation, doubt: Doubt) -> None:
        family = self._program.families[equation.family]
        self._parts[equation] = {}
        parts = Parts(self._program, self._facts, equation, self._is_taken)
        may_store = self._stores_in_steps or family.name not in self._circles
        adjoint = replace(cell(family, family.indices), array=self._names[family.name])
        sweep = Sweep(family, equation, adjoint, self._activity, parts, self._facts, may_store)
        inversion = Inversion(self._facts, parts.is_safe)
        self._shares[equation] = [
            share for each in sweep.arrivals(doubt) for share in self._inverted(each, family, inversion)
        ]
        self._parts[equation] = parts.families

    def _inverted(self, arrival: Arrival, reader: Family, inversion: Inversion) -> Iterator[_Share]:
        read = arrival.read
        is_recurrent = read.array in self._circles.get(reader.name, ())
        order = list(self._order(arrival, reader)) if is_recurrent else []
        lags = tuple(self._checked_lags(arrival, reader)) if is_recurrent else ()
        indices = self._indices[read.array]
        for total in inversion.gathered(read.subscripts, arrival.scope, arrival.value, indices, order):
            yield _share(arrival, replace(total, domain=(*total.domain, *lags)))

    def _order(self, arrival: Arrival, reader: Family) -> Iterator[tuple[int, Affine, int]]:
        """What is known of where an opaque read of a recurrence lies, which inverting it would hide."""
        facts, read = self._facts, arrival.read
        for axis, at in enumerate(read.subscripts):
            if not isinstance(at, Affine):
                given = arrival.scope.formula(facts), facts.terms.condition(arrival.checked)
                own = [index(name) for name in reader.indices if name in arrival.scope.names]
                claims = ((p + sign * gap, sign) for p in own for sign in (1, -1) for gap in (1, 0))
                for value, sign in claims:
                    if facts.holds((facts.terms.value(at) - value) * sign, given):
                        yield axis, value, sign

    def _checked_lags(self, arrival: Arrival, reader: Family) -> Iterator[Affine]:
        """The sign of a lag in sizes, as `P` is in `h[t - P]`, where only a check at the read ensures it."""
        facts, read = self._facts, arrival.read
        lags = [
            at - index(name) for at in read.subscripts if isinstance(at, Affine) for name in reader.indices
        ]
        for lag in (lag for lag in lags if lag.terms and not free_indices(lag)):
            scope = arrival.scope.formula(facts)
            given = scope, facts.terms.condition(arrival.checked)
            claim = next((c for c in (-lag - 1, lag - 1, -lag, lag) if facts.holds(c, given)), None)
            if claim is not None and not facts.holds(claim, (scope,)):
                yield claim

    def _adjoint(self, name: str) -> Family:
        array, own, indices = self._program.arrays[name], self._names[name], self._indices[name]
        if isinstance(array, Input):
            regions = [(extent([index(each) for each in indices], array.shape), array.origin.span)]
            partial = False
        else:
            kept = [e for e in array.equations if name in self._wrt or e in self._shares]
            regions = [(equation.domain, equation.span) for equation in kept]
            partial = array.partial or len(kept) < len(array.equations)
        terms = [share.term for share in self._shares_of(name)]
        groups = pieces_of([domain for domain, _ in regions], terms, indices, array.dtype, self._facts)
        equations = tuple(
            Equation(own, piece, body, span)
            for (_, span), group in zip(regions, groups, strict=True)
            for piece, body in group
        )
        origin = replace(array.origin, name=array.origin.name and f"@{array.origin.name}")
        return Family(own, array.dtype, indices, *box(array), array.shape, equations, origin, partial)


def _share(arrival: Arrival, total: Total) -> _Share:
    value = build.select(build.all_of(total.guards), total.value, build.const(0, total.value.dtype))
    domain = total.domain if total.careful else total.domain + total.shadow
    is_plain = total.exact and all(isinstance(at, Affine) for at in arrival.read.subscripts)
    reach = (*total.domain, *filter(free_indices, total.shadow))
    return _Share(arrival.read.array, Term(domain, value), reach, arrival.doubt if is_plain else Doubt.UNREAD)


def _indices(array: Input | Family, program: Program) -> tuple[str, ...]:
    """A family's own indices, and for an input those that it is read with."""
    if isinstance(array, Family):
        return array.indices
    found = [read for read in reads(*(e.body for e in program.equations)) if read.array == array.name]
    names: list[str] = []
    for axis in range(len(array.shape)):
        used = (name for read in found for name in sorted(free_indices(read.subscripts[axis])))
        names.append(fresh_name(next(used, "i"), names.__contains__))
    return tuple(names)


def _needed(families: Mapping[str, Family], roots: Collection[str]) -> list[str]:
    found = set(roots)
    pending = list(found)
    while pending:
        bodies = (equation.body for equation in families[pending.pop()].equations)
        new = {read.array for read in reads(*bodies) if read.array in families} - found
        found |= new
        pending += new
    return [name for name in families if name in found]
