"""Copy out the few steps of a recurrence that are read after it, so that its history need not be kept.

    last[b] = h[T - 1, b]      ->      s[t in T - 1..T, b] = h[t, b]; last[b] = s[T - 1, b]

The copy runs along the same time axis, so it joins the time loop like any other reader. Where
every n-th step is read, it takes all steps and has room only for those.
"""

import math
from dataclasses import replace

from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Program, Sampling
from einc.compiler.ir.expressions import Affine, Expr, Op, Read, index, integer, size
from einc.compiler.ir.intervals import Range, ends, greatest, least, lower_bounds, of_sizes, upper_bounds
from einc.compiler.ir.traversal import free_indices, fresh_name, reads
from einc.compiler.transform.editing import between, given_sizes, size_family, with_item
from einc.compiler.transform.extraction import Extractor, Scope
from einc.compiler.transform.timelines import Timelines


def snapshots(program: Program) -> Program:
    extractor = Extractor(program)
    timelines = Timelines(program, extractor.facts)
    made: dict[tuple[object, ...], str] = {}

    def rule(node: Expr, scope: Scope) -> Expr | None:
        if not isinstance(node, Read) or node.array not in timelines.of:
            return None
        source, timeline = program.families[node.array], timelines.of[node.array]
        reader = program.families[scope.equation.family]
        at = node.subscripts[timeline.axis]
        along = timelines.of.get(reader.name)
        if along and along.sources & timeline.sources and reader.indices[along.axis] in free_indices(at):
            return None
        steps = _few_steps(extractor, source, timeline.axis, at, scope)
        recurs = extractor.recurs(node, scope)
        sampling = None if steps or recurs else sampling_of(timeline.axis, at)
        if sampling:
            steps = source.lower[timeline.axis], source.upper[timeline.axis]
        if steps is None or (recurs and not _before_the_loop(source, timeline.axis, steps)):
            return None
        fixed = {
            axis: position
            for axis, position in enumerate(node.subscripts)
            if axis != timeline.axis
            and isinstance(position, Affine)
            and not free_indices(position)
            and not recurs
        }
        # Along such an axis the source may run in another's time loop, which the copy must then join too.
        dropped = {axis: at for axis, at in fixed.items() if not timelines.trails(source, axis)}
        key = source.name, steps, sampling, tuple(fixed.items())
        if key not in made:
            made[key] = fresh_name(
                f"{source.name}.seen", lambda n: n in extractor.families or n in program.arrays
            )
            ranges = {timeline.axis: steps} | {n: (fixed[n], fixed[n] + 1) for n in fixed.keys() - dropped}
            copy = _copy(made[key], source, ranges, dropped)
            axis = copy.indices.index(source.indices[timeline.axis])
            if not sampling and (steps[1] - steps[0]).terms:
                copy = _no_longer_than(source, timeline.axis, copy, axis, extractor)
            extractor.families[made[key]] = replace(copy, sampling=sampling and replace(sampling, axis=axis))
        kept = (position for axis, position in enumerate(node.subscripts) if axis not in dropped)
        return replace(node, array=made[key], subscripts=tuple(extractor.visit(p, scope, rule) for p in kept))

    return extractor.rewritten(rule) if timelines.of else program


def _few_steps(
    extractor: Extractor, source: Family, axis: int, at: Expr, scope: Scope
) -> tuple[Affine, Affine] | None:
    """The steps that a subscript can reach, when their number does not grow with the recurrence."""
    ranges = [_narrowed(span, scope.domain) for span in scope.ranges]
    length = source.upper[axis] - source.lower[axis]
    working = [e for e in source.equations if any(r.array in extractor.circles for r in reads(e.body))]
    limits = [ends(equation.domain, source.indices[axis]) for equation in working or source.equations]
    program = extractor.program
    each = [given_sizes(program, *stops) - given_sizes(program, *starts) for starts, stops in limits]
    growing = [sizes for sizes in each if sizes]
    for start in of_sizes(lower_bounds(at, ranges)):
        for last in of_sizes(upper_bounds(at, ranges)):
            count = last + 1 - start
            literal_and_most = not length.terms and (count.terms or 2 * count.constant > length.constant)
            grows = any(sizes <= given_sizes(program, count) for sizes in growing)
            if not grows and not literal_and_most:
                return start, last + 1
    return None


