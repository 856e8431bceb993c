"""What a stream must keep of each sequence: its last steps, and the steps that are read by position.

y[t] = x[t] - x[t - P] - x[0]      ->      of `x`, the last P steps and step 0
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Expr, Read, integer
from einc.compiler.ir.intervals import Range, greatest, operands_of
from einc.compiler.transform.extraction import Scope
from einc.compiler.transform.stream import refusals
from einc.compiler.transform.stream.growth import Growth
from einc.compiler.transform.stream.lines import ZERO, Where
from einc.compiler.transform.stream.reading import scoped_reads
from einc.compiler.transform.stream.refusals import refusal


@dataclass(frozen=True)
class History:
    """`windows` counts the last steps to keep, and `held` has the start and number of those kept for good.

    Each of `old` may be one of those. Each of `premature` may come too early in a short stream.
    """

    windows: Mapping[str, Expr]
    held: Mapping[str, tuple[Expr, Expr]]
    old: frozenset[tuple[Equation, Read]]
    premature: frozenset[tuple[Equation, Read]]


def history(program: Program, growth: Growth, facts: Facts) -> History:
    """`program` has endless sequences, and `facts` hold at any length."""
    sequences, lines = growth.sequences, growth.lines
    distances: dict[str, list[Expr]] = defaultdict(list)
    firsts: dict[str, list[Expr]] = defaultdict(list)
    stops: dict[str, list[Expr]] = defaultdict(list)
    old, premature = set(), set()
    for family in program.families.values():
        for equation in family.equations:
            scope = Scope(
                equation, tuple(map(Range, family.indices, family.lower, family.upper)), equation.domain
            )
            for read, place in scoped_reads(equation.body, scope, sequences):
                sequence, where = sequences[read.array], _where(family, place, growth)
                at = read.subscripts[sequence.axis]
                margin = sequence.end - 1 - facts.terms.value(at)
                if (distance := lines.limit(at, where, -1, sequence.end)) is not None:
                    distances[read.array].append(distance)
                else:
                    below, stop = lines.limit(at, where, -1), lines.limit(at, where, 1, integer(1))
                    if below is None or stop is None:
                        raise refusal(refusals.READS_ALL_THE_PAST, program, equation, read)
                    if where.now and not _is_there(family, place, margin, growth, facts, growth.steps - 1):
                        raise refusal(refusals.READS_AHEAD, program, equation, read)
                    firsts[read.array].append(below)
                    stops[read.array].append(stop)
                    old.add((equation, read))
                # Of the steps, only those before the first can be too early: an empty stream has them too.
                if not _is_there(
                    family, place, margin, growth, facts, *([-growth.steps] if where.now else [])
                ):
                    premature.add((equation, read))
    for family in program.families.values():
        _refuse_growth(family, growth)
    held = {}
    for name, lowest in firsts.items():
        first = build.op("neg", _largest(lowest, facts))
        held[name] = first, _largest([ZERO, build.op("sub", _largest(stops[name], facts), first)], facts)
    windows = {name: _largest([ZERO, *distances[name]], facts) for name in sequences}
    return History(windows, held, frozenset(old), frozenset(premature))


def _where(family: Family, scope: Scope, growth: Growth) -> Where:
    """A step of a sequence is judged by the length of the stream before its chunk."""
    sequence = growth.sequences.get(family.name)
    if sequence is None:
        return Where(scope.ranges, scope.domain)
    ranges = tuple(span for axis, span in enumerate(scope.ranges) if axis != sequence.axis)
    return Where(ranges, scope.domain, (family.indices[sequence.axis], sequence.end))


def _is_there(
    family: Family, scope: Scope, margin: Affine, growth: Growth, facts: Facts, *when: Affine
) -> bool:
    """Whether a read that stays `margin` short of the newest step is proved to find its cell."""
    guards = [facts.terms.condition(guard) for guard in scope.guards if not growth.moves(guard)]
    arrived = [growth.arrived(family)] if family.name in growth.sequences else []
    return facts.holds(margin, (*scope.domain, *guards, *arrived, *when))


def _refuse_growth(family: Family, growth: Growth) -> None:
    if family.name not in growth.sequences:
        for lower, upper in zip(family.lower, family.upper, strict=True):
            if growth.moves(lower, upper) and growth.lines.limit(upper - lower, Where()) is None:
                raise refusals.grows_another_way(family)


def _largest(values: Iterable[Expr], facts: Facts) -> Expr:
    def covers(a: Expr, b: Expr) -> bool:
        return facts.holds(facts.terms.value(a) - facts.terms.value(b))

    kept: list[Expr] = []
    for value in dict.fromkeys(part for each in values for part in operands_of("max", each)):
        if not any(covers(other, value) for other in kept):
            kept = [*(other for other in kept if not covers(value, other)), value]
    return greatest(kept)
