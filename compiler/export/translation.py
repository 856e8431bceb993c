"""From analysed equations to the tensor program. It has no run-time checks, and prints nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from einc.compiler.analysis.facts import Facts
from einc.compiler.export.branches import with_safe_operands
from einc.compiler.export.grids import Array, not_negative
from einc.compiler.export.layers import Layer
from einc.compiler.export.loop_tree import Item, Recurrence, axis_range, loop_tree
from einc.compiler.export.model import Target
from einc.compiler.export.padding import with_padding_masked
from einc.compiler.export.ranges import with_even_ranges
from einc.compiler.export.scans import after_loop
from einc.compiler.export.scopes import Extent, Scope, Stored
from einc.compiler.export.tensors import Graph, Value
from einc.compiler.export.vectors import Vectoriser
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Input, Program
from einc.compiler.ir.expressions import Dim, Read, Variable, index, integer, size
from einc.compiler.ir.traversal import substitute, variables
from einc.compiler.transform.filters import filters_to_ranges
from einc.compiler.transform.prune import prune


def translate(
    program: Program, target: Target, weights: Mapping[str, tuple[int, ...]]
) -> tuple[Graph, list[Value], list[Value]]:
    """The graph, and the values of the inputs and of the outputs. `weights` has the shapes of some inputs."""
    families = {name: replace(family, required=False) for name, family in program.families.items()}
    program = filters_to_ranges(prune(replace(program, families=families)))
    program = with_padding_masked(program) if target.differentiable else program
    facts, graph = Facts(program), Graph(program.span)
    vectors = Vectoriser(graph, facts, target)
    inputs = [_input(vectors, given, weights.get(given.name)) for given in program.inputs]
    scope = Scope(program, vectors, dict.fromkeys(program.families, ()), None, (), {})
    scope = _run(scope, loop_tree(program, facts, target.whole_steps))
    return graph, inputs, [_output(scope, name) for name in program.outputs]


def _input(vectors: Vectoriser, given: Input, weight: tuple[int, ...] | None) -> Value:
    vectors.graph.span = given.origin.span
    value = vectors.graph.make("input", (), given.dtype, len(given.shape), given.name)
    vectors.arrays[given.name] = Array(vectors.graph.named(value, given.origin.name), given.shape)
    if given.dtype == "i64" and not given.shape:
        vectors.scalars[Variable(given.name, is_size=True)] = value
    # A size that a weight has is taken from there: it is then known before any input is.
    for axis, (length, actual) in enumerate(zip(given.shape, weight or (), strict=False)):
        vectors.proofs.facts.assume(not_negative(length - actual))
        for variable in (variable for variable in variables(length) if length == size(variable.name)):
            vectors.scalars.setdefault(variable, vectors.scalar(Dim(given.name, axis)))
    return value


def _run(scope: Scope, items: Sequence[Item]) -> Scope:
    return reduce(_after, items, scope)


def _after(scope: Scope, item: Item) -> Scope:
    if isinstance(item, Recurrence):
        scope.vectors.graph.span = item.equations[0].span
        return after_loop(scope, item, _run)
    scope = scope.with_layer(item.family, _computed(scope, item))
    family = scope.program.families[item.family]
    if (
        family.dtype == "i64"
        and not family.indices
        and len(scope.layers[family.name]) == len(family.equations)
    ):
        value = scope.cells(Read(family.name, (), "i64"), ())
        value = scope.vectors.scalars.setdefault(Variable(family.name, is_size=True), value)
        scope.vectors.graph.named(value, family.origin.name and family.name)
    return scope


def _computed(scope: Scope, equation: Equation) -> Layer:
    """An equation's cells at the present step, as a tensor over a box around them."""
    program, vectors = scope.program, scope.vectors
    facts, family = vectors.proofs.facts, program.families[equation.family]
    vectors.graph.span, vectors.graph.part_of = equation.span, family.origin.name and family.name
    extents = [
        Extent(each.axis, each.name, *axis_range(program, facts, equation, each.axis))
        for each in scope.row(family)
    ]
    steps = {
        Variable(name): at
        for name, at in zip(family.indices, scope.position(family), strict=True)
        if at != index(name)
    }
    domain = [member.substitute(steps) for member in equation.domain]
    body = with_even_ranges(substitute(equation.body, steps), scope.ranges(extents), program)
    if vectors.target.differentiable:
        box = [bound for each in scope.ranges(extents) for bound in each.constraints()]
        body = with_safe_operands(
            body, build.all_of(not_negative(m) for m in domain if not facts.holds(m, box))
        )
    field = scope.field(body, extents, domain)
    if family.origin.name and (scope.loop or len(family.equations) == 1):
        vectors.graph.named(field.value, family.name)
    by_name = {each.name: each for each in extents}
    stored = Stored.of(vectors, field.value, [by_name[name] for name in field.axes])
    return Layer((*scope.present(family), *equation.domain), lambda request: stored.read(request.subscripts))


def _output(scope: Scope, name: str) -> Value:
    array = scope.program.arrays[name]
    scope.vectors.graph.span, scope.vectors.graph.part_of = array.origin.span, array.origin.name
    names = [f"i{axis}" for axis in range(len(array.shape))]
    extents = [Extent(axis, names[axis], integer(0), length) for axis, length in enumerate(array.shape)]
    value = scope.cells(Read(name, tuple(map(index, names)), array.dtype), extents)
    scope.vectors.graph.shapes[value] = tuple(scope.vectors.shape(scope.axes(extents)))
    return value
