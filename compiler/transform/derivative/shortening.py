"""Ends each recurrence that has `until` where it really stops, so that its adjoint is no longer than that.

    x[k in 1..K] = f(x[k - 1]) until c(k); y = x[K - 1]

becomes

    x.trial[k in 1..K] = f(x.trial[k - 1]) until c(k)
    x[k in 1..stop] = f(x[k - 1]); y = x[min(K - 1, stop - 1)]

The trial keeps no history, and only finds `stop`, by which all positions have stopped. The steps from there
on are copies of one another, so the values are the same. What is left is an ordinary recurrence.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import networkx as nx

from einc.compiler.analysis import formulas
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.regions import is_defined
from einc.compiler.ir import build
from einc.compiler.ir.build import op
from einc.compiler.ir.equations import Equation, Family, Origin, Program
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Read, Reduce, Variable, index, integer, size
from einc.compiler.ir.intervals import greatest, least
from einc.compiler.ir.traversal import free_indices, fresh_name, reads
from einc.compiler.transform.editing import (
    all_sizes,
    between,
    cell,
    recurrences,
    size_family,
    uses,
    with_item,
    with_reads,
)
from einc.compiler.transform.histories import is_worth_replaying
from einc.compiler.transform.naming import redirected

# A trial would cost more than it could save of so few steps.
_FEW_STEPS = 16


def shortened(program: Program, active: Collection[str], checkpoint: bool = False) -> Program:
    """Only the recurrences with a family among `active`."""
    settling = (family.settling for name, family in program.families.items() if name in active)
    flags = list(dict.fromkeys(each.flag for each in settling if each))
    if not flags:
        return program
    facts = Facts(program)
    found = [_Stopping(program, flag) for flag in flags]
    found = [each for each in found if each.can_be_shortened(facts)]
    stopping = [each for each in found if sum(each.flag.name in other.axes for other in found) == 1]
    if not stopping:
        return program
    tried = _tried(program, stopping, checkpoint)
    # A derivative that is yet to be expanded has no value to copy, and takes its shape from what it names.
    changed = {*tried, *(name for each in stopping for name in each.axes)}
    if any(not changed.isdisjoint((each.result, each.by)) for each in program.derivatives):
        return program
    names = {name: fresh_name(f"{name}.trial", program.arrays.__contains__) for name in tried}
    families = {**program.families, **{names[n]: _trial(program.families[n], names) for n in tried}}
    for each in stopping:
        each.shorten(families, families[names[each.flag.name]])
    # Those within the steps of these come next.
    return shortened(replace(program, families=families), active, checkpoint)


def uses_but_for_ceilings(program: Program) -> "nx.DiGraph[str]":
    """No value changes with what a ceiling is made from."""
    graph = uses(program)
    graph.remove_edges_from(list(graph.in_edges(name for name, f in program.families.items() if f.ceiling)))
    return graph


def _tried(program: Program, stopping: Sequence["_Stopping"], checkpoint: bool) -> list[str]:
    """What the flags need of their recurrences, and of any replayed one, for which no size may wait."""
    graph, circles = uses(program), recurrences(program)
    flags = {each.flag.name for each in stopping}
    before = flags.union(*(nx.ancestors(graph, flag) for flag in flags))
    replayed = [
        name for name in before if name in circles and (checkpoint or is_worth_replaying(program, name))
    ]
    starts = {*replayed, *(name for each in stopping for name in each.axes)}
    found = starts.union(*(nx.descendants(graph, name) for name in starts)) & before - all_sizes(program)
    return [name for name in program.families if name in found]


def _trial(family: Family, names: dict[str, str]) -> Family:
    name, settling = names[family.name], family.settling
    return replace(
        family,
        name=name,
        equations=tuple(replace(e, family=name) for e in redirected(family, names).equations),
        origin=replace(family.origin, name=""),
        required=False,
        settling=settling and replace(settling, flag=names.get(settling.flag, settling.flag)),
    )


class _Stopping:
    """`axes` has the time axis of each family that the flag stops. Steps are counted as `sign * position`."""

    def __init__(self, program: Program, flag: str) -> None:
        self._program, self.flag = program, program.families[flag]
        self.axes = {
            name: family.settling.axis
            for name, family in program.families.items()
            if family.settling and family.settling.flag == flag
        }
        # What lies within a step may have a flag of its own, or none.
        for time in self.flag.origin.binders[self.axes[flag] :][:1]:
            for name in sorted(program.families.keys() - self.axes.keys()):
                origin = program.families[name].origin
                around = enumerate(origin.binders[: origin.enclosing])
                self.axes.update(
                    [(name, axis) for axis, binders in around if binders and binders <= time][:1]
                )
        self._sign = -1 if any(self.axes[flag] in e.reverse for e in self.flag.equations) else 1

    def can_be_shortened(self, facts: Facts) -> bool:
        program, (first, last) = self._program, self._ends(self.flag)
        is_short = not (last - first).terms and (last - first).constant <= _FEW_STEPS
        if is_short or not self.axes.keys().isdisjoint(program.outputs):
            return False
        circles = recurrences(program)
        around = {name for member in self.axes for name in circles.get(member, ())}
        return all(
            not (reader in around and free_indices(read.subscripts[self.axes[read.array]]))
            and self._has_no_gaps(program.families[read.array], facts)
            for reader, read in self._reads_from_outside()
        )

    def shorten(self, families: dict[str, Family], trial: Family) -> None:
        def define(role: str, value: Expr, ceiling: bool = False) -> str:
            name = fresh_name(
                f"{self.flag.name}.{role}", lambda n: n in families or n in self._program.arrays
            )
            families[name] = replace(size_family(name, value, self.flag.origin.span), ceiling=ceiling)
            return name

        steps = self._steps_taken(trial)
        families[steps.name] = steps
        latest = greatest(self._ends(f)[1] for name, f in families.items() if name in self.axes)
        taken = Read(define("most", self._most(steps, latest, families), ceiling=True), (), "i64")
        # The families within a step change once more, to zero.
        wanted = op("add", op("max", taken, self._ends(self.flag)[0]), integer(1))
        end = size(define("end", least([wanted, latest])))
        clamped: dict[Expr, Expr] = {}

        def before_the_end(read: Read) -> Read:
            axis = self.axes[read.array]
            at = read.subscripts[axis]
            if at not in clamped:
                value = op("min" if self._sign > 0 else "max", at, end * self._sign)
                clamped[at] = (
                    value if free_indices(at) or not isinstance(at, Affine) else size(define("at", value))
                )
            return replace(read, subscripts=with_item(read.subscripts, axis, clamped[at]))

        for name, family in list(families.items()):
            if name in self.axes:
                families[name] = self._ending(family, end)
            else:
                families[name] = with_reads(family, self.axes, before_the_end)

    def _ends(self, family: Family) -> tuple[Affine, Affine]:
        """Its first step and its last."""
        lower, upper = (corner[self.axes[family.name]] for corner in (family.lower, family.upper))
        return (lower, upper - 1) if self._sign > 0 else (-upper + 1, -lower)

    def _reads_from_outside(self) -> Iterator[tuple[str, Read]]:
        for equation in self._program.equations:
            if equation.family not in self.axes:
                yield from ((equation.family, r) for r in reads(equation.body) if r.array in self.axes)

    def _at(self, family: Family, axis: int, step: Affine) -> Read:
        position = (step * self._sign if n == axis else index(own) for n, own in enumerate(family.indices))
        return Read(family.name, tuple(position), family.dtype)

    def _has_no_gaps(self, family: Family, facts: Facts) -> bool:
        """Whether each cell has one at every earlier step at which the recurrence may end."""
        axis = self.axes[family.name]
        before = index(family.indices[axis]) * self._sign - 1
        exists, may_end = (
            is_defined(family, self._at(family, axis, before)),
            before - 1 - self._ends(self.flag)[0],
        )
        return all(facts.holds(exists, (*equation.domain, may_end)) for equation in family.equations)

    def _steps_taken(self, trial: Family) -> Family:
        """The step at which the flag became true, or the present one."""
        axis = self.axes[self.flag.name]
        step = index(trial.indices[axis]) * self._sign
        steps = replace(trial, name=f"{trial.name}.steps", dtype="i64")
        before = self._at(trial, axis, step - 1)
        stopped = build.all_of((formulas.expression(is_defined(trial, before), {}), before))
        body = build.select(stopped, self._at(steps, axis, step - 1), step)
        return replace(
            steps, equations=tuple(replace(e, family=steps.name, body=body) for e in trial.equations)
        )

    def _most(self, steps: Family, otherwise: Expr, families: dict[str, Family]) -> Expr:
        axis = self.axes[self.flag.name]
        last = self._at(steps, axis, self._ends(self.flag)[1])
        otherwise = build.select(self._runs(), otherwise, self._ends(self.flag)[0])
        value = build.select(formulas.expression(is_defined(steps, last), {}), last, otherwise)
        for n in reversed([n for n in range(len(steps.indices)) if n != axis]):
            if n == 0 and axis > 1:
                # This may be the time of an outer recurrence, of which one number a step is then kept.
                ends = steps.indices[:1], steps.lower[:1], steps.upper[:1]
                each = Equation(name := f"{steps.name}.most", between(*ends), value, steps.origin.span)
                families[name] = Family(name, "i64", *ends, steps.shape[:1], (each,), Origin("", each.span))
                value = cell(families[name], steps.indices[:1])
            value = Reduce("max", steps.indices[n], steps.lower[n], steps.upper[n], value, TRUE)
        return value

    def _runs(self) -> Expr:
        """Where, along the axes around it, the recurrence may have cells."""
        depth, places = self.flag.origin.enclosing, []
        for family in (self._program.families[name] for name in self.axes):
            if family.origin.enclosing == depth:
                around = dict(
                    zip(map(Variable, family.indices[:depth]), map(index, self.flag.indices), strict=False)
                )
                for equation in family.equations:
                    limits = (m for m in equation.domain if free_indices(m) <= set(family.indices[:depth]))
                    places.append(build.inside(m.substitute(around) for m in limits))
        return build.any_of(dict.fromkeys(places))

    def _ending(self, family: Family, end: Affine) -> Family:
        axis = self.axes[family.name]
        within = end - index(family.indices[axis]) * self._sign
        equations = tuple(replace(e, domain=(*e.domain, within)) for e in family.equations)
        lower, upper = list(family.lower), list(family.upper)
        lower[axis], upper[axis] = (lower[axis], end + 1) if self._sign > 0 else (-end, upper[axis])
        settling = family.settling if family.settling and family.settling.flag != self.flag.name else None
        return replace(
            family,
            lower=tuple(lower),
            upper=tuple(upper),
            equations=equations,
            partial=True,
            settling=settling,
        )