def sampling_of(axis: int, at: Expr) -> Sampling | None:
    """For a subscript such as `100 * k` or `k * every + 1`."""
    match at:
        case Affine(terms, constant):
            period = math.gcd(*(factor for variable, factor in terms if not variable.is_size))
            anchor = Affine(tuple(term for term in terms if term[0].is_size), constant)
            return Sampling(axis, integer(period), anchor) if period > 1 else None
        case Op("mul", (Affine() as a, Affine() as b)) if not (free_indices(a) and free_indices(b)):
            length = b if free_indices(a) else a
            return Sampling(axis, greatest([build.op("abs", length), integer(1)]), integer(0))
        case Op("add" | "sub" as name, (rest, Affine() as shift)) if not free_indices(shift):
            inner = sampling_of(axis, rest)
            return inner and replace(inner, anchor=build.op(name, inner.anchor, shift))
        case Op("add", (Affine() as shift, rest)):
            return sampling_of(axis, Op("add", (rest, shift), "i64")) if not free_indices(shift) else None
    return None


def _narrowed(span: Range, domain: tuple[Affine, ...]) -> Range:
    starts, stops = ends(domain, span.name)
    return Range(span.name, greatest([*of_sizes(starts), span.start]), least([*of_sizes(stops), span.stop]))


def _before_the_loop(source: Family, axis: int, steps: tuple[Affine, Affine]) -> bool:
    """Whether the steps are the first, which later ones may read without any doubt about order."""
    return steps == (source.lower[axis], source.lower[axis] + 1)


def _copy(
    name: str, source: Family, ranges: dict[int, tuple[Affine, Affine]], fixed: dict[int, Affine]
) -> Family:
    kept = [n for n in range(len(source.indices)) if n not in fixed]
    indices = tuple(source.indices[n] for n in kept)
    lower = tuple(ranges[n][0] if n in ranges else source.lower[n] for n in kept)
    upper = tuple(ranges[n][1] if n in ranges else source.upper[n] for n in kept)
    subscripts = tuple(fixed.get(n, index(own)) for n, own in enumerate(source.indices))
    # The reader may be guarded against a position that does not exist.
    exists = [
        member
        for n in (*ranges, *fixed)
        for member in (subscripts[n] - source.lower[n], source.upper[n] - 1 - subscripts[n])
    ]
    domain = (*between(indices, lower, upper), *(m for m in exists if m.terms or m.constant < 0))
    reverse = frozenset(kept.index(n) for e in source.equations for n in e.reverse if n in kept)
    equation = Equation(
        name, domain, Read(source.name, subscripts, source.dtype), source.origin.span, reverse
    )
    origin = replace(source.origin, name="")
    return Family(name, source.dtype, indices, lower, upper, upper, (equation,), origin, partial=True)


def _no_longer_than(source: Family, time: int, copy: Family, axis: int, extractor: Extractor) -> Family:
    """A guarded read may reach any distance past the steps that exist."""
    bounds = []
    for end, value in (
        ("start", greatest([copy.lower[axis], source.lower[time]])),
        ("stop", least([copy.upper[axis], source.upper[time]])),
    ):
        if not isinstance(value, Affine):
            name = fresh_name(f"{copy.name}.{end}", extractor.families.__contains__)
            extractor.families[name], value = size_family(name, value, copy.origin.span), size(name)
        bounds.append(value)
    lower, upper = with_item(copy.lower, axis, bounds[0]), with_item(copy.upper, axis, bounds[1])
    return replace(copy, lower=lower, upper=upper, shape=upper)
