"""Which axes are streamed, and one size for the number of steps so far.

    x: [float; T, B]; T = shape(x)[0]; h[t in 0..T]      ->      x: [float; steps, B]; h[t in 0..steps]

The result is the kernel on all chunks so far. No call supplies `steps`: `chunks` replaces it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import networkx as nx

from einc.compiler.analysis.terms import LARGEST_SIZE
from einc.compiler.ir import build
from einc.compiler.ir.equations import Input, Origin, Program
from einc.compiler.ir.expressions import TRUE, Affine, Check, Dim, Expr, Read, Variable, integer, size
from einc.compiler.ir.traversal import free_indices, fresh_name, rewrite, sizes_in, variables
from einc.compiler.transform.editing import uses
from einc.compiler.transform.extraction import Extractor, Scope
from einc.compiler.transform.stream.families import rewritten
from einc.compiler.transform.stream.refusals import unfit
from einc.runtime.errors import Diagnostic, error
from einc.runtime.transforms import Streamed


@dataclass(frozen=True)
class Clock:
    """`axes` holds the time axis of each streamed input. The input `counter` is the length of a chunk."""

    steps: str
    axes: Mapping[str, int]
    counter: str | None


def clocked(program: Program, request: Streamed) -> tuple[Program, Clock]:
    """`steps` is the last input of the result, and the first two checks are on its range."""
    clock = _clock(program, request)
    steps = size(clock.steps)
    ends: dict[Expr, Expr] = {Dim(name, axis): steps for name, axis in clock.axes.items()}
    values = {}
    if clock.counter:
        ends[Read(clock.counter, (), "i64")] = values[Variable(clock.counter, True)] = steps

    def rule(node: Expr) -> Expr:
        return node.substitute(values) if isinstance(node, Affine) else ends.get(node, node)

    # With `T` and `T + 1` written in steps, the start of a chunk cancels from every offset.
    for name in _definitions_first(program):
        match program.families[name].equations:
            case (only,) if not only.domain:
                value = rewrite(only.body, rule)
                if isinstance(value, Affine) and clock.steps in sizes_in(value):
                    values[Variable(name, True)] = value
    program = rewritten(program, lambda expr: rewrite(expr, rule))
    natural = Diagnostic("invalid-argument", "a chunk cannot have {0} steps", program.span)
    limit = Diagnostic("limit", "a stream cannot have {0} steps, which is more than 2**48", program.span)
    modest = [build.op("le", integer(-LARGEST_SIZE), steps), build.op("le", steps, integer(LARGEST_SIZE))]
    counted = (
        Check(build.all_of(modest), TRUE, limit, (steps,)),
        Check(build.inside([steps]), TRUE, natural, (steps,)),
    )
    given = Input(clock.steps, "i64", (), Origin(request.size or "", program.span))
    program = replace(program, inputs=(*program.inputs, given), checks=(*counted, *program.checks))
    _check_shapes(program, clock, request)
    return program, clock


def _definitions_first(program: Program) -> Iterator[str]:
    graph = nx.condensation(uses(program))
    for node in nx.topological_sort(graph):
        for name in sorted(graph.nodes[node]["members"] & program.families.keys()):
            if program.families[name].dtype == "i64" and not program.families[name].indices:
                yield name


def _clock(program: Program, request: Streamed) -> Clock:
    steps = fresh_name("steps", program.arrays.__contains__)
    named = {program.inputs[number].name: axis for number, axis in request.axes}
    lengths = {program.arrays[name].shape[axis] for name, axis in named.items()}
    if request.size is not None:
        lengths = {_length_named(program, request.size)}
    axes = {
        given.name: given.shape.index(length)
        for given in program.inputs
        for length in given.shape
        if length in lengths
    } | named
    counter = next((given.name for given in program.inputs if size(given.name) in lengths), None)
    for given in program.inputs:
        if given.name in axes and not given.shape[axes[given.name]].terms:
            raise unfit(given, f"has a fixed length along axis {axes[given.name]}", "name it with a size")
    if counter:
        fixed = {program.inputs[number].name for number in request.fixed}
        axes = {name: axis for name, axis in _followers(program, counter).items() if name not in fixed} | axes
    return Clock(steps, axes, counter)


def _length_named(program: Program, name: str) -> Affine:
    """The size of that name or, if no axis is just so long, the first length of an axis that it is in."""
    sizes = {
        array.origin.name: size(array.name)
        for array in reversed(list(program.arrays.values()))
        if array.dtype == "i64" and not array.shape and array.origin.name and not array.origin.calls
    }
    lengths = [length for given in program.inputs for length in given.shape]
    lengths += [size(given.name) for given in program.inputs if size(given.name) in sizes.values()]
    choices = [label for label, value in sizes.items() if variables(value) <= _variables(lengths)]
    if name not in choices:
        help = f"its sizes are {', '.join(sorted(choices))}; or name" if choices else "name"
        message = f"`{program.name}` has no size `{name}` to stream over"
        raise error(Diagnostic("unknown-name", message, program.span, help=f'{help} axes, as in {{"x": 0}}'))
    if sizes[name] in lengths:
        return sizes[name]
    return next(length for length in lengths if variables(sizes[name]) <= variables(length))


def _variables(values: list[Affine]) -> frozenset[Variable]:
    return frozenset[Variable]().union(*map(variables, values))


def _followers(program: Program, counter: str) -> dict[str, int]:
    """The inputs that are read along an index which runs up to the counter, as those of `main` are."""
    graph = uses(program)
    growing = nx.descendants(graph, counter) | {counter}
    found: dict[str, int] = {}

    def note(node: Expr, scope: Scope) -> None:
        if isinstance(node, Read) and isinstance(program.arrays[node.array], Input):
            running = {span.name for span in scope.ranges if not growing.isdisjoint(sizes_in(span.stop))}
            for axis, position in enumerate(node.subscripts):
                if running & free_indices(position):
                    found.setdefault(node.array, axis)

    Extractor(program).rewritten(note)
    return found


def _check_shapes(program: Program, clock: Clock, request: Streamed) -> None:
    growing = nx.descendants(uses(program), clock.steps) | {clock.steps}
    for number, given in enumerate(program.inputs):
        own = clock.axes.get(given.name)
        if number in request.fixed and (
            own is not None or (given.name == clock.counter and not request.measured)
        ):
            raise unfit(
                given, "goes with the steps of the stream, so it cannot be fixed", "pass it with each chunk"
            )
        if any(axis != own and growing.intersection(sizes_in(n)) for axis, n in enumerate(given.shape)):
            raise unfit(
                given,
                "grows with the stream, but not by one position for each step",
                "give every streamed argument one axis, all of the same length",
            )
