"""A kernel as a stream: a program for one chunk, which takes the state and gives the next.

Each array is of one of three kinds. A fixed one does not depend on the stream. A sequence only gets longer,
so each chunk computes its new cells. Any other is a value so far, which each chunk computes afresh from what
is kept of the sequences.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from einc.compiler.analysis.bounds import check_bounds
from einc.compiler.analysis.limits import limit_sizes
from einc.compiler.analysis.survey import Survey
from einc.compiler.ir import build
from einc.compiler.ir.equations import Input, Program
from einc.compiler.ir.expressions import TRUE, Affine, Check, Dim
from einc.compiler.ir.traversal import fresh_name, sizes_in
from einc.compiler.transform.editing import cell, size_family, whole
from einc.compiler.transform.filters import filters_to_ranges
from einc.compiler.transform.prune import prune
from einc.compiler.transform.stream.chunks import Carried, Chunk
from einc.compiler.transform.stream.clock import clocked
from einc.compiler.transform.stream.draft import Draft
from einc.compiler.transform.stream.endless import Endless
from einc.compiler.transform.stream.growth import Growth
from einc.compiler.transform.stream.history import history
from einc.compiler.transform.stream.preparation import Split, split
from einc.compiler.transform.stream.totals import running_totals
from einc.runtime.errors import Diagnostic
from einc.runtime.transforms import Streamed

__all__ = ["StreamForm", "stream_form", "streamed"]


@dataclass(frozen=True)
class StreamForm:
    """`axes` holds the time axis of each streamed input, by number, and `counter` is the number of steps.

    `state` holds a name and the time axis of each array that is carried. The names come from the source.
    `pieces` holds the time axis of each of the kernel's own outputs, and None for a value so far.
    A stream that is not `sure` has a step with a check that only later steps may satisfy.
    Where the steps are `independent`, the kernel itself gives the same on any part whose size it accepts.
    """

    program: Program
    axes: Mapping[int, int]
    counter: int | None
    state: tuple[tuple[str, int], ...]
    pieces: tuple[int | None, ...]
    sure: bool
    independent: bool

    def split(self, fixed: tuple[int, ...]) -> Split:
        program = self.program
        changing = [given for number, given in enumerate(program.inputs) if number not in fixed]
        lengths = {
            Dim(given.name, axis)
            for number, given in enumerate(program.inputs[: self.own_inputs])
            for axis in range(len(given.shape))
            if number not in fixed and self.axes.get(number, axis) == axis
        }
        return split(program, [given.name for given in changing], lengths)

    @property
    def state_inputs(self) -> tuple[Input, ...]:
        return self.program.inputs[len(self.program.inputs) - len(self.state) :]

    @property
    def own_inputs(self) -> int:
        return len(self.program.inputs) - len(self.state) - len(self.axes) - 2


def streamed(program: Program, request: Streamed) -> Program:
    form = stream_form(program, request)
    if request.part == "all":
        return form.program
    parts = form.split(request.fixed)
    assert parts.once or request.part == "rest"
    return parts.once if parts.once and request.part == "once" else parts.rest


def stream_form(program: Program, request: Streamed) -> StreamForm:
    program, clock = clocked(prune(program), request)
    program = _with_whole_outputs(Growth(filters_to_ranges(program), clock))
    growth = Growth(running_totals(Growth(program, clock)), clock)
    endless = Endless(growth)
    program = prune(endless.program())
    growth.keep_only(program)
    past = history(program, growth, endless.facts)
    draft = Draft(program, growth, request.measured, not growth.totals.isdisjoint(program.families))
    draft.checks += map(_positive, sorted((s for s in growth.lines.strides if s.terms), key=repr))
    chunk = Chunk(program, growth, past, draft)
    chunk.add_families()
    outputs = [chunk.piece(name) if name in growth.sequences else name for name in program.outputs]
    steps = draft.name("steps")
    draft.families[steps] = size_family(steps, draft.total, program.span)
    outputs = [steps if name in (clock.counter, clock.steps) else name for name in outputs]
    state = [steps, *(carried.output for carried in chunk.carried)]
    result = prune(
        replace(
            program,
            inputs=tuple(draft.inputs),
            families=draft.families,
            checks=tuple(draft.checks),
            outputs=(*outputs, *state),
            result=(program.result, tuple(range(len(outputs), len(outputs) + len(state)))),
        )
    )
    numbers = {given.name: number for number, given in enumerate(program.inputs)}
    pieces = [growth.sequences.get(name) for name in program.outputs]
    return StreamForm(
        check_bounds(Survey(limit_sizes(result))),
        dict(sorted((numbers[name], axis) for name, axis in clock.axes.items())),
        numbers[clock.counter] if clock.counter else None,
        tuple(_named(chunk.carried, program)),
        tuple(piece.axis if piece else None for piece in pieces),
        not any(growth.moves(each.body) for each in program.equations if each.family in growth.sequences),
        not chunk.carried and _ignores_the_start(result, draft, growth, steps),
    )


def _ignores_the_start(chunk: Program, draft: Draft, growth: Growth, steps: str) -> bool:
    """`steps` is the output that counts them."""
    parts = [
        part
        for each in chunk.equations
        if each.family != steps
        for part in (each.body, *each.domain, *chunk.families[each.family].shape)
    ]
    is_plain = all(sequence.end == growth.steps for sequence in growth.sequences.values())
    return (
        is_plain
        and chunk.outputs.count(steps) == 1
        and set(sizes_in(*parts)).isdisjoint(sizes_in(draft.start, draft.closing))
    )


def _with_whole_outputs(growth: Growth) -> Program:
    """A result that shows only part of its family gets a copy, whose steps end where those shown do."""
    program = growth.program
    families, outputs = dict(program.families), []
    for name in program.outputs:
        family = families.get(name)
        if family and name in growth.live and family.shape != family.upper:
            name = fresh_name(f"{name}.shown", lambda taken: taken in families or taken in program.arrays)
            families[name] = whole(name, family, family.shape, cell(family, family.indices))
        outputs.append(name)
    return replace(program, families=families, outputs=tuple(outputs))


def _positive(stride: Affine) -> Check:
    fault = Diagnostic("not-streamable", "a stream needs strides that are positive, but one is {0}")
    return Check(build.inside([stride - 1]), TRUE, fault, (stride,))


def _named(carried: list[Carried], program: Program) -> Iterator[tuple[str, int]]:
    """Saved states are filed under these names, so they hold nothing that the compiler has made up."""
    counts: Counter[str] = Counter()
    for each in carried:
        name = program.arrays[each.source].origin.name or "total"
        name += " (first)" if each.first else ""
        counts[name] += 1
        yield name if counts[name] == 1 else f"{name} ({counts[name]})", each.axis
